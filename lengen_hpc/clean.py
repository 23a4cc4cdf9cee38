"""`lengen clean`"""

import argparse
import sys

from lengen_hpc import api
from lengen_hpc.cli.command import Command, add_root, add_sweep, say
from lengen_hpc.formatting import size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sweep(parser)
    parser.add_argument("--yes", action="store_true", help="remove what is shown")
    add_root(parser)


def run(arguments: argparse.Namespace) -> int:
    clutter = api.clean(arguments.sweep, root=arguments.root)
    for path, kind, byte_count in clutter.leftovers:
        print(f"{size(byte_count):>9}  {clutter.sweep.folder.relative(path)}  ({kind})", flush=True)
    total = size(sum(each.byte_count for each in clutter.leftovers))
    if not clutter.leftovers:
        say("There is nothing to remove.")
    elif arguments.yes:
        clutter.remove()
        say(f"Removed {total}.")
    else:
        say(f"Nothing was removed. With --yes, this frees {total}.")
    return 0


COMMAND = Command(
    "clean", "Show what no result needs, and with --yes remove it.", add_arguments, run
)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
