"""The shortest training length whose mean score passes, and how far the seeds support it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lengen_hpc.policies.bisection import is_uncertain
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.statistics import TAIL, resampled_means
from lengen_hpc.sweep.scores import DECIMALS, DEFAULT_THRESHOLD

# A single seed cannot be resampled. If it is close to the threshold, it could go either way.
COIN_FLIP = 0.5


class Criterion(NamedTuple):
    """What a score must be to count as generalizing."""

    label: str
    """The score's name in a sentence."""
    threshold: float
    is_ratio: bool = False
    """A ratio to the score at the training length passes below the threshold. Any other score is
    from 0 to 1, and passes at or above it."""

    def passes(self, scores: ArrayLike) -> NDArray[np.bool_]:
        """Compare scores as the tables print them. NaN fails."""
        rounded = np.round(np.asarray(scores, dtype=float), DECIMALS)
        return np.asarray(rounded < self.threshold if self.is_ratio else rounded >= self.threshold)

    def is_close(self, score: float) -> bool:
        """Return whether another seed might well fall on the other side of the threshold."""
        if self.is_ratio:
            return math.isfinite(score) and is_uncertain([1 / score], 1 / self.threshold)
        return is_uncertain([score], self.threshold)

    def __str__(self) -> str:
        if self.is_ratio:
            return f"{self.label} under {self.threshold} times that at the training length"
        return f"{self.label} of at least {self.threshold}"


def criterion_of(runs: Runs) -> Criterion:
    label = runs.metric(runs.axis.metric).label
    if runs.axis.max_ratio:
        return Criterion(label, runs.asked_threshold or runs.axis.max_ratio, is_ratio=True)
    # Without a main metric, a search's threshold may be for any other.
    has_own = runs.asked_threshold or runs.sweep.study.search_defaults
    return Criterion(label, runs.threshold if has_own else DEFAULT_THRESHOLD)


class ShortestPassing(NamedTuple):
    """An estimate of the shortest training length that passes. Infinity means that none does."""

    length: float
    confidence: float | None
    """The share of resamples with that answer; None if it rests on a single seed that is close."""
    low: float
    high: float
    """95 % of the resamples give an answer from `low` to this."""
    falls_again_at: list[float]
    """Longer training lengths whose mean fails."""
    flip_probability: dict[float, float]
    """For each length up to the answer, the share of resamples that change its verdict."""


def shortest_passing(
    scores: Mapping[float, Sequence[float]], criterion: Criterion
) -> ShortestPassing:
    """Estimate it from the seeds' scores at each training length."""
    lengths = sorted(scores)
    passes = criterion.passes([np.mean(scores[length]) for length in lengths])
    # Shape (resamples, lengths).
    resampled = criterion.passes([resampled_means(scores[length]) for length in lengths]).T
    answer = float(np.where(passes, lengths, math.inf).min())
    answers = np.where(resampled, lengths, math.inf).min(axis=1)
    low, high = np.quantile(answers, [TAIL, 1 - TAIL], method="inverted_cdf")

    flips = dict(zip(lengths, (passes != resampled).mean(axis=0).tolist(), strict=True))
    deciding = {length: flips[length] for length in lengths if length <= answer}
    single = [n for n in deciding if len(scores[n]) == 1 and criterion.is_close(scores[n][0])]
    return ShortestPassing(
        length=answer,
        confidence=None if single else float((answers == answer).mean()),
        low=float(low),
        high=float(high),
        falls_again_at=[n for n, ok in zip(lengths, passes, strict=True) if n > answer and not ok],
        flip_probability=deciding | dict.fromkeys(single, COIN_FLIP),
    )
