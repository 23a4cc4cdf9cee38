"""Finding the smallest value of an axis whose mean score reaches a threshold, in few runs.

This is a pure function of the scores so far. It replays the search from its start, so the order in
which runs finish changes nothing, and there is no state to store.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel, Field

DEFAULT_THRESHOLD = 0.95
# Means are compared as the tables print them.
DECIMALS = 4
# The spread of seeds until a cell has shown its own, after the arcsine of a score's root, on which
# scale it is about the same at every score. At 0.95 this is 0.035.
USUAL_SPREAD = 0.08
# So many standard errors from the threshold settle a cell.
SETTLING_ERRORS = 1.7
# Below this share of the threshold, scores at the middle and the largest value end the search.
HOPELESS_SHARE = 0.5

Scores = Mapping[float, Sequence[float]]
"""Of the runs at each value of the axis."""


class Search(BaseModel):
    """A spec's `search` block."""

    axis: str = ""
    metric: str = ""
    threshold: float = Field(default=DEFAULT_THRESHOLD, gt=0, lt=1)


class Probe(NamedTuple):
    value: float
    seed: int
    """Counts the runs at that value from 0."""


@dataclass(frozen=True)
class Progress:
    """Of one configuration."""

    scores: Scores
    """Those that the search has used."""
    waiting_for: list[Probe]
    """Empty once it has ended."""
    rounds: int


def search(offered: Mapping[float, Sequence[float | None]], threshold: float) -> Progress:
    """`offered` has, for each value, a score for each seed, or None where that has not been run."""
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
    return abs(_angle(fmean(scores)) - _angle(threshold)) < SETTLING_ERRORS * _error(scores)


def uncertain_values(scores: Scores, threshold: float) -> list[float]:
    """Of those on which the answer rests."""
    answer = smallest_passing(scores, threshold)
    deciding = (value for value in sorted(scores) if answer is None or value <= answer)
    return [value for value in deciding if is_uncertain(scores[value], threshold)]


def falls(scores: Scores) -> Iterator[tuple[float, float]]:
    """What contradicts a rising curve: a value, and a smaller one that is clearly better."""
    for value in sorted(scores):
        smaller = [other for other in scores if other < value]
        best = max(smaller, key=lambda other: fmean(scores[other]), default=None)
        if best is not None and _is_clearly_above(scores[best], scores[value]):
            yield value, best


def _next_values(scores: Scores, seeds: Mapping[float, int], threshold: float) -> list[float]:
    """Where to run one more seed."""
    untried = sorted(seeds.keys() - scores.keys())
    answer = smallest_passing(scores, threshold)
    if answer is not None:
        floor = max((value for value in scores if value < answer), default=-math.inf)
        if gap := [value for value in untried if floor < value < answer]:
            return [gap[(len(gap) - 1) // 2]]
    elif places := _places_to_look(scores, sorted(seeds), threshold):
        return places
    return [v for v in uncertain_values(scores, threshold) if len(scores[v]) < seeds[v]]


def _places_to_look(scores: Scores, values: Sequence[float], threshold: float) -> list[float]:
    """Where nothing has passed yet: beside the best, for as long as the scores hold up."""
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
    gap = _angle(fmean(first)) - _angle(fmean(second))
    return gap > SETTLING_ERRORS * math.hypot(_error(first), _error(second))


def _angle(score: float) -> float:
    return math.asin(math.sqrt(min(max(score, 0), 1)))


def _error(scores: Sequence[float]) -> float:
    """Of the mean, as an angle. The usual spread counts for as much as one more seed."""
    angles = [_angle(score) for score in scores]
    middle = fmean(angles)
    squares = USUAL_SPREAD**2 + sum((angle - middle) ** 2 for angle in angles)
    return math.sqrt(squares) / len(angles)
