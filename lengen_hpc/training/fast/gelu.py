"""The tanh GELU with its gradient written out, which on a CPU is faster than torch's."""

import math
from typing import Any, cast

import torch
from torch import Tensor

from lengen_hpc.training.fast.compiler import call, can_fuse

# The tanh GELU is x * sigmoid(x * (LINEAR + CUBIC * x^2)), and a sigmoid is cheaper than a tanh.
LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR


class _Gelu(torch.autograd.Function):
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
    """Overwrite the matrix x with the GELU of `x + bias`. It cannot be differentiated twice."""
    fused, plain = cast(Any, FusedGelu), cast(Any, _Gelu)
    return cast(Tensor, fused.apply(x, bias) if can_fuse(x) else plain.apply(x.add_(bias)))
