"""What each run's value of a metric measures, for `sweep.comparability` to decide on."""

from __future__ import annotations

import sys
from collections.abc import Collection, Hashable, Iterable, Sequence

import pandas as pd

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


def measurements(runs: Runs, metric: str) -> list[Measurement]:
    """Return one for each run."""
    found, known = [], dict[Hashable, Measurement]()
    # Seeds are measured alike, unless they are a problem's own.
    names = [name for name in runs.parameters if name not in runs.seeds or "." in name]
    cells = cell_numbers(
        runs.table, [name for name in names if runs.table[name].nunique(dropna=False) > 1]
    )
    for run, details, cell in zip(runs.rows, runs.details_for(metric), cells, strict=True):
        if (key := (run.sweep.name, cell, run.result is None)) not in known:
            known[key] = measurement_of(run.sweep.study, run.task.params, metric, details)
        measurement = known[key]
        # Several sweeps are compared on purpose, whatever their code.
        if (axis := run.sweep.version_axis) and len(runs.sweeps) == 1:
            measurement = measurement._replace(version=getattr(run.task.params, axis))
        found.append(measurement)
    for row, lengths in lengths_of_reach(runs, metric).items():
        reach = runs.table[metric].iloc[row]
        failing = next((length for length in lengths if length > reach), sys.maxsize)
        found[row] = found[row]._replace(lengths=lengths, deciding=range(lengths[0], failing))
    return found


def lengths_of_reach(runs: Runs, metric: str) -> dict[int, tuple[int, ...]]:
    """If the metric is a reach, return the lengths that were scored for each run that has one."""
    test, dot, name = metric.rpartition(".")
    if name != runs.our_name(REACH.name) or metric not in runs.table:
        return {}
    scores = runs.by_length[runs.by_length["metric"] == test + dot + runs.axis.metric]
    curves = runs.table.index.to_series()
    if length := runs.axis.test_length:  # Then a curve takes several runs.
        curves = cell_numbers(
            runs.table, [n for n in (*runs.differing, *runs.seeds) if n != length]
        )
    groups = scores["length"].groupby(scores["run"].map(curves))
    lengths = {curve: tuple(sorted(set(scored.tolist()))) for curve, scored in groups}
    with_reach = curves[runs.table[metric].notna()]
    return {run: lengths[curve] for run, curve in with_reach.items() if curve in lengths}  # type: ignore[misc]


def is_lower_bound(runs: Runs, metric: str) -> pd.Series[bool]:
    """Return for each run whether its value is a reach that equals the longest test."""
    lengths = lengths_of_reach(runs, metric)
    longest = pd.Series({run: scored[-1] for run, scored in lengths.items()}, dtype=float)
    if longest.empty:
        return pd.Series(False, runs.table.index)
    return runs.table[metric].astype(float) == longest.reindex(runs.table.index)


def unlike_in(runs: Runs, rivals: Iterable[Rival], named: Collection[str]) -> list[str]:
    """Return what keeps rivals from being ranked. `named` has the parameters that are shown."""
    names_version = any(sweep.version_axis in named for sweep in runs.sweeps)
    return differences(rivals, [*named, VERSION] if names_version else named)


def own_tests(runs: Runs) -> list[str]:
    """Return the parameters whose values may each have another test, and still be ranked."""
    searched = (sweep.spec.search.axis for sweep in runs.sweeps if sweep.spec.search)
    return [*runs.problem_parameters, *searched]


def each_own(named_rivals: Iterable[tuple[str, Rival]], aspects: Sequence[str]) -> str:
    """Say how each rival was measured, as in `near: at 5 to 6; far: at 5 to 24`."""
    described = ((name, describe(rival, aspects)) for name, rival in named_rivals)
    return first_few(dict.fromkeys(f"{name}: {text}" for name, text in described if text))
