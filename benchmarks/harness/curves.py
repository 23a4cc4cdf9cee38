"""Made-up curves of a score against the training length K, for simulating sweeps."""

import math
import random

from lengen_hpc.policies.bisection import smallest_passing
from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD

LENGTHS = range(4, 17, 2)

Curve = dict[float, tuple[float, float]]
"""For each K, the mean and the standard deviation of the score over seeds."""


def rising(rng: random.Random, width: float = 1, noise: float = 0.15, top: float = 1) -> Curve:
    """Draw a logistic curve that levels off at `top`. Its midpoint is between K = 0 and 16."""
    middle, width = rng.uniform(0, 16), width * rng.uniform(0.5, 1.5)
    means = {k: top / (1 + math.exp((middle - k) / width)) for k in LENGTHS}
    return {k: (mean, noise * math.sqrt(mean * (1 - mean))) for k, mean in means.items()}


def peaked(rng: random.Random, last: float) -> Curve:
    """Draw a curve that rises early, and then falls to a score of about `last` at the largest K."""
    peak, end = rng.uniform(6, 12), last * rng.uniform(0.8, 1.2)
    fall = {k: (1 - end) * (max(0, k - peak) / (16 - peak)) ** 2 for k in LENGTHS}
    means = {k: (1 - fall[k]) / (1 + math.exp(peak - 5 - k)) for k in LENGTHS}
    return {k: (mean, 0.15 * math.sqrt(mean * (1 - mean))) for k, mean in means.items()}


def true_smallest_k(curve: Curve) -> float | None:
    """Return the smallest K whose true mean score passes the threshold, or None if no K passes."""
    return smallest_passing({k: [mean] for k, (mean, _) in curve.items()}, DEFAULT_THRESHOLD)
