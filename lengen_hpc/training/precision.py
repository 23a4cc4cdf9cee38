"""Whether a training step runs its matrix products in bf16 or in float32.

The weights, the optimizer and scoring always use float32.
"""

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


# A context variable, like torch's autocast, so that no gradient function needs it as an argument.
_requested: ContextVar[Precision] = ContextVar("precision", default="auto")


@contextmanager
def training_in(precision: Precision, device: torch.device) -> Iterator[None]:
    """Set the precision that training steps use inside the `with` block."""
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
    """Return whether training steps use bf16. Precision `auto` uses it on GPUs that support it."""
    if requested() == "auto":
        return device.type == "cuda" and has_bf16("cuda")
    return requested() == "bf16"


def requested() -> Precision:
    return _requested.get()


def autocast(device: torch.device) -> AbstractContextManager[object]:
    """Return a context for the forward pass and the loss: bf16 autocast, if training uses bf16."""
    if uses_bf16(device):
        return torch.autocast(_autocast_type(device), torch.bfloat16)
    return nullcontext()


def without_autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(_autocast_type(device), enabled=False)


@cache
def has_bf16(device_type: str) -> bool:
    """Return whether the hardware supports bf16 natively, rather than by emulation."""
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return not BF16_INSTRUCTIONS.isdisjoint(cpu_features())


def _autocast_type(device: torch.device) -> str:
    return "cuda" if device.type == "cuda" else "cpu"
