"""Finding the smallest value of an axis whose mean score reaches a threshold, in few runs.

This is a pure function of the scores so far. It replays the search from its start, so the order in
which runs finish changes nothing, and there is no state to store.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from lengen_hpc.sweep.scores import DECIMALS

# The assumed std between seeds, on the arcsine scale, where it is about the same at every score.
# At a score of 0.95, this is 0.035.
PRIOR_STD = 0.08
# A mean that is so many standard errors from the threshold needs no more seeds.
DECISIVE_STANDARD_ERRORS = 1.7
# Below this share of the threshold, scores at the middle and the largest value end the search.
HOPELESS_SHARE = 0.5

Scores = Mapping[float, Sequence[float]]
"""The runs' scores at each value of the axis."""


class Probe(NamedTuple):
    """A run that the search wants."""

    value: float
    seed: int
    """Counts the runs at that value from 0."""


@dataclass(frozen=True)
class Progress:
    """How far the search of one configuration has come."""

    scores: Scores
    """The scores that the search has used."""
    waiting_for: list[Probe]
    """Empty once it has ended."""
    rounds: int


def search(offered: Mapping[float, Sequence[float | None]], threshold: float) -> Progress:
    """Replay the search. `offered` has a score for each value and seed, or None if not yet run."""
    scores: dict[float, list[float]] = {}
    seeds, rounds = {value: len(each) for value, each in offered.items()}, 0
    while values := _next_values(scores, seeds, threshold):
        rounds += 1
        probes = [Probe(value, len(scores.get(value, []))) for value in values]
        found = {probe: offered[probe.value][probe.seed] for probe in probes}
        if None in found.values():
            return Progress(scores, probes, rounds)
        for probe, score in found.items():
            scores.setdefault(probe.value, []).append(score or 0.0)
    return Progress(scores, [], rounds)


def passes(scores: Sequence[float], threshold: float) -> bool:
    return round(fmean(scores), DECIMALS) >= threshold


def smallest_passing(scores: Scores, threshold: float) -> float | None:
    return min((value for value in scores if passes(scores[value], threshold)), default=None)


def is_uncertain(scores: Sequence[float], threshold: float) -> bool:
    """Whether more seeds might well put the mean on the other side."""
    return abs(
        _arcsine(fmean(scores)) - _arcsine(threshold)
    ) < DECISIVE_STANDARD_ERRORS * _standard_error(scores)


def uncertain_values(scores: Scores, threshold: float) -> list[float]:
    """Return the values up to the answer whose verdict more seeds might change."""
    answer = smallest_passing(scores, threshold)
    deciding = (value for value in sorted(scores) if answer is None or value <= answer)
    return [value for value in deciding if is_uncertain(scores[value], threshold)]


def falls(scores: Scores) -> Iterator[tuple[float, float]]:
    """Yield each value that scores clearly worse than a smaller one, with that smaller one."""
    for value in sorted(scores):
        smaller = [other for other in scores if other < value]
        best = max(smaller, key=lambda other: fmean(scores[other]), default=None)
        if best is not None and _is_clearly_above(scores[best], scores[value]):
            yield value, best


def _next_values(scores: Scores, seeds: Mapping[float, int], threshold: float) -> list[float]:
    """Return the values at which to run one more seed."""
    untried = sorted(seeds.keys() - scores.keys())
    answer = smallest_passing(scores, threshold)
    if answer is not None:
        floor = max((value for value in scores if value < answer), default=-math.inf)
        if gap := [value for value in untried if floor < value < answer]:
            return [gap[(len(gap) - 1) // 2]]
    elif unexplored := _values_to_explore(scores, sorted(seeds), threshold):
        return unexplored
    return [v for v in uncertain_values(scores, threshold) if len(scores[v]) < seeds[v]]


def _values_to_explore(scores: Scores, values: Sequence[float], threshold: float) -> list[float]:
    """Choose values while none has passed: the middle, the largest, then those near the best."""
    # The largest alone will not do, since a model may fail to learn that much at all.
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
    return gap > DECISIVE_STANDARD_ERRORS * math.hypot(
        _standard_error(first), _standard_error(second)
    )


def _arcsine(score: float) -> float:
    return math.asin(math.sqrt(min(max(score, 0), 1)))


def _standard_error(scores: Sequence[float]) -> float:
    """Estimate it for the mean, on the arcsine scale. The prior counts as much as one seed."""
    values = [_arcsine(score) for score in scores]
    middle = fmean(values)
    squares = PRIOR_STD**2 + sum((value - middle) ** 2 for value in values)
    return math.sqrt(squares) / len(values)
