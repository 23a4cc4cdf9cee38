"""Computing a model's logits for scoring on a CPU, by the fastest path that suits the model."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from lengen_hpc.training.batches import Batch
from lengen_hpc.training.causality import have_same_predictions
from lengen_hpc.training.fast.grouped import grouped_logits, substituted_logits
from lengen_hpc.training.fast.packed.gradient import packed_logits
from lengen_hpc.training.gradients import LogitsOf, scored_logits
from lengen_hpc.training.model_state import without_trace
from lengen_hpc.training.unmodified import is_unmodified

CHECKED_SAMPLES = 2
# A larger pass is no faster, and needs more memory.
TOKENS_A_PACKED_PASS, TOKENS_A_PASS = 8192, 4096


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """Take numbers below 1e-38 for 0. Attention to distant keys makes many, and they are slow."""
    was_flushing = not torch.tensor(torch.finfo(torch.float32).tiny) / 2
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)


class FasterLogits:
    """Computes `scored_logits` of one model in eval mode, without gradients.

    A user's encoding takes the packed path for as long as that agrees with the plain one, which is
    checked on a few samples at each new shape of a batch.
    """

    def __init__(self, model: nn.Module) -> None:
        self._can_pack = is_unmodified(model, any_encoding=True)
        self._is_unmodified = self._can_pack and is_unmodified(model)
        self._checked_shapes: set[tuple[int, ...]] = set()

    @_flushing_denormals()
    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        if self._is_unmodified:
            return _in_passes(model, batch, packed_logits)
        # A user's code may fail in any way on a faster path. A fault of its own shows again below.
        if self._can_pack:
            with suppress(Exception):
                if (logits := self._checked_packed_logits(model, batch)) is not None:
                    return logits
            self._can_pack = False
        with suppress(Exception):
            return _in_passes(model, batch, substituted_logits)
        return scored_logits(model, batch)

    def _checked_packed_logits(self, model: nn.Module, batch: Batch) -> Tensor | None:
        """Return the packed path's logits, or None if they are not the plain path's."""
        expected = None
        if batch.tokens.shape not in self._checked_shapes:
            self._checked_shapes.add(batch.tokens.shape)
            expected = scored_logits(model, batch.select(slice(-CHECKED_SAMPLES, None)))
        # Packed tokens look like one very long sample, which an encoding must not remember.
        with without_trace(model.get_submodule("positions")):
            logits = _in_passes(model, batch, packed_logits)
        agrees = expected is None or have_same_predictions(logits[-len(expected) :], expected)
        return logits if agrees else None


def _in_passes(model: nn.Module, batch: Batch, logits_of: LogitsOf) -> Tensor:
    tokens = TOKENS_A_PACKED_PASS if logits_of is packed_logits else TOKENS_A_PASS
    return grouped_logits(model, batch, max(1, batch.tokens.numel() // tokens), logits_of)
