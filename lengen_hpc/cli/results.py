"""The commands that use finished runs: compare and predict."""

import json
import sys
from argparse import ArgumentParser, Namespace

from lengen_hpc import api
from lengen_hpc.api.results import is_checkpoint
from lengen_hpc.cli.base import Command, add_json, add_root, say
from lengen_hpc.cli.json_output import print_json
from lengen_hpc.errors import InputError
from lengen_hpc.formatting import count, rounded


class Compare(Command):
    name = "compare"
    summary = "Compare two sweeps or summaries, cell by cell."

    def add_arguments(self, parser: ArgumentParser) -> None:
        for side in "ab":
            parser.add_argument(side, metavar=side.upper(), help="a sweep, or a summary's CSV file")
        parser.add_argument("--metric", help="such as gen_em (default: the first that both have)")
        add_root(parser)
        add_json(parser)

    def run(self, args: Namespace) -> int:
        comparison = api.compare(args.a, args.b, root=args.root, metric=args.metric)
        table, metric = comparison.table, comparison.metric
        only_in_a, only_in_b = comparison.only_in_a, comparison.only_in_b
        if args.json:
            cells = json.loads(table.to_json(orient="records"))
            print_json(
                {"metric": metric, "cells": cells, "only_in_a": only_in_a, "only_in_b": only_in_b}
            )
        else:
            print(table.to_string(index=False, na_rep="", float_format="{:.4f}".format))
        say(
            f"In {metric}, {comparison.differing} of {count(len(table), 'cell')} differ by more "
            "than the variation between seeds explains; chance alone would mark up to about "
            f"{rounded(comparison.expected_by_chance)}. With few runs, an unmarked cell may still "
            "differ."
        )
        if comparison.incomplete:
            say(f"Not judged, since runs gave no {metric}: {count(comparison.incomplete, 'cell')}.")
        if only_in_a or only_in_b:
            say(f"Left out: {only_in_a} only in A, and {only_in_b} only in B.")
        return 0


class Predict(Command):
    name = "predict"
    summary = "Run a trained model on an input."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.usage = "%(prog)s [--root DIR] (SWEEP ID | FILE.pt) [TOKEN ...]"
        parser.add_argument("source", metavar="SWEEP ID | FILE.pt", help="the model to run")
        parser.add_argument(
            "words", nargs="*", metavar="TOKEN", help="the input (default: each line of stdin)"
        )
        add_root(parser)

    def run(self, args: Namespace) -> int:
        words, task = args.words, None
        if not is_checkpoint(args.source):
            if not words:
                raise InputError(f"say which task of {args.source} to use, such as 0")
            task, *words = words
        questions = [" ".join(words)] if words else filter(str.strip, sys.stdin)
        for answer in api.predict(args.source, task, questions, root=args.root):
            print(answer.written, flush=True)
            if answer.is_right:
                say("That is right.")
            elif answer.expected is not None:
                say(f"That is wrong; it should be {answer.expected or 'empty'}")
            elif answer.is_right is not None:
                say("That is wrong.")
        return 0
