"""Injected faults, for any Python that has this folder on its path.

FAULT_FLOCK   `enosys` makes flock fail, and `useless` makes it succeed for everybody.
FAULT_FULL    While the file that it names exists, no file can be finished: the disk is full.
FAULT_SAVE    A process that finds the file that it names, in mid-save, removes it and is killed.
FAULT_KILL_AT This process, and none that it starts, is killed before its Nth rename.
FAULT_CLOCK   Time passes this many times as fast, so that a test need not wait for a timeout.
"""

import errno
import fcntl
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

renames_left = int(os.environ.pop("FAULT_KILL_AT", 0))


def flock(descriptor, operation):
    if os.environ["FAULT_FLOCK"] == "enosys":
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))


def before(event, arguments):
    global renames_left
    if event != "os.rename":
        return
    source, target = map(Path, arguments[:2])
    if source.suffix == ".tmp" and Path(os.environ.get("FAULT_FULL", "/absent")).exists():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if target.name.startswith("resume_") and "FAULT_SAVE" in os.environ:
        with suppress(FileNotFoundError):
            Path(os.environ["FAULT_SAVE"]).unlink()
            os.truncate(source, source.stat().st_size // 2)
            os.killpg(0, signal.SIGKILL)
    # Count a folder that is claimed atomically as one write.
    if target.parent.suffix != ".tmp" and target.suffix not in (".py", ".pyc"):
        renames_left -= 1
        if renames_left == 0:
            os.kill(os.getpid(), signal.SIGKILL)


if "FAULT_FLOCK" in os.environ:
    fcntl.flock = flock
if "FAULT_CLOCK" in os.environ:
    speed, monotonic = float(os.environ["FAULT_CLOCK"]), time.monotonic
    time.monotonic = time.perf_counter = lambda: monotonic() * speed
sys.addaudithook(before)
