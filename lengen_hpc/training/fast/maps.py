"""Linear maps as plain tensors, and merging those of an attention."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lengen_hpc.training.transformer import Attention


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


def output_maps(attention: Attention) -> Tensor:
    """Split the output map by head, into the shape (heads, width, head width)."""
    return torch.unflatten(attention.output.weight, 1, (attention.n_heads, -1)).transpose(0, 1)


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
    asking = Affine(key.bmm(query).flatten(0, 1), key.bmm(query_bias).flatten())
    written = output_maps(attention).bmm(value).transpose(0, 1).flatten(1)
    return asking, Affine(written, attention.output(value_bias.flatten()))
