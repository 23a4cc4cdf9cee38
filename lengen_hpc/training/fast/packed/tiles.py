"""Attention that needs all its scores as a tensor, computed for a few queries at a time.

That is stick-breaking attention, and attention with an encoding that overrides `rescore`. A "tile"
is a span of queries, of a few samples, with the keys up to its last query. Tiles skip most of the
masked scores, and are small enough to stay in the CPU's cache.
"""

import math

import torch
from torch import Tensor

from lengen_hpc.training.attention import (
    attention_by_scores,
    causal_scores,
    stick_breaking_attention,
)
from lengen_hpc.training.rescoring import Rescoring

QUERIES_A_TILE = 64
SCORES_A_TILE = 2**18


def attend_in_tiles(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    dropout: float,
    rescore: Rescoring | None,
    summaries: Tensor | None,
) -> Tensor:
    """Compute causal attention with `rescore`, or stick-breaking attention if that is None.

    The vectors are (samples, heads, tokens, width), and the queries belong to the last tokens.
    `summaries` has what `rescore` needs of each key, in the shape (samples, tokens, features).
    """
    samples, heads, queries, _ = query.shape
    keys = key.shape[2]
    span, samples_a_tile = queries, samples
    if query.is_cpu:
        span = math.ceil(queries / max(1, round(queries / QUERIES_A_TILE)))
        samples_a_tile = math.ceil(SCORES_A_TILE / (heads * span * keys))

    def attend(rows: slice) -> Tensor:
        own_keys, own_values = key[rows].contiguous(), value[rows].contiguous()
        tiles, end = [], keys - queries
        for asking in query[rows].split(span, dim=2):  # type: ignore[no-untyped-call]
            start, end = end, end + asking.shape[2]
            seen_keys, seen_values = own_keys[:, :, :end], own_values[:, :, :end]
            if rescore is None or summaries is None:
                tiles.append(stick_breaking_attention(asking, seen_keys, seen_values, dropout))
                continue
            own_rows = slice(start - keys + queries, end - keys + queries)
            own_bias = None if bias is None else bias[..., own_rows, :end]
            scores = causal_scores(asking, seen_keys, own_bias)
            scores = rescore(scores, asking, summaries[rows, :end])
            tiles.append(attention_by_scores(scores, seen_values, dropout))
        return _joined(tiles, dim=2)

    starts = range(0, samples, samples_a_tile)
    return _joined([attend(slice(start, start + samples_a_tile)) for start in starts], dim=0)


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
