"""Choosing the device, and the precision that goes with it."""

import os
from functools import cache
from pathlib import Path

import torch
from torch import nn

# Just under the most that glibc raises its threshold to; see M_MMAP_THRESHOLD in mallopt(3).
LARGE_BLOCK_BYTES = 31 * 2**20


def choose_device(choice: str) -> torch.device:
    _keep_freed_memory()
    if choice == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if _was_given_a_gpu():
            # Otherwise the task would crawl along on the CPU of a broken node.
            raise RuntimeError("the job was given a GPU, but no CUDA-capable device answers")
        if choice == "auto":
            return torch.device("cpu")
        raise RuntimeError("device is cuda, but torch sees no GPU; does the spec ask for gpus?")
    torch.set_float32_matmul_precision("high")  # TF32
    return torch.device("cuda")


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def _keep_freed_memory() -> None:
    """Free one large block, after which glibc reuses smaller ones and does not unmap them."""
    torch.empty(LARGE_BLOCK_BYTES, dtype=torch.uint8)


def _was_given_a_gpu() -> bool:
    is_assigned = bool(os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS"))
    return is_assigned and torch.version.cuda is not None and Path("/dev/nvidiactl").exists()


def autocast(device: torch.device) -> torch.autocast:
    """Return a context that computes in bf16 on a GPU that has it, and in float32 elsewhere."""
    enabled = device.type == "cuda" and _gpu_has_bf16()
    return torch.autocast(device.type, dtype=torch.bfloat16, enabled=enabled)


@cache
def _gpu_has_bf16() -> bool:
    return bool(torch.cuda.is_bf16_supported(including_emulation=False))
