"""The tanh approximation of GELU with a hand-written gradient. On a CPU it beats torch's."""

import math
from typing import Any, cast

import torch
from torch import Tensor

from lengen_hpc.training.fast.compiler import call, can_fuse

# The tanh GELU is x * sigmoid(x * (LINEAR + CUBIC * x^2)), and a sigmoid is cheaper than a tanh.
LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR


class _Gelu(torch.autograd.Function):
    """GELU of `x` in place, computed with torch operations."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        linear = x.new_full((), LINEAR)
        gate = torch.addcmul(linear, x, x, value=CUBIC).mul_(x).sigmoid_()
        steepness = torch.addcmul(linear, x, x, value=3 * CUBIC)
        y = x.mul_(gate)
        context.mark_dirty(y)
        # The slope is gate + (1 - gate) * y * steepness.
        context.save_for_backward(gate.lerp_(x.new_ones(()), steepness.mul_(y)))
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        slope: Tensor = context.saved_tensors[0]
        return slope.mul_(gradient)


class FusedGelu(torch.autograd.Function):
    """GELU of `x + bias` in place, computed by the compiled loops of `fused.c`."""

    @staticmethod
    def forward(context: Any, x: Tensor, bias: Tensor) -> Tensor:
        slope = torch.empty_like(x)
        call("gelu", x, slope, bias, *x.shape, LINEAR, CUBIC)
        context.mark_dirty(x)
        context.save_for_backward(slope)
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (slope,) = context.saved_tensors
        to_bias = slope.new_zeros(slope.shape[1])
        call("gelu_backward", slope, to_bias, gradient.contiguous(), *slope.shape)
        return slope, to_bias


def gelu_(x: Tensor, bias: Tensor) -> Tensor:
    """Overwrite the matrix `x` with GELU(x + bias), and return it. There is no double backward."""
    if can_fuse(x) and not torch.is_grad_enabled():
        call("gelu", x, None, bias, *x.shape, LINEAR, CUBIC)
        return x
    if can_fuse(x):
        return cast(Tensor, FusedGelu.apply(x, bias))  # type: ignore[no-untyped-call]
    return cast(Tensor, _Gelu.apply(x.add_(bias)))  # type: ignore[no-untyped-call]
