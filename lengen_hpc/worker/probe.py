"""The test job of `doctor`, which reports what a compute node has."""

import os
import platform
import socket
from pathlib import Path
from types import ModuleType

from lengen_hpc.store.files import Record
from lengen_hpc.worker.faults import describe_error

REPORT = "report.json"
HELD_LOCK = "held.lock"


class NodeReport(Record):
    host: str
    python: str
    torch: str | None = None
    gpus: int = 0
    error: str | None = None
    gpu_error: str | None = None
    """Why a product of two matrices fails on the first GPU."""
    sees_lock: bool
    """Whether the node sees the lock that `doctor` holds on the login node."""


def probe(folder: Path) -> int:
    report = NodeReport(
        host=os.environ.get("SLURMD_NODENAME") or socket.gethostname(),
        python=platform.python_version(),
        sees_lock=_is_held(folder / HELD_LOCK),
    )
    try:
        torch = __import__("torch")
        report.torch, report.gpus = str(torch.__version__), torch.cuda.device_count()
    except Exception as error:
        report.error = describe_error(error)
    if report.gpus:
        report.gpu_error = _error_on_gpu(torch)
    report.write(folder / REPORT)
    return 0


def _error_on_gpu(torch: ModuleType) -> str | None:
    """GPUs are counted without CUDA, so only work shows an old driver or an unsupported GPU."""
    try:
        matrix = torch.ones(8, 8, device="cuda")
        (matrix @ matrix).sum().item()
    except Exception as error:
        return describe_error(error)
    return None


def _is_held(path: Path) -> bool:
    import fcntl  # Windows lacks it, and `doctor` imports this module there.

    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False
