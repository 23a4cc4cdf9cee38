"""`lengen compare --by`: checking the request, and grouping the runs by method and problem."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
from pandas.api.types import infer_dtype

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.formatting import count, first_few, listed
from lengen_hpc.report.columns import cell_numbers, value_text
from lengen_hpc.report.goals import Goal
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.summary import Reduction, summarize
from lengen_hpc.report.verdicts.improvement import MAX_SEEDS
from lengen_hpc.report.verdicts.pairs import Named
from lengen_hpc.report.verdicts.ranking import MethodRanking
from lengen_hpc.spec.labels import normal_key

MAX_METHODS = 24


def verdict_on(
    runs: Runs,
    by: Sequence[str],
    across: Sequence[str],
    value: str | None,
    reduction: Reduction,
    baseline: str | None = None,
) -> MethodRanking:
    """Rank methods by a metric, over several problems.

    Each combination of the parameters `by` is a method, and each combination of `across` is a
    problem. `value` is the metric. `runs` must be a result of the function `joined`, and must
    include the failed runs.
    """
    _check_names(runs, [*by, *across], reduction.best_over)
    asked = Goal.read(value, runs) if value else None
    runs, reduction = _without_unfinished(runs), replace(reduction, is_for_verdict=True)
    summary = summarize(runs, asked.metric if asked else None, [*by, *across], reduction)
    goal = Goal.of(summary.metric, runs, asked, reduction.best_by)
    if goal.sign is None:
        raise InputError(
            f"say whether a lower or a higher {goal.metric} is better: --value min:{goal.metric}, "
            f"or max:{goal.metric}"
        )

    runs = summary.runs
    has_mishap = pd.Series([run.mishap is not None for run in runs.rows])
    values = summary.values.astype(float).reindex(has_mishap.index)
    # A problem on which no run has this metric cannot tell the methods apart.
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
    """Raise an InputError if the comparison is by seed, or would count one model several times."""
    stages = [name for name in runs.stage_columns if name in runs.differing and name not in chosen]
    for name in (*compared, *stages):
        if name in runs.seeds:
            raise InputError(
                f"{name} is a seed, and the test uses seeds as its samples; leave it out of --by "
                "and --across"
            )
        if name in (runs.length, runs.step, *runs.stage_columns):
            example = runs.table[name].max() if name in runs.table else "VALUE"
            raise InputError(
                f"the scores at each {name} come from the same models, and the test needs "
                f"independent scores; choose one {name}, as in --where {name}={example}"
            )


def _without_unfinished(runs: Runs) -> Runs:
    """Drop the runs that are in progress or were interrupted. Failed and diverged runs stay."""
    has_ended = [run.is_finished or run.mishap is not None for run in runs.rows]
    if not any(has_ended):
        raise InputError("none of these runs has finished, so there is nothing to compare")
    return runs.take(has_ended)


def _named(runs: Runs, names: Sequence[str], if_none: str) -> list[Named]:
    """Return a name for each run's method or problem, made of the run's values of `names`."""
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
    keys = [
        ", ".join(value_text(value) for value in row if pd.notna(value)) or if_none
        for row in table[list(names)].to_numpy(dtype=object)
    ]
    labels = runs.labels
    # The text values of a single parameter are clear without its name.
    if len(names) == 1 and infer_dtype(table[names[0]]) == "string":
        labels = replace(labels, unnamed=names)
    return list(map(Named, keys, labels.rows(table, names, if_none)))


def _baseline(asked: str | None, methods: Sequence[Named]) -> Named | None:
    """Return the method that `--baseline` names, by its label or by its values."""
    if asked is None:
        return None
    spelt = normal_key(asked).replace(" ", "").lower()
    for method in methods:
        if asked == method.label or spelt == normal_key(method.key).replace(" ", "").lower():
            return method
    hint = suggestion(asked, dict.fromkeys(method.key for method in methods))
    raise InputError(f"--baseline {asked} is not one of the methods; {hint}")


def _check_size(verdict: MethodRanking) -> None:
    """Raise an InputError if there are too many methods or seeds, or no pair of methods."""
    methods, seeds = verdict.methods, max(map(len, verdict.values.values()))
    if seeds > MAX_SEEDS or len(methods) > MAX_METHODS:
        raise InputError(
            f"this would compare {count(len(methods), 'method')} with up to "
            f"{count(seeds, 'seed')}, and the limits are {MAX_METHODS} methods and {MAX_SEEDS} "
            "seeds; leave some out with --where"
        )
    if not verdict.pairs:
        keys = first_few(method.key for method in methods)
        raise InputError(
            f"no two values of {listed(verdict.by)} have finished runs of the same problem, so "
            f"there is nothing to compare; the values are {keys}"
        )
