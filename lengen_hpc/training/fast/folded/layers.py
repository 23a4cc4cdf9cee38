"""MLP and attention layers with premultiplied weights, for all blocks after the first."""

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
    """An MLP whose first linear layer includes the gain and bias of the LayerNorm before it."""

    def __init__(self, mlp: Mlp, folding: Folding) -> None:
        self._normed = folding.normed
        self._hidden = folding.reader(after_norm(mlp.norm, mlp.hidden.weight, mlp.hidden.bias))
        self._output = folding.writer(mlp.output.weight, mlp.output.bias)

    def __call__(self, stream: Tensor) -> Tensor:
        hidden = self._hidden.product(self._normed(stream).flatten(0, 1))
        return self._output.added_to(stream, gelu_(hidden, self._hidden.bias))


class MergedAttention:
    """Attention whose key and value projections are merged into its query and output projections.

    Every head then uses the normalized residual stream itself as its keys and values.
    """

    def __init__(
        self, attention: Attention, folding: Folding, outputs: int | None, table: Tensor | None
    ) -> None:
        """Precompute the merged projections of `attention`.

        `outputs` is the number of final positions to compute, or None for all positions. Pass
        `table` if each input vector is a weighted sum of rows of `table`. The query projection is
        then applied to the table once, instead of to every input.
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
            query_input = normed
            if outputs < length:
                normed, query_input = with_tail(normed, outputs)
            queries = self._query(query_input)
        mask = stream.new_full((length, length), -math.inf).triu(1)[-outputs:]
        mask = mask.repeat_interleave(self._heads, dim=0)
        attended = attend(queries.view(samples, -1, width), normed, mask)
        return self._output.added_to(tail, attended.view(samples, outputs, -1))
