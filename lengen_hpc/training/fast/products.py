"""Float32 matrix products through the faster of torch's two libraries for this kind of CPU.

Torch multiplies with MKL, which uses AVX-512 only on Intel's CPUs. Its oneDNN uses that on AMD's
too, and is then twice as fast. Both take their threads from torch. The choice never rests on a
timing, since the two round differently, and a run must be repeatable bit for bit.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional

from lengen_hpc.training.devices import cpu_features

# oneDNN generates and keeps code for each shape, so it gets only multiples of this many rows.
ROW_STEP = 256
# For a smaller map, a call to oneDNN costs more than it saves.
FEWEST_WEIGHTS = 64 * 64


def onednn_is_faster() -> bool:
    return {"AuthenticAMD", "avx512f"} <= cpu_features()


def fastest_library() -> AbstractContextManager[None]:
    """Return a context for code whose products have only a few shapes."""
    return _in_onednn() if _uses_onednn() else nullcontext()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` for a matrix with any number of rows. The bias may have a row each."""
    is_large = len(inputs) >= ROW_STEP and weight.numel() >= FEWEST_WEIGHTS
    is_float32 = inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if is_large and is_float32 and inputs.is_cpu and _uses_onednn():
        return cast(Tensor, _Linear.apply(inputs, weight, bias))  # type: ignore[no-untyped-call]
    return functional.linear(inputs, weight, bias)


def _uses_onednn() -> bool:
    return onednn_is_faster() and _onednn_keeps_float32()


@contextmanager
def _in_onednn() -> Iterator[None]:
    """Allow rounding to bf16, which is the one setting that has torch multiply with oneDNN.

    oneDNN rounds only on a CPU with AMX, and `_onednn_keeps_float32` makes sure that it does not.
    """
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@cache
def _onednn_keeps_float32() -> bool:
    last_bit_set = torch.full((ROW_STEP, ROW_STEP), 1 + torch.finfo(torch.float32).eps)
    with _in_onednn():
        return (last_bit_set @ torch.eye(ROW_STEP)).tolist() == last_bit_set.tolist()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        outputs = _product(inputs, weight.T)
        return outputs if bias is None else outputs.add_(bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        inputs, weight = context.saved_tensors
        most, rest = _split_rows(inputs)
        with _in_onednn():
            to_weight = gradient[most].T @ inputs[most]
        to_weight.addmm_(gradient[rest].T, inputs[rest])
        # Autograd sums this down to the bias's shape.
        to_bias = gradient if context.needs_input_grad[2] else None
        return _product(gradient, weight), to_weight, to_bias


def _product(tall: Tensor, right: Tensor) -> Tensor:
    (most, rest), product = _split_rows(tall), tall.new_empty(len(tall), right.shape[1])
    with _in_onednn():
        torch.mm(tall[most], right, out=product[most])
    torch.mm(tall[rest], right, out=product[rest])
    return product


def _split_rows(matrix: Tensor) -> tuple[slice, slice]:
    """Return the rows for oneDNN, and those that are left for MKL."""
    count = len(matrix) // ROW_STEP * ROW_STEP
    return slice(count), slice(count, None)
