"""Whether one method beats another over several problems (Agarwal et al., arXiv 2108.13264).

The statistic is the probability of improvement: the chance that a run of the first method beats a
run of the second. The permutation test moves all the runs of one seed together, since a lucky seed
may be lucky on every problem.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import combinations, count
from statistics import fmean
from typing import NamedTuple

import numpy as np

from lengen_hpc.report.statistics import Floats

SIGNIFICANCE = 0.05
MAX_SEEDS = 100
FEWEST_SEEDS = 4
# Ten seeds of each method can be assigned to the methods in 184,756 ways.
MOST_EXACT_PERMUTATIONS = 200_000
RANDOM_PERMUTATIONS = 40_000
TIE = 1e-9

Seed = Mapping[Hashable, Sequence[float]]
"""A seed's scores by problem. Higher is better. A diverged run has -inf, and a failed one NaN."""


class PermutationTest(NamedTuple):
    """The result of testing whether one method beats another."""

    by_problem: dict[Hashable, float]
    """The probability that a run of the first method wins. A tie counts as half a win."""
    p: float
    least_p: float
    """The smallest p-value that any scores could give with this many seeds."""
    seeds: int
    """The number of seeds of the method that has fewer."""
    is_exact: bool

    @property
    def improvement(self) -> float:
        return fmean(self.by_problem.values()) if self.by_problem else math.nan


def permutation_test(
    a: Sequence[Seed], b: Sequence[Seed], *, failed_last: bool = False
) -> PermutationTest:
    """Test whether the seeds of method `a` beat those of `b`, on the problems that both have run.

    Failed runs are left out. With `failed_last`, failed runs count as the worst instead. The test
    is two-sided as in scipy: p is twice the smaller tail.
    """
    seeds, is_of_a = [*a, *b], np.arange(len(a) + len(b)) < len(a)
    leads, by_problem = np.zeros(len(seeds)), {}
    is_scored = np.zeros(len(seeds), dtype=bool)
    for problem in dict.fromkeys(problem for seed in a for problem in seed):
        scores = [_ranked(seed.get(problem, ()), failed_last) for seed in seeds]
        has_run = np.array([len(runs) > 0 for runs in scores])
        if pairs := (has_run & is_of_a).sum() * (has_run & ~is_of_a).sum():
            # Within a method the leads cancel, so their sum over `a` is its lead over `b`.
            on_problem = _leads(scores) / pairs
            by_problem[problem] = round(float(1 + on_problem[is_of_a].sum()) / 2, 12)
            leads, is_scored = leads + on_problem, is_scored | has_run
    if not by_problem:
        return PermutationTest({}, 1, 1, 0, is_exact=True)

    # A seed can trade places only with one that has run the same problems.
    groups: dict[frozenset[Hashable], list[int]] = {}
    for index in np.flatnonzero(is_scored).tolist():
        groups.setdefault(frozenset(by_problem.keys() & seeds[index].keys()), []).append(index)
    movable = [group for group in groups.values() if 0 < is_of_a[group].sum() < len(group)]
    sizes = tuple((len(group), int(is_of_a[group].sum())) for group in movable)
    ways = math.prod(math.comb(*size) for size in sizes)
    order = np.array([index for group in movable for index in group], dtype=int)
    permuted, observed = _assignments(sizes) @ leads[order], leads[order] @ is_of_a[order]
    lower, upper = (permuted <= observed + TIE).mean(), (permuted >= observed - TIE).mean()
    tail = upper if leads[is_of_a].sum() > 0 else lower
    fewest = min(is_of_a[order].sum(), (~is_of_a[order]).sum())
    p, least_p = min(1, 2 * float(tail)), min(1, 2 / len(permuted))
    return PermutationTest(by_problem, p, least_p, int(fewest), ways <= MOST_EXACT_PERMUTATIONS)


def _ranked(scores: Sequence[float], failed_last: bool) -> list[float]:
    if failed_last:
        return [-math.inf if math.isnan(score) else score for score in scores]
    return [score for score in scores if not math.isnan(score)]


def _leads(scores: Sequence[Sequence[float]]) -> Floats:
    """Return for each seed the number of seeds that it beats, minus the number that beat it.

    A seed with several runs gets the mean over those runs, so that every seed has equal weight.
    """
    sizes = np.array([len(runs) for runs in scores])
    seed_of_run = np.repeat(np.arange(len(scores)), sizes)
    runs, weights = np.concatenate(scores), 1 / sizes[seed_of_run]
    signs = (runs[:, None] > runs).astype(float) - (runs[:, None] < runs)
    return np.bincount(seed_of_run, weights * (signs @ weights), len(scores)).astype(float)


@lru_cache(maxsize=4)
def _assignments(sizes: tuple[tuple[int, int], ...]) -> Floats:
    """Return a matrix with a row for each way to split the seeds between two methods.

    A 1 assigns a seed to the first method, and a 0 to the second. The seeds come in groups, and
    each group is split separately. `sizes` has a pair for each group: the number of its seeds, and
    the number that the first method gets.

    If there are too many ways, return the observed split and a reproducible random sample.
    """
    if math.prod(math.comb(*size) for size in sizes) > MOST_EXACT_PERMUTATIONS:
        rng = np.random.default_rng(0)
        groups = [
            np.tile(np.arange(total) < first, (RANDOM_PERMUTATIONS, 1)) for total, first in sizes
        ]
        for group in groups:
            rng.permuted(group[1:], axis=1, out=group[1:])
        return np.hstack(groups).astype(float)
    assignments = np.zeros((1, 0))
    for total, first in sizes:
        chosen = np.array(list(combinations(range(total), first)))
        rows = np.zeros((len(chosen), total))
        np.put_along_axis(rows, chosen, 1, axis=1)
        assignments = np.hstack(
            [np.repeat(assignments, len(rows), axis=0), np.tile(rows, (len(assignments), 1))]
        )
    return assignments


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values after the Holm-Bonferroni correction for multiple tests."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.array(p_values, dtype=float)[order] * np.arange(len(order), 0, -1)
    return list(map(float, np.maximum.accumulate(scaled).clip(max=1)[order.argsort()]))


class Evidence(NamedTuple):
    """Two permutation tests of one pair of methods, which treat failed runs differently.

    One test leaves the failed runs out, and the other test counts them as the worst.
    """

    left_out: PermutationTest
    last: PermutationTest

    @classmethod
    def of(cls, a: Sequence[Seed], b: Sequence[Seed]) -> "Evidence":
        left_out = permutation_test(a, b)
        scores = (score for seed in (*a, *b) for runs in seed.values() for score in runs)
        has_failures = any(map(math.isnan, scores))
        return cls(left_out, permutation_test(a, b, failed_last=True) if has_failures else left_out)

    def reversed(self) -> "Evidence":
        """Return the same tests with the two methods swapped."""
        left_out, last = (
            test._replace(by_problem={key: 1 - share for key, share in test.by_problem.items()})
            for test in self
        )
        return Evidence(left_out, last)

    @property
    def p_values(self) -> tuple[float, float]:
        """The p-value with failed runs left out, and the p-value with failed runs ranked last.

        If the two tests favour different methods, both p-values are 1.
        """
        do_agree = (self.left_out.improvement - 1 / 2) * (self.last.improvement - 1 / 2) > 0
        return (self.left_out.p, self.last.p) if do_agree else (1, 1)

    @property
    def has_enough_seeds(self) -> bool:
        return self.left_out.seeds >= FEWEST_SEEDS


def corrected_p_values(pairs: Sequence[Evidence]) -> list[float]:
    """Return a Holm-corrected p-value for each pair of methods.

    Each pair is tested twice, with and without its failed runs, and the larger p-value counts.
    """
    left_out = holm([pair.p_values[0] for pair in pairs])
    last = holm([pair.p_values[1] for pair in pairs])
    return list(map(max, left_out, last))


def seeds_needed(pairs: int) -> int:
    """Return the fewest seeds per method that allow a significant result in `pairs` comparisons."""
    return next(n for n in count(FEWEST_SEEDS) if pairs * 2 / math.comb(2 * n, n) < SIGNIFICANCE)
