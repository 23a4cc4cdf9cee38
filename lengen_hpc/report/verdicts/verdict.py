"""`lengen compare --by`: a ranking of methods, and for each pair whether one is better."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations
from statistics import fmean
from typing import Literal, NamedTuple, cast

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.formatting import count, first_few, listed
from lengen_hpc.report.columns import cell_numbers, value_text
from lengen_hpc.report.goals import Goal
from lengen_hpc.report.measurements import Rival, each_own, unlike_in
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.seeds import Seeds, origins, repeated
from lengen_hpc.report.summary import Reduction, Summary, summarize
from lengen_hpc.report.tables.thresholds import Criterion, criterion_of
from lengen_hpc.report.verdicts.improvement import (
    MAX_SEEDS,
    SIGNIFICANCE,
    Evidence,
    Seed,
    corrected_p_values,
    seeds_needed,
)
from lengen_hpc.spec.labels import normal_key

MAX_METHODS = 24

Decision = Literal["better", "worse", "unclear"]


class Named(NamedTuple):
    """A method or a problem."""

    key: str
    """Its values as a spec has them, with commas between several."""
    label: str


class Obstacle(NamedTuple):
    """Why two methods cannot be compared, however many seeds they have."""

    kind: Literal["no value", "unlike", "candidates"]
    reason: str
    """As a clause."""
    aspects: Sequence[str] = ()
    """What their runs differ in, if they are unlike."""


class Pair(NamedTuple):
    a: Named
    b: Named
    evidence: Evidence | None
    """None if the two cannot be compared."""
    obstacle: Obstacle | None = None
    p: float = math.nan
    """After Holm's correction."""

    @property
    def improvement(self) -> float:
        return self.evidence.left_out.improvement if self.evidence else math.nan

    @property
    def by_problem(self) -> dict[Named, float]:
        return cast(dict[Named, float], self.evidence.left_out.by_problem if self.evidence else {})

    @property
    def p_uncorrected(self) -> float:
        return max(self.evidence.p_values) if self.evidence else math.nan

    @property
    def verdict(self) -> Decision:
        if not (self.evidence and self.evidence.has_enough_seeds and self.p < SIGNIFICANCE):
            return "unclear"
        return "better" if self.improvement > 1 / 2 else "worse"


@dataclass(frozen=True, kw_only=True)
class MethodRanking:
    """The runs of each method on each problem, and all that follows from them."""

    summary: Summary
    goal: Goal
    by: Sequence[str]
    across: Sequence[str]
    values: dict[tuple[Named, Named], pd.Series[float]]
    """By method and problem, each run's value: NaN if it has diverged or failed."""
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
    def ranking(self) -> dict[Named, float]:
        """The methods, best first, with their mean improvement. NaN if none compares with one."""
        means = {}
        for method in self.methods:
            pairs = [pair for (a, _), pair in self._all_pairs.items() if a == method]
            known = [pair.improvement for pair in pairs if pair.evidence]
            if pairs:
                means[method] = round(fmean(known), 12) if known else math.nan
        return dict(sorted(means.items(), key=lambda item: -np.nan_to_num(item[1], nan=-1)))

    @cached_property
    def pairs(self) -> list[Pair]:
        """Each method against the baseline, or else against each one that ranks lower."""
        wanted = list(combinations(self.ranking, 2))
        if self.baseline:
            wanted = [(method, self.baseline) for method in self.ranking if method != self.baseline]
        pairs = [self._all_pairs[key] for key in wanted if key in self._all_pairs]
        corrected = iter(corrected_p_values([pair.evidence for pair in pairs if pair.evidence]))
        return [pair._replace(p=next(corrected)) if pair.evidence else pair for pair in pairs]

    @cached_property
    def tests(self) -> list[Evidence]:
        """Those of the pairs that can be compared."""
        return [pair.evidence for pair in self.pairs if pair.evidence]

    @cached_property
    def seeds_needed(self) -> int | None:
        """How many seeds a verdict takes, if even the clearest result could give none now."""
        least = (test.left_out.least_p for test in self.tests if test.has_enough_seeds)
        if not self.tests or len(self.tests) * min(least, default=1) < SIGNIFICANCE:
            return None
        return seeds_needed(len(self.tests))

    @cached_property
    def seeds(self) -> dict[Named, Seeds]:
        """Each method's runs, by the seed that they began with and by problem."""
        origin_of = origins(self.runs)
        found: dict[Named, Seeds] = {method: {} for method in self.methods}
        for (method, problem), values in self.values.items():
            for run in values.index.tolist():
                found[method].setdefault(origin_of[run], {}).setdefault(problem, []).append(run)
        return found

    @cached_property
    def copies(self) -> dict[Named, list[Hashable]]:
        """Each method's seeds that only repeat another, and so do not count."""
        return {method: repeated(self.runs, seeds) for method, seeds in self.seeds.items()}

    def seeds_in_vain(self, method: Named) -> int:
        """Count a method's finished seeds that repeat another, or gave no value."""
        empty = sum(
            all(math.isnan(self.scores[run]) and self.runs.rows[run].is_finished for run in runs)
            for runs in (list(chain(*seed.values())) for seed in self.seeds[method].values())
        )
        return empty + len(self.copies[method])

    @cached_property
    def scores(self) -> dict[int, float]:
        """Each run's score, as the test takes it."""
        signed = (self.goal.sign or 1) * pd.concat(self.values.values())
        return {
            run: -math.inf if self.runs.rows[run].mishap == "diverged" else score
            for run, score in zip(signed.index.tolist(), signed.tolist(), strict=True)
        }

    @cached_property
    def criterion(self) -> Criterion | None:
        """When a seed passes, if the metric is the study's score or another from 0 to 1."""
        criterion, values = criterion_of(self.runs), pd.concat(self.values.values()).dropna()
        if criterion.is_ratio:
            return criterion if self.goal.metric == self.runs.axis.score else None
        is_share = self.goal.sign == 1 and values.between(0, 1).all()
        return criterion if is_share and not self.goal.metric.endswith("reach") else None

    def runs_of(self, method: Named, problem: Named | None = None) -> pd.Series[float]:
        """Return a method's values, on one problem or on all."""
        keys = ((method, problem) for problem in ([problem] if problem else self.problems))
        found = [self.values[key] for key in keys if key in self.values]
        return pd.concat(found) if found else pd.Series(dtype=float)

    def passing(self, method: Named, problem: Named | None = None) -> tuple[int | None, int]:
        """Return how many of a method's runs pass, and of how many that have not failed."""
        values = self.runs_of(method, problem)
        judged = sum(not math.isnan(self.scores[run]) for run in values.index)
        return self.criterion and int(self.criterion.passes(values).sum()), judged

    @cached_property
    def rivals(self) -> dict[tuple[Named, Named], Rival]:
        """What each method's values on each problem measure."""
        measurements = self.summary.measurements.tolist()
        return {
            key: frozenset(measurements[run] for run in values.dropna().index)
            for key, values in self.values.items()
        }

    def unlike_in(self, methods: Iterable[Named], problem: Named) -> list[str]:
        rivals = (self.rivals.get((method, problem), frozenset()) for method in methods)
        return unlike_in(self.runs, rivals, list(self.summary.points.columns))

    @cached_property
    def _all_pairs(self) -> dict[tuple[Named, Named], Pair]:
        """Each two methods that have runs of the same problem, in both orders."""
        pairs = {}
        for a, b in combinations(self.methods, 2):
            of_a = [problem for problem in self.problems if (a, problem) in self.values]
            if shared := [problem for problem in of_a if (b, problem) in self.values]:
                evidence, obstacle = None, self._obstacle(a, b, shared)
                if not obstacle:
                    evidence = Evidence.of(self._independent[a], self._independent[b])
                pairs[a, b] = Pair(a, b, evidence, obstacle)
                pairs[b, a] = Pair(b, a, evidence and evidence.reversed(), obstacle)
        return pairs

    @cached_property
    def _independent(self) -> dict[Named, list[Seed]]:
        return {
            method: [
                {problem: [self.scores[run] for run in runs] for problem, runs in seed.items()}
                for origin, seed in seeds.items()
                if origin not in self.copies[method]
            ]
            for method, seeds in self.seeds.items()
        }

    def _obstacle(self, a: Named, b: Named, problems: Sequence[Named]) -> Obstacle | None:
        scored = {
            method: [problem for problem in problems if (method, problem) in self._has_score]
            for method in (a, b)
        }
        if not (both := [problem for problem in scored[a] if problem in scored[b]]):
            failed = [method.label for method in (a, b) if len(scored[method]) < len(problems)]
            return Obstacle(
                "no value", f"the runs of {listed(failed)} have failed or gave no value"
            )
        for problem in both:
            if aspects := self.unlike_in((a, b), problem):
                rivals = ((method.label, self.rivals[method, problem]) for method in (a, b))
                reason = f"the runs differ in {listed(aspects)} ({each_own(rivals, aspects)})"
                return Obstacle("unlike", reason, aspects)
            counts = {method.label: self._candidates(method, problem) for method in (a, b)}
            if len(set(counts.values())) > 1:
                numbers = "; ".join(f"{label}: {number}" for label, number in counts.items())
                return Obstacle(
                    "candidates",
                    "their settings were chosen by this very metric, from unequal numbers of "
                    f"candidates ({numbers})",
                )
        return None

    @cached_property
    def _has_score(self) -> set[tuple[Named, Named]]:
        return {
            key
            for key, values in self.values.items()
            if not all(math.isnan(self.scores[run]) for run in values.index)
        }

    def _candidates(self, method: Named, problem: Named) -> int:
        """Count the settings among which the compared metric has chosen a method's runs."""
        run = self.runs.rows[self.values[method, problem].index[0]]
        choices = self.runs.choices.get(run.key, ())
        return math.prod(candidates for metric, candidates in choices if metric == self.goal.metric)


def verdict_on(
    runs: Runs,
    by: Sequence[str],
    across: Sequence[str],
    value: str | None,
    reduction: Reduction,
    baseline: str | None = None,
) -> MethodRanking:
    """Compare the methods of `by` within each problem of `across`.

    The runs are joined, and include the failed ones.
    """
    _check_names(runs, [*by, *across], reduction.best_over)
    runs, asked = _without_unfinished(runs), Goal.read(value, runs) if value else None
    reduction = replace(reduction, pooling_flag="--across", overlooks_failures=True)
    summary = summarize(runs, asked and asked.metric, [*by, *across], reduction)
    runs, goal = summary.runs, Goal.of(summary.metric, runs, asked, reduction.best_by)
    if goal.sign is None:
        ways = f"--value min:{goal.metric}, or max:{goal.metric}"
        raise InputError(f"say which way {goal.metric} is better: {ways}")

    has_mishap = pd.Series([run.mishap is not None for run in runs.rows])
    values = summary.values.astype(float).reindex(has_mishap.index)
    # A problem on which no run has this metric tells no method from another.
    problem = cell_numbers(runs.table, across)
    is_tested = values.notna().groupby(problem).transform("any")
    values = values.mask(has_mishap)[is_tested]
    methods, problems = _named(runs, by, "no value"), _named(runs, across, "all runs")
    groups = values.groupby([problem[is_tested], cell_numbers(runs.table, by)[is_tested]])
    verdict = MethodRanking(
        summary=summary,
        goal=goal,
        by=by,
        across=across,
        values={(methods[cell.index[0]], problems[cell.index[0]]): cell for _, cell in groups},
        baseline=_baseline(baseline, methods),
    )
    _check_size(verdict)
    return verdict


def _check_names(runs: Runs, compared: Sequence[str], chosen: Sequence[str]) -> None:
    stages = (it for it in runs.stage_columns if it in runs.differing and it not in chosen)
    for name in (*compared, *stages):
        if name in runs.seeds:
            raise InputError(f"{name} is a seed, and the seeds are what the test compares")
        if name in (runs.length, runs.step, *runs.stage_columns):
            example = runs.table[name].max() if name in runs.table else "VALUE"
            raise InputError(
                f"the scores at each {name} are of the same runs, and the test needs independent "
                f"ones; choose one, as in --where {name}={example}"
            )


def _without_unfinished(runs: Runs) -> Runs:
    """A run that is still going, or was only interrupted, says nothing against its method."""
    has_ended = [run.is_finished or run.mishap is not None for run in runs.rows]
    if not any(has_ended):
        raise InputError("none of these runs has finished, so there is nothing to compare")
    return runs.take(has_ended)


def _named(runs: Runs, names: Sequence[str], if_none: str) -> list[Named]:
    table = runs.table
    fallbacks = {
        name: fallback
        for sweep in runs.sweeps
        for name, fallback in sweep.study.method_fallbacks.items()
    }
    for name, fallback in fallbacks.items():
        if name in names and fallback in runs.differing and fallback not in names:
            table = table.assign(**{fallback: table[fallback].where(table[name].isna())})
            names = [fallback, *names]
    cells = table[list(names)].to_numpy(dtype=object)
    keys = [", ".join(value_text(it) for it in row if pd.notna(it)) or if_none for row in cells]
    texts = [name for name in names if infer_dtype(table[name]) == "string"]
    labels = replace(
        runs.labels, unnamed=[*runs.labels.unnamed, *(texts if len(names) == 1 else ())]
    )
    return list(map(Named, keys, labels.rows(table, names, if_none)))


def _baseline(asked: str | None, methods: Sequence[Named]) -> Named | None:
    if asked is None:
        return None
    spelt = normal_key(asked).replace(" ", "").lower()
    for method in methods:
        if asked == method.label or spelt == normal_key(method.key).replace(" ", "").lower():
            return method
    hint = suggestion(asked, dict.fromkeys(each.key for each in methods))
    raise InputError(f"--baseline {asked} is none of the methods; {hint}")


def _check_size(verdict: MethodRanking) -> None:
    methods = verdict.methods
    if (seeds := max(map(len, verdict.values.values()))) > MAX_SEEDS or methods[MAX_METHODS:]:
        raise InputError(
            f"this has {count(len(methods), 'method')} of up to {count(seeds, 'seed')}, and the "
            f"limits are {MAX_METHODS} and {MAX_SEEDS}; leave some out with --where"
        )
    if not verdict.pairs:
        raise InputError(
            f"no two values of {listed(verdict.by)} have finished runs of the same problem, so "
            f"there is nothing to compare; the runs have {first_few(it.key for it in methods)}"
        )
