"""Redirecting a task's output to its log file, and printing safely inside a job."""

import faulthandler
import os
import sys
from contextlib import suppress
from pathlib import Path

STDOUT = 1


def redirect_output(path: Path) -> None:
    """Send this process's stdout and stderr to a file, including C output and crash reports."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    faulthandler.enable()


def say(text: str) -> None:
    """Print a line, ignoring errors so that a worker can still report a full disk."""
    # A task may have replaced or closed sys.stdout, and its text need not be valid Unicode.
    with suppress(OSError):
        os.write(STDOUT, f"{text}\n".encode(errors="backslashreplace"))
