"""The `lengen` program. `lengen NAME` is the same as `python -m lengen_hpc.NAME`."""

import argparse
import sys

import lengen_hpc
from lengen_hpc.cli import analysis, jobs, maintenance, paper, prediction, queries
from lengen_hpc.cli.base import Command

COMMANDS: dict[str, Command] = {
    command.name: command
    for command in (
        maintenance.Init(),
        maintenance.Doctor(),
        queries.Problems(),
        jobs.Submit(),
        queries.List(),
        queries.Runs(),
        queries.Status(),
        jobs.Resume(),
        jobs.Cancel(),
        queries.Logs(),
        queries.Decode(),
        maintenance.Aggregate(),
        maintenance.Pull(),
        analysis.Plot(),
        analysis.Table(),
        analysis.Explain(),
        analysis.Compare(),
        jobs.Import(),
        prediction.Predict(),
        jobs.Redo(),
        maintenance.Clean(),
        paper.Reproduce(),
        paper.Export(),
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="lengen", description=lengen_hpc.__doc__)
    parser.add_argument("--version", action="version", version=lengen_hpc.__version__)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for command in COMMANDS.values():
        subparsers.add_parser(command.name, help=command.summary)
    # Only the first word is parsed here. Each command has a parser of its own.
    name = parser.parse_args(sys.argv[1:2]).command
    return COMMANDS[name].main(sys.argv[2:])


if __name__ == "__main__":
    sys.exit(main())
