"""A report's tables as a reader gets them, on the page and in `tables/`. The CSV files differ."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from lengen_hpc.report.measurements import is_lower_bound
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.statistics import SAMPLE, over_seeds
from lengen_hpc.report.tables.by_length import length_tables
from lengen_hpc.report.tables.export import MAX_TYPESET_ROWS, cells_of
from lengen_hpc.report.tables.rendering import AT_LEAST
from lengen_hpc.sweep.metrics import REACH

# The statistics that are one run's own reach, or lie between two.
ORDER_STATISTICS = ("", "best_", "median_", "worst_")


def readable_tables(runs: Runs, tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return the tables with sample standard deviations, marked reaches and the user's labels."""
    readable = {}
    for stem, table in _with_sample_stds(runs, tables).items():
        # The table of runs keeps the names that flags and specs take.
        if stem == "runs":
            readable[stem] = _with_lower_bounds(runs.before_tuning or runs, table)
        else:
            readable[stem] = runs.labels.table(_with_lower_bounds(runs, table), runs.parameters)
    return readable


def _with_sample_stds(runs: Runs, tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Work our tables out again, since a rounded number would not convert exactly."""
    if runs.sweep.study.report_class():
        ours = length_tables(runs, SAMPLE).own_tables()
    else:
        ours = {"summary": over_seeds(runs.table, runs.settings, *runs.metrics, ddof=SAMPLE)}
    found = dict(tables)
    for stem in found.keys() & ours.keys():
        stds = [name for name in ours[stem].columns if name.startswith("std_")]
        stds = [name for name in stds if name not in runs.parameters]
        # A study may have put a table of its own under that name.
        if found[stem].drop(columns=stds, errors="ignore").equals(ours[stem].drop(columns=stds)):
            found[stem] = ours[stem]
    return found


def _with_lower_bounds(runs: Runs, table: pd.DataFrame) -> pd.DataFrame:
    """Mark each reach that equals the longest test, and each statistic that may rise with one."""
    keys = [name for name in table.columns if name in (*runs.parameters, runs.our_name("task"))]
    if len(table) > MAX_TYPESET_ROWS:
        return table

    def keys_of(rows: pd.DataFrame) -> list[tuple[object, ...]]:
        return list(map(tuple, rows[keys].to_numpy(dtype=object, na_value="")))

    marked = table.copy()
    for metric in runs.of_each_test(runs.our_name(REACH.name)):
        columns = {kind: kind + metric for kind in (*ORDER_STATISTICS, "mean_")}
        if table.columns.intersection(list(columns.values())).empty:
            continue
        scores = runs.table
        if metric not in scores and "." not in metric and not runs.by_length.empty:
            scores = scores.assign(**{metric: length_tables(runs).scores[REACH.name]})
        if metric not in scores:
            continue
        is_open = is_lower_bound(replace(runs, table=scores), metric)
        least: dict[tuple[object, ...], float] = {}
        for key, reach in zip(keys_of(scores[is_open]), scores[metric][is_open], strict=True):
            least[key] = min(reach, least.get(key, reach))
        bounds = pd.Series([least.get(key) for key in keys_of(table)], table.index, float)
        for kind, name in columns.items():
            if name in table:
                is_marked = bounds.notna() if kind == "mean_" else table[name] >= bounds
                _mark(marked, [name, "ratio"] if "fails_at" in table else [name], is_marked)
    return marked


def _mark(table: pd.DataFrame, names: list[str], is_marked: "pd.Series[bool]") -> None:
    if (is_marked := is_marked.fillna(False).astype(bool)).any():
        for name in table.columns.intersection(names):
            texts = pd.Series([text for (text,) in cells_of(table[[name]])], table.index)
            table[name] = texts.mask(is_marked, f"{AT_LEAST} " + texts)
