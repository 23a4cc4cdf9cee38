"""Statistics over seeds. The spread is the population standard deviation, as published."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from pandas.core.groupby import DataFrameGroupBy


def by_cell(runs: pd.DataFrame, cell: Sequence[str]) -> "DataFrameGroupBy[Any, Any]":
    """Runs grouped by these columns, in sorted order; with no columns, all in one group."""
    # A parameter is empty in the runs on which it has no effect, and those still form a cell.
    return runs.groupby(list(cell), dropna=False) if cell else runs.groupby(lambda _: 0)


def over_seeds(runs: pd.DataFrame, cell: Sequence[str], *metrics: str) -> pd.DataFrame:
    """A row a cell: `mean_METRIC` and `std_METRIC` for each metric, `n_runs`, and each `n_METRIC`.

    A run with no value for a metric is in `n_runs` alone.
    """
    groups, columns = by_cell(runs, cell), {}
    for metric in metrics:
        columns[f"mean_{metric}"] = groups[metric].mean()
        columns[f"std_{metric}"] = groups[metric].std(ddof=0)
    columns["n_runs"] = groups.size()
    for metric in metrics:
        is_taken = f"n_{metric}" in (*columns, *cell)
        columns[f"n_metric_{metric}" if is_taken else f"n_{metric}"] = groups[metric].count()
    return pd.DataFrame(columns).reset_index(drop=not cell)


def count_column(summary: pd.DataFrame, metric: str) -> str:
    """The column that says how many runs are in the metric's mean."""
    return next(n for n in (f"n_metric_{metric}", f"n_{metric}", "n_runs") if n in summary)


def partial_counts(summary: pd.DataFrame, metric: str) -> "pd.Series[str]":
    """Such as `2 of 3 runs` where a mean lacks some of its cell's runs, and else an empty text."""
    counts, totals = summary[count_column(summary, metric)], summary["n_runs"]
    pairs = zip(counts, totals, strict=True)
    texts = [f"{count} of {total} runs" if 0 < count < total else "" for count, total in pairs]
    return pd.Series(texts, index=summary.index, dtype=object)


def mean_and_spread(values: Iterable[float]) -> tuple[float, float]:
    """The ends of an error bar that agrees with `over_seeds`."""
    series = pd.Series(list(values))
    return series.mean() - series.std(ddof=0), series.mean() + series.std(ddof=0)


def smallest_passing(
    cells: pd.DataFrame, groups: Sequence[str], axis: str, passing: "pd.Series[bool]"
) -> pd.DataFrame:
    """A row a group, with the smallest value of a whole-number axis that passes, if any does."""
    candidates = cells.assign(**{axis: cells[axis].astype("Int64").where(passing)})
    return candidates.groupby(list(groups), dropna=False)[axis].min().reset_index()
