"""Describing a task's exception, and distinguishing hardware or resource faults from bugs."""

import errno
import hashlib
import re
import traceback
from pathlib import Path

from lengen_hpc.errors import ChangedInputError, LengenError
from lengen_hpc.formatting import printable
from lengen_hpc.gpu.setup_faults import GpuSetupError, setup_fault_in
from lengen_hpc.store.secrets import without_secrets_of_environment
from lengen_hpc.store.task_files import Fault

MAX_ERROR_LENGTH = 2000
FAULT_PATTERNS: dict[Fault, str] = {
    "out of memory": (
        r"^MemoryError|DefaultCPUAllocator: (can't allocate|not enough) memory"
        r"|_HOST_ALLOCATION_FAILED"
    ),
    "out of GPU memory": (
        r"^OutOfMemoryError|(CUDA|HIP) (error: )?out of memory|_STATUS_ALLOC_FAILED"
        r"|_DEVICE_ALLOCATION_FAILED"
    ),
    "disk full": r"^OSError: \[Errno (28|122)\]",
    # Another process holds the GPU, as in exclusive mode. The node is healthy.
    "busy GPU": r"busy or unavailable",
    "broken GPU": (
        r"uncorrectable (ECC|NVLink) error|(CUDA|ROCm)-capable device|(CUDA|HIP) unknown error"
        r"|(CUDA|HIP) error: (unknown error|unspecified launch failure|system not yet initialized)"
        r"|(CUDA|HIP) driver initialization failed|Unexpected error from (cuda|hip)GetDeviceCount"
        r"|No (CUDA|HIP) GPUs are available"
    ),
}
# A healthy node gives these errors to a task that has no GPU assigned.
FINDS_NO_GPU = r"No (CUDA|HIP) GPUs are available|no (CUDA|ROCm)-capable device is detected"


class ProgramError(LengenError):
    """A user's program has failed. `cause` is the program's exception or last line of output."""

    def __init__(self, ending: str, cause: str, *, was_killed: bool) -> None:
        super().__init__(f"{ending}: {cause}" if cause else ending)
        self.cause, self.was_killed = cause, was_killed


def describe_error(error: BaseException) -> str:
    """Return the exception's type and the first line of its message, safe to store and print."""
    if isinstance(error, ProgramError | ChangedInputError | GpuSetupError):
        return printable(without_secrets_of_environment(str(error))[:MAX_ERROR_LENGTH])
    message = str(traceback.TracebackException.from_exception(error, lookup_lines=False))
    text = without_secrets_of_environment(f"{type(error).__name__}: {message}")
    return printable(text.splitlines()[0][:MAX_ERROR_LENGTH])


def fault_of(error: BaseException, *, has_gpu: bool = True) -> Fault:
    """Classify an exception as a fault such as "disk full", or as "exception" for a plain bug.

    `has_gpu` is True if the job was given a GPU, and the task has not switched to another one.
    """
    if isinstance(error, ChangedInputError):
        return "changed input"
    if isinstance(error, GpuSetupError):
        return error.fault
    if isinstance(error, ProgramError) and error.was_killed:
        return "killed"
    text = error.cause if isinstance(error, ProgramError) else describe_error(error)
    if not has_gpu and re.search(FINDS_NO_GPU, text):
        return "exception"
    if has_gpu and (setup_fault := setup_fault_in(text)):
        return setup_fault
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "disk full"
    for fault, pattern in FAULT_PATTERNS.items():
        if re.search(pattern, text):
            return fault
    # A library may wrap the real error, as torch.save does for a full disk.
    inner = error.__cause__ or error.__context__
    return fault_of(inner, has_gpu=has_gpu) if inner else "exception"


def error_key(error: BaseException) -> str:
    """Hash an exception's type and traceback, so that tasks with the same bug can be grouped."""
    if isinstance(error, ProgramError):  # The message's numbers differ from task to task.
        return hashlib.sha256(re.sub(r"\d+", "", str(error)).encode()).hexdigest()[:8]
    frames = traceback.extract_tb(error.__traceback__)
    calls = [(Path(frame.filename).name, frame.lineno) for frame in frames]
    return hashlib.sha256(f"{type(error).__name__}{calls}".encode()).hexdigest()[:8]
