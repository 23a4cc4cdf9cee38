"""`lengen cancel`"""

import argparse
import sys

from lengen_hpc import api
from lengen_hpc.cli.command import Command, add_root, add_sweep, add_where, say
from lengen_hpc.formatting import task_list


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sweep(parser)
    add_where(parser)
    add_root(parser)


def run(arguments: argparse.Namespace) -> int:
    cancelled = api.cancel(arguments.sweep, root=arguments.root, where=arguments.where)
    if cancelled.tasks:
        say(f"Cancelled {task_list(cancelled.tasks)}. resume goes on from their last checkpoints.")
    else:
        say("No task was queued, running or held back; none will now be retried unasked.")
    return 0


COMMAND = Command("cancel", "Stop a sweep's jobs, and no others.", add_arguments, run)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
