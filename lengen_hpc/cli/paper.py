"""The commands that let someone else check a result: reproduce and export."""

import math
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

from lengen_hpc import api
from lengen_hpc.cli.base import Command, add_json, add_place, add_root, add_sweep, say
from lengen_hpc.cli.json_output import print_json
from lengen_hpc.cluster.plan import Plan
from lengen_hpc.cluster.reproduce.comparison import Reproduction
from lengen_hpc.formatting import count, format_value, listed, printable, size, task_list


class Reproduce(Command):
    name = "reproduce"
    summary = "Run a task again from the code that it ran with, and compare the numbers."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_sweep(parser)
        parser.add_argument("id", metavar="ID", help="a finished task's number or folder")
        parser.add_argument(
            "--tolerance",
            type=float,
            default=0,
            metavar="X",
            help="by how much each number may differ from the stored one (default: 0)",
        )
        parser.add_argument(
            "--ignore",
            action="append",
            default=[],
            metavar="M[,M]",
            help="do not compare this metric; one that is named like a timing is never compared",
        )
        parser.add_argument(
            "--scratch",
            metavar="DIR",
            help="run in this empty folder, and keep it (default: a temporary folder)",
        )
        # This command always waits. The flag is taken so that those of `submit` can be reused.
        parser.add_argument("--wait", action="store_true", help=SUPPRESS)
        add_place(parser)
        add_root(parser)
        add_json(parser)

    def run(self, args: Namespace) -> int:
        from lengen_hpc.cli.progress import ProgressDisplay

        with ProgressDisplay(_running_again) as display:
            reproduction = api.reproduce(
                args.sweep,
                args.id,
                root=args.root,
                tolerance=args.tolerance,
                ignore=args.ignore,
                scratch=args.scratch,
                site=args.site,
                local=args.local,
                workers=args.workers,
                observer=display,
            )
        if args.json:
            print_json(_reproduction_json(reproduction))
        else:
            print("\n".join(_reproduction_lines(reproduction)))
        return 0 if reproduction.is_reproduced else 1


class Export(Command):
    name = "export"
    summary = "Write one archive with a sweep's code, results and report, for others to check."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_sweep(parser)
        parser.add_argument("--out", required=True, metavar="FILE.tar.gz", help="the archive")
        parser.add_argument("--weights", action="store_true", help="add the tasks' weights")
        parser.add_argument(
            "--anonymous",
            action="store_true",
            help="leave out your paths, user name, hosts, and git's authors, remotes and commits",
        )
        add_root(parser)

    def run(self, args: Namespace) -> int:
        exported = api.export(
            args.sweep, args.out, root=args.root, weights=args.weights, anonymous=args.anonymous
        )
        for line in exported.notes:
            say(line)
        print(exported.path)
        byte_count = exported.path.stat().st_size
        say(
            f"The archive has {count(exported.runs, 'run')} in {size(byte_count)}. Its README.md "
            "says what is in it, and how to check it."
        )
        return 0


def _running_again(plan: Plan) -> str:
    tasks = task_list(status.task for status in plan.to_submit.values())
    return f"Running {tasks} again, {'on this machine' if plan.pool else 'on SLURM'}."


def _reproduction_lines(reproduction: Reproduction) -> Iterator[str]:
    *earlier, task = reproduction.tasks
    subject = f"{task.id} and its {count(len(earlier), 'earlier stage')}" if earlier else task.id
    numbers = reproduction.numbers
    if reproduction.is_identical:
        yield f"{subject}: identical, in {count(len(numbers), 'number')}."
    else:
        if any(number.difference for number in numbers):
            yield from _number_lines(reproduction)
        yield f"{subject}: {_outcome(reproduction)}"
        if reproduction.differences:
            yield "What differs from the stored run:"
            yield from (f"  {difference}" for difference in reproduction.differences)
        elif not reproduction.failure:
            yield (
                "No difference was found in hardware, libraries or data. So the code draws random "
                "numbers without its seed, a kernel is not deterministic, or the result was edited."
            )
    if reproduction.ignored:
        yield printable(f"Not compared: {listed(reproduction.ignored)}.")


def _outcome(reproduction: Reproduction) -> str:
    if reproduction.failure:
        return f"not reproduced. {reproduction.failure}"
    numbers, tolerance = reproduction.numbers, reproduction.tolerance
    if reproduction.is_reproduced:
        largest = max(number.difference for number in numbers)
        return f"reproduced within {tolerance:g}. The largest difference is {largest:.3g}."
    beyond = sum(number.difference > tolerance for number in numbers)
    margin = f" by more than {tolerance:g}" if tolerance else ""
    return f"not reproduced. Numbers that differ{margin}: {beyond} of {len(numbers)}."


def _number_lines(reproduction: Reproduction) -> Iterator[str]:
    rows = [["task", "number", "stored", "now", "difference"]]
    for number in reproduction.numbers:
        values = [format_value(value) for value in (number.stored, number.again)]
        difference = f"{number.difference:.3g}" if number.difference else ""
        rows.append([number.task, printable(number.name), *values, difference])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _reproduction_json(reproduction: Reproduction) -> dict[str, Any]:
    def finite(value: object) -> object:
        return None if value in (math.inf, -math.inf) else value

    numbers = (number._asdict() for number in reproduction.numbers)
    return {
        "sweep": reproduction.sweep.name,
        "tasks": [task.id for task in reproduction.tasks],
        "identical": reproduction.is_identical,
        "reproduced": reproduction.is_reproduced,
        "numbers": [{key: finite(number[key]) for key in number} for number in numbers],
        "ignored": reproduction.ignored,
        "differences": reproduction.differences,
        "failure": reproduction.failure,
    }
