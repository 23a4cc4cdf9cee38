"""Measuring the time and the peak memory of a Python command, run in a new process."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak resident memory."""


def measure(*arguments: object, environment: Mapping[str, str] | None = None) -> Cost:
    """Run Python with these arguments and return the cost. Exit if the command fails."""
    # Allow bytecode, as an installed package has it.
    variables = {**os.environ, **(environment or {}), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        messages = process.stderr.read() if process.stderr else ""
        _, wait_status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status := os.waitstatus_to_exitcode(wait_status):
        raise SystemExit(f"The command {command} failed with exit status {status}:\n{messages}")
    return Cost(seconds, usage.ru_maxrss / 1000)


def measure_median(
    *arguments: object, repeats: int, environment: Mapping[str, str] | None = None
) -> Cost:
    """Run a Python command `repeats` times, and return the cost of the run with the median time."""
    costs = sorted(measure(*arguments, environment=environment) for _ in range(repeats))
    return costs[repeats // 2]
