"""Tensors that are precomputed ("folded") from the model's weights, once in each training step.

The batch is processed in chunks, and every chunk adds its gradient to the precomputed tensors. One
backward pass then carries the summed gradients to the model's weights.
"""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.training.fast.folded.kernels import rms_norm
from lengen_hpc.training.fast.maps import Affine
from lengen_hpc.training.precision import requested
from lengen_hpc.training.transformer import Transformer


def after_norm(norm: nn.Module, weight: Tensor, bias: Tensor) -> Affine:
    """Merge a LayerNorm's gain and bias into the linear layer that follows the norm.

    `weight` and `bias` belong to the linear layer. Return the merged layer.
    """
    if not isinstance(norm, nn.LayerNorm):
        return Affine(weight, bias)
    return Affine(weight * norm.weight, functional.linear(norm.bias, weight, bias))


class Folding:
    """Holds the tensors that one training step precomputes from the model's weights.

    The tensors are detached, so that many chunks of the batch can backpropagate into them. Calling
    `backward` then passes their accumulated gradients on to the model's weights.
    """

    def __init__(self, model: Transformer) -> None:
        self._in_bf16 = requested() == "bf16"
        self.eps = model.norm.eps if isinstance(model.norm, nn.LayerNorm) else None
        """The epsilon of the model's LayerNorms, or None if the model has no LayerNorm."""
        self._folded: list[Tensor] = []
        self._leaves: list[Tensor] = []

    def keep(self, folded: Tensor) -> Tensor:
        """Register a tensor computed from the weights, and return a detached copy to use instead.

        Gradients accumulate in the copy until `backward` is called.
        """
        if not folded.requires_grad:
            return folded
        self._folded.append(folded)
        self._leaves.append(folded.detach().contiguous().requires_grad_())
        return self._leaves[-1]

    def reader(self, affine: Affine) -> Affine:
        """Register a linear layer that reads the residual stream, and return a detached copy."""
        return Affine(self.keep(affine.weight), self.keep(affine.bias), self._in_bf16)

    def writer(self, weight: Tensor, bias: Tensor) -> Affine:
        """Register a linear layer that adds to the residual stream, and return a detached copy.

        In a model with LayerNorms, the copy's outputs have zero mean.
        """
        return self.reader(Affine(self.centred(weight.T).T, self.centred(bias)))

    def centred(self, vectors: Tensor) -> Tensor:
        return vectors if self.eps is None else vectors - vectors.mean(dim=-1, keepdim=True)

    def normed(self, stream: Tensor) -> Tensor:
        return stream if self.eps is None else rms_norm(stream, self.eps)

    def backward(self, factor: float) -> None:
        """Backpropagate the accumulated gradients, times `factor`, to the model's weights."""
        gradients = [factor * cast(Tensor, leaf.grad) for leaf in self._leaves]
        torch.autograd.backward(self._folded, gradients)
