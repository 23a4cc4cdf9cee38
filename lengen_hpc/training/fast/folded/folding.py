"""Rewriting the weights once a step, and carrying the gradients back to them."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.training.fast.folded.kernels import rms_norm
from lengen_hpc.training.fast.maps import Affine
from lengen_hpc.training.precision import requested
from lengen_hpc.training.transformer import Transformer


def after_norm(norm: nn.Module, weight: Tensor, bias: Tensor) -> Affine:
    """Return the linear map that follows a norm, with the norm's gain and bias moved into it."""
    if not isinstance(norm, nn.LayerNorm):
        return Affine(weight, bias)
    return Affine(weight * norm.weight, functional.linear(norm.bias, weight, bias))


class Folding:
    """One step's rewritten weights, cut off from the real ones until `backward`."""

    def __init__(self, model: Transformer) -> None:
        self._in_bf16 = requested() == "bf16"
        self.eps = model.norm.eps if isinstance(model.norm, nn.LayerNorm) else None
        """None for a model without norms."""
        self._made: list[Tensor] = []
        self._leaves: list[Tensor] = []

    def keep(self, made: Tensor) -> Tensor:
        """Return a detached copy of `made`, in which the chunks' gradients accumulate."""
        if not made.requires_grad:
            return made
        self._made.append(made)
        self._leaves.append(made.detach().contiguous().requires_grad_())
        return self._leaves[-1]

    def reader(self, affine: Affine) -> Affine:
        """Keep a map that reads the residual stream."""
        return Affine(self.keep(affine.weight), self.keep(affine.bias), self._in_bf16)

    def writer(self, weight: Tensor, bias: Tensor) -> Affine:
        """Keep a map whose outputs are added to the residual stream, centred."""
        return self.reader(Affine(self.centred(weight.T).T, self.centred(bias)))

    def centred(self, vectors: Tensor) -> Tensor:
        return vectors if self.eps is None else vectors - vectors.mean(dim=-1, keepdim=True)

    def normed(self, stream: Tensor) -> Tensor:
        return stream if self.eps is None else rms_norm(stream, self.eps)

    def backward(self, factor: float) -> None:
        gradients = [factor * cast(Tensor, leaf.grad) for leaf in self._leaves]
        torch.autograd.backward(self._made, gradients)
