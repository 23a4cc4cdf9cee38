"""`lengen submit`"""

import argparse
import sys

from lengen_hpc import api
from lengen_hpc.cli.command import Command
from lengen_hpc.cli.sending import (
    add_dry_run,
    add_sending_flags,
    add_set,
    conclude,
    send_with_progress,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("spec", metavar="SPEC", help="the YAML file, or a sweep's name for its last spec")
    add("--name", help="the sweep's name, instead of the spec's")
    add_set(parser)
    text = "the value that tasks had which are older than this parameter of the study"
    add("--assume", action="append", default=[], metavar="KEY=VALUE", help=text)
    text = "where the study and relative paths are (default: the folder of the first submit)"
    add("--workdir", metavar="DIR", help=text)
    add_dry_run(parser)
    add_sending_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    names = ("name", "overrides", "assume", "workdir", "dry_run")
    own = {name: getattr(arguments, name) for name in names}
    submitted = send_with_progress(api.submit, arguments.spec, arguments, **own)
    return conclude(submitted, as_json=arguments.json, dry_run=arguments.dry_run)


COMMAND = Command("submit", "Send whatever a sweep is missing.", add_arguments, run)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
