"""Float32 matrix products through MKL or oneDNN, whichever is faster on this kind of CPU.

Torch normally multiplies with MKL, which uses AVX-512 only on Intel's CPUs. Torch also ships
oneDNN, which uses AVX-512 on AMD's CPUs too, and is twice as fast there. Both libraries use torch's
number of threads. They round differently, and a run must be repeatable bit for bit, so the choice
depends on the kind of CPU and never on a timing.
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
# For a smaller weight matrix, a call to oneDNN costs more than it saves.
FEWEST_WEIGHTS = 64 * 64


def onednn_is_faster() -> bool:
    return {"AuthenticAMD", "avx512f"} <= cpu_features()


def fastest_library() -> AbstractContextManager[None]:
    """Return a context in which torch multiplies float32 matrices with the faster library.

    Use it only around products of a few distinct shapes, since oneDNN keeps code for each shape.
    """
    return _in_onednn() if _uses_onednn() else nullcontext()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `functional.linear` of a matrix, through oneDNN where that is faster.

    The number of rows may vary from call to call. `bias` is a vector, or a matrix with one row for
    each row of `inputs`.
    """
    is_large = len(inputs) >= ROW_STEP and weight.numel() >= FEWEST_WEIGHTS
    is_float32 = inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if is_large and is_float32 and inputs.is_cpu and _uses_onednn():
        return cast(Tensor, _Linear.apply(inputs, weight, bias))  # type: ignore[no-untyped-call]
    return functional.linear(inputs, weight, bias)


def keeps_float32(context: AbstractContextManager[object]) -> bool:
    """Return whether a matrix product inside `context` has the full precision of float32."""
    last_bit_set = torch.full((ROW_STEP, ROW_STEP), 1 + torch.finfo(torch.float32).eps)
    with context:
        return (last_bit_set @ torch.eye(ROW_STEP)).tolist() == last_bit_set.tolist()


def _uses_onednn() -> bool:
    return onednn_is_faster() and _onednn_keeps_float32()


@contextmanager
def _in_onednn() -> Iterator[None]:
    """Make torch multiply float32 matrices with oneDNN inside this context.

    Torch uses oneDNN only if rounding to bf16 is allowed, so this context allows it. In practice,
    oneDNN rounds only on a CPU with AMX instructions. `_onednn_keeps_float32` detects such a CPU,
    and we do not use oneDNN there.
    """
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@cache
def _onednn_keeps_float32() -> bool:
    return keeps_float32(_in_onednn())


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        outputs = _product(inputs, weight.T)
        return outputs if bias is None else outputs.add_(bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        inputs, weight = context.saved_tensors
        onednn_rows, mkl_rows = _split_rows(inputs)
        with _in_onednn():
            to_weight = gradient[onednn_rows].T @ inputs[onednn_rows]
        to_weight.addmm_(gradient[mkl_rows].T, inputs[mkl_rows])
        # Autograd sums this down to the bias's shape.
        to_bias = gradient if context.needs_input_grad[2] else None
        return _product(gradient, weight), to_weight, to_bias


def _product(left: Tensor, right: Tensor) -> Tensor:
    onednn_rows, mkl_rows = _split_rows(left)
    product = left.new_empty(len(left), right.shape[1])
    with _in_onednn():
        torch.mm(left[onednn_rows], right, out=product[onednn_rows])
    torch.mm(left[mkl_rows], right, out=product[mkl_rows])
    return product


def _split_rows(matrix: Tensor) -> tuple[slice, slice]:
    """Return two slices of the rows: a multiple of ROW_STEP for oneDNN, and the rest for MKL."""
    count = len(matrix) // ROW_STEP * ROW_STEP
    return slice(count), slice(count, None)
