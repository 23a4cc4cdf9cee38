"""`lengen import`"""

import argparse
import sys

from lengen_hpc import api
from lengen_hpc.cli.command import Command, say
from lengen_hpc.cli.sending import add_sending_flags, add_set, conclude, send_with_progress
from lengen_hpc.formatting import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="DIR", help="a tree of checkpoints, which is only read")
    parser.add_argument("--name", default="imported", help="the sweep's (default: imported)")
    add_set(parser)
    add_sending_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    own = {"name": arguments.name, "overrides": arguments.overrides}
    submitted = send_with_progress(api.import_runs, arguments.source, arguments, **own)
    status = conclude(submitted, as_json=arguments.json)
    if submitted.skipped:
        say(f"{count(len(submitted.skipped), 'file')} skipped, as named above.")
    return status


COMMAND = Command("import", "Adopt and score checkpoints of the original.", add_arguments, run)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
