"""Vectors that are weighted sums of a few rows of a table, kept as their weights."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lengen_hpc.training.fast.compiler import can_fuse
from lengen_hpc.training.fast.folded import fused

# A CPU skips the rows that a sum leaves out if it takes at most this share. A GPU never does.
SPARSE_SHARE = 1 / 8


@dataclass(frozen=True)
class Mixture:
    """The stream after the first attention: a query's own row, plus what it attends to."""

    queries: Tensor
    """Shape (samples, queries): rows that have weight 1."""
    keys: Tensor
    """Shape (samples, heads x keys): rows that all of a sample's queries weigh."""
    weights: Tensor
    """Shape (samples, queries, heads x keys)."""

    def of(self, table: Tensor, scale: Tensor | None = None) -> Tensor:
        """Return the weighted sums of this table's rows, times `scale`, a row for each query."""
        weights = functional.pad(self.weights, (1, 0), value=1.0)
        weights = (weights if scale is None else weights * scale).flatten(0, 1)
        if can_fuse(table, len(weights)):
            return fused.mix(weights, table, self.queries, self.keys)
        is_sparse = table.is_cpu and weights.shape[1] <= SPARSE_SHARE * len(table)
        return (_sparse_product if is_sparse else _dense_product)(self._pattern, weights, table)

    def tail(self, count: int) -> "Mixture":
        """Return the mixture of so many last queries."""
        return Mixture(self.queries[:, -count:].contiguous(), self.keys, self.weights[:, -count:])

    @cached_property
    def _pattern(self) -> "Pattern":
        keys = self.keys[:, None].expand_as(self.weights)
        return Pattern(torch.cat([self.queries[:, :, None], keys], dim=-1).flatten(0, 1))


@dataclass(frozen=True)
class Pattern:
    rows: Tensor
    """Shape (sums, terms): the rows of a table that each sum takes."""

    @cached_property
    def by_row(self) -> tuple[Tensor, Tensor]:
        """All terms' rows in ascending order, and where each came from."""
        # The narrower the integers, the fewer passes the sort makes.
        narrow = torch.int16 if self.rows.max() < 2**15 else torch.int32
        return self.rows.flatten().to(narrow).sort(stable=True)


def _dense_product(pattern: Pattern, weights: Tensor, table: Tensor) -> Tensor:
    return weights.new_zeros(len(weights), len(table)).scatter_add(1, pattern.rows, weights) @ table


def _sparse_product(pattern: Pattern, weights: Tensor, table: Tensor) -> Tensor:
    product: Tensor = _SparseProduct.apply(pattern, weights, table)  # type: ignore[no-untyped-call]
    return product


class _SparseProduct(torch.autograd.Function):
    """This is `embedding_bag`, whose own gradient takes several times as long."""

    @staticmethod
    def forward(context: Any, pattern: Pattern, weights: Tensor, table: Tensor) -> Tensor:
        context.pattern = pattern
        context.save_for_backward(weights, table)
        return _bags(table.detach(), pattern.rows, weights.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        weights, table = (each.detach() for each in context.saved_tensors)
        pattern, gradient = context.pattern, gradient.contiguous()
        sums, terms = weights.shape

        # A weight's gradient is one entry of gradient @ table.T, and only those are worked out.
        starts = torch.arange(0, sums * terms + 1, terms)
        with warnings.catch_warnings(action="ignore"):  # It says that CSR tensors are in beta.
            wanted = torch.sparse_csr_tensor(
                starts,
                pattern.rows.flatten(),
                weights.flatten(),
                (sums, len(table)),
                check_invariants=False,
            )
        to_weights = torch.sparse.sampled_addmm(wanted, gradient, table.T, beta=0).values()

        # A row's gradient is itself a weighted sum: of the gradients of the sums that took it.
        rows, origins = pattern.by_row
        starts = torch.searchsorted(rows, torch.arange(len(table)))
        to_table = _bags(gradient, origins // terms, weights.flatten().gather(0, origins), starts)
        return None, to_weights.view_as(weights), to_table


def _bags(table: Tensor, rows: Tensor, weights: Tensor, starts: Tensor | None = None) -> Tensor:
    return functional.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=weights)
