"""Converting a report's CSV tables for people to read, in `report.html` and `tables/`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from lengen_hpc.report.lower_bounds import LowerBounds, capped_reaches
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.statistics import SAMPLE, over_seeds
from lengen_hpc.report.tables.by_length import length_tables
from lengen_hpc.report.tables.export import MAX_TYPESET_ROWS, cells_of
from lengen_hpc.report.tables.rendering import with_bound_mark
from lengen_hpc.sweep.metrics import REACH

# The prefixes of the columns that hold one run's own reach, or a value between two runs' reaches.
QUANTILE_PREFIXES = ("", "best_", "median_", "worst_")


def readable_tables(runs: Runs, tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return the tables with sample standard deviations, ≥ on lower bounds, and labels."""
    readable = {}
    for stem, table in _with_sample_stds(runs, tables).items():
        # The table of runs keeps the names that flags and specs take.
        if stem == "runs":
            readable[stem] = _with_lower_bounds(runs.before_tuning or runs, table)
        else:
            readable[stem] = runs.labels.table(_with_lower_bounds(runs, table), runs.parameters)
    return readable


def _with_sample_stds(runs: Runs, tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return the tables with the sample standard deviation in place of the population's."""
    # Computed again from the runs, since a rounded number would not convert exactly.
    if runs.sweep.study.report_class():
        recomputed = length_tables(runs, SAMPLE).own_tables()
    else:
        recomputed = {"summary": over_seeds(runs.table, runs.settings, *runs.metrics, ddof=SAMPLE)}
    converted = dict(tables)
    for stem in tables.keys() & recomputed.keys():
        stds = [name for name in recomputed[stem].columns if name.startswith("std_")]
        stds = [name for name in stds if name not in runs.parameters]
        # A study may have put a different table under the same name.
        without_stds = tables[stem].drop(columns=stds, errors="ignore")
        if without_stds.equals(recomputed[stem].drop(columns=stds)):
            converted[stem] = recomputed[stem]
    return converted


def _with_lower_bounds(runs: Runs, table: pd.DataFrame) -> pd.DataFrame:
    """Put ≥ before each reach (the longest passing length) that a longer test could raise.

    Means, medians and extremes of reaches are marked too.
    """
    if len(table) > MAX_TYPESET_ROWS:
        return table
    keys = [name for name in table.columns if name in (*runs.parameters, runs.our_name("task"))]

    def groups_of(rows: pd.DataFrame) -> list[tuple[object, ...]]:
        return list(map(tuple, rows[keys].to_numpy(dtype=object, na_value="")))

    marked = table.copy()
    for metric in runs.of_each_test(runs.our_name(REACH.name)):
        prefixes = [prefix for prefix in (*QUANTILE_PREFIXES, "mean_") if prefix + metric in table]
        if not prefixes:
            continue
        scores = runs.table
        if metric not in scores and "." not in metric and not runs.by_length.empty:
            scores = scores.assign(**{metric: length_tables(runs).scores[REACH.name]})
        if metric not in scores:
            continue
        capped = capped_reaches(replace(runs, table=scores), metric).dropna()
        bounds, groups = LowerBounds(capped, groups_of(scores.loc[capped.index])), groups_of(table)
        for prefix in prefixes:
            name = prefix + metric
            if prefix == "mean_":
                marks = list(map(bounds.marks_mean, groups))
            else:
                marks = list(map(bounds.marks_quantile, groups, table[name].astype(float)))
            # In reach.csv, `ratio` is the reach over the training length.
            _mark(marked, [name, "ratio"] if "fails_at" in table else [name], marks)
    return marked


def _mark(table: pd.DataFrame, names: list[str], marks: Sequence[bool]) -> None:
    """Turn the named columns into text in place, with ≥ in the rows where `marks` is true."""
    if any(marks):
        for name in table.columns.intersection(names):
            texts = [text for (text,) in cells_of(table[[name]])]
            table[name] = list(map(with_bound_mark, texts, marks))
