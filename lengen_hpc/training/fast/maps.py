"""Linear layers as plain tensors, and a way to merge attention's four projections into two."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lengen_hpc.training.transformer import Attention


class Affine(NamedTuple):
    """A linear layer as a weight and a bias. The two may be computed from other weights."""

    weight: Tensor
    """Shape (outputs, inputs), as in `nn.Linear`."""
    bias: Tensor
    in_bf16: bool = False
    """Whether the matrix product is computed in bf16. The bias is added in full precision."""

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.in_bf16:
            return self.product(inputs).add_(self.bias)
        return functional.linear(inputs, self.weight, self.bias)

    def product(self, inputs: Tensor) -> Tensor:
        """Return `inputs @ weight.T`, without adding the bias."""
        if self.in_bf16:
            return (inputs.bfloat16() @ self.weight.bfloat16().T).to(inputs.dtype)
        return inputs @ self.weight.T

    def added_to(self, stream: Tensor, inputs: Tensor) -> Tensor:
        """Return `stream + self(inputs)`, computed in a way that saves one pass over memory."""
        if self.in_bf16:
            return self(inputs).view_as(stream).add_(stream)
        total = (stream.flatten(0, -2) + self.bias).addmm_(inputs.flatten(0, -2), self.weight.T)
        return total.view_as(stream)


def output_maps(attention: Attention) -> Tensor:
    """Return the weight of the attention's output projection as (heads, width, head width)."""
    return torch.unflatten(attention.output.weight, 1, (attention.n_heads, -1)).transpose(0, 1)


def merged_maps(attention: Attention, qkv: Affine, divisor: float = 1) -> tuple[Affine, Affine]:
    """Return a query and an output projection that make key and value projections unnecessary.

    Let Q, K, V and O be one head's projections. The score of a query input x and a key input y is
    (Q x) . (K y) = (K^T Q x) . y, and the head's output is a weighted mean of O V y. So with the
    projections K^T Q and O V, the input y itself is the key and the value of every head. The query
    projection is also divided by `divisor`.
    """
    heads = attention.n_heads
    query, key, value = qkv.weight.view(3, heads, -1, qkv.weight.shape[1])
    # The key's bias adds the same to all of a query's scores, which softmax ignores.
    query_bias, _, value_bias = qkv.bias.view(3, heads, -1, 1)
    key = key.mT / divisor
    merged_query = Affine(key.bmm(query).flatten(0, 1), key.bmm(query_bias).flatten())
    output_weight = output_maps(attention).bmm(value).transpose(0, 1).flatten(1)
    return merged_query, Affine(output_weight, attention.output(value_bias.flatten()))
