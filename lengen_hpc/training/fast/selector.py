"""Choosing the fastest way to compute a task's gradients that agrees with ordinary autograd."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from lengen_hpc.training.batches import Batch, BatchSource
from lengen_hpc.training.building import build_objective
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.fast.agreement import AgreementCheck, Probe
from lengen_hpc.training.fast.folded.gradient import can_fold, folded_gradient
from lengen_hpc.training.fast.grouped import (
    best_group_count,
    grouped_logits,
    substituted_logits,
    tokens_per_pass,
)
from lengen_hpc.training.fast.packed.gradient import (
    packed_gradient,
    packed_logits,
    packed_logits_if_faster,
)
from lengen_hpc.training.global_rngs import seeded_global_rngs
from lengen_hpc.training.gradients import (
    AddGradient,
    LogitsOf,
    plain_gradient,
    scored_logits,
    unmodified_logits,
)
from lengen_hpc.training.offsets import with_random_offsets
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Transformer
from lengen_hpc.training.unmodified import is_unmodified

CHECKED_GROUPS = 4
# Gradients are compared on about this many tokens, since a plain backward pass through a whole
# batch would need more memory than a faster path's training does.
CHECKED_TOKENS = 1024


def choose_gradient(
    params: TrainedParams,
    model: Transformer,
    batches: BatchSource,
    build_model: Callable[[], Transformer],
) -> AddGradient:
    """Return the function that computes a training step's gradient.

    With a user's code in the model or the objective, a faster path must first pass a check, on a
    spare model from `build_model`. The log says why a path has failed it.
    """
    unmodified, device = is_unmodified(model), device_of(model)
    path = params.faster_path(on_gpu=device.type != "cpu")
    if path == "folded" and unmodified and can_fold(model):
        return folded_gradient
    if path and unmodified and params.has_unmodified_gradient:
        return packed_gradient
    logits_of: LogitsOf = unmodified_logits if unmodified else scored_logits
    if path:
        with seeded_global_rngs(0, "agreement"):
            checked_batches = list(_checked_batches(params, batches, device))
            logits_of = _fastest_that_agrees(params, build_model().to(device), checked_batches)
    return partial(plain_gradient, objective=build_objective(params, model), logits_of=logits_of)


def _fastest_that_agrees(params: TrainedParams, spare: nn.Module, batches: list[Batch]) -> LogitsOf:
    probes = [Probe(batch, with_gradient=False) for batch in batches]
    probes += [Probe(_thinned(batch)) for batch in batches]
    check = AgreementCheck(spare, build_objective(params, spare), probes)
    can_pack = is_unmodified(spare, any_encoding=True)
    if can_pack and _agrees(check, packed_logits, "the packed path"):
        return packed_logits_if_faster
    one_pass: LogitsOf = scored_logits
    if device_of(spare).type != "cpu":
        return one_pass
    if _agrees(check, substituted_logits, "the faster linear layers and attention"):
        one_pass = substituted_logits
    in_groups = partial(grouped_logits, groups=CHECKED_GROUPS, logits_of=one_pass)
    if batches[0].is_scored is None or not _agrees(check, in_groups, "groups of similar length"):
        return one_pass
    pass_tokens = tokens_per_pass(spare, scored_logits(spare, _thinned(batches[-1])))

    def in_best_groups(model: nn.Module, batch: Batch) -> Tensor:
        return grouped_logits(model, batch, best_group_count(batch, pass_tokens), one_pass)

    return in_best_groups


def _agrees(check: AgreementCheck, logits_of: LogitsOf, name: str) -> bool:
    if objection := check.objection(logits_of):
        print(f"Training does not use {name}. Unlike the plain path, {objection}.", flush=True)
    return not objection


def _checked_batches(
    params: TrainedParams, source: BatchSource, device: torch.device
) -> Iterator[Batch]:
    """Yield a batch as at the start of training, one as at its end, and one of the longest length.

    Each has the size of a micro-batch, and is sorted by length. The run's own generators are not
    used.
    """
    size = min(params.batch_size, params.micro_batch_size or params.batch_size)
    rngs, offsets = source.rngs(0, device), stream(0, "offsets")
    drawn = [
        source.batch(source.choose_lengths(lengths, rngs), size, rngs)
        for lengths in (params.lengths_at(0), params.train_lengths)
    ]
    scored_lengths = source.existing(params.scored_lengths)
    longest = max(length for length in scored_lengths if length <= params.longest_seen)
    samples = next(source.test_batches(longest, size))
    drawn.append(samples.select(torch.arange(size) % len(samples)))
    for batch in drawn:
        if params.has_random_offsets:
            below = max(params.max_positions - source.final_tokens, batch.tokens.shape[1])
            batch = with_random_offsets(batch, below, offsets)
        yield from batch.split(None)


def _thinned(batch: Batch) -> Batch:
    """Return evenly spaced samples with about CHECKED_TOKENS tokens, among them the longest."""
    stride = max(1, min(batch.tokens.numel() // CHECKED_TOKENS, len(batch) // 2))
    return batch.select(slice((len(batch) - 1) % stride, None, stride))
