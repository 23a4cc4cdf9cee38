"""Causal attention with torch, computed for a few queries at a time.

A "tile" is a span of queries, of some samples, with the keys up to its last query. Tiles skip most
of the masked scores. If the scores must be stored as a tensor, a tile's also fit the CPU's cache.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from lengen_hpc.training.attention import (
    attention_by_scores,
    causal_scores,
    is_per_sample,
    softmax_attention,
    stick_breaking_attention,
)
from lengen_hpc.training.precision import uses_bf16
from lengen_hpc.training.rescoring import Rescoring

QUERIES_A_TILE = 36
SCORES_A_TILE = 2**18


@dataclass(frozen=True)
class TiledAttention:
    """The attention of one layer, for padded groups of samples."""

    bias: Tensor | None
    """Shape (samples or 1, heads, queries, keys), for the longest sample."""
    rescore: Rescoring | None
    is_stick_breaking: bool
    dropout: float

    def for_groups(self, groups: Sequence[Tensor]) -> list[Self]:
        """Return the attention for each group of consecutive samples, with that group's bias."""
        if self.bias is None or not is_per_sample(self.bias):
            return [self] * len(groups)
        biases = self.bias.split_with_sizes([len(group) for group in groups])
        return [replace(self, bias=bias) for bias in biases]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, summaries: Tensor) -> Tensor:
        """Attend. The vectors are (samples, heads, tokens, width), and the queries are the last.

        `summaries` has what `rescore` needs of each key, in the shape (samples, tokens, features).
        """
        samples, heads, queries, _ = query.shape
        stores_scores = self._stores_scores(query)
        # Without a bias, torch's fused attention skips the masked scores by itself.
        if not query.is_cpu or (self.bias is None and not stores_scores):
            return self._tile(query, key, value, summaries)
        span = math.ceil(queries / max(1, round(queries / QUERIES_A_TILE)))
        if stores_scores:
            samples = math.ceil(SCORES_A_TILE / (heads * span * key.shape[2]))
            key, value = key.contiguous(), value.contiguous()
        parts = [_split(tensor, samples, dim=0) for tensor in (query, key, value, summaries)]
        groups = zip(self.for_groups(parts[0]), *parts, strict=True)
        return _joined([attention._spans(span, *part) for attention, *part in groups], dim=0)

    def _spans(
        self, span: int, query: Tensor, key: Tensor, value: Tensor, summaries: Tensor
    ) -> Tensor:
        tiles, end = [], key.shape[2] - query.shape[2]
        for asking in _split(query, span, dim=2):
            end += asking.shape[2]
            tiles.append(self._tile(asking, key[:, :, :end], value[:, :, :end], summaries[:, :end]))
        return _joined(tiles, dim=2)

    def _tile(self, query: Tensor, key: Tensor, value: Tensor, summaries: Tensor) -> Tensor:
        if self.is_stick_breaking:
            return stick_breaking_attention(query, key, value, self.dropout)
        end = key.shape[2]
        bias = None if self.bias is None else self.bias[..., end - query.shape[2] : end, :end]
        if not self._stores_scores(query):
            return softmax_attention(query, key, value, bias, self.dropout)
        scores = causal_scores(query, key, bias)
        if self.rescore:
            scores = self.rescore(scores, query, summaries)
        return attention_by_scores(scores, value, self.dropout)

    def _stores_scores(self, query: Tensor) -> bool:
        # On a CPU, torch's fused attention gives a bias no gradient, and its fallback is slow.
        trains_bias = self.bias is not None and self.bias.requires_grad
        avoids_fallback = trains_bias and query.is_cpu and not uses_bf16(query.device)
        return self.is_stick_breaking or self.rescore is not None or avoids_fallback


def _split(tensor: Tensor, size: int, dim: int) -> list[Tensor]:
    return [tensor] if size >= tensor.shape[dim] else list(torch.split(tensor, size, dim))


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
