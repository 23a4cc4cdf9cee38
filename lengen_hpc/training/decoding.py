"""The logits that greedy decoding would see, for as long as it writes the right tokens.

One teacher-forced pass gives those for most models. One that reads the width of its input, as
position interpolation does, must be run on each prefix alone.
"""

import torch
from torch import Tensor, nn

from lengen_hpc.training.batches import Batch
from lengen_hpc.training.causality import logits_at_end, reads_width, scored_indices
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.gradients import scored_logits
from lengen_hpc.training.stock import is_stock


class DecodingLogits:
    """Use it as `scored_logits`, for one model whose weights stay as they are."""

    def __init__(self) -> None:
        self._is_stock: bool | None = None
        self._reads_width = False
        self._checked_widths: set[int] = set()

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        if self._is_stock is None:
            self._is_stock = is_stock(model)
        width = batch.tokens.shape[1]
        if not (self._is_stock or self._reads_width or width in self._checked_widths):
            self._checked_widths.add(width)
            self._reads_width = reads_width(model, batch)
        return _by_prefix(model, batch) if self._reads_width else scored_logits(model, batch)


def _by_prefix(model: nn.Module, batch: Batch) -> Tensor:
    batch = batch.to(device_of(model))
    _, columns = scored_indices(batch)
    parts = [logits_at_end(model, batch, cut) for cut in sorted(set(columns.flatten().tolist()))]
    # The parts go column by column, and the targets row by row.
    ranks = columns.flatten().argsort(stable=True).argsort()
    return torch.cat(parts)[ranks].view(*columns.shape, -1)
