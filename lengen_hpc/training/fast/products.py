"""Float32 matrix products through MKL or oneDNN, whichever is faster on this kind of CPU.

Torch normally multiplies with MKL, which uses AVX-512 only on Intel's CPUs. Torch also ships
oneDNN, which uses AVX-512 on AMD's CPUs too, and is twice as fast there. Both libraries use torch's
number of threads. They round differently, and a run must be repeatable bit for bit, so the choice
depends on the kind of CPU and never on a timing.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, reduce
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.training.devices import cpu_features

# oneDNN generates and keeps code for each shape, so it gets only multiples of this many rows.
ROW_STEP = 128
# A larger product is split into blocks of rows, since its many shapes would keep much memory.
MULTIPLICATIONS_A_BLOCK = 2**27
# For a smaller weight matrix, a call to oneDNN costs more than it saves.
FEWEST_WEIGHTS = 64 * 64
# From this many weights on, as in a pretrained model, oneDNN wins even on a few rows. The rows are
# then padded to a multiple of the smaller step, and MKL gets none.
MANY_WEIGHTS, SMALL_ROW_STEP = 100_000, 16


def onednn_is_faster() -> bool:
    return {"AuthenticAMD", "avx512f"} <= cpu_features()


def fastest_library() -> AbstractContextManager[None]:
    """Return a context in which torch multiplies float32 matrices with the faster library.

    Use it only around products of a few distinct shapes, since oneDNN keeps code for each shape.
    """
    return _in_onednn() if _uses_onednn() else nullcontext()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `functional.linear`, through oneDNN where that is faster.

    The number of rows may vary from call to call. If `inputs` is a matrix, `bias` may be a matrix
    too, with one row for each row of `inputs`.
    """
    if not _suits_onednn(inputs, weight):
        return functional.linear(inputs, weight, bias)
    rows = inputs.flatten(0, -2)
    outputs: Any
    if weight.numel() >= MANY_WEIGHTS and (padding := -len(rows) % SMALL_ROW_STEP):
        outputs = linear(functional.pad(rows, (0, 0, 0, padding)), weight)[: len(rows)]
        outputs = outputs if bias is None else outputs + bias
    else:
        outputs = _Linear.apply(rows, weight, bias)  # type: ignore[no-untyped-call]
    return cast(Tensor, outputs if inputs.dim() == 2 else outputs.unflatten(0, inputs.shape[:-1]))


def _suits_onednn(inputs: Tensor, weight: Tensor) -> bool:
    fewest_rows = SMALL_ROW_STEP // 2 if weight.numel() >= MANY_WEIGHTS else ROW_STEP
    return (
        weight.dim() == 2
        and weight.numel() >= FEWEST_WEIGHTS
        and inputs.numel() >= fewest_rows * weight.shape[1]
        and all(map(is_dense_float32, (inputs, weight)))
        and not torch.is_autocast_enabled("cpu")
        and _uses_onednn()
    )


def is_dense_float32(tensor: Tensor) -> bool:
    """Return whether this is an ordinary float32 tensor on the CPU."""
    is_ordinary = type(tensor) in (Tensor, nn.Parameter) and not tensor.is_nested
    is_dense = is_ordinary and tensor.layout == torch.strided
    return is_dense and tensor.is_cpu and tensor.dtype == torch.float32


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
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        for_inputs, for_weight, for_bias = context.needs_input_grad
        return (
            _product(gradient, weight) if for_inputs else None,
            _weight_gradient(gradient, inputs) if for_weight else None,
            gradient if for_bias else None,  # Autograd sums this down to the bias's shape.
        )


def _weight_gradient(gradient: Tensor, inputs: Tensor) -> Tensor:
    onednn_blocks, mkl_rows = _split_rows(len(inputs), gradient.shape[1] * inputs.shape[1])
    with _in_onednn():
        to_weight = reduce(Tensor.add_, (gradient[rows].T @ inputs[rows] for rows in onednn_blocks))
    return to_weight.addmm_(gradient[mkl_rows].T, inputs[mkl_rows])


def _product(left: Tensor, right: Tensor) -> Tensor:
    onednn_blocks, mkl_rows = _split_rows(len(left), right.numel())
    product = left.new_empty(len(left), right.shape[1])
    with _in_onednn():
        for rows in onednn_blocks:
            torch.mm(left[rows], right, out=product[rows])
    torch.mm(left[mkl_rows], right, out=product[mkl_rows])
    return product


def _split_rows(rows: int, weights: int) -> tuple[list[slice], slice]:
    """Split the rows of a product into blocks of a few sizes for oneDNN, and the rest for MKL."""
    # Each shape keeps memory, so many rows take larger steps, and a large product takes blocks.
    step = ROW_STEP if rows < 8 * ROW_STEP else 2 * ROW_STEP
    end, size = rows // step * step, step * max(4, MULTIPLICATIONS_A_BLOCK // weights // step)
    blocks = [slice(start, min(start + size, end)) for start in range(0, end, size)]
    if weights >= MANY_WEIGHTS and end < rows:
        return [*blocks, slice(end, rows)], slice(rows, None)
    return blocks, slice(end, None)
