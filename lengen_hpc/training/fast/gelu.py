"""The tanh GELU with its gradient written out, which on a CPU is faster than torch's."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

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


gelu_in_place: Callable[[Tensor], Tensor] = _Gelu.apply
"""Overwrites its argument, and cannot be differentiated twice."""
