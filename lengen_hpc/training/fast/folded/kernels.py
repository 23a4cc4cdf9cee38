"""Functions that are slow on a CPU as torch has them, with their gradients written out.

They write over tensors that they are done with, which keeps a chunk in the cache, so none can be
differentiated twice. As in torch, a name that ends in `_` overwrites its first argument. Where it
can, each leaves its work to the compiled loop in `fused.c`.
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
        spare = gradient * y
        along = spare.sum(dim=-1, keepdim=True)
        across = torch.addcmul(gradient, y, along, value=-1 / y.shape[-1], out=spare)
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
"""Return x and so many of its last positions. The gradient of the former is overwritten."""


def rms_norm(x: Tensor, eps: float) -> Tensor:
    return _apply(fused.RmsNorm if can_fuse(x) else _RmsNorm, x, eps)


def attend(queries: Tensor, x: Tensor, mask: Tensor) -> Tensor:
    """Attention, from queries, vectors that are both keys and values, and an additive mask."""
    return _apply(fused.Attend if can_fuse(x) else _Attend, queries, x, mask)


@torch.no_grad()
def cross_entropy_(logits: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
    """Return the summed loss, and its gradient, which overwrites the logits."""
    answers = answers.unsqueeze(-1)
    # The answer's probability may round to zero, so the loss goes by way of the likeliest token's.
    behind = logits.amax(dim=-1, keepdim=True) - logits.gather(-1, answers)
    probabilities = torch.softmax(logits, dim=-1, out=logits.detach())
    loss = behind.sum() - probabilities.amax(dim=-1).log().sum()
    return loss, probabilities.scatter_add_(-1, answers, torch.full_like(behind, -1))


def _apply(function: Any, *arguments: Tensor | float) -> Tensor:
    result: Tensor = function.apply(*arguments)
    return result
