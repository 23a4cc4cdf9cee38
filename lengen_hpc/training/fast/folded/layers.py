"""The sublayers that come after the tables."""

import math

from torch import Tensor

from lengen_hpc.training.fast.folded.folding import Folding, after_norm
from lengen_hpc.training.fast.folded.kernels import attend, with_tail
from lengen_hpc.training.fast.folded.mixture import Mixture
from lengen_hpc.training.fast.folded.token_tables import TabledMap
from lengen_hpc.training.fast.gelu import gelu_
from lengen_hpc.training.fast.maps import merged_maps
from lengen_hpc.training.transformer import Attention, Mlp


class FoldedMlp:
    """An MLP with its norm's gain and bias folded into its first map."""

    def __init__(self, mlp: Mlp, folding: Folding) -> None:
        self._normed = folding.normed
        self._hidden = folding.reader(after_norm(mlp.norm, mlp.hidden.weight, mlp.hidden.bias))
        self._output = folding.writer(mlp.output.weight, mlp.output.bias)

    def __call__(self, stream: Tensor) -> Tensor:
        hidden = self._hidden.product(self._normed(stream).flatten(0, 1))
        return self._output.added_to(stream, gelu_(hidden, self._hidden.bias))


class MergedAttention:
    """Attention in which the normed stream itself is the key and the value of every head."""

    def __init__(
        self, attention: Attention, folding: Folding, outputs: int | None, table: Tensor | None
    ) -> None:
        """`outputs` limits the result to so many last positions.

        If the stream is a mixture of a `table`'s rows, so are the queries of another's.
        """
        self._normed = folding.normed
        self._outputs = outputs
        self._heads = attention.n_heads
        qkv = after_norm(attention.norm, attention.qkv.weight, attention.qkv.bias)
        head_width = qkv.weight.shape[1] // self._heads
        query, output = merged_maps(attention, qkv, math.sqrt(head_width))
        self._query = folding.reader(query) if table is None else TabledMap(query, table, folding)
        self._output = folding.writer(output.weight, output.bias)

    def __call__(self, stream: Tensor, mixture: Mixture) -> Tensor:
        samples, length, width = stream.shape
        outputs = self._outputs or length
        stream, tail = with_tail(stream, outputs) if outputs < length else (stream, stream)
        normed = self._normed(stream)
        if isinstance(self._query, TabledMap):
            queries = self._query.product(mixture.tail(outputs), tail).add_(self._query.bias)
        else:
            normed, asking = with_tail(normed, outputs) if outputs < length else (normed, normed)
            queries = self._query(asking)
        mask = stream.new_full((length, length), -math.inf).triu(1)[-outputs:]
        mask = mask.repeat_interleave(self._heads, dim=0)
        mixed = attend(queries.view(samples, -1, width), normed, mask)
        return self._output.added_to(tail, mixed.view(samples, outputs, -1))
