"""Checks that a user's model is causal, so that it cannot read the answer that it must predict.

Scoring uses teacher forcing, so the answer is part of the model's input. A model that could look
ahead would score 1.0 at every length. The main check changes the tokens after some column, called
the cut, and verifies that the logits up to the cut stay the same.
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
from lengen_hpc.training.streams import stream
from lengen_hpc.training.tf32 import without_tf32
from lengen_hpc.training.unmodified import is_unmodified

SAMPLES = 8
MAX_CUTS = 24
# `reads_width` uses fewer samples and cuts, since it runs for every length at every evaluation.
SAMPLES_FOR_WIDTH, CUTS_FOR_WIDTH = 4, 3
NOISE_STD = 0.1
# The largest change in a log-probability that is put down to rounding. Inputs of different shapes
# round differently, and so get a larger tolerance.
TOLERANCE, TOLERANCE_ACROSS_SHAPES = 1e-3, 5e-2
# Below this a token is as good as masked, and its logit may be too large to compare.
LEAST_LOG_PROBABILITY = -30


def check_untrained(model: nn.Module, batches: BatchSource, params: TrainedParams) -> None:
    """Check a user's model before training, and raise an InputError if the model is unsound.

    A model is refused if it can see later tokens, or if its predictions depend on earlier calls. It
    is also refused if its position encoding gives NaN or infinite gradients.
    """
    if is_unmodified(model):
        return
    with in_eval_mode(model), noisy_weights(model):
        _check_memory(model, batches, params)
        check_trained(model, batches, params)
    encoding = getattr(model, "positions", None)
    if getattr(encoding, "rescores", False) is True:
        with without_trace(model):
            _check_gradient(model, _longest_training_batch(batches, params))


def _check_memory(model: nn.Module, batches: BatchSource, params: TrainedParams) -> None:
    """Raise an InputError if running a long input changes the model's later predictions.

    The model's attributes are restored after each forward pass. So this check finds state that the
    model keeps elsewhere, such as in a global variable.
    """
    device = device_of(model)
    short = _longest_training_batch(batches, params).to(device)
    long = _batch(batches, params, batches.existing(params.scored_lengths)[-1]).to(device)
    predictions = []
    for batch in (short, long, short):
        with without_trace(model):
            predictions.append(_predictions(model, batch))
    before, _, after = predictions
    if _differ(before, after, TOLERANCE):
        names = [str(getattr(params, name)) for name in MODEL_PARTS if name not in params.unused()]
        raise InputError(
            f"the model ({', '.join(names)}) remembers earlier inputs outside its own attributes, "
            "such as in a global or class variable, or it draws from an unseeded random generator. "
            "Its score at one length would depend on what was run before. "
            "Keep such state in the model's attributes"
        )


def behave_alike(
    model: nn.Module, other: nn.Module, batches: BatchSource, params: TrainedParams
) -> bool:
    """Return whether two models in eval mode predict the same at the longest training length."""
    batch = _longest_training_batch(batches, params).to(device_of(model))
    with without_trace(model):
        return not _differ(_predictions(model, batch), _predictions(other, batch), TOLERANCE)


def _check_gradient(model: nn.Module, batch: Batch) -> None:
    """Raise an InputError if the position encoding's `rescore` gives NaN or infinite gradients."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    with in_eval_mode(model), seeded_global_rngs(0, "causality"):
        total = scored_logits(model, batch).logsumexp(dim=-1).sum()
    gradients = torch.autograd.grad(total, parameters, materialize_grads=True)
    if not all(gradient.isfinite().all() for gradient in gradients):
        raise InputError(
            "the position encoding's rescore method gives gradients that are not finite. Masked "
            "attention scores are -inf, and multiplying those gives NaN gradients. Add to the "
            "scores instead, or write "
            "(scores.nan_to_num(neginf=0) * factor).masked_fill(scores.isneginf(), -torch.inf)"
        )


def check_trained(model: nn.Module, batches: BatchSource, params: TrainedParams) -> None:
    """Raise an InputError if the model, with its present weights, can see later tokens."""
    check_every_length(model, batches, params)
    # Only at a training length, where the model could learn to exploit the length of its input.
    # Beyond that, a model may use the length, as position interpolation does.
    if params.has_other_model:
        with without_trace(model):
            check_blind_to_length(model, _longest_training_batch(batches, params))


def check_every_length(model: nn.Module, batches: BatchSource, params: TrainedParams) -> None:
    """Raise an InputError if the model is not causal at one of three lengths.

    These are the longest training length, and the shortest and the longest scored length.
    """
    if is_unmodified(model):
        return
    lengths = batches.existing(params.scored_lengths)
    longest_trained = _longest_training_length(batches, params)
    for length in dict.fromkeys([longest_trained, lengths[0], lengths[-1]]):
        with without_trace(model):
            check_causal(model, _batch(batches, params, length))


def _longest_training_length(batches: BatchSource, params: TrainedParams) -> int:
    lengths = batches.existing(params.scored_lengths)
    return max(length for length in lengths if length in params.train_lengths)


def _longest_training_batch(batches: BatchSource, params: TrainedParams) -> Batch:
    return _batch(batches, params, _longest_training_length(batches, params))


def _batch(batches: BatchSource, params: TrainedParams, length: int) -> Batch:
    return next(batches.test_batches(length, min(SAMPLES, params.micro_batch_size or SAMPLES)))


def check_causal(model: nn.Module, batch: Batch) -> None:
    """Raise an InputError if a scored prediction depends on a later token, or on another sample."""
    batch = batch.to(device_of(model))
    rows, columns = scored_indices(batch)
    other_tokens = _other_tokens(batch)
    every_row, every_column = (torch.arange(size).to(rows) for size in batch.tokens.shape)
    original = _predictions(model, batch)

    def predictions_change(is_replaced: Tensor, is_watched: Tensor) -> bool:
        changed = replace(batch, tokens=torch.where(is_replaced, other_tokens, batch.tokens))
        return _differ(_predictions(model, changed)[is_watched], original[is_watched], TOLERANCE)

    for cut in _cuts(columns):
        if predictions_change(every_column > cut, columns <= cut):
            raise InputError(
                f"the model can see later tokens: its logits up to index {cut} changed when only "
                "the tokens after that index were changed. It could read its answers, so its "
                "scores would mean nothing. Give its attention a causal mask, and pad "
                "convolutions on the left"
            )
    # Watch a middle sample: a causal model with swapped axes only sees the samples before it.
    middle = len(batch) // 2
    if predictions_change(every_row[:, None] != middle, rows == middle):
        raise InputError(
            "the model mixes the samples of a batch: one sample's logits changed when only the "
            "other samples were changed. Tokens have the shape [samples, length]; is "
            "batch_first=True missing?"
        )


def check_blind_to_length(model: nn.Module, batch: Batch) -> None:
    """Raise an InputError if a scored prediction depends on how many tokens follow it."""
    batch = batch.to(device_of(model))
    # A model that is random even in eval mode would draw other numbers for another shape.
    if _differ(_predictions(model, batch, seed=1), _predictions(model, batch), TOLERANCE):
        return
    cut = _first_cut_that_matters(model, batch, MAX_CUTS, TOLERANCE_ACROSS_SHAPES)
    if cut is not None:
        raise InputError(
            f"the model can see how many tokens follow: its logits at index {cut} changed when "
            "the later tokens were cut off. That tells the model where its answer ends. Make it "
            "use each token's own index instead of the length of its input"
        )


def reads_width(model: nn.Module, batch: Batch) -> bool:
    """Return whether the model's predictions depend on the total number of tokens in its input."""
    batch = batch.select(slice(SAMPLES_FOR_WIDTH)).to(device_of(model))
    return _first_cut_that_matters(model, batch, CUTS_FOR_WIDTH, TOLERANCE) is not None


def logits_at_end(model: nn.Module, batch: Batch, cut: int) -> Tensor:
    """Return the logits at column `cut`, computed from an input that ends at that column.

    The result has one row for each sample that has a scored target in that column.
    """
    rows, columns = scored_indices(batch)
    tokens = batch.tokens[:, : cut + 1]
    is_last = torch.zeros_like(tokens, dtype=torch.bool)
    is_last[rows[columns == cut], cut] = True
    if batch.is_scored is None:
        targets = batch.targets[:, : cut + 1 - int(columns[0, 0])]
        return scored_logits(model, replace(batch, tokens=tokens, targets=targets))[:, -1]
    return scored_logits(model, replace(batch, tokens=tokens, targets=tokens, is_scored=is_last))


@contextmanager
def noisy_weights(model: nn.Module) -> Iterator[None]:
    """Add noise to the trainable weights inside the `with` block, and restore them afterwards.

    A weight that is initialized to 0 could otherwise hide a path from later tokens to earlier ones.
    """
    rng = stream(0, "noise")
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    originals = [weights.detach().clone() for weights in trainable]
    for weights in trainable:
        weights.detach().add_(NOISE_STD * torch.randn(weights.shape, generator=rng).to(weights))
    try:
        yield
    finally:
        for weights, original in zip(trainable, originals, strict=True):
            weights.detach().copy_(original)


def _first_cut_that_matters(
    model: nn.Module, batch: Batch, max_cuts: int, tolerance: float
) -> int | None:
    """Return the first column at which predictions change when the later tokens are removed.

    At most `max_cuts` columns with targets are tried. Return None if no prediction changes.
    """
    _, columns = scored_indices(batch)
    original = _predictions(model, batch)
    for cut in _cuts(columns, max_cuts):
        truncated = _predictions(model, batch, partial(logits_at_end, cut=cut))
        if _differ(truncated, original[columns == cut], tolerance):
            return cut
    return None


@torch.no_grad()
def _predictions(
    model: nn.Module,
    batch: Batch,
    logits_of: Callable[[nn.Module, Batch], Tensor] = scored_logits,
    seed: int = 0,
) -> Tensor:
    """Return the model's log-probabilities at the scored positions.

    `seed` seeds the global generators, in case the model draws random numbers even in eval mode.
    """
    # TF32 rounds by more than the tolerance, and an FFT spreads that over all the tokens.
    with seeded_global_rngs(seed, "causality"), without_tf32():
        return _log_probabilities(logits_of(model, batch))


def _log_probabilities(logits: Tensor) -> Tensor:
    """Return log-probabilities in which all masked tokens have the same, finite value."""
    return logits.log_softmax(-1).clamp(min=LEAST_LOG_PROBABILITY)


def have_same_predictions(logits: Tensor, expected: Tensor) -> bool:
    """Return whether two tensors of logits give the same probabilities, up to rounding error."""
    return logits.shape == expected.shape and torch.allclose(
        _log_probabilities(logits), _log_probabilities(expected), rtol=0, atol=TOLERANCE
    )


def _differ(first: Tensor, second: Tensor, tolerance: float) -> bool:
    return bool(((first - second).abs() > tolerance).any())


def scored_indices(batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the row and the column in `tokens` of each scored position."""
    ranges = [torch.arange(size, device=batch.tokens.device) for size in batch.tokens.shape]
    rows, columns = torch.meshgrid(ranges, indexing="ij")
    with_targets = slice(-batch.targets.shape[1], None)
    return batch.scored(rows[:, with_targets]), batch.scored(columns[:, with_targets])


def _cuts(columns: Tensor, max_cuts: int = MAX_CUTS) -> list[int]:
    """Return at most `max_cuts` evenly spaced values of `columns`, starting with the smallest."""
    cuts = sorted(set(columns.flatten().tolist()))
    return cuts[:: 1 + len(cuts) // max_cuts]


def _other_tokens(batch: Batch) -> Tensor:
    """Return a different token for each token of the batch.

    The new tokens are taken from the batch's answers, so they include no separator. A new separator
    could change earlier logits, since a model may attend in both directions before a separator.
    """
    answers = batch.scored(batch.targets).flatten().sort().values
    if answers[0] == answers[-1]:
        answers = torch.cat([answers, batch.tokens.flatten()]).sort().values
    return answers[
        torch.searchsorted(answers, batch.tokens.contiguous(), right=True) % len(answers)
    ]
