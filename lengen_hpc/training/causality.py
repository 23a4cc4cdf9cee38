"""Checking that a model cannot read its answers: one that can would score 1.0 at every length.

Scores are teacher-forced, so the answers are in the model's input. The test is to change the tokens
after a scored position, and see whether the logits up to there change too.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from lengen_hpc.errors import InputError
from lengen_hpc.sweep.params import MODEL_PARTS
from lengen_hpc.training.batches import Batch, BatchSource
from lengen_hpc.training.devices import device_of, in_eval_mode
from lengen_hpc.training.global_rngs import seeded_global_rngs
from lengen_hpc.training.gradients import scored_logits
from lengen_hpc.training.model_state import without_trace
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.stock import is_stock
from lengen_hpc.training.streams import stream
from lengen_hpc.training.tf32 import without_tf32

SAMPLES = 8
MAX_CUTS = 24
# Fewer, since every length is checked at every evaluation.
SAMPLES_FOR_WIDTH, CUTS_FOR_WIDTH = 4, 3
NOISE_STD = 0.1
# Changes in a log-probability that rounding cannot explain. Another shape rounds differently.
TOLERANCE, TOLERANCE_ACROSS_SHAPES = 1e-3, 5e-2
# Below this a token is as good as masked, and its logit may be too large to compare.
LEAST_LOG_PROBABILITY = -30


def check_untrained(model: nn.Module, batches: BatchSource, params: TrainedParams) -> None:
    """Raise an InputError if training could teach this model to read its answers."""
    if not is_stock(model):
        with in_eval_mode(model), _noisy_weights(model):
            _check_memory(model, batches, params)
            check_trained(model, batches, params)
        if getattr(getattr(model, "positions", None), "rescores", False) is True:
            with without_trace(model):
                _check_gradient(model, _batch(batches, params, _trained(batches, params)))


def _check_memory(model: nn.Module, batches: BatchSource, params: TrainedParams) -> None:
    """Raise an InputError if a long input changes later scores, in a way that we cannot undo."""
    lengths = _trained(batches, params), batches.existing(params.scored_lengths)[-1]
    short, long = (_batch(batches, params, length).to(device_of(model)) for length in lengths)
    found = []
    for batch in (short, long, short):
        with without_trace(model):
            found.append(_predictions(model, batch))
    if _differ(found[0], found[2], TOLERANCE):
        named = [str(getattr(params, name)) for name in MODEL_PARTS if name not in params.unused()]
        raise InputError(
            f"the model ({', '.join(named)}) remembers earlier inputs outside its own attributes, "
            "as in a global or a class's variable, or draws from a generator that no seed decides. "
            "A length's score would depend on what was run before. Keep that state in `self`"
        )


def behave_alike(
    model: nn.Module, other: nn.Module, batches: BatchSource, params: TrainedParams
) -> bool:
    """Return whether two models in eval mode predict the same at the longest training length."""
    batch = _batch(batches, params, _trained(batches, params)).to(device_of(model))
    with without_trace(model):
        return not _differ(_predictions(model, batch), _predictions(other, batch), TOLERANCE)


def _check_gradient(model: nn.Module, batch: Batch) -> None:
    """Raise an InputError if `rescore` would make the run diverge, and so score 0."""
    weights = [each for each in model.parameters() if each.requires_grad]
    with in_eval_mode(model), seeded_global_rngs(0, "causality"):
        total = scored_logits(model, batch).logsumexp(dim=-1).sum()
    gradients = torch.autograd.grad(total, weights, materialize_grads=True)
    if not all(each.isfinite().all() for each in gradients):
        raise InputError(
            "rescore gives gradients that are not finite. The scores are -inf at later keys, so "
            "add to them; to multiply, write scores.nan_to_num(neginf=0) * factor, and then "
            ".masked_fill(scores.isneginf(), -torch.inf)"
        )


def _trained(batches: BatchSource, params: TrainedParams) -> int:
    return max(n for n in batches.existing(params.scored_lengths) if n in params.train_lengths)


def check_trained(model: nn.Module, batches: BatchSource, params: TrainedParams) -> None:
    check_every_length(model, batches, params)
    # Only where training could exploit it, which leaves room for scaling beyond that length.
    if params.has_other_model:
        with without_trace(model):
            check_blind_to_length(model, _batch(batches, params, _trained(batches, params)))


def check_every_length(model: nn.Module, batches: BatchSource, params: TrainedParams) -> None:
    """Check at the shortest length, and at the longest in training and in tests."""
    if not is_stock(model):
        lengths = batches.existing(params.scored_lengths)
        for length in dict.fromkeys([_trained(batches, params), lengths[0], lengths[-1]]):
            with without_trace(model):
                check_causal(model, _batch(batches, params, length))


def _batch(batches: BatchSource, params: TrainedParams, length: int) -> Batch:
    return next(batches.test_batches(length, min(SAMPLES, params.micro_batch_size or SAMPLES)))


def check_causal(model: nn.Module, batch: Batch) -> None:
    """Raise an InputError if a scored prediction depends on a later token, or on another sample."""
    batch = batch.to(device_of(model))
    (rows, columns), others = scored_indices(batch), _other_tokens(batch)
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
    # A model that is random even in eval mode would draw other numbers for another shape.
    if _differ(_predictions(model, batch, seed=1), _predictions(model, batch), TOLERANCE):
        return
    for cut in _cuts_that_matter(model, batch, MAX_CUTS, TOLERANCE_ACROSS_SHAPES):
        raise InputError(
            f"the model can see how many tokens follow: its logits at index {cut} changed when "
            "those were cut off. That tells it where its answer ends. Have it use each "
            "token's own index, and not the length of its input"
        )


def reads_width(model: nn.Module, batch: Batch) -> bool:
    """Return whether a scored prediction may depend on how many tokens follow it."""
    batch = batch.select(slice(SAMPLES_FOR_WIDTH)).to(device_of(model))
    return any(True for _ in _cuts_that_matter(model, batch, CUTS_FOR_WIDTH, TOLERANCE))


def logits_at_end(model: nn.Module, batch: Batch, cut: int) -> Tensor:
    """Return the logits of the samples that are scored at this index, given no token after it."""
    rows, columns = scored_indices(batch)
    tokens = batch.tokens[:, : cut + 1]
    is_last = torch.zeros_like(tokens, dtype=torch.bool)
    is_last[rows[columns == cut], cut] = True
    positions = None if batch.positions is None else batch.positions[..., : cut + 1]
    if batch.is_scored is None:
        targets = batch.targets[:, : cut + 1 - int(columns[0, 0])]
        return scored_logits(model, Batch(tokens, targets, positions))[:, -1]
    return scored_logits(model, Batch(tokens, tokens, positions, is_last))


@contextmanager
def _noisy_weights(model: nn.Module) -> Iterator[None]:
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


def _cuts_that_matter(model: nn.Module, batch: Batch, most: int, tolerance: float) -> Iterator[int]:
    """Yield some of the indices whose predictions change when the later tokens are cut off."""
    (_, columns), usual = scored_indices(batch), _predictions(model, batch)
    for cut in _cuts(columns, most):
        alone = _predictions(model, batch, partial(logits_at_end, cut=cut))
        if _differ(alone, usual[columns == cut], tolerance):
            yield cut


@torch.no_grad()
def _predictions(
    model: nn.Module,
    batch: Batch,
    logits_of: Callable[[nn.Module, Batch], Tensor] = scored_logits,
    seed: int = 0,
) -> Tensor:
    """Return the log-probabilities at the scored positions. The seed is for a random model."""
    # TF32 rounds by more than the tolerance, and an FFT spreads that over all the tokens.
    with seeded_global_rngs(seed, "causality"), without_tf32():
        return _log_probabilities(logits_of(model, batch))


def _log_probabilities(logits: Tensor) -> Tensor:
    return logits.log_softmax(-1).clamp(min=LEAST_LOG_PROBABILITY)


def predict_alike(logits: Tensor, others: Tensor) -> bool:
    """Return whether these logits differ by no more than rounding explains."""
    return not _differ(_log_probabilities(logits), _log_probabilities(others), TOLERANCE)


def _differ(first: Tensor, second: Tensor, tolerance: float) -> bool:
    return bool(((first - second).abs() > tolerance).any())


def scored_indices(batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the row and the column in `tokens` of each scored position."""
    ranges = [torch.arange(n, device=batch.tokens.device) for n in batch.tokens.shape]
    rows, columns = (
        it[:, -batch.targets.shape[1] :] for it in torch.meshgrid(ranges, indexing="ij")
    )
    return batch.scored(rows), batch.scored(columns)


def _cuts(columns: Tensor, most: int = MAX_CUTS) -> list[int]:
    """Choose some of the scored columns, from the first on."""
    cuts = sorted(set(columns.flatten().tolist()))
    return cuts[:: 1 + len(cuts) // most]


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
