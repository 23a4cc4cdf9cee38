"""The sublayers that come after the tables."""

import math

import torch
from torch import Tensor

from lengen_hpc.training.fast_path.folding import Affine, Folding, after_norm, output_maps
from lengen_hpc.training.fast_path.kernels import attend, gelu_
from lengen_hpc.training.transformer import Attention, Mlp


class FoldedMlp:
    """An MLP with its norm's gain and bias folded into its first map."""

    def __init__(self, mlp: Mlp, folding: Folding) -> None:
        self._normed = folding.normed
        self._hidden = folding.reader(after_norm(mlp.norm, mlp.hidden.weight, mlp.hidden.bias))
        self._output = folding.writer(mlp.output.weight, mlp.output.bias)

    def __call__(self, stream: Tensor) -> Tensor:
        hidden = self._hidden(self._normed(stream).flatten(0, 1))
        return self._output.added_to(stream, gelu_(hidden))


class MergedAttention:
    """Attention in which the normed stream itself is the key and the value of every head."""

    def __init__(self, attention: Attention, folding: Folding, outputs: int | None) -> None:
        """`outputs` limits the result to so many last positions."""
        self._normed = folding.normed
        self._outputs = outputs
        self._heads = heads = attention.n_heads
        qkv = after_norm(attention.norm, attention.qkv.weight, attention.qkv.bias)
        query, key, value = qkv.weight.view(3, heads, -1, qkv.weight.shape[1])
        # The key's bias adds the same to all of a query's scores, which softmax ignores.
        query_bias, _, value_bias = qkv.bias.view(3, heads, -1, 1)
        key = key.mT / math.sqrt(key.shape[1])
        self._query = folding.reader(
            Affine((key @ query).flatten(0, 1), (key @ query_bias).flatten())
        )
        written = output_maps(attention) @ value
        self._output = folding.writer(
            torch.cat(written.unbind(), dim=1), attention.output(value_bias.flatten())
        )

    def __call__(self, stream: Tensor) -> Tensor:
        samples, length, width = stream.shape
        start = length - (self._outputs or length)
        normed = self._normed(stream)
        queries = self._query(normed[:, start:].contiguous()).view(samples, -1, width)
        mask = stream.new_full((length, length), -math.inf).triu(1)[start:]
        mixed = attend(queries, normed, mask.repeat_interleave(self._heads, dim=0))
        return self._output.added_to(stream[:, start:], mixed.view(samples, length - start, -1))
