"""Converting a selection of a batch's tokens between two layouts.

In the packed layout, each token is a row of one matrix. In the padded layout, which torch's
attention needs, the samples form a few groups, and each group is padded to its longest sample. A
"slot" is one position in the padded layout, and holds a token or padding.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lengen_hpc.training.devices import send


class Groups(NamedTuple):
    """How a batch is split into groups of consecutive samples, each padded to its own length."""

    shapes: list[tuple[int, int]]
    """The number of samples and the padded length of each group."""
    row_of_slot: Tensor
    """For each position of the padded groups, the row of the packed matrix that fills it."""
    slot_of_row: Tensor
    """For each row of the packed matrix, its position in the flattened padded groups."""


class Packing:
    """A layout in which the selected tokens of a batch are the rows of one matrix.

    A mask selects the tokens, and the rows are in the order of `tokens[mask]`.
    """

    def __init__(self, mask: NDArray[np.bool_], groups: int, device: torch.device) -> None:
        """`mask` has the shape (samples, length), and must select a token in every sample.

        `groups` is the largest number of groups into which `padded` splits the samples.
        """
        # In numpy, whose operations on small arrays take a fraction of the time.
        self._chosen, self._counts = np.flatnonzero(mask), mask.sum(axis=1)
        self.mask, self._most_groups, self._device = mask, groups, device
        self._group_size = math.ceil(len(mask) / groups)
        self.longest: int = mask.shape[1]

    @cached_property
    def columns(self) -> Tensor:
        """The index of each selected token within its sample."""
        return self._on_device(self._chosen % self.longest)

    @cached_property
    def firsts(self) -> Tensor:
        """The index of each sample's first row in the packed matrix, then the number of rows."""
        return self._on_device(np.append(0, self._counts.cumsum()))

    def taken_from(self, values: NDArray[Any]) -> Tensor:
        """Return `values[mask]`, on the device."""
        return self._on_device(values.reshape(-1, *values.shape[2:]).take(self._chosen, axis=0))

    def narrowed(self, mask: NDArray[np.bool_], *, as_spans: bool) -> "Packing":
        """Return a packing with the same groups, of the tokens in `mask`.

        With `as_spans`, it has all tokens from the first column in which `mask` selects a token of
        the group. So the samples of a group start at the same column.
        """
        if as_spans:
            group_starts = np.arange(0, len(mask), self._group_size)
            first_columns = np.minimum.reduceat(mask.argmax(axis=1), group_starts)
            first_columns = first_columns.repeat(self._group_size)[: len(mask), None]
            mask = self.mask & (np.arange(self.longest) >= first_columns)
        return Packing(mask, self._most_groups, self._device)

    def rows_at(self, mask: NDArray[np.bool_], rows: Tensor) -> Tensor:
        """Return those of the packed `rows` whose tokens `mask` selects."""
        kept = np.flatnonzero(mask.take(self._chosen))
        return rows if len(kept) == len(rows) else rows.index_select(0, self._on_device(kept))

    def padded(self, rows: Tensor) -> list[Tensor]:
        """Turn packed rows of shape (tokens, ...) into a list of padded groups of samples.

        Each group has the shape (samples, padded length, ...). The backward pass drops the gradient
        of the padding, so the loss must not depend on the padding.
        """
        shapes, row_of_slot, slot_of_row = self._groups
        if len(row_of_slot) > len(rows):
            rows = _Pad.apply(rows, row_of_slot, slot_of_row)  # type: ignore[no-untyped-call]
        if len(shapes) == 1:
            return [torch.unflatten(rows, 0, shapes[0])]
        parts = rows.split_with_sizes([math.prod(shape) for shape in shapes])
        return [torch.unflatten(part, 0, shape) for part, shape in zip(parts, shapes, strict=True)]

    def packed(self, groups: Sequence[Tensor]) -> Tensor:
        """Drop the padding from padded groups of samples, and return one row for each token."""
        flat, slot_of_row = [group.flatten(0, 1) for group in groups], self._groups.slot_of_row
        slots = torch.cat(flat) if len(flat) > 1 else flat[0]
        return slots.index_select(0, slot_of_row) if len(slots) > len(slot_of_row) else slots

    @cached_property
    def _groups(self) -> Groups:
        shapes, row_of_slot, is_token, rows_before = [], [], [], 0
        for start in range(0, len(self._counts), self._group_size):
            counts = self._counts[start : start + self._group_size, None]
            slots, ends = np.arange(counts.max()), rows_before + counts.cumsum(axis=0)
            shapes.append((len(counts), len(slots)))
            # A sample is padded with its own last token, so that padding computes nothing invalid.
            row_of_slot.append(np.minimum(ends - counts + slots, ends - 1))
            is_token.append(slots < counts)
            rows_before = ends[-1, 0]
        slot_of_row = np.flatnonzero(np.concatenate(is_token, axis=None))
        return Groups(
            shapes, *map(self._on_device, (np.concatenate(row_of_slot, None), slot_of_row))
        )

    def _on_device(self, values: NDArray[Any]) -> Tensor:
        return send(torch.from_numpy(values), self._device)


class _Pad(torch.autograd.Function):
    """Pads rows as `index_select` does, with a faster backward pass that ignores the padding."""

    @staticmethod
    def forward(context: Any, rows: Tensor, row_of_slot: Tensor, slot_of_row: Tensor) -> Tensor:
        context.slot_of_row = slot_of_row
        return rows.index_select(0, row_of_slot)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, context.slot_of_row), None, None
