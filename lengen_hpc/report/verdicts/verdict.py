"""`lengen compare --by`: a ranking of methods, and for each pair whether one is better."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from statistics import fmean
from typing import Literal, NamedTuple

import pandas as pd
from pandas.api.types import infer_dtype

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.formatting import count, first_few, listed
from lengen_hpc.report.columns import cell_numbers, value_text
from lengen_hpc.report.goals import Goal
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.summary import Reduction, summarize
from lengen_hpc.report.tables.thresholds import Criterion, criterion_of
from lengen_hpc.report.verdicts import improvement
from lengen_hpc.report.verdicts.improvement import MAX_SEEDS, SIGNIFICANCE, Problem
from lengen_hpc.spec.labels import normal_key

MAX_METHODS = 24

Decision = Literal["better", "worse", "unclear"]


class Named(NamedTuple):
    """A method or a problem."""

    key: str
    """Its values as a spec has them, with commas between several."""
    label: str


class Pair(NamedTuple):
    a: Named
    b: Named
    improvement: float
    by_problem: dict[Named, float]
    p_uncorrected: float
    p: float = math.nan
    """After Holm's correction."""

    @property
    def verdict(self) -> Decision:
        if not self.p < SIGNIFICANCE:
            return "unclear"
        return "better" if self.improvement > 1 / 2 else "worse"


@dataclass(frozen=True, kw_only=True)
class MethodRanking:
    """The runs of each method on each problem, and all that follows from them."""

    runs: Runs
    goal: Goal
    by: Sequence[str]
    across: Sequence[str]
    values: dict[tuple[Named, Named], pd.Series[float]]
    """By method and problem, each seed's value: NaN if it has diverged or failed."""
    baseline: Named | None
    remarks: Sequence[str]

    @cached_property
    def problems(self) -> list[Named]:
        return list(dict.fromkeys(problem for _, problem in self.values))

    @cached_property
    def ranking(self) -> dict[Named, float]:
        """The methods, best first, each with its mean improvement over the others."""
        methods = list(dict.fromkeys(method for method, _ in self.values))
        shared = {
            a: [it for b in methods if b != a and (it := self._shared(a, b))] for a in methods
        }
        means = {
            method: fmean(improvement.mean_improvement([*it.values()]) for it in rivals)
            for method, rivals in shared.items()
            if rivals
        }
        return dict(sorted(means.items(), key=lambda item: -round(item[1], 12)))

    @cached_property
    def pairs(self) -> list[Pair]:
        """Each method against the baseline, or else against each one that ranks lower."""
        wanted = list(combinations(self.ranking, 2))
        if self.baseline:
            wanted = [(each, self.baseline) for each in self.ranking if each != self.baseline]
        pairs = []
        for a, b in wanted:
            if shared := self._shared(a, b):
                each = {name: improvement.improvement(*scores) for name, scores in shared.items()}
                p = improvement.p_value([*shared.values()])
                pairs.append(Pair(a, b, fmean(each.values()), each, p))
        corrected = improvement.holm([pair.p_uncorrected for pair in pairs])
        return [pair._replace(p=p) for pair, p in zip(pairs, corrected, strict=True)]

    @cached_property
    def seeds_needed(self) -> int | None:
        """How many seeds a verdict takes, if even the clearest result could give none now."""
        sizes = [
            [(len(self.values[a, it]), len(self.values[b, it])) for it in problems]
            for a, b, _, problems, *_ in self.pairs
        ]
        if len(sizes) * min(map(improvement.least_p, sizes)) < SIGNIFICANCE:
            return None
        return improvement.seeds_needed(max(map(len, sizes)), len(sizes))

    @cached_property
    def criterion(self) -> Criterion | None:
        """When a seed passes, if the metric is the study's score or another from 0 to 1."""
        criterion, values = criterion_of(self.runs), pd.concat(self.values.values()).dropna()
        if criterion.is_ratio:
            return criterion if self.goal.metric == self.runs.axis.score else None
        is_share = self.goal.sign == 1 and values.between(0, 1).all()
        return criterion if is_share and not self.goal.metric.endswith("reach") else None

    def passing(self, method: Named, problem: Named | None = None) -> tuple[int | None, int]:
        """Return how many of a method's seeds pass, on one problem or on all, and of how many."""
        problems = [problem] if problem else self.problems
        values = [it for each in problems for it in self.values.get((method, each), ())]
        return self.criterion and int(self.criterion.passes(values).sum()), len(values)

    def _shared(self, a: Named, b: Named) -> dict[Named, Problem]:
        """Return the scores on each problem that both methods have run."""
        scores = self._scores
        both = (it for it in self.problems if (a, it) in scores and (b, it) in scores)
        return {each: (scores[a, each], scores[b, each]) for each in both}

    @cached_property
    def _scores(self) -> dict[tuple[Named, Named], list[float]]:
        sign = self.goal.sign or 1
        return {key: (sign * it).fillna(-math.inf).tolist() for key, it in self.values.items()}


def verdict_on(
    runs: Runs,
    by: Sequence[str],
    across: Sequence[str],
    value: str | None,
    reduction: Reduction,
    baseline: str | None = None,
) -> MethodRanking:
    """Compare the mixes of `by` within each mix of `across`. The runs are joined, with the lost."""
    _check_names(runs, [*by, *across], reduction.best_over)
    runs, asked = _without_unfinished(runs), Goal.read(value, runs) if value else None
    reduction = replace(reduction, pooling_flag="--across")
    summary = summarize(runs, asked and asked.metric, [*by, *across], reduction)
    runs, goal = summary.runs, Goal.of(summary.metric, runs, asked, reduction.best_by)
    if goal.sign is None:
        ways = f"--value min:{goal.metric}, or max:{goal.metric}"
        raise InputError(f"say which way {goal.metric} is better: {ways}")

    has_failed = pd.Series([it.has_failed for it in runs.rows])
    values = summary.values.astype(float).reindex(has_failed.index)
    # A problem on which no run has this metric tells no method from another.
    problem = cell_numbers(runs.table, across)
    is_tested = values.notna().groupby(problem).transform("any")
    values = values.mask(has_failed)[is_tested]
    methods, problems = _named(runs, by, "no value"), _named(runs, across, "all runs")
    groups = values.groupby([problem[is_tested], cell_numbers(runs.table, by)[is_tested]])
    remarks = [*runs.remarks, *summary.remarks]
    if failed := int(values.isna().sum()):
        remarks.append(f"Runs that diverged, failed or gave no value count as the worst: {failed}.")
    verdict = MethodRanking(
        runs=runs,
        goal=goal,
        by=by,
        across=across,
        values={(methods[it.index[0]], problems[it.index[0]]): it for _, it in groups},
        baseline=_baseline(baseline, methods),
        remarks=remarks,
    )
    return _checked(verdict)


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
    return runs.take([it.is_finished or it.has_failed for it in runs.rows])


def _named(runs: Runs, names: Sequence[str], if_none: str) -> list[Named]:
    table = runs.table
    # Where `position` has no effect, it is the model that names the method.
    if "position" in names and "model" in runs.differing and "model" not in names:
        table = table.assign(model=table["model"].where(table["position"].isna()))
        names = ["model", *names]
    cells = table[list(names)].to_numpy(dtype=object)
    keys = [", ".join(value_text(it) for it in row if pd.notna(it)) or if_none for row in cells]
    texts = [name for name in names if infer_dtype(table[name]) == "string"]
    labels = replace(runs.labels, unnamed=texts if len(names) == 1 else ())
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


def _checked(verdict: MethodRanking) -> MethodRanking:
    methods = list(dict.fromkeys(method for method, _ in verdict.values))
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
    absent = {it for it in product(methods, verdict.problems) if it not in verdict.values}
    if not (lacking := listed(sorted({method.label for method, _ in absent}))):
        return verdict
    remark = f"Some problems have no run of {lacking}; a pair is compared where both have runs."
    return replace(verdict, remarks=[*verdict.remarks, remark])
