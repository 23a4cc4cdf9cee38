"""What a worker prints."""

import faulthandler
import os
import sys
from contextlib import suppress
from pathlib import Path

STDOUT = 1


def send_output_to(path: Path) -> None:
    """All of it: a library's C code's too, and the Python stack at a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    faulthandler.enable()


def say(text: str) -> None:
    """A full disk must not keep a worker from recording that the disk is full."""
    # A task may have replaced or closed sys.stdout, and its text need not be valid Unicode.
    with suppress(OSError):
        os.write(STDOUT, f"{text}\n".encode(errors="backslashreplace"))
