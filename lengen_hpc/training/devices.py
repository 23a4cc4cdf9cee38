"""Choosing the device and setting it up, and a model's device and mode."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

# From glibc's malloc.h; see mallopt(3).
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
DRIVER_DEVICE = Path("/dev/nvidiactl")
CPU_INFO = Path("/proc/cpuinfo")


def choose_device(choice: str, *, tf32: bool = True) -> torch.device:
    """Return the device and set it up. `tf32` lets a GPU round the inputs of float32 products."""
    if choice == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if _was_given_a_gpu():
            # Otherwise the task would crawl along on the CPU. This raises torch's own reason,
            # which may be no fault of the node's, as with a driver that is too old for this torch.
            torch.cuda.init()  # type: ignore[no-untyped-call]
            raise RuntimeError("the job was given a GPU, but no CUDA-capable device answers")
        if choice == "auto":
            return torch.device("cpu")
        raise RuntimeError("device is cuda, but torch sees no GPU; does the spec ask for gpus?")
    _set_tf32("high" if tf32 else "highest", in_cudnn=tf32)
    return torch.device("cuda")


@contextmanager
def without_tf32() -> Iterator[None]:
    precision, in_cudnn = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    _set_tf32("highest", in_cudnn=False)
    try:
        yield
    finally:
        _set_tf32(precision, in_cudnn=in_cudnn)


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Return the tensor on this device. The host does not wait for a copy to a GPU."""
    if not tensor.is_cpu or device.type == "cpu":
        return tensor.to(device)
    # A copy from memory that is not pinned may wait, whatever `non_blocking` says.
    source = tensor.contiguous().pin_memory() if device.type == "cuda" else tensor
    return source.to(device, non_blocking=True)


@cache
def cpu_features() -> frozenset[str]:
    """Return the words by which Linux describes the CPU, such as its vendor and instructions."""
    return frozenset(CPU_INFO.read_text().split() if CPU_INFO.exists() else ())


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors, where it would return them and fault in new pages.

    This is for training, whose steps repeat their sizes. It raises the peak by about a fifth.
    """
    is_users_choice = any(name.startswith("MALLOC_") for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_users_choice:
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)


def _set_tf32(matmul_precision: str, *, in_cudnn: bool) -> None:
    torch.set_float32_matmul_precision(matmul_precision)
    torch.backends.cudnn.allow_tf32 = in_cudnn


def _was_given_a_gpu() -> bool:
    is_assigned = bool(os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS"))
    return is_assigned and torch.version.cuda is not None and DRIVER_DEVICE.exists()


@contextmanager
def in_eval_mode(model: nn.Module) -> Iterator[None]:
    """Switch to eval mode, and afterwards give each module back the mode that it had."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    yield
    for module, training in modes.items():
        module.training = training
