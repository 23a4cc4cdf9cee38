"""How each run's value of a metric was measured: at which lengths, with which settings and code.

`sweep.comparability` decides from these measurements whether values may be ranked. A rival is a
group of runs to be ranked against other groups, such as a method or a cell of a table.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Hashable, Iterable, Sequence

from lengen_hpc.formatting import first_few
from lengen_hpc.report.columns import cell_numbers
from lengen_hpc.report.runs import Runs
from lengen_hpc.sweep.comparability import (
    VERSION,
    Measurement,
    describe,
    differences,
    measurement_of,
)
from lengen_hpc.sweep.metrics import REACH

Rival = frozenset[Measurement]
"""The distinct measurements of a group of runs that is ranked against other groups."""


def measurements(runs: Runs, metric: str) -> list[Measurement]:
    """Return how each run's value of the metric was measured: the lengths, settings and code."""
    # Runs that differ only in a seed are measured alike, unless the seed is a problem's own.
    names = [name for name in runs.parameters if name not in runs.seeds or "." in name]
    varying = [name for name in names if runs.table[name].nunique(dropna=False) > 1]
    cells = cell_numbers(runs.table, varying)
    by_cell: dict[Hashable, Measurement] = {}
    by_run = []
    for run, details, cell in zip(runs.rows, runs.details_for(metric), cells, strict=True):
        key = run.sweep.name, cell, run.result is None
        if key not in by_cell:
            by_cell[key] = measurement_of(run.sweep.study, run.task.params, metric, details)
        measurement = by_cell[key]
        # Several sweeps are compared on purpose, whatever their code.
        if (axis := run.sweep.version_axis) and len(runs.sweeps) == 1:
            measurement = measurement._replace(version=run.task.columns[axis])
        by_run.append(measurement)
    for row, lengths in lengths_of_reach(runs, metric).items():
        reach = runs.table[metric].iloc[row]
        failing = next((length for length in lengths if length > reach), sys.maxsize)
        by_run[row] = by_run[row]._replace(lengths=lengths, deciding=range(lengths[0], failing))
    return by_run


def lengths_of_reach(runs: Runs, metric: str) -> dict[int, tuple[int, ...]]:
    """Return the lengths at which each run was scored, if `metric` is a reach, and else {}.

    The reach is the longest length up to which a run passes. The keys are the runs' row numbers.
    """
    test, dot, name = metric.rpartition(".")
    if name != runs.our_name(REACH.name) or metric not in runs.table:
        return {}
    scores = runs.by_length[runs.by_length["metric"] == test + dot + runs.axis.metric]
    curves = runs.table.index.to_series()
    if length := runs.axis.test_length:  # Each run has one length, so a curve takes several runs.
        others = [other for other in (*runs.differing, *runs.seeds) if other != length]
        curves = cell_numbers(runs.table, others)
    groups = scores["length"].groupby(scores["run"].map(curves))
    lengths = {curve: tuple(sorted(set(scored.tolist()))) for curve, scored in groups}
    with_reach = curves[runs.table[metric].notna()]
    return {run: lengths[curve] for run, curve in with_reach.items() if curve in lengths}  # type: ignore[misc]


def measurement_differences(
    runs: Runs, rivals: Iterable[Rival], shown: Collection[str]
) -> list[str]:
    """Return the test settings in which groups of runs differ, so that a ranking is unfair.

    `shown` lists the parameters that the user compares on purpose. Differences in them are ignored.
    """
    shows_version = any(sweep.version_axis in shown for sweep in runs.sweeps)
    return differences(rivals, [*shown, VERSION] if shows_version else shown)


def parameters_with_own_test(runs: Runs) -> list[str]:
    """Return the parameters whose values may be ranked even if their test settings differ.

    These are the parameters that select the benchmark, and the parameter that a `search` varies.
    """
    searched = (sweep.spec.search.axis for sweep in runs.sweeps if sweep.spec.search)
    return [*runs.problem_parameters, *searched]


def describe_rivals(named_rivals: Iterable[tuple[str, Rival]], aspects: Sequence[str]) -> str:
    """Say how each named group of runs was tested, as in `rope: at 5 to 6; alibi: at 5 to 24`."""
    described = ((name, describe(rival, aspects)) for name, rival in named_rivals)
    return first_few(dict.fromkeys(f"{name}: {text}" for name, text in described if text))
