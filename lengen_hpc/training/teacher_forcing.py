"""Computing logits by teacher forcing, to measure accuracy without decoding.

In teacher forcing, the model reads the right answer instead of its own output. The first wrong
token is the same as in greedy decoding, and one forward pass is enough to find it.
"""

import torch
from torch import Tensor, nn

from lengen_hpc.training.batches import Batch
from lengen_hpc.training.causality import logits_at_end, reads_width, scored_indices
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.gradients import LogitsOf
from lengen_hpc.training.unmodified import is_unmodified


class TeacherForcedLogits:
    """Computes the logits that greedy decoding would see if it always wrote the right token.

    For most models, that takes one forward pass. Some models' outputs depend on the length of the
    input, as with position interpolation. Such a model is run separately on each prefix of the
    input.

    An instance caches which kind of model it has, so use each instance with one model only.
    """

    def __init__(self, logits_of: LogitsOf) -> None:
        """`logits_of` computes the logits of one forward pass."""
        self._logits_of = logits_of
        self._is_unmodified: bool | None = None
        self._reads_width = False
        self._checked_widths: set[int] = set()

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        if self._is_unmodified is None:
            self._is_unmodified = is_unmodified(model)
        width = batch.tokens.shape[1]
        if not (self._is_unmodified or self._reads_width or width in self._checked_widths):
            self._checked_widths.add(width)
            self._reads_width = reads_width(model, batch)
        if self._reads_width:
            return _logits_prefix_by_prefix(model, batch)
        return self._logits_of(model, batch)


def _logits_prefix_by_prefix(model: nn.Module, batch: Batch) -> Tensor:
    batch = batch.to(device_of(model))
    _, columns = scored_indices(batch)
    distinct_columns = sorted(set(columns.flatten().tolist()))
    logits_by_column = [logits_at_end(model, batch, column) for column in distinct_columns]
    # The logits are ordered column by column, and the targets row by row.
    ranks = columns.flatten().argsort(stable=True).argsort()
    return torch.cat(logits_by_column)[ranks].view(*columns.shape, -1)
