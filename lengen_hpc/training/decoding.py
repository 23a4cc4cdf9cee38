"""Greedy decoding, and the logits that it would see for as long as it writes the right tokens."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from lengen_hpc.training.batches import Batch
from lengen_hpc.training.causality import logits_at_end, reads_width, scored_indices
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.gradients import LogitsOf, scored_logits, stock_logits
from lengen_hpc.training.stock import is_stock


@torch.no_grad()
def decode(
    model: nn.Module,
    prompt: Sequence[int],
    most: int,
    positions_of: Callable[[int], Tensor | None],
    eos: int | None = None,
) -> list[int]:
    """Return the likeliest next tokens, one by one: `most` of them, or up to and with `eos`.

    `positions_of` gives the positions of an input of so many tokens, or None for 0, 1, 2, ...
    """
    written: list[int] = []
    while len(written) < most and eos not in written:
        tokens = torch.tensor([[*prompt, *written]])
        batch = Batch(tokens, tokens[:, -1:], positions_of(tokens.shape[1]))
        written.append(int(scored_logits(model, batch)[0, -1].argmax()))
    return written


def prefixes_of(positions: Tensor | None) -> Callable[[int], Tensor | None]:
    """Return a `positions_of` for a sequence whose positions are all known."""
    return lambda count: None if positions is None else positions[..., :count]


class DecodingLogits:
    """Use it as `scored_logits`, for one model whose weights stay as they are.

    One teacher-forced pass will do for most models. One that reads the width of its input, as
    position interpolation does, is run on each prefix alone.
    """

    def __init__(self, stock_logits: LogitsOf = stock_logits) -> None:
        self._stock_logits = stock_logits
        self._is_stock: bool | None = None
        self._reads_width = False
        self._checked_widths: set[int] = set()

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        if self._is_stock is None:
            self._is_stock = is_stock(model)
        if self._is_stock:
            return self._stock_logits(model, batch)
        width = batch.tokens.shape[1]
        if not (self._reads_width or width in self._checked_widths):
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
