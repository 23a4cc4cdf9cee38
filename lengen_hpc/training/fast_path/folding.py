"""Rewriting the weights once a step, and carrying the gradients back to them."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.training.fast_path.kernels import rms_norm
from lengen_hpc.training.precision import requested
from lengen_hpc.training.transformer import Attention, Transformer


class Affine(NamedTuple):
    weight: Tensor
    """Shape (outputs, inputs), as in `nn.Linear`."""
    bias: Tensor
    in_bf16: bool = False
    """Whether the product is rounded to bf16, with its factors."""

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.in_bf16:
            return self.product(inputs).add_(self.bias)
        return functional.linear(inputs, self.weight, self.bias)

    def product(self, inputs: Tensor) -> Tensor:
        """The map without its bias."""
        if self.in_bf16:
            return (inputs.bfloat16() @ self.weight.bfloat16().T).to(inputs.dtype)
        return inputs @ self.weight.T

    def added_to(self, stream: Tensor, inputs: Tensor) -> Tensor:
        """`stream + self(inputs)`, in one pass less."""
        if self.in_bf16:
            return self(inputs).view_as(stream).add_(stream)
        total = (stream.flatten(0, -2) + self.bias).addmm_(inputs.flatten(0, -2), self.weight.T)
        return total.view_as(stream)


def after_norm(norm: nn.Module, weight: Tensor, bias: Tensor) -> Affine:
    """Return the linear map that follows a norm, with the norm's gain and bias moved into it."""
    if not isinstance(norm, nn.LayerNorm):
        return Affine(weight, bias)
    return Affine(weight * norm.weight, functional.linear(norm.bias, weight, bias))


def output_maps(attention: Attention) -> Tensor:
    """Split the output map by head, into the shape (heads, width, head width)."""
    return torch.stack(attention.output.weight.chunk(attention.n_heads, dim=1))


def merged_maps(attention: Attention, qkv: Affine, divisor: float = 1) -> tuple[Affine, Affine]:
    """Merge the key's map into the query's and the value's into the output's, and return those.

    A head's score is x Q'K y, here over `divisor`, and its update a weighted mean of O V y. So with
    the maps K'Q and O V, the input y of `qkv` is itself the key and the value of every head.
    """
    heads = attention.n_heads
    query, key, value = qkv.weight.view(3, heads, -1, qkv.weight.shape[1])
    # The key's bias adds the same to all of a query's scores, which softmax ignores.
    query_bias, _, value_bias = qkv.bias.view(3, heads, -1, 1)
    key = key.mT / divisor
    asking = Affine((key @ query).flatten(0, 1), (key @ query_bias).flatten())
    written = torch.cat((output_maps(attention) @ value).unbind(), dim=1)
    return asking, Affine(written, attention.output(value_bias.flatten()))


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
