"""Moving some of a batch's tokens between the rows of one matrix and padded groups of samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Packing:
    """The tokens that a mask chooses, in the order of `tokens[mask]`."""

    def __init__(self, mask: Tensor, groups: int, device: torch.device) -> None:
        """Neighbouring samples form a group. Every sample must have a chosen token."""
        # In numpy, whose operations on small arrays take a fraction of the time.
        self._mask = mask.numpy()
        counts = self._mask.sum(axis=1, keepdims=True)
        slots, size = np.arange(counts.max()), -(-len(counts) // groups)
        firsts = np.arange(0, len(counts), size)
        widths = np.maximum.reduceat(counts[:, 0], firsts)
        self._shapes = [
            (min(size, len(counts) - first), width)
            for first, width in zip(firsts.tolist(), widths.tolist(), strict=True)
        ]
        is_slot = slots < widths.repeat(size)[: len(counts), None]
        # A sample is padded with its own last token, so that padding computes nothing invalid.
        rows = counts.cumsum(axis=0) - counts + np.minimum(slots, counts - 1)

        def on_device(indices: NDArray[Any]) -> Tensor:
            return torch.from_numpy(indices).to(device)

        self._row_of_slot = on_device(rows[is_slot])
        self._slot_of_row = on_device(np.flatnonzero((slots < counts)[is_slot]))
        self.columns = on_device(np.broadcast_to(np.arange(mask.shape[1]), mask.shape)[self._mask])
        """The index of each token in its sample."""

    def taken_from(self, values: Tensor) -> Tensor:
        """Return `values[mask]`, on the CPU."""
        return torch.from_numpy(values.numpy()[self._mask])

    def padded(self, rows: Tensor) -> list[Tensor]:
        """Turn the shape (tokens, ...) into (samples, slots, ...) for each group.

        Whatever uses the result must give the padding no gradient.
        """
        slots = _Pad.apply(rows, self._row_of_slot, self._slot_of_row)  # type: ignore[no-untyped-call]
        groups = slots.split([samples * width for samples, width in self._shapes])
        return [each.unflatten(0, shape) for each, shape in zip(groups, self._shapes, strict=True)]

    def packed(self, groups: Sequence[Tensor]) -> Tensor:
        """The inverse of `padded`."""
        return torch.cat([each.flatten(0, 1) for each in groups]).index_select(0, self._slot_of_row)


class _Pad(torch.autograd.Function):
    """This is `index_select`, whose own gradient takes longer, since it adds the padding's."""

    @staticmethod
    def forward(context: Any, rows: Tensor, row_of_slot: Tensor, slot_of_row: Tensor) -> Tensor:
        context.slot_of_row = slot_of_row
        return rows.index_select(0, row_of_slot)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, context.slot_of_row), None, None
