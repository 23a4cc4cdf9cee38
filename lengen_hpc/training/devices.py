"""Choosing the device, and the precision that goes with it."""

import os
from functools import cache
from pathlib import Path

import torch

# Just under the largest block from which glibc still learns; see M_MMAP_THRESHOLD in mallopt(3).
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


def _keep_freed_memory() -> None:
    """Having freed one large block, glibc keeps smaller ones rather than fault them in anew."""
    torch.empty(LARGE_BLOCK_BYTES, dtype=torch.uint8)


def _was_given_a_gpu() -> bool:
    is_assigned = bool(os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS"))
    return is_assigned and torch.version.cuda is not None and Path("/dev/nvidiactl").exists()


def autocast(device: torch.device) -> torch.autocast:
    """bf16 on a GPU that has it; float32 elsewhere."""
    enabled = device.type == "cuda" and _gpu_has_bf16()
    return torch.autocast(device.type, dtype=torch.bfloat16, enabled=enabled)


@cache
def _gpu_has_bf16() -> bool:
    """Cached, since every training step asks."""
    return bool(torch.cuda.is_bf16_supported(including_emulation=False))
