"""Finding the smallest value of an axis whose mean score reaches a threshold, in few runs.

A value passes if its mean score over seeds reaches the threshold. The search bisects the axis, and
adds seeds where a mean is close to the threshold.

This is a pure function of the scores so far. It replays the search from its start, so the order in
which runs finish changes nothing, and there is no state to store.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from lengen_hpc.sweep.scores import DECIMALS

# The assumed std between seeds. It is on the arcsine scale, where the std is about the same at
# every score. At a score of 0.95, it corresponds to a std of 0.035.
PRIOR_STD = 0.08
# A mean that is this many standard errors from the threshold needs no more seeds.
DECISIVE_STANDARD_ERRORS = 1.7
# The search gives up if the middle and the largest value score below this share of the threshold.
HOPELESS_SHARE = 0.5

Scores = Mapping[float, Sequence[float]]
"""The runs' scores at each value of the axis."""


class Probe(NamedTuple):
    """A run that the search asks for: one seed at one value of the axis."""

    value: float
    seed: int
    """The index of the seed among the runs at this value, from 0."""


@dataclass(frozen=True)
class Progress:
    """The state of the search for one configuration: its scores so far, and the runs it needs."""

    scores: Scores
    """The scores that the search has used."""
    waiting_for: list[Probe]
    """The runs that must finish before the search can go on. Empty once it has ended."""
    rounds: int


def search(offered: Mapping[float, Sequence[float | None]], threshold: float) -> Progress:
    """Replay the search until it ends, or until it needs a run that has not finished.

    `offered` maps each value of the axis to a list with one score per seed. A score is None if its
    run has not finished.
    """
    scores: dict[float, list[float]] = {}
    seed_counts = {value: len(by_seed) for value, by_seed in offered.items()}
    rounds = 0
    while values := _next_values(scores, seed_counts, threshold):
        rounds += 1
        probes = [Probe(value, len(scores.get(value, []))) for value in values]
        new_scores = {probe: offered[probe.value][probe.seed] for probe in probes}
        if None in new_scores.values():
            return Progress(scores, probes, rounds)
        for probe, score in new_scores.items():
            scores.setdefault(probe.value, []).append(score or 0.0)
    return Progress(scores, [], rounds)


def passes(scores: Sequence[float], threshold: float) -> bool:
    return round(fmean(scores), DECIMALS) >= threshold


def smallest_passing(scores: Scores, threshold: float) -> float | None:
    return min((value for value in scores if passes(scores[value], threshold)), default=None)


def is_uncertain(scores: Sequence[float], threshold: float) -> bool:
    """Return whether more seeds could well move the mean score across the threshold."""
    distance = abs(_arcsine(fmean(scores)) - _arcsine(threshold))
    return distance < DECISIVE_STANDARD_ERRORS * _standard_error(scores)


def uncertain_values(scores: Scores, threshold: float) -> list[float]:
    """Return the axis values at which more seeds might change whether the threshold is reached.

    Once some value reaches the threshold, all larger values are left out. They cannot change the
    answer.
    """
    answer = smallest_passing(scores, threshold)
    deciding = (value for value in sorted(scores) if answer is None or value <= answer)
    return [value for value in deciding if is_uncertain(scores[value], threshold)]


def falls(scores: Scores) -> Iterator[tuple[float, float]]:
    """Yield `(value, smaller)` wherever an axis value scores clearly worse than a smaller value."""
    for value in sorted(scores):
        smaller = [other for other in scores if other < value]
        best = max(smaller, key=lambda other: fmean(scores[other]), default=None)
        if best is not None and _is_clearly_above(scores[best], scores[value]):
            yield value, best


def _next_values(scores: Scores, seed_counts: Mapping[float, int], threshold: float) -> list[float]:
    """Return the axis values at which to run one more seed. An empty list ends the search."""
    untried = sorted(seed_counts.keys() - scores.keys())
    answer = smallest_passing(scores, threshold)
    if answer is not None:
        floor = max((value for value in scores if value < answer), default=-math.inf)
        if gap := [value for value in untried if floor < value < answer]:
            return [gap[(len(gap) - 1) // 2]]
    elif unexplored := _values_to_explore(scores, sorted(seed_counts), threshold):
        return unexplored
    uncertain = uncertain_values(scores, threshold)
    return [value for value in uncertain if len(scores[value]) < seed_counts[value]]


def _values_to_explore(scores: Scores, values: Sequence[float], threshold: float) -> list[float]:
    """Return the axis values to try next, as long as no value has reached the threshold.

    Try the middle value first, then the largest, then the neighbours of the best-scoring values.
    """
    # Trying only the largest value is not enough, since a model may fail to learn at that value.
    for value in (values[(len(values) - 1) // 2], values[-1]):
        if value not in scores:
            return [value]
    best = max(scores.values(), key=fmean)
    if fmean(best) < HOPELESS_SHARE * threshold:
        return []
    near_best = {value for value in scores if not _is_clearly_above(best, scores[value])}
    return [
        value
        for index, value in enumerate(values)
        if value not in scores and near_best.intersection(values[max(0, index - 1) : index + 2])
    ]


def _is_clearly_above(first: Sequence[float], second: Sequence[float]) -> bool:
    gap = _arcsine(fmean(first)) - _arcsine(fmean(second))
    standard_error = math.hypot(_standard_error(first), _standard_error(second))
    return gap > DECISIVE_STANDARD_ERRORS * standard_error


def _arcsine(score: float) -> float:
    return math.asin(math.sqrt(min(max(score, 0), 1)))


def _standard_error(scores: Sequence[float]) -> float:
    """Estimate the standard error of the mean score, on the arcsine scale.

    The estimate includes a prior standard deviation, PRIOR_STD, with the weight of one seed. So
    even a single score gets a nonzero error.
    """
    values = [_arcsine(score) for score in scores]
    mean = fmean(values)
    squares = PRIOR_STD**2 + sum((value - mean) ** 2 for value in values)
    return math.sqrt(squares) / len(values)
