"""`lengen compare`"""

import argparse
import json
import sys

from lengen_hpc import api
from lengen_hpc.cli.command import Command, add_json, add_root, say
from lengen_hpc.cli.json_output import print_json
from lengen_hpc.formatting import count, rounded


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for side in "ab":
        parser.add_argument(side, metavar=side.upper(), help="a sweep, or a summary's CSV file")
    parser.add_argument("--metric", help="such as gen_em (default: the first that both have)")
    add_root(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    found = api.compare(arguments.a, arguments.b, root=arguments.root, metric=arguments.metric)
    if arguments.json:
        cells = json.loads(found.table.to_json(orient="records"))
        unmatched = {"only_in_a": found.only_in_a, "only_in_b": found.only_in_b}
        print_json({"metric": found.metric, "cells": cells, **unmatched})
    else:
        print(found.table.to_string(index=False, na_rep="", float_format="{:.4f}".format))
    say(
        f"In {found.metric}, {found.differing} of {count(len(found.table), 'cell')} differ by more "
        f"than the seeds' spread explains; chance alone would mark up to about "
        f"{rounded(found.expected_by_chance)}. With few runs, an unmarked one may still differ."
    )
    if found.incomplete:
        say(f"Not judged, since runs gave no {found.metric}: {count(found.incomplete, 'cell')}.")
    if found.only_in_a or found.only_in_b:
        say(f"Left out: {found.only_in_a} only in A, and {found.only_in_b} only in B.")
    return 0


COMMAND = Command("compare", "Hold two sweeps or summaries against each other.", add_arguments, run)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
