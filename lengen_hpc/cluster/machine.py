"""The cores and GPUs of this machine, found without importing torch."""

import os
import subprocess
from dataclasses import dataclass

from lengen_hpc.errors import LengenError
from lengen_hpc.signals import IS_POSIX
from lengen_hpc.store.sweep import Sweep


@dataclass(frozen=True)
class Pool:
    """The local workers, each as its value of CUDA_VISIBLE_DEVICES: empty for one on a core."""

    gpus: list[str]

    @property
    def tasks_per_gpu(self) -> int:
        return self.gpus.count(self.gpus[0]) if any(self.gpus) else 1


def require_posix(purpose: str) -> None:
    """Jobs are started and stopped by POSIX signals."""
    if not IS_POSIX:
        raise LengenError(
            f"{purpose} needs Linux or macOS; on Windows, use WSL. "
            "`pull` and the commands that read results work here."
        )


def local_pool(sweep: Sweep, workers: int | None, *, may_share: bool) -> Pool:
    """`tasks_per_gpu` workers on each GPU if the sweep may use them, else one a core."""
    on_cpu = sweep.spec.resources.gpus == 0 or sweep.tasks[0].params.device == "cpu"
    gpus = [] if on_cpu else visible_gpus()
    if not gpus:
        return Pool([""] * (workers or core_count()))
    workers = workers or len(gpus) * sweep.spec.resources.tasks_per_gpu
    shared = [gpus[index % len(gpus)] for index in range(workers)]
    return Pool(shared if may_share else shared[: len(gpus)])


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def visible_gpus() -> list[str]:
    """One value of CUDA_VISIBLE_DEVICES for each GPU that this process may use."""
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is not None:
        return [gpu for gpu in allowed.replace(" ", "").split(",") if gpu not in ("", "-1")]
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        reply = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return []
    return reply.stdout.split()
