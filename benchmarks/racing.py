"""Timing training steps against each other.

Each contender has its own process with one thread, and they take turns, so that all meet the same
load on the machine. A ratio is the median over the rounds. This file is also that process's
program; it imports nothing of ours, so that a contender may come from another checkout.
"""

import json
import os
import resource
import runpy
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import IO, Any, NamedTuple, cast

import torch

SECONDS_A_TURN = 0.3
LARGE_MATRIX = 1024
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
# What `keep_freed_memory` sets in a task, so that every contender has it.
ENVIRONMENT |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}

LIBRARIES = ("torch", "oneDNN", "numpy")
# These would hold numpy's OpenBLAS to an older CPU's kernels.
ANY_KERNEL = dict.fromkeys(["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"])

Process = subprocess.Popen[str]


class Entry(NamedTuple):
    """A contender: Python code that gives a function of one step, and the file of its names."""

    file: str
    code: str
    environment: Mapping[str, str | None] = {}
    """None unsets a variable."""
    processes: int = 1
    """How many run at once, whose steps are added up."""

    def in_checkout(self, checkout: Path) -> "Entry":
        """Return the same contender as another version of this repository has it."""
        file = checkout / "benchmarks" / Path(self.file).name
        return self._replace(file=str(file), environment={"PYTHONPATH": str(checkout)})


class Result(NamedTuple):
    steps_per_second: list[float]
    """In each round."""
    megabytes: float
    """The peak of resident memory, or of what torch has reserved on a GPU."""
    share_of_limit: float
    """The rate of its dense matrix products, over the best library's on one large product."""

    @property
    def seconds(self) -> float:
        return 1 / median(self.steps_per_second)

    def against(self, other: "Result") -> str:
        pairs = zip(self.steps_per_second, other.steps_per_second, strict=True)
        ratios = [own / theirs for own, theirs in pairs]
        return f"{median(ratios):.2f}x ({min(ratios):.1f} to {max(ratios):.1f})"


def race(entries: Mapping[str, Entry], rounds: int) -> dict[str, Result]:
    with ExitStack() as stack:
        limits = [Entry(__file__, f"large_product({it!r})", ANY_KERNEL) for it in LIBRARIES]
        teams = [
            [stack.enter_context(_started(entry)) for _ in range(entry.processes)]
            for entry in (*entries.values(), *limits)
        ]
        # The first round compiles and warms up.
        paces = [[_ask(team, "pace") for team in teams] for _ in range(1 + rounds)][1:]
        megabytes = [_ask(team, "megabytes") for team in teams]
        flops = [_ask(team[:1], "flops") for team in teams[: len(entries)]]
    best = [max(each[len(entries) :]) * 2 * LARGE_MATRIX**3 for each in paces]

    def result(index: int) -> Result:
        shares = [each[index] * flops[index] / it for each, it in zip(paces, best, strict=True)]
        return Result([each[index] for each in paces], megabytes[index], median(shares))

    return {name: result(index) for index, name in enumerate(entries)}


def print_table(heading: str, races: Iterable[tuple[str, Mapping[str, Result]]]) -> None:
    """Print a Markdown table, in which each contender is compared with its race's first."""
    print(f"| {heading} | path | ms a step | speed | share of the limit | peak MB |")
    print("|---" * 6 + "|")
    for row, results in races:
        first = next(iter(results.values()))
        for name, result in results.items():
            speed = "1x" if result is first else result.against(first)
            share = f"{result.share_of_limit:.0%}" if result.share_of_limit else ""
            figures = f"{1000 * result.seconds:.1f} | {speed} | {share}"
            print(f"| {row} | {name} | {figures} | {result.megabytes:.0f} |", flush=True)


def large_product(library: str) -> Callable[[], object]:
    matrix = torch.randn(LARGE_MATRIX, LARGE_MATRIX)
    if library == "oneDNN" and torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return partial(torch.nn.functional.linear, matrix.to_mkldnn(), matrix.to_mkldnn())
    factor = matrix.numpy() if library == "numpy" else matrix
    return lambda: factor @ factor


@contextmanager
def _started(entry: Entry) -> Iterator[Process]:
    variables = {**os.environ, **ENVIRONMENT, **entry.environment}
    with subprocess.Popen(
        [sys.executable, __file__, entry.file, entry.code],
        env={name: value for name, value in variables.items() if value is not None},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()
            with suppress(BrokenPipeError):
                cast(IO[str], process.stdin).close()


def _ask(team: Sequence[Process], question: str) -> float:
    for process in team:
        with suppress(BrokenPipeError):  # It then gives no answer.
            print(question, file=process.stdin, flush=True)
    answers = [cast(IO[str], process.stdout).readline() for process in team]
    if not all(answers):
        raise RuntimeError(f"a contender has failed: {team[0].args!r}")
    return sum(map(float, answers))


def _uses_gpu() -> bool:
    return torch.cuda.memory_reserved() > 0


def _pace(step: Callable[[], object]) -> float:
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS_A_TURN:
        step()
        steps += 1
    if _uses_gpu():
        torch.cuda.synchronize()
    return steps / (time.perf_counter() - started)


def _megabytes(step: Callable[[], object]) -> float:
    if _uses_gpu():
        return torch.cuda.max_memory_reserved() / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def _flops(step: Callable[[], object], steps: int = 5) -> float:
    if _uses_gpu():
        return 0  # The limit is a core's.
    # Only now, since it would add to the peak memory.
    from torch.utils.flop_counter import FlopCounterMode

    def in_place(total: Any, left: Any, right: Any, **_: Any) -> int:
        return int(2 * left.numel() * right[-1])

    uncounted = dict.fromkeys([torch.ops.aten.addmm_, torch.ops.aten.baddbmm_], in_place)
    counter = FlopCounterMode(display=False, custom_mapping=uncounted)
    with counter, torch.compiler.set_stance("force_eager"):
        for _ in range(steps):
            step()
    return counter.get_total_flops() / steps


def _serve(file: str, code: str) -> None:
    answers = sys.stdout
    with redirect_stdout(sys.stderr):
        step = eval(code, runpy.run_path(file))
        for question in sys.stdin:
            measure = {"pace": _pace, "megabytes": _megabytes, "flops": _flops}[question.strip()]
            print(json.dumps(measure(step)), file=answers, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
