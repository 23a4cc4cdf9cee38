"""Which runs are independent of each other: the seeds that a test may count."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import pandas as pd

from lengen_hpc.report.runs import Runs
from lengen_hpc.store.sweep import Sweep
from lengen_hpc.sweep.params import Params, hashable, is_seed

# Independent runs often agree at these. 100 is the bound of a percentage.
BOUNDS = (0, 1, 100)

Seeds = dict[Hashable, dict[Hashable, list[int]]]
"""The rows of each seed's runs, by problem."""


def origin_parameter(sweep: Sweep, params: Params) -> str | None:
    """Return the parameter whose values make the runs of stage 0 independent, if it has any."""
    if declared := sweep.study.origin_parameter(params):
        return declared
    used = params.description()
    seeds = [name for name in used if is_seed(name) or name in sweep.study.replicates]
    swept = [name for name in sweep.varying() if name in seeds]
    candidates = (*sweep.study.weight_seeds, "seed", *swept, *seeds)
    return next((name for name in candidates if name in used), None)


def starts_from_file(sweep: Sweep, params: Params) -> bool:
    """Return whether a checkpoint decides a task's first weights, so that no seed does."""
    declared = sweep.study.origin_parameter(params)
    return declared is not None and not is_seed(declared)


def origins(runs: Runs) -> list[Hashable]:
    """Return the seed or the checkpoint that each run's chain began with."""
    found = []
    for run in runs.rows:
        first = run.chain[-1].params
        name = origin_parameter(run.sweep, first)
        found.append(hashable(getattr(first, name)) if name else None)
    return found


def repeated(runs: Runs, seeds: Seeds) -> list[Hashable]:
    """Return those of a method's seeds that agree with an earlier one in every metric."""
    numbers = runs.table[runs.metrics].to_numpy(dtype=float, na_value=-1e300)
    alike: dict[Hashable, list[Hashable]] = {}
    for seed, by_problem in seeds.items():
        scores = ((key, numbers[list(rows)].tobytes()) for key, rows in by_problem.items())
        alike.setdefault(frozenset(scores), []).append(seed)
    copies: list[Hashable] = []
    for group in (group for group in alike.values() if len(group) > 1):
        seen = set()
        for seed in group:
            rows = [row for rows in seeds[seed].values() for row in rows]
            scores_of_seed = _all_scores(runs, rows)
            if scores_of_seed in seen and not set(scores_of_seed) <= set(BOUNDS):
                copies.append(seed)
            seen.add(scores_of_seed)
    return copies


def _all_scores(runs: Runs, rows: Sequence[int]) -> tuple[float, ...]:
    """Return the numbers that these runs have stored, also by length, unless they diverged."""
    results = {row: runs.rows[row].result for row in rows}
    sound = {row: result for row, result in results.items() if result and not result.diverged}
    by_length: pd.Series[float] = runs.by_length["value"][runs.by_length["run"].isin(sound)]
    metrics = [value for result in sound.values() for value in result.metrics.values()]
    return (*(value for value in metrics if value is not None), *by_length.dropna().tolist())
