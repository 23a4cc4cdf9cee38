"""The precision of a training step's products. Weights, the optimizer and scoring stay float32."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

import torch

from lengen_hpc.errors import warn
from lengen_hpc.training.architecture import Precision
from lengen_hpc.training.devices import cpu_features

# Linux's names for the instructions that multiply in bf16, on x86 and on Arm.
BF16_INSTRUCTIONS = {"avx512_bf16", "amx_bf16", "bf16"}


# Ambient like torch's autocast, so that every path of the gradient finds it.
_requested: ContextVar[Precision] = ContextVar("precision", default="auto")


@contextmanager
def training_in(precision: Precision, device: torch.device) -> Iterator[None]:
    """Have `autocast` and `uses_bf16` follow this precision."""
    if precision == "bf16" and not has_bf16(device.type):
        warn(
            f"Warning: this {'GPU' if device.type == 'cuda' else 'CPU'} only emulates bf16, so "
            "`precision: bf16` is several times slower here than fp32."
        )
    token = _requested.set(precision)
    try:
        yield
    finally:
        _requested.reset(token)


def uses_bf16(device: torch.device) -> bool:
    """Whether a step computes in bf16. With `auto`, it does on a GPU that has it."""
    if requested() == "auto":
        return device.type == "cuda" and has_bf16("cuda")
    return requested() == "bf16"


def requested() -> Precision:
    return _requested.get()


def autocast(device: torch.device) -> AbstractContextManager[object]:
    """Return the context for a training step's forward pass and loss."""
    return (
        torch.autocast(_autocast_type(device), torch.bfloat16)
        if uses_bf16(device)
        else nullcontext()
    )


def without_autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(_autocast_type(device), enabled=False)


@cache
def has_bf16(device_type: str) -> bool:
    """Whether the hardware multiplies in bf16, and does not emulate that."""
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return not BF16_INSTRUCTIONS.isdisjoint(cpu_features())


def _autocast_type(device: torch.device) -> str:
    return "cuda" if device.type == "cuda" else "cpu"
