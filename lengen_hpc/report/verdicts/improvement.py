"""Whether one method beats another over several problems (Agarwal et al., arXiv 2108.13264).

Scores are given so that higher is better, with -inf for a seed that has failed.
"""

import math
from collections.abc import Sequence
from functools import cache, reduce
from itertools import count
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from lengen_hpc.report.statistics import Floats

SIGNIFICANCE = 0.05
MAX_SEEDS = 100
# Each problem's probability is summed as a whole number of so many parts, or of fewer if exact.
MOST_PARTS = 14_400

Problem = tuple[ArrayLike, ArrayLike]
"""The seeds' scores of the two methods on one problem."""


def improvement(a: ArrayLike, b: ArrayLike) -> float:
    """Return the probability that a run of `a` beats one of `b`, with a tie as a half."""
    first, second = np.asarray(a)[:, None], np.asarray(b)
    return float(np.mean((first > second) + (first == second) / 2))


def mean_improvement(problems: Sequence[Problem]) -> float:
    return fmean(improvement(*each) for each in problems)


def p_value(problems: Sequence[Problem]) -> float:
    """Test the mean improvement against every way to deal each problem's runs to the two methods.

    The problems are independent, so the distribution of their sum is a convolution. It is
    two-sided as in scipy: twice the smaller tail.
    """
    halves = [2 * np.size(a) * np.size(b) for a, b in problems]
    parts, observed, distributions = min(math.lcm(*halves), MOST_PARTS), 0, []
    for (a, b), most in zip(problems, halves, strict=True):
        scaled = np.rint(np.arange(most + 1) * parts / most).astype(int)
        ties = np.unique(np.append(a, b), return_counts=True)[1]
        distributions.append(np.bincount(scaled, _null_distribution(tuple(ties), np.size(a))))
        observed += scaled[round(improvement(a, b) * most)]
    total = reduce(np.convolve, distributions)
    return float(min(1, 2 * min(total[: observed + 1].sum(), total[observed:].sum())))


@cache
def _null_distribution(ties: tuple[int, ...], size: int) -> Floats:
    """Return the probability of each value of 2 U, if `size` of the runs are picked at random.

    U is Mann and Whitney's. `ties` has how many runs share each score, from the lowest up.
    """
    doubled_ranks = (2 * stats.rankdata(np.repeat(range(len(ties)), ties))).astype(int)
    least, most = size * (size + 1), size * (2 * sum(ties) - size + 1)
    ways = np.zeros((size + 1, most + 1))
    ways[0, 0] = 1  # By the number of runs picked, and the sum of their ranks.
    for rank in doubled_ranks:
        ways[1:, rank:] = ways[1:, rank:] + ways[:-1, :-rank]
    return np.asarray(ways[size, least:] / ways[size].sum())


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct for the number of tests, so that the level holds for all of them together."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    return list(map(float, np.maximum.accumulate(scaled).clip(max=1)[order.argsort()]))


def least_p(sizes: Sequence[tuple[int, int]]) -> float:
    """Return the p of a method whose every run wins, given each problem's numbers of seeds."""
    return 2 * math.prod(1 / math.comb(n + m, n) for n, m in sizes)


def seeds_needed(problems: int, pairs: int) -> int:
    """Return the fewest seeds with which a verdict is possible."""
    return next(n for n in count(1) if pairs * least_p([(n, n)] * problems) < SIGNIFICANCE)
