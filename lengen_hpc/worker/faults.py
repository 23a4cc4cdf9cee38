"""Telling an exception in the code from a fault of the machine, without importing torch."""

import errno
import hashlib
import re
import traceback
from pathlib import Path

from lengen_hpc.store.attempts import Fault
from lengen_hpc.wording import printable

MOST_CHARACTERS = 2000
SIGNS: dict[Fault, str] = {
    "out of memory": r"^MemoryError|DefaultCPUAllocator: (can't allocate|not enough) memory",
    "out of GPU memory": r"^OutOfMemoryError|CUDA (error: )?out of memory|_STATUS_ALLOC_FAILED",
    "broken GPU": (
        r"uncorrectable (ECC|NVLink) error|CUDA-capable device|CUDA unknown error"
        r"|CUDA error: (unknown error|unspecified launch failure|system not yet initialized)"
        r"|CUDA driver initialization failed|Unexpected error from cudaGetDeviceCount"
        r"|No CUDA GPUs are available"
    ),
}


def describe(error: BaseException) -> str:
    """The exception's type and the first line of its message, safe to store and to print."""
    message = str(traceback.TracebackException.from_exception(error, lookup_lines=False))
    return printable(f"{type(error).__name__}: {message}".splitlines()[0][:MOST_CHARACTERS])


def fault_of(error: BaseException) -> Fault:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "disk full"
    for fault, sign in SIGNS.items():
        if re.search(sign, describe(error)):
            return fault
    # A library may wrap it, as torch.save does a full disk.
    inner = error.__cause__ or error.__context__
    return fault_of(inner) if inner else "exception"


def error_key(error: BaseException) -> str:
    """The same for one mistake in many tasks, whatever values its message holds."""
    frames = traceback.extract_tb(error.__traceback__)
    calls = [(Path(frame.filename).name, frame.lineno) for frame in frames]
    return hashlib.sha256(f"{type(error).__name__}{calls}".encode()).hexdigest()[:8]
