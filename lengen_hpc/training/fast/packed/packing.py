"""Moving some of a batch's tokens between the rows of one matrix and padded groups of samples."""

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
    """Neighbouring samples, padded to the same number of slots."""

    shapes: list[tuple[int, int]]
    """Each group's samples and slots."""
    row_of_slot: Tensor
    slot_of_row: Tensor


class Packing:
    """The tokens that a mask chooses, in the order of `tokens[mask]`."""

    def __init__(self, mask: NDArray[np.bool_], groups: int, device: torch.device) -> None:
        """Every sample must have a chosen token."""
        # In numpy, whose operations on small arrays take a fraction of the time.
        self._chosen, self._counts = np.flatnonzero(mask), mask.sum(axis=1)
        self._group_size, self._device = -(-len(mask) // groups), device
        self.longest: int = mask.shape[1]

    @cached_property
    def columns(self) -> Tensor:
        """The index of each token in its sample."""
        return self._sent(self._chosen % self.longest)

    @cached_property
    def firsts(self) -> Tensor:
        """The row of each sample's first token, and then the number of rows."""
        return self._sent(np.append(0, self._counts.cumsum()))

    def taken_from(self, values: NDArray[Any]) -> Tensor:
        """Return `values[mask]`, on the device."""
        return self._sent(values.take(self._chosen))

    def padded(self, rows: Tensor) -> list[Tensor]:
        """Turn the shape (tokens, ...) into (samples, slots, ...) for each group.

        Whatever uses the result must give the padding no gradient.
        """
        shapes, row_of_slot, slot_of_row = self._groups
        if len(row_of_slot) > len(rows):
            rows = _Pad.apply(rows, row_of_slot, slot_of_row)  # type: ignore[no-untyped-call]
        parts = rows.split_with_sizes([math.prod(it) for it in shapes]) if shapes[1:] else [rows]
        return [torch.unflatten(it, 0, shape) for it, shape in zip(parts, shapes, strict=True)]

    def packed(self, groups: Sequence[Tensor]) -> Tensor:
        """The inverse of `padded`."""
        flat, slot_of_row = [each.flatten(0, 1) for each in groups], self._groups.slot_of_row
        slots = torch.cat(flat) if flat[1:] else flat[0]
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
        return Groups(shapes, *map(self._sent, (np.concatenate(row_of_slot, None), slot_of_row)))

    def _sent(self, values: NDArray[Any]) -> Tensor:
        return send(torch.from_numpy(values), self._device)


class _Pad(torch.autograd.Function):
    """This is `index_select`, whose own gradient takes longer, since it adds the padding's."""

    @staticmethod
    def forward(context: Any, rows: Tensor, row_of_slot: Tensor, slot_of_row: Tensor) -> Tensor:
        context.slot_of_row = slot_of_row
        return rows.index_select(0, row_of_slot)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, context.slot_of_row), None, None
