"""`lengen pull`"""

import argparse
import sys

from lengen_hpc import api
from lengen_hpc.cli.command import Command, add_root, say
from lengen_hpc.formatting import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="HOST:PATH or a folder: a root, or a sweep's folder in it")
    add("sweep", metavar="SWEEP", nargs="?", help="which of a root's sweeps (default: all)")
    add("--checkpoints", action="store_true", help="also the finished tasks' folders, with weights")
    add_root(parser)


def run(arguments: argparse.Namespace) -> int:
    keywords = {"root": arguments.root, "checkpoints": arguments.checkpoints}
    sweeps = api.pull(arguments.source, arguments.sweep, **keywords)
    for pulled in sweeps:
        folder = pulled.folder
        for path in pulled.analysis_files:
            print(folder.relative(path))
        if not pulled.analysis_files:
            say(f'"{folder.name}" has no finished run yet.')
        for line in pulled.notes:
            say(line)
        if pulled.task_files:
            say(f"{count(len(pulled.task_files), 'file')} are in {folder.path}")
    return 0 if any(pulled.analysis_files for pulled in sweeps) else 1


COMMAND = Command(
    "pull", "Fetch fresh tables and figures from another machine.", add_arguments, run
)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
