"""Checking that a model cannot read its answers: one that can would score 1.0 at every length.

Scores are teacher-forced, so the answers are in the model's input. The test is to change the tokens
after a scored position, and see whether the logits up to there change too.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from lengen_hpc.errors import InputError
from lengen_hpc.problems.interface import Batch
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.global_rngs import seeded_global_rngs
from lengen_hpc.training.gradients import scored_logits
from lengen_hpc.training.streams import stream

SAMPLES = 8
MAX_CUTS = 24
# A change in the logits, as a share of their spread, above what rounding can explain.
TOLERANCE = 1e-3
NOISE_STD = 0.1


@torch.no_grad()
def check_causal(model: nn.Module, batch: Batch) -> None:
    """Raise an InputError if a scored logit depends on a later token, or on another sample."""
    batch = batch.to(device_of(model))
    samples, width = batch.tokens.shape
    every_row, every_column = (
        torch.arange(n, device=batch.tokens.device) for n in (samples, width)
    )
    rows = batch.scored(every_row[:, None].expand_as(batch.targets))
    columns = batch.scored(every_column[-batch.targets.shape[1] :].expand_as(batch.targets))
    logits, others = _logits(model, batch), _other_tokens(batch)

    def moves(is_replaced: Tensor, is_watched: Tensor) -> bool:
        changed = replace(batch, tokens=torch.where(is_replaced, others, batch.tokens))
        difference = (_logits(model, changed) - logits)[is_watched].abs().nan_to_num()
        spread = logits[logits.isfinite()].std()
        return bool(difference.max() > TOLERANCE * spread)

    cuts = sorted(set(columns.flatten().tolist()))
    for cut in cuts[:: 1 + len(cuts) // MAX_CUTS]:
        if moves(every_column > cut, columns <= cut):
            raise InputError(
                f"the model can see later tokens: its logits up to index {cut} changed when only "
                "the tokens after that did. It could read its answers, so no score would mean "
                "anything. Give its attention a causal mask, and pad convolutions on the left"
            )
    # A sample in the middle, since a causal model would mix in only the earlier ones.
    if moves(every_row[:, None] != samples // 2, rows == samples // 2):
        raise InputError(
            "the model mixes the samples of a batch: the logits of one changed when only the "
            "others did. Tokens have the shape [samples, length]; is batch_first=True missing?"
        )


@contextmanager
def noisy_weights(model: nn.Module) -> Iterator[None]:
    """Add noise to the weights for this block, since one that starts at 0 can hide a leak."""
    rng, parameters = stream(0, "noise"), list(model.parameters())
    originals = [each.detach().clone() for each in parameters]
    for each in parameters:
        each.detach().add_(NOISE_STD * torch.randn(each.shape, generator=rng).to(each))
    try:
        yield
    finally:
        for each, original in zip(parameters, originals, strict=True):
            each.detach().copy_(original)


def _logits(model: nn.Module, batch: Batch) -> Tensor:
    # With the same random numbers each time, should the model draw any.
    with seeded_global_rngs(0, "causality"):
        return scored_logits(model, batch)


def _other_tokens(batch: Batch) -> Tensor:
    """Return a different token for each one, from those that the batch has as answers.

    Others will not do, since a model may rightly attend both ways up to a separator.
    """
    answers = batch.scored(batch.targets).flatten().sort().values
    if answers[0] == answers[-1]:
        answers = torch.cat([answers, batch.tokens.flatten()]).sort().values
    return answers[
        torch.searchsorted(answers, batch.tokens.contiguous(), right=True) % len(answers)
    ]
