"""Autograd functions that call the compiled loops of `fused.c`.

`kernels.py` and `mixture.py` compute the same functions with torch operations.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lengen_hpc.training.fast.compiler import call


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, eps: float) -> Tensor:
        y, scale = x.new_empty(x.shape), x.new_empty(x.shape[:-1])
        call("rms_norm", y, scale, x.contiguous(), scale.numel(), x.shape[-1], float(eps))
        context.save_for_backward(y, scale)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        y, scale = context.saved_tensors
        call("rms_norm_backward", y, gradient.contiguous(), scale, scale.numel(), y.shape[-1])
        return y.detach(), None


class Attend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, queries: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        out, weights = torch.empty_like(queries), x.new_empty(len(x), *mask.shape)
        call("attend", out, weights, queries, x, mask, *weights.shape, x.shape[-1])
        context.save_for_backward(weights, queries, x)
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        weights, queries, x = context.saved_tensors
        to_x, scratch = map(torch.empty_like, (x, weights))
        inputs = gradient.contiguous(), weights, x
        call("attend_backward", queries, to_x, scratch, *inputs, *weights.shape, x.shape[-1])
        return queries.detach(), to_x, None


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weights: Tensor, table: Tensor, own: Tensor, keys: Tensor) -> Tensor:
        _check_indices(torch.cat([own, keys], dim=1), len(table))
        out = table.new_empty(len(weights), table.shape[1])
        context.sizes = *own.shape, keys.shape[1], table.shape[1]
        call("mix", out, weights, table, own, keys, *context.sizes)
        context.save_for_backward(weights, table, own, keys)
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        weights, table, own, keys = context.saved_tensors
        to_weights, to_table = torch.empty_like(weights), torch.zeros_like(table)
        inputs = gradient.contiguous(), weights, table, own, keys
        call("mix_backward", to_weights, to_table, *inputs, *context.sizes)
        return to_weights, to_table, None, None


mix: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] = _Mix.apply
"""`mix(weights, table, queries, keys)` returns a weighted sum of table rows for each query.

`queries` and `keys` hold row indices. A query's first weight is for its own row, and its other
weights are for the rows of its sample's keys.
"""


def cross_entropy_(logits: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
    """Return the summed cross-entropy, and its gradient, which overwrites `logits`."""
    _check_indices(answers, logits.shape[1])
    losses = logits.new_empty(len(logits))
    call("cross_entropy", logits, losses, answers, *logits.shape)
    return losses.sum(), logits.detach()


def _check_indices(indices: Tensor, count: int) -> None:
    """Raise IndexError unless every index is in `range(count)`. The C code checks no bounds."""
    lowest, highest = map(int, indices.aminmax())
    if lowest < 0 or highest >= count:
        raise IndexError(
            f"token indices from {lowest} to {highest} do not fit {count} table entries"
        )
