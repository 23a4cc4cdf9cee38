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
NOISE_STD = 0.1
# Changes in a log-probability that rounding cannot explain. Another shape rounds differently.
TOLERANCE, TOLERANCE_ACROSS_SHAPES = 1e-3, 5e-2
# Below this a token is as good as masked, and its logit may be too large to compare.
LEAST_LOG_PROBABILITY = -30


def check_causal(model: nn.Module, batch: Batch) -> None:
    """Raise an InputError if a scored prediction depends on a later token, or on another sample."""
    batch = batch.to(device_of(model))
    (rows, columns), others = _scored_indices(batch), _other_tokens(batch)
    every_row, every_column = (torch.arange(n).to(rows) for n in batch.tokens.shape)
    usual = _predictions(model, batch)

    def moves(is_replaced: Tensor, is_watched: Tensor) -> bool:
        changed = replace(batch, tokens=torch.where(is_replaced, others, batch.tokens))
        return _differ(_predictions(model, changed)[is_watched], usual[is_watched], TOLERANCE)

    for cut in _cuts(columns):
        if moves(every_column > cut, columns <= cut):
            raise InputError(
                f"the model can see later tokens: its logits up to index {cut} changed when only "
                "the tokens after that did. It could read its answers, so no score would mean "
                "anything. Give its attention a causal mask, and pad convolutions on the left"
            )
    # A sample in the middle, since a causal model would mix in only the earlier ones.
    middle = len(batch) // 2
    if moves(every_row[:, None] != middle, rows == middle):
        raise InputError(
            "the model mixes the samples of a batch: the logits of one changed when only the "
            "others did. Tokens have the shape [samples, length]; is batch_first=True missing?"
        )


def check_blind_to_length(model: nn.Module, batch: Batch) -> None:
    """Raise an InputError if a scored prediction depends on how many tokens follow it."""
    batch = batch.to(device_of(model))
    (rows, columns), usual = _scored_indices(batch), _predictions(model, batch)
    # A model that is random even in eval mode would draw other numbers for another shape.
    if _differ(_predictions(model, batch, seed=1), usual, TOLERANCE):
        return
    for cut in _cuts(columns):
        is_last = torch.zeros_like(batch.tokens[:, : cut + 1], dtype=torch.bool)
        is_last[rows[columns == cut], cut] = True
        tokens = batch.tokens[:, : cut + 1]
        positions = None if batch.positions is None else batch.positions[..., : cut + 1]
        alone = _predictions(model, Batch(tokens, tokens, positions, is_last))
        if _differ(alone, usual[columns == cut], TOLERANCE_ACROSS_SHAPES):
            raise InputError(
                f"the model can see how many tokens follow: its logits at index {cut} changed when "
                "those were cut off. That tells it where its answer ends. Have it use each "
                "token's own index, and not the length of its input"
            )


@contextmanager
def noisy_weights(model: nn.Module) -> Iterator[None]:
    """Add noise to the trained weights for this block, since one that starts at 0 hides a leak."""
    rng, parameters = stream(0, "noise"), [it for it in model.parameters() if it.requires_grad]
    originals = [each.detach().clone() for each in parameters]
    for each in parameters:
        each.detach().add_(NOISE_STD * torch.randn(each.shape, generator=rng).to(each))
    try:
        yield
    finally:
        for each, original in zip(parameters, originals, strict=True):
            each.detach().copy_(original)


@torch.no_grad()
def _predictions(model: nn.Module, batch: Batch, seed: int = 0) -> Tensor:
    """Return the log-probabilities at the scored positions. The seed is for a random model."""
    with seeded_global_rngs(seed, "causality"):
        return scored_logits(model, batch).log_softmax(-1).clamp(min=LEAST_LOG_PROBABILITY)


def _differ(first: Tensor, second: Tensor, tolerance: float) -> bool:
    return bool(((first - second).abs() > tolerance).any())


def _scored_indices(batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the row and the column in `tokens` of each scored position."""
    ranges = [torch.arange(n, device=batch.tokens.device) for n in batch.tokens.shape]
    rows, columns = (
        it[:, -batch.targets.shape[1] :] for it in torch.meshgrid(ranges, indexing="ij")
    )
    return batch.scored(rows), batch.scored(columns)


def _cuts(columns: Tensor) -> list[int]:
    """Choose some of the scored columns, from the first on."""
    cuts = sorted(set(columns.flatten().tolist()))
    return cuts[:: 1 + len(cuts) // MAX_CUTS]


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
