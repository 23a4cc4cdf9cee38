"""Timing several implementations of a training step against each other.

Each implementation, called a contender, runs in its own process with one thread. In each round the
contenders take turns, so that all of them meet the same load on the machine. A speed ratio is the
median over the rounds. Run as a program, this file is the process of one contender.
"""

import inspect
import json
import os
import resource
import runpy
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from statistics import median
from typing import IO, NamedTuple, cast

import torch

BENCHMARKS = Path(__file__).resolve().parents[1]
SECONDS_PER_TURN = 0.3
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
# The allocator settings that `keep_freed_memory` gives a task, so that every contender has them.
ENVIRONMENT |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}

Process = subprocess.Popen[str]
Step = Callable[[], object]


class Contender(NamedTuple):
    """One implementation of a training step, and the settings of the process that times it."""

    build_step: Callable[..., Step]
    """A top-level function that returns the step. It is called in the contender's own process."""
    arguments: Mapping[str, object]
    """The keyword arguments of `build_step`. They are passed as JSON."""
    environment: Mapping[str, str] = {}
    processes: int = 1
    """How many copies run at once. Their speeds and their memory are added up."""


class Timing(NamedTuple):
    steps_per_second: list[float]
    """The speed in each round."""
    megabytes: float
    """The peak resident memory, or on a GPU the peak memory that torch has reserved."""

    @property
    def seconds_per_step(self) -> float:
        return 1 / median(self.steps_per_second)

    def speedup_over(self, baseline: "Timing") -> str:
        """Return the median speed ratio and its range, such as "4.70x (4.5 to 5.4)"."""
        rounds = zip(self.steps_per_second, baseline.steps_per_second, strict=True)
        ratios = [speed / baseline_speed for speed, baseline_speed in rounds]
        return f"{median(ratios):.2f}x ({min(ratios):.1f} to {max(ratios):.1f})"


def race(contenders: Mapping[str, Contender], rounds: int) -> dict[str, Timing]:
    """Time the contenders in turns. Raise RuntimeError if a contender's process fails."""
    with ExitStack() as stack:
        processes = {
            name: [stack.enter_context(_started(contender)) for _ in range(contender.processes)]
            for name, contender in contenders.items()
        }
        speeds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(1 + rounds):
            for name in contenders:
                speeds[name].append(_request(processes[name], "speed"))
        # The first round is left out, since it compiles and warms up.
        return {
            name: Timing(speeds[name][1:], _request(processes[name], "memory"))
            for name in contenders
        }


def print_table(heading: str, races: Iterable[tuple[str, Mapping[str, Timing]]]) -> None:
    """Print a Markdown table of races. The first contender of each race is its baseline."""
    print(f"| {heading} | path | ms a step | speed | peak MB |")
    print("|---|---|---|---|---|")
    for label, timings in races:
        baseline = next(iter(timings.values()))
        for name, timing in timings.items():
            speed = "1x" if timing is baseline else timing.speedup_over(baseline)
            figures = f"{1000 * timing.seconds_per_step:.1f} | {speed} | {timing.megabytes:.0f}"
            print(f"| {label} | {name} | {figures} |", flush=True)


@contextmanager
def _started(contender: Contender) -> Iterator[Process]:
    function = contender.build_step
    arguments = [inspect.getfile(function), function.__name__, json.dumps(contender.arguments)]
    with subprocess.Popen(
        [sys.executable, __file__, *arguments],
        env={**os.environ, **ENVIRONMENT, **contender.environment},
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


def _request(processes: Sequence[Process], quantity: str) -> float:
    """Have the processes measure their "speed" or "memory" at the same time, and return the sum."""
    for process in processes:
        with suppress(BrokenPipeError):  # The missing answer is reported below.
            print(quantity, file=process.stdin, flush=True)
    answers = [cast(IO[str], process.stdout).readline() for process in processes]
    if not all(answers):
        raise RuntimeError(
            f"The benchmark process {processes[0].args!r} failed. Its error is printed above."
        )
    return sum(map(float, answers))


def _uses_gpu() -> bool:
    return torch.cuda.memory_reserved() > 0


def _steps_per_second(step: Step) -> float:
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS_PER_TURN:
        step()
        steps += 1
    if _uses_gpu():
        torch.cuda.synchronize()
    return steps / (time.perf_counter() - started)


def _peak_megabytes() -> float:
    if _uses_gpu():
        return torch.cuda.max_memory_reserved() / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def _serve(file: str, function: str, arguments: str) -> None:
    """Build one contender's step, and print a measurement for each request on standard input."""
    # The package need not be installed.
    sys.path[:1] = [str(BENCHMARKS), str(BENCHMARKS.parent)]
    answers = sys.stdout
    with redirect_stdout(sys.stderr):
        step = runpy.run_path(file)[function](**json.loads(arguments))
        for quantity in sys.stdin:
            value = _steps_per_second(step) if quantity.strip() == "speed" else _peak_megabytes()
            print(value, file=answers, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
