"""Testing each pair of methods, and ranking the methods by how often they beat the others."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations
from statistics import fmean

import numpy as np
import pandas as pd

from lengen_hpc.formatting import listed
from lengen_hpc.report.goals import Goal
from lengen_hpc.report.measurements import Rival, describe_rivals, measurement_differences
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.seeds import Seeds, origins, repeated
from lengen_hpc.report.statistics import Moments, moments
from lengen_hpc.report.summary import Summary
from lengen_hpc.report.tables.thresholds import Criterion, criterion_of
from lengen_hpc.report.verdicts.improvement import (
    SIGNIFICANCE,
    Evidence,
    Seed,
    corrected_p_values,
    seeds_needed,
)
from lengen_hpc.report.verdicts.pairs import Named, Obstacle, Pair


@dataclass(frozen=True, kw_only=True)
class MethodRanking:
    """The runs of each method on each problem, with the ranking and the test of each pair."""

    summary: Summary
    goal: Goal
    by: Sequence[str]
    across: Sequence[str]
    values: dict[tuple[Named, Named], pd.Series[float]]
    """By method and problem, each run's value, which is NaN if the run diverged or failed."""
    baseline: Named | None

    @property
    def runs(self) -> Runs:
        return self.summary.runs

    @cached_property
    def methods(self) -> list[Named]:
        return list(dict.fromkeys(method for method, _ in self.values))

    @cached_property
    def problems(self) -> list[Named]:
        return list(dict.fromkeys(problem for _, problem in self.values))

    @cached_property
    def means(self) -> dict[tuple[Named, Named], Moments]:
        """By method and problem, the mean and standard deviation of the runs' values."""
        return {key: moments(values) for key, values in self.values.items()}

    @cached_property
    def ranking(self) -> dict[Named, float]:
        """The methods, best first, each with its mean probability of beating another method.

        A method that cannot be compared with any other has NaN, and comes last.
        """
        means = {}
        for method in self.methods:
            pairs = [pair for pair in self._all_pairs.values() if pair.a == method]
            improvements = [pair.improvement for pair in pairs if pair.evidence]
            if pairs:
                means[method] = round(fmean(improvements), 12) if improvements else math.nan
        return dict(sorted(means.items(), key=lambda item: -np.nan_to_num(item[1], nan=-1)))

    @cached_property
    def pairs(self) -> list[Pair]:
        """The comparisons to report: each method against the baseline.

        If there is no baseline, each method is compared with every method that ranks below it.
        """
        wanted = list(combinations(self.ranking, 2))
        if self.baseline:
            wanted = [(method, self.baseline) for method in self.ranking if method != self.baseline]
        pairs = [self._all_pairs[key] for key in wanted if key in self._all_pairs]
        corrected = iter(corrected_p_values([pair.evidence for pair in pairs if pair.evidence]))
        return [pair._replace(p=next(corrected)) if pair.evidence else pair for pair in pairs]

    @cached_property
    def tests(self) -> list[Evidence]:
        """The statistical tests, one for each pair of methods that can be compared."""
        return [pair.evidence for pair in self.pairs if pair.evidence]

    @cached_property
    def seeds_needed(self) -> int | None:
        """The number of seeds needed for a significant result, or None if the runs have enough."""
        least = (test.left_out.least_p for test in self.tests if test.has_enough_seeds)
        if not self.tests or len(self.tests) * min(least, default=1) < SIGNIFICANCE:
            return None
        return seeds_needed(len(self.tests))

    @cached_property
    def seeds(self) -> dict[Named, Seeds]:
        """Each method's runs, grouped by the seed of their initial weights, and then by problem."""
        origin_of = origins(self.runs)
        seeds: dict[Named, Seeds] = {method: {} for method in self.methods}
        for (method, problem), values in self.values.items():
            for run in values.index.tolist():
                seeds[method].setdefault(origin_of[run], {}).setdefault(problem, []).append(run)
        return seeds

    @cached_property
    def copies(self) -> dict[Named, list[Hashable]]:
        """Each method's seeds that give the same numbers as another seed, and so do not count."""
        return {method: repeated(self.runs, seeds) for method, seeds in self.seeds.items()}

    def wasted_seeds(self, method: Named) -> int:
        """Count a method's seeds that gave no value, or gave the same numbers as another seed."""
        without_value = 0
        for by_problem in self.seeds[method].values():
            runs = chain(*by_problem.values())
            if all(
                math.isnan(self.scores[run]) and self.runs.rows[run].is_finished for run in runs
            ):
                without_value += 1
        return without_value + len(self.copies[method])

    @cached_property
    def scores(self) -> dict[int, float]:
        """Each run's value, signed so that higher is better: -inf if diverged, NaN if failed."""
        signed = (self.goal.sign or 1) * pd.concat(self.values.values())
        return {
            run: -math.inf if self.runs.rows[run].mishap == "diverged" else score
            for run, score in zip(signed.index.tolist(), signed.tolist(), strict=True)
        }

    @cached_property
    def criterion(self) -> Criterion | None:
        """The threshold at which a run passes, or None if no threshold applies to the metric."""
        criterion, values = criterion_of(self.runs), pd.concat(self.values.values()).dropna()
        if criterion.is_ratio:
            return criterion if self.goal.metric == self.runs.axis.score else None
        is_share = self.goal.sign == 1 and values.between(0, 1).all()
        return criterion if is_share and not self.goal.metric.endswith("reach") else None

    def runs_of(self, method: Named, problem: Named | None = None) -> pd.Series[float]:
        """Return the values of a method's runs on one problem, or by default on all problems."""
        keys = ((method, problem) for problem in ([problem] if problem else self.problems))
        parts = [self.values[key] for key in keys if key in self.values]
        return pd.concat(parts) if parts else pd.Series(dtype=float)

    def passing(self, method: Named, problem: Named | None = None) -> tuple[int | None, int]:
        """Return how many of a method's runs reach the threshold, and how many did not crash.

        The first number is None if the metric has no threshold.
        """
        values = self.runs_of(method, problem)
        judged = sum(not math.isnan(self.scores[run]) for run in values.index)
        return int(self.criterion.passes(values).sum()) if self.criterion else None, judged

    @cached_property
    def rivals(self) -> dict[tuple[Named, Named], Rival]:
        """By method and problem, how the runs that have a value were measured."""
        measurements = self.summary.measurements.tolist()
        return {
            key: frozenset(measurements[run] for run in values.dropna().index)
            for key, values in self.values.items()
        }

    def differences(self, methods: Iterable[Named], problem: Named) -> list[str]:
        """Return the test settings in which these methods' runs on a problem differ."""
        rivals = (self.rivals.get((method, problem), frozenset()) for method in methods)
        return measurement_differences(self.runs, rivals, list(self.summary.points.columns))

    @cached_property
    def _all_pairs(self) -> dict[tuple[Named, Named], Pair]:
        """The comparison of every two methods that have run the same problem, in both orders."""
        pairs = {}
        for a, b in combinations(self.methods, 2):
            of_a = [problem for problem in self.problems if (a, problem) in self.values]
            if shared := [problem for problem in of_a if (b, problem) in self.values]:
                evidence, obstacle = None, self._obstacle(a, b, shared)
                if not obstacle:
                    evidence = Evidence.of(self._independent[a], self._independent[b])
                pairs[a, b] = Pair(a, b, evidence, obstacle)
                pairs[b, a] = Pair(b, a, evidence.reversed() if evidence else None, obstacle)
        return pairs

    @cached_property
    def _independent(self) -> dict[Named, list[Seed]]:
        """Each method's scores by seed and problem. Seeds with identical scores count only once."""
        return {
            method: [
                {problem: [self.scores[run] for run in runs] for problem, runs in seed.items()}
                for origin, seed in seeds.items()
                if origin not in self.copies[method]
            ]
            for method, seeds in self.seeds.items()
        }

    def _obstacle(self, a: Named, b: Named, problems: Sequence[Named]) -> Obstacle | None:
        """Return why two methods cannot be compared on these problems, or None if they can."""
        scored = {
            method: [problem for problem in problems if (method, problem) in self._has_score]
            for method in (a, b)
        }
        if not (both := [problem for problem in scored[a] if problem in scored[b]]):
            failed = [method.label for method in (a, b) if len(scored[method]) < len(problems)]
            reason = f"the runs of {listed(failed)} have failed or gave no value"
            return Obstacle("no value", reason)
        for problem in both:
            if aspects := self.differences((a, b), problem):
                rivals = ((method.label, self.rivals[method, problem]) for method in (a, b))
                details = describe_rivals(rivals, aspects)
                reason = f"the runs differ in {listed(aspects)} ({details})"
                return Obstacle("measured differently", reason, aspects)
            counts = {method.label: self._candidates(method, problem) for method in (a, b)}
            if len(set(counts.values())) > 1:
                numbers = "; ".join(f"{label}: {number}" for label, number in counts.items())
                return Obstacle(
                    "unequal candidates",
                    "the methods' settings were chosen by the metric that is compared, from "
                    f"unequal numbers of candidates ({numbers})",
                )
        return None

    @cached_property
    def _has_score(self) -> set[tuple[Named, Named]]:
        """The pairs of a method and a problem for which at least one run has not failed."""
        return {
            key
            for key, values in self.values.items()
            if not all(math.isnan(self.scores[run]) for run in values.index)
        }

    def _candidates(self, method: Named, problem: Named) -> int:
        """Count the candidate settings that `--best-over` or `tune` tried for a method.

        Only a choice by the compared metric counts, since more candidates are then an unfair
        advantage.
        """
        run = self.runs.rows[self.values[method, problem].index[0]]
        choices = self.runs.choices.get(run.key, ())
        return math.prod(candidates for metric, candidates in choices if metric == self.goal.metric)
