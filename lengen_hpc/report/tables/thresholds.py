"""Finding the shortest training length whose mean score passes, with a bootstrap over seeds."""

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
    """The threshold that a score must meet to count as generalizing."""

    label: str
    """The score's name in a sentence."""
    threshold: float
    is_ratio: bool = False
    """Whether the score is a ratio to its value at the training length, which passes below the
    threshold. Any other score is from 0 to 1, and passes at or above the threshold."""

    def passes(self, scores: ArrayLike) -> NDArray[np.bool_]:
        """Return whether each score, rounded as in the tables, meets the threshold. NaN fails."""
        rounded = np.round(np.asarray(scores, dtype=float), DECIMALS)
        return np.asarray(rounded < self.threshold if self.is_ratio else rounded >= self.threshold)

    def is_close(self, score: float) -> bool:
        """Return whether another seed might well fall on the other side of the threshold."""
        if self.is_ratio:
            return math.isfinite(score) and is_uncertain([1 / score], 1 / self.threshold)
        return is_uncertain([score], self.threshold)

    def __str__(self) -> str:
        if self.is_ratio:
            return f"{self.label} under {self.threshold} times its value at the training length"
        return f"{self.label} of at least {self.threshold}"


def criterion_of(runs: Runs) -> Criterion:
    label = runs.metric(runs.axis.metric).label
    if runs.axis.max_ratio:
        return Criterion(label, runs.asked_threshold or runs.axis.max_ratio, is_ratio=True)
    # If the study has no default metric for a search, a search's threshold may be for any metric.
    is_for_score = runs.asked_threshold or runs.sweep.study.search_defaults
    return Criterion(label, runs.threshold if is_for_score else DEFAULT_THRESHOLD)


class ShortestPassing(NamedTuple):
    """An estimate of the shortest training length that passes. Infinity means that none does."""

    length: float
    confidence: float | None
    """The share of resamples that give `length`. None if one borderline seed decides it."""
    low: float
    high: float
    """95 % of the resamples give a length from `low` to `high`."""
    falls_again_at: list[float]
    """Longer training lengths whose mean fails."""
    flip_probability: dict[float, float]
    """For each training length up to `length`, the share of resamples that flip pass and fail."""


def shortest_passing(
    scores: Mapping[float, Sequence[float]], criterion: Criterion
) -> ShortestPassing:
    """Estimate the shortest training length that passes, from the seeds' scores at each length."""
    lengths = sorted(scores)
    passes = criterion.passes([np.mean(scores[length]) for length in lengths])
    # Shape (resamples, lengths).
    resampled = criterion.passes([resampled_means(scores[length]) for length in lengths]).T
    answer = float(np.where(passes, lengths, math.inf).min())
    answers = np.where(resampled, lengths, math.inf).min(axis=1)
    low, high = np.quantile(answers, [TAIL, 1 - TAIL], method="inverted_cdf")

    flips = dict(zip(lengths, (passes != resampled).mean(axis=0).tolist(), strict=True))
    deciding = {length: flips[length] for length in lengths if length <= answer}
    borderline = [
        length
        for length in deciding
        if len(scores[length]) == 1 and criterion.is_close(scores[length][0])
    ]
    failing = [length for length, has_passed in zip(lengths, passes, strict=True) if not has_passed]
    return ShortestPassing(
        length=answer,
        confidence=None if borderline else float((answers == answer).mean()),
        low=float(low),
        high=float(high),
        falls_again_at=[length for length in failing if length > answer],
        flip_probability=deciding | dict.fromkeys(borderline, COIN_FLIP),
    )
