"""RMS norm, attention and cross-entropy with hand-written gradients, for speed on a CPU.

The functions overwrite tensors that are no longer needed, which keeps their data in the CPU's
cache. So they do not support double backward. As in torch, a function whose name ends in `_`
overwrites its first argument. The norm and attention call the loops of `fused.c` where possible.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lengen_hpc.training.fast.compiler import can_fuse
from lengen_hpc.training.fast.folded import fused


class _InverseRms(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, eps: float) -> Tensor:
        length: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scale = (length.square() / x.shape[-1] + eps).rsqrt()
        context.save_for_backward(x, scale)
        return scale

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x, scale = context.saved_tensors
        return x * (gradient * scale**3 / -x.shape[-1]), None


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, eps: float) -> Tensor:
        scale = inverse_rms(x, eps)
        y = x * scale
        context.save_for_backward(y, scale)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        y, scale = context.saved_tensors
        scratch = gradient * y
        along = scratch.sum(dim=-1, keepdim=True)
        across = torch.addcmul(gradient, y, along, value=-1 / y.shape[-1], out=scratch)
        return across.mul_(scale), None


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, queries: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        scores = torch.baddbmm(mask, queries, x.mT)
        # Softmax is slow along short rows, so it runs down the columns of one wide matrix.
        weights = scores.flatten(0, 1).T.softmax(dim=0).T.contiguous().view_as(scores)
        context.save_for_backward(queries, x, weights)
        return weights @ x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, x, weights = context.saved_tensors
        to_weights = gradient @ x.mT
        to_scores = (to_weights - (to_weights * weights).sum(dim=-1, keepdim=True)) * weights
        return to_scores @ x, (weights.mT @ gradient).baddbmm_(to_scores.mT, queries), None


class _WithTail(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
        return x.view_as(x), x[:, -count:].contiguous()

    @staticmethod
    def backward(context: Any, to_x: Tensor, to_tail: Tensor) -> tuple[Tensor, None]:
        to_x[:, -to_tail.shape[1] :] += to_tail
        return to_x, None


inverse_rms: Callable[[Tensor, float], Tensor] = _InverseRms.apply
with_tail: Callable[[Tensor, int], tuple[Tensor, Tensor]] = _WithTail.apply
"""`with_tail(x, count)` returns `x` and `x[:, -count:]`.

The backward pass adds the slice's gradient into the gradient of `x` in place, which saves a copy.
"""


def rms_norm(x: Tensor, eps: float) -> Tensor:
    return _apply(fused.RmsNorm if can_fuse(x) else _RmsNorm, x, eps)


def attend(queries: Tensor, x: Tensor, mask: Tensor) -> Tensor:
    """Return `softmax(queries @ x.mT + mask) @ x`: attention with `x` as both keys and values."""
    return _apply(fused.Attend if can_fuse(x) else _Attend, queries, x, mask)


@torch.no_grad()
def cross_entropy_(logits: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
    """Return the summed cross-entropy, and its gradient, which overwrites `logits`."""
    answers = answers.unsqueeze(-1)
    # The answer's probability may round to zero. So the loss is computed as the likeliest token's
    # loss, plus the gap between the two logits.
    gap = logits.amax(dim=-1, keepdim=True) - logits.gather(-1, answers)
    probabilities = torch.softmax(logits, dim=-1, out=logits.detach())
    loss = gap.sum() - probabilities.amax(dim=-1).log().sum()
    return loss, probabilities.scatter_add_(-1, answers, torch.full_like(gap, -1))


def _apply(function: Any, *arguments: Tensor | float) -> Tensor:
    result: Tensor = function.apply(*arguments)
    return result
