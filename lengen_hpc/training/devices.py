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

from lengen_hpc.gpu.check import check_gpu, check_isolation
from lengen_hpc.gpu.visibility import required_gpus
from lengen_hpc.training.tf32 import set_tf32

# From glibc's malloc.h; see mallopt(3).
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
CPU_INFO = Path("/proc/cpuinfo")


def choose_device(choice: str, *, tf32: bool = True) -> torch.device:
    """Return the device and set it up. `tf32` lets a GPU round the inputs of float32 products."""
    if choice == "cpu":
        return torch.device("cpu")
    if gpus := required_gpus():
        # Never the CPU, on which the task would crawl along while its job holds the GPU.
        check_gpu()
        check_isolation(gpus)
    elif not torch.cuda.is_available():
        if choice == "auto":
            return torch.device("cpu")
        raise RuntimeError("device is cuda, but torch sees no GPU; does the spec ask for gpus?")
    set_tf32(is_allowed=tf32)
    # cuDNN's attention can give NaN gradients when it has a mask (PyTorch's issue 196678), and it
    # builds a plan for each shape, of which the packed path has hundreds.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda")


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


@contextmanager
def in_eval_mode(model: nn.Module) -> Iterator[None]:
    """Switch to eval mode, and afterwards give each module back the mode that it had."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    yield
    for module, training in modes.items():
        module.training = training
