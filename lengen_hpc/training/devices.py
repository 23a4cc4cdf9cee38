"""Choosing and configuring the CPU or GPU, moving tensors to it, and switching to eval mode."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from lengen_hpc.gpu.check import check_gpu, check_isolation
from lengen_hpc.gpu.visibility import required_gpus
from lengen_hpc.training.tf32 import set_tf32

# From glibc's malloc.h; see mallopt(3).
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
CPU_INFO = Path("/proc/cpuinfo")


def choose_device(choice: str, *, tf32: bool = True) -> torch.device:
    """Return the device for `choice`, which is "auto", "cpu" or "cuda", and configure torch for it.

    `tf32` allows a GPU to use TF32 for float32 matrix products.
    """
    if choice == "cpu":
        return torch.device("cpu")
    if gpus := required_gpus():
        # Never fall back to the CPU, where the task would crawl while its job holds the GPU.
        check_gpu()
        check_isolation(gpus)
    elif not torch.cuda.is_available():
        if choice == "auto":
            return torch.device("cpu")
        raise RuntimeError(
            "device is cuda, but torch sees no GPU; set `gpus` in the spec, or use device: auto"
        )
    set_tf32(is_allowed=tf32)
    # cuDNN's attention can give NaN gradients when it has a mask (PyTorch's issue 196678), and it
    # builds a plan for each shape, of which the packed path has hundreds.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda")


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Return the tensor on `device`. A copy from the CPU to a GPU does not block."""
    if not tensor.is_cpu or device.type == "cpu":
        return tensor.to(device)
    # A copy from memory that is not pinned may wait, whatever `non_blocking` says.
    source = tensor.contiguous().pin_memory() if device.type == "cuda" else tensor
    return source.to(device, non_blocking=True)


@cache
def cpu_features() -> frozenset[str]:
    """Return the set of words in /proc/cpuinfo, which include the CPU's vendor and flags."""
    return frozenset(CPU_INFO.read_text().split() if CPU_INFO.exists() else ())


def keep_freed_memory() -> None:
    """Tell glibc's malloc to keep freed memory, instead of returning it to the operating system.

    Training allocates the same sizes at every step, so this saves page faults. It raises peak
    memory by about a fifth.
    """
    is_users_choice = any(name.startswith("MALLOC_") for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_users_choice:
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)


@contextmanager
def in_eval_mode(model: nn.Module) -> Iterator[None]:
    """Put the model in eval mode inside the `with` block, then restore each module's own mode."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    yield
    for module, training in modes.items():
        module.training = training
