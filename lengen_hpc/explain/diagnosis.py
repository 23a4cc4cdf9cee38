"""The steps of `lengen explain`.

The command finds a length at which the model fails, records the model's mistakes and attention at
that length, and tries remedies that need no training.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import torch
from torch import Tensor, nn

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.explain.explanation import Attended, Explanation, Head, Remedy
from lengen_hpc.explain.interception import AttentionRecorder
from lengen_hpc.explain.mistakes import first_errors, mistake, scored_mask, single_samples
from lengen_hpc.explain.remedies import Change, Offsets, offset_remedy, remedies_for
from lengen_hpc.store.task_files import RESULT, FullResult
from lengen_hpc.sweep.metrics import EXACT_MATCH
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD, per_test
from lengen_hpc.sweep.study import Study
from lengen_hpc.training.batches import Batch, BatchSource
from lengen_hpc.training.gradients import scored_logits
from lengen_hpc.training.loop_study import LoadingWorkspace
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.study import TrainedStudy
from lengen_hpc.training.transformer import Transformer

BATCH_SIZE, MISTAKES, SAMPLES_FOR_ENTROPY, SAMPLES_A_PROBE = 50, 4, 32, 100
# If no tested length fails, lengths grow by GROWTH, up to FURTHEST times the longest tested one.
GROWTH, FURTHEST = 1.25, 4
# By default, the first length that scores no more than this is examined.
CLEAR_FAILURE = 0.5


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The trained model to explain, with its test data and its scores by length."""

    model: nn.Module
    source_at: Callable[[int], BatchSource]
    """Returns a source of test samples of a length, or raises an InputError if there is none."""
    token_names: Sequence[str]
    trained_lengths: Sequence[range]
    scores: Mapping[int, float]
    offsets: Offsets | None = None

    def batches(self, length: int, samples: int) -> list[Batch]:
        drawn = self.source_at(length).test_batches(length, samples)
        batches: list[Batch] = []
        for batch in drawn:
            # `split` would sort a masked batch by length, and such batches are small anyway.
            batches += batch.split(BATCH_SIZE) if batch.is_scored is None else [batch]
        return batches


def subject_of(
    study: Study[Any], params: Params, checkpoint: Path, test: str | None = None
) -> Subject:
    """Load a finished task's model, or raise an InputError if it cannot be explained."""
    if (result := FullResult.read(checkpoint.with_name(RESULT))) is None or result.diverged:
        state = "diverged" if result else "not finished"
        raise InputError(f"this task has {state}, so it has no trained model to explain")
    by_metric: dict[str, dict[int, float]] = {}
    for score in study.scores_by_length(params, result.metrics, result.details):
        by_metric.setdefault(score.metric, {})[score.length] = score.value or 0
    scores = {prefix[:-1]: by_length for prefix, by_length in per_test(by_metric, EXACT_MATCH.name)}
    if not ("" in scores and isinstance(study, TrainedStudy)):
        raise InputError(
            "explain needs a study that trains a model and scores it by exact match: sorting, "
            "addition, algorithmic, or your own"
        )
    if test and not (test in scores and result.is_current(params)):
        hint = (
            suggestion(test, filter(None, scores))
            if len(scores) > 1
            else "the task has no extra tests, so leave out --test"
        )
        raise InputError(f"this task has no scores for a test or a problem named {test}; {hint}")
    trained = cast(TrainedParams, params).model_copy(update={"device": "auto"})
    workspace = LoadingWorkspace(checkpoint)
    recipe = study.recipe(trained, workspace)
    first_moved, below = trained.first_offset_position, trained.max_positions
    further = study.recipe_with_tests(trained, workspace).further_tests[test] if test else None

    def source_at(length: int) -> BatchSource:
        if not further:
            return study.recipe(study.tested_at(trained, length), workspace).batches
        if length < 1 or not further.batches.existing([length]):
            raise InputError(f"{test} has no length {length}")
        return cast(BatchSource, further.batches)

    return Subject(
        model=recipe.load_for_test(checkpoint, further.params if further else None),
        source_at=source_at,
        token_names=recipe.batches.token_names,
        trained_lengths=study.seen_ranges(further.params if further else params),
        scores=scores[test or ""],
        offsets=None
        if first_moved is None
        else Offsets(first_moved, below - recipe.batches.final_tokens),
    )


@torch.no_grad()
def diagnose(subject: Subject, length: int | None, samples: int) -> Explanation:
    model, scores = subject.model, dict(subject.scores)
    trained_length = max(n for n in scores if any(n in seen for seen in subject.trained_lengths))
    if length is None:
        scores |= _probe_further(subject)
        length = _length_to_examine(scores, trained_length)
    # The first half gave the task's own scores, which chose this length. So that half only picks
    # each remedy's setting, and the second half measures it.
    both = subject.batches(length, 2 * samples)
    picking, fresh = both[: len(both) // 2], both[len(both) // 2 :]
    trained = subject.batches(trained_length, samples)
    errors = first_errors(model, fresh)
    wrong = list(islice(compress(single_samples(fresh), errors.tolist()), MISTAKES))

    shown = [*wrong[:1], *islice(single_samples(fresh), SAMPLES_FOR_ENTROPY)]
    examined, has_softmax = _attention(model, shown[0], shown[-SAMPLES_FOR_ENTROPY:])
    some = list(islice(single_samples(trained), SAMPLES_FOR_ENTROPY))
    at_training, _ = _attention(model, some[0], some)

    sizes = (max(batch.tokens.shape[1] for batch in batches) for batches in (trained, fresh))
    remedies = remedies_for(model, next(sizes), next(sizes), has_softmax=has_softmax)
    if subject.offsets:
        highest = max(map(_highest_position, [*both, *trained]))
        remedies |= offset_remedy(cast(Transformer, model).positions, subject.offsets, highest)
    return Explanation(
        scores=scores,
        trained_lengths=subject.trained_lengths,
        trained_length=trained_length,
        length=length,
        samples=len(errors),
        picking_score=_exact_match(first_errors(model, picking)),
        score=_exact_match(errors),
        trained_score=_exact_match(first_errors(model, trained)),
        answer_tokens=_longest_answer(fresh),
        trained_answer_tokens=_longest_answer(trained),
        is_judged=fresh[0].judge is not None,
        first_errors=errors[errors > 0].tolist(),
        mistakes=[mistake(model, sample, subject.token_names) for sample in wrong],
        heads=[Head(*at, at_training[at], examined[at]) for at in examined if at in at_training],
        remedies=[
            _try(name, settings, model, picking, fresh, trained, errors)
            for name, settings in remedies.items()
        ],
    )


def _probe_further(subject: Subject) -> dict[int, float]:
    """Score the model at ever longer lengths until it clearly fails, and return the new scores.

    Return `{}` if the task's own scores already include a failing length.
    """
    scores: dict[int, float] = {}
    if min(subject.scores.values()) < DEFAULT_THRESHOLD:
        return scores
    longest = max(subject.scores)
    for length in range(longest + 1, FURTHEST * longest + 1):
        if length < GROWTH * max([longest, *scores]):
            continue
        try:
            batches = subject.batches(length, SAMPLES_A_PROBE)
        except InputError:  # The problem, or the model, has no such length.
            continue
        scores[length] = _exact_match(first_errors(subject.model, batches))
        if scores[length] <= CLEAR_FAILURE:
            break
    return scores


def _length_to_examine(scores: Mapping[int, float], trained_length: int) -> int:
    longer = sorted(n for n in scores if n > trained_length) or [trained_length]
    worst = min(reversed(longer), key=scores.__getitem__)
    return next((n for n in longer if scores[n] <= CLEAR_FAILURE), worst)


def _attention(
    model: nn.Module, shown: Batch, samples: Sequence[Batch]
) -> tuple[dict[tuple[int, int], Attended], bool]:
    """Measure each attention head, and return the results in a dict keyed by (layer, head).

    The weights come from the sample `shown`, and the entropy is a mean over `samples`. The second
    value returned says whether the model's attention uses a softmax.
    """
    maps, has_softmax = _weights(model, shown)
    entropies: dict[tuple[int, int], list[float]] = {place: [] for place in maps}
    uniform = []
    for sample in samples:
        rows = scored_mask(sample)[0].nonzero()[:, 0]
        uniform.append(float((rows + 1).log().mean()))
        for place, weights in _weights(model, sample)[0].items():
            # Stick-breaking attention need not sum to 1.
            shares = weights[rows] / weights[rows].sum(dim=-1, keepdim=True).clamp(min=1e-30)
            entropies[place].append(float(torch.special.entr(shares).sum(dim=-1).mean()))
    heads = {
        place: Attended(maps[place].numpy(), fmean(entropies[place]), fmean(uniform))
        for place in maps
    }
    return heads, has_softmax


def _weights(model: nn.Module, sample: Batch) -> tuple[dict[tuple[int, int], Tensor], bool]:
    with AttentionRecorder() as recorder:
        scored_logits(model, sample)
    tokens = sample.tokens.shape[1]
    layers = (
        weights[0]
        for weights in recorder.weights
        if weights.shape[0] == 1 and weights.shape[2:] == (tokens, tokens)
    )
    maps = {
        (layer, head): weights.float().cpu()
        for layer, heads in enumerate(layers)
        for head, weights in enumerate(heads)
    }
    return maps, recorder.has_softmax and bool(maps)


def _try(
    name: str,
    settings: Mapping[str, Change],
    model: nn.Module,
    picking: Sequence[Batch],
    fresh: Sequence[Batch],
    trained: Sequence[Batch],
    errors_before: Tensor,
) -> Remedy:
    """Choose a remedy's best setting on the `picking` samples, and score that setting.

    The score is measured on the held-out `fresh` samples, and on `trained`, which are samples of
    the training length.
    """

    def errors_with(setting: str, batches: Sequence[Batch]) -> Tensor:
        with settings[setting]():
            return first_errors(model, batches)

    scores = {setting: _exact_match(errors_with(setting, picking)) for setting in settings}
    best = max(scores, key=scores.__getitem__)
    errors = errors_with(best, fresh)
    return Remedy(
        name,
        best,
        scores,
        score=_exact_match(errors),
        mended=int(((errors_before > 0) & (errors == 0)).sum()),
        broken=int(((errors_before == 0) & (errors > 0)).sum()),
        trained_score=_exact_match(errors_with(best, trained)),
    )


def _exact_match(errors: Tensor) -> float:
    return int((errors == 0).sum()) / len(errors)


def _highest_position(batch: Batch) -> int:
    return batch.tokens.shape[1] - 1 if batch.positions is None else int(batch.positions.max())


def _longest_answer(batches: Sequence[Batch]) -> int:
    return max(int(scored_mask(batch).sum(dim=1).max()) for batch in batches)
