"""Deciding which runs are independent samples for a statistical test.

Runs that began from the same initial weights are not independent. A run's origin is the seed or
the checkpoint that decided those weights.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import pandas as pd

from lengen_hpc.report.runs import Runs
from lengen_hpc.store.sweep import Sweep
from lengen_hpc.sweep.params import Params, hashable, is_seed

# Independent runs often agree at these. 100 is the bound of a percentage.
BOUNDS = (0, 1, 100)

Seeds = dict[Hashable, dict[Hashable, list[int]]]
"""The row numbers of runs, by seed and then by problem."""


def origin_parameter(sweep: Sweep, params: Params) -> str | None:
    """Return the seed or checkpoint parameter that decides a task's initial weights, or None."""
    if declared := sweep.study.origin_parameter(params):
        return declared
    used = params.description()
    seeds = [name for name in used if is_seed(name) or name in sweep.study.replicates]
    swept = [name for name in sweep.varying() if name in seeds]
    candidates = (*sweep.study.weight_seeds, "seed", *swept, *seeds)
    return next((name for name in candidates if name in used), None)


def starts_from_file(sweep: Sweep, params: Params) -> bool:
    """Return whether a task's initial weights come from a checkpoint and not from a seed."""
    declared = sweep.study.origin_parameter(params)
    return declared is not None and not is_seed(declared)


def origins(runs: Runs) -> list[Hashable]:
    """Return the seed or the checkpoint that gave each run's first stage its initial weights."""
    values = []
    for run in runs.rows:
        first = run.chain[-1].params
        name = origin_parameter(run.sweep, first)
        values.append(hashable(getattr(first, name)) if name else None)
    return values


def repeated(runs: Runs, seeds: Seeds) -> list[Hashable]:
    """Return each seed whose scores are exact copies of an earlier seed's scores.

    Copies suggest that the code ignores its seed. Scores that are all 0, 1 or 100 are not treated
    as copies, since independent runs often agree at those values.
    """
    numbers = runs.table[runs.metrics].to_numpy(dtype=float, na_value=-1e300)
    by_metrics: dict[Hashable, list[Hashable]] = {}
    for seed, by_problem in seeds.items():
        metrics = ((problem, numbers[list(rows)].tobytes()) for problem, rows in by_problem.items())
        by_metrics.setdefault(frozenset(metrics), []).append(seed)
    copies: list[Hashable] = []
    for group in by_metrics.values():
        if len(group) == 1:
            continue
        seen = set()
        for seed in group:
            scores = _all_scores(runs, [row for rows in seeds[seed].values() for row in rows])
            if scores in seen and not set(scores) <= set(BOUNDS):
                copies.append(seed)
            seen.add(scores)
    return copies


def _all_scores(runs: Runs, rows: Sequence[int]) -> tuple[float, ...]:
    """Return the metrics and scores by length of the runs at `rows`, skipping diverged runs."""
    results = {row: runs.rows[row].result for row in rows}
    usable = {row: result for row, result in results.items() if result and not result.diverged}
    by_length: pd.Series[float] = runs.by_length["value"][runs.by_length["run"].isin(usable)]
    metrics = [value for result in usable.values() for value in result.metrics.values()]
    return (*(value for value in metrics if value is not None), *by_length.dropna().tolist())
