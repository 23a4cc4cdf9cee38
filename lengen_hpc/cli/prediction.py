"""The `predict` command, which runs a trained model on an input."""

import sys
from argparse import ArgumentParser, Namespace

from lengen_hpc import api
from lengen_hpc.api.results import is_checkpoint
from lengen_hpc.cli.base import Command, add_root, say
from lengen_hpc.errors import InputError


class Predict(Command):
    name = "predict"
    summary = "Run a trained model on an input."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.usage = "%(prog)s [--root DIR] (SWEEP ID | FILE.pt) [TOKEN ...]"
        parser.add_argument(
            "source",
            metavar="SWEEP ID | FILE.pt",
            help="the model to run: a sweep and one of its tasks, or a checkpoint file",
        )
        parser.add_argument(
            "words", nargs="*", metavar="TOKEN", help="the input (default: each line of stdin)"
        )
        add_root(parser)

    def run(self, args: Namespace) -> int:
        words, task = args.words, None
        if not is_checkpoint(args.source):
            if not words:
                raise InputError(f"give the number of a task after {args.source}, such as 0")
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
