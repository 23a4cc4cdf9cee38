"""Running a command as a user would, and measuring it."""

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


def measure(
    *arguments: object, environment: Mapping[str, str] | None = None, status: int = 0
) -> Cost:
    """Run Python with these arguments, which must exit with `status`, and return its cost."""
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
    if os.waitstatus_to_exitcode(wait_status) != status:
        raise SystemExit(f"{command} did not exit with {status}:\n{messages}")
    return Cost(seconds, usage.ru_maxrss / 1000)


def median(
    *arguments: object, environment: Mapping[str, str] | None = None, status: int = 0
) -> Cost:
    """Measure five runs, and return the one with the median time."""
    return sorted(measure(*arguments, environment=environment, status=status) for _ in range(5))[2]
