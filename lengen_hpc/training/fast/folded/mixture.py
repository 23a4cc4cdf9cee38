"""Mixtures: vectors that are weighted sums of a few rows of a table.

A mixture is stored as row indices and weights, so that it can be evaluated on several tables.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lengen_hpc.training.fast.compiler import can_fuse
from lengen_hpc.training.fast.folded import fused

# A CPU uses a sparse product if each sum takes at most this share of the table's rows.
SPARSE_SHARE = 1 / 8


@dataclass(frozen=True)
class Mixture:
    """The residual stream after the first attention, as weighted sums of the rows of a table.

    Only the row indices and the weights are stored. At each position, the sum has the row of that
    position's token, and a weighted row for each token that the position attends to.
    """

    queries: Tensor
    """The row index of each position's own token, with weight 1. Shape (samples, queries)."""
    keys: Tensor
    """The row indices of the tokens that are attended to. Shape (samples, heads x keys)."""
    weights: Tensor
    """The attention weights. Shape (samples, queries, heads x keys)."""

    def of(self, table: Tensor, scale: Tensor | None = None) -> Tensor:
        """Return each query's weighted sum of the rows of `table`, multiplied by `scale`."""
        weights = functional.pad(self.weights, (1, 0), value=1.0)
        weights = (weights if scale is None else weights * scale).flatten(0, 1)
        if can_fuse(table, len(weights)):
            return fused.mix(weights, table, self.queries, self.keys)
        if table.is_cpu and weights.shape[1] <= SPARSE_SHARE * len(table):
            return _sparse_product(self._pattern, weights, table)
        return _dense_product(self._pattern, weights, table)

    def tail(self, count: int) -> "Mixture":
        """Return this mixture restricted to the last `count` positions of each sample."""
        return Mixture(self.queries[:, -count:].contiguous(), self.keys, self.weights[:, -count:])

    @cached_property
    def _pattern(self) -> "Pattern":
        keys = self.keys[:, None].expand_as(self.weights)
        return Pattern(torch.cat([self.queries[:, :, None], keys], dim=-1).flatten(0, 1))


@dataclass(frozen=True)
class Pattern:
    """A sparsity pattern: which rows of a table enter each of many weighted sums."""

    rows: Tensor
    """The indices of the table rows in each sum. Shape (sums, terms)."""

    @cached_property
    def by_row(self) -> tuple[Tensor, Tensor]:
        """The values of `rows.flatten()` in ascending order, and their indices before sorting."""
        # The narrower the integers, the fewer passes the sort makes.
        narrow = torch.int16 if self.rows.max() < 2**15 else torch.int32
        return self.rows.flatten().to(narrow).sort(stable=True)


def _dense_product(pattern: Pattern, weights: Tensor, table: Tensor) -> Tensor:
    return weights.new_zeros(len(weights), len(table)).scatter_add(1, pattern.rows, weights) @ table


def _sparse_product(pattern: Pattern, weights: Tensor, table: Tensor) -> Tensor:
    product: Tensor = _SparseProduct.apply(pattern, weights, table)  # type: ignore[no-untyped-call]
    return product


class _SparseProduct(torch.autograd.Function):
    """Computes what `embedding_bag` does, with a backward pass that is several times as fast."""

    @staticmethod
    def forward(context: Any, pattern: Pattern, weights: Tensor, table: Tensor) -> Tensor:
        context.pattern = pattern
        context.save_for_backward(weights, table)
        return _bags(table.detach(), pattern.rows, weights.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        weights, table = (tensor.detach() for tensor in context.saved_tensors)
        pattern, gradient = context.pattern, gradient.contiguous()
        sums, terms = weights.shape

        # A weight's gradient is one entry of gradient @ table.T, so only those are computed.
        starts = torch.arange(0, sums * terms + 1, terms)
        with warnings.catch_warnings(action="ignore"):  # Torch warns that CSR tensors are in beta.
            wanted = torch.sparse_csr_tensor(
                starts,
                pattern.rows.flatten(),
                weights.flatten(),
                (sums, len(table)),
                check_invariants=False,
            )
        to_weights = torch.sparse.sampled_addmm(wanted, gradient, table.T, beta=0).values()

        # A table row's gradient is a weighted sum of the gradients of the sums that use the row.
        rows, origins = pattern.by_row
        starts = torch.searchsorted(rows, torch.arange(len(table)))
        to_table = _bags(gradient, origins // terms, weights.flatten().gather(0, origins), starts)
        return None, to_weights.view_as(weights), to_table


def _bags(table: Tensor, rows: Tensor, weights: Tensor, starts: Tensor | None = None) -> Tensor:
    return functional.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=weights)
