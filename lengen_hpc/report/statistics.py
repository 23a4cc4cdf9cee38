"""Means, standard deviations and confidence intervals over seeds.

A cell is the runs of one configuration, which differ only in their seeds. A summary is a table
with one row for each cell, as `over_seeds` returns.

A CSV file's `std_` column has the population standard deviation, as in the papers' files. Whatever
is shown to a reader has the sample standard deviation.
"""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import stats

if TYPE_CHECKING:
    from pandas.core.groupby import DataFrameGroupBy, SeriesGroupBy

LEVEL = 0.95
TAIL = (1 - LEVEL) / 2
RESAMPLES = 2000
# The `ddof` of each kind of standard deviation.
POPULATION, SAMPLE = 0, 1

Floats = NDArray[np.float64]


def by_cell(runs: pd.DataFrame, cell: Sequence[str]) -> "DataFrameGroupBy[Any, Any]":
    """Group a table of runs by the columns `cell`, sorted. An empty `cell` gives one group."""
    # A parameter is empty in the runs on which it has no effect, and those still form a cell.
    return runs.groupby(list(cell), dropna=False) if cell else runs.groupby(lambda _: 0)


class Moments(NamedTuple):
    """The mean, standard deviation and counts of runs' values.

    Each field is a number, or a Series with one number for each group if the values are grouped.
    """

    mean: Any
    std: Any
    n: Any
    """The number of runs that have a value."""
    n_runs: Any
    """The number of runs, with a value or without."""


def moments(values: "pd.Series[Any] | SeriesGroupBy[Any, Any]", ddof: int = SAMPLE) -> Moments:
    """Return the mean and standard deviation of runs' values, leaving out the missing ones."""
    n_runs = len(values) if isinstance(values, pd.Series) else values.size()
    return Moments(values.mean(), values.std(ddof=ddof), values.count(), n_runs)


def over_seeds(
    runs: pd.DataFrame, cell: Sequence[str], *metrics: str, ddof: int = POPULATION
) -> pd.DataFrame:
    """Average the metrics over the runs that agree in the columns `cell`.

    Return a row for each group, with `mean_METRIC`, `std_METRIC`, `n_runs` and `n_METRIC`. A run
    with no value for a metric counts in `n_runs`, and not in that metric's columns.
    """
    groups, columns = by_cell(runs, cell), {}
    by_metric = {metric: moments(groups[metric], ddof) for metric in metrics}
    for metric in metrics:
        columns[f"mean_{metric}"] = by_metric[metric].mean
        columns[f"std_{metric}"] = by_metric[metric].std
    columns["n_runs"] = groups.size()
    for metric in metrics:
        is_taken = f"n_{metric}" in (*columns, *cell)
        columns[f"n_metric_{metric}" if is_taken else f"n_{metric}"] = by_metric[metric].n
    return pd.DataFrame(columns).reset_index(drop=not cell)


def count_column(summary: pd.DataFrame, metric: str) -> str:
    """Return the name of the column that says how many runs are in the metric's mean."""
    return next(name for name in (f"n_metric_{metric}", f"n_{metric}", "n_runs") if name in summary)


def partial_counts(summary: pd.DataFrame, metric: str) -> "pd.Series[str]":
    """Return for each row a text such as `2 of 3 runs` if its mean lacks runs, and else ""."""
    counts, totals = summary[count_column(summary, metric)], summary["n_runs"]
    pairs = zip(counts, totals, strict=True)
    texts = [f"{count} of {total} runs" if 0 < count < total else "" for count, total in pairs]
    return pd.Series(texts, index=summary.index, dtype=object)


def sample_std(summary: pd.DataFrame, metric: str) -> "pd.Series[float]":
    """Return each row's sample standard deviation, computed from its population `std_` column.

    A row with only one run gets NaN.
    """
    counts = summary[count_column(summary, metric)].astype(float)
    return summary[f"std_{metric}"].astype(float) * (counts / (counts - 1).where(counts > 1)) ** 0.5


def plus_minus(std: float, form: str) -> str:
    """Format a standard deviation to follow a mean, as in ` ± 0.02`. NaN gives an empty text."""
    return "" if math.isnan(std) else f" ± {std:{form}}"


def std_bar(values: Iterable[float]) -> tuple[float, float]:
    """Return the mean minus and plus one standard deviation, for seaborn's `errorbar`."""
    mean, std, _, _ = moments(pd.Series(list(values)))
    return mean - std, mean + std


def mean_interval(means: ArrayLike, stds: ArrayLike, counts: ArrayLike) -> tuple[Floats, Floats]:
    """Return the two ends of each mean's 95 % t-interval, or NaN where there is only one seed.

    `stds` are population standard deviations. If the seeds' scores are not normally distributed,
    the interval covers the true mean less often than 95 % of the time.
    """
    freedom = np.where(np.greater(counts, 1), np.subtract(counts, 1), np.nan)
    margin = stats.t.isf(TAIL, freedom) * np.divide(stds, np.sqrt(freedom))
    return np.subtract(means, margin), np.add(means, margin)


def share_interval(passing: ArrayLike, counts: ArrayLike) -> tuple[Floats, Floats]:
    """Return the 95 % Clopper-Pearson interval of each share of passing seeds."""
    passed, failed = np.asarray(passing, dtype=float), np.subtract(counts, passing)
    low, high = stats.beta.ppf(TAIL, passed, failed + 1), stats.beta.isf(TAIL, passed + 1, failed)
    return np.nan_to_num(low, nan=0.0), np.nan_to_num(high, nan=1.0)


def mean_intervals(runs: pd.DataFrame, cell: Sequence[str], *metrics: str) -> pd.DataFrame:
    """Return each metric's mean and 95 % interval, over the runs that agree in the columns `cell`.

    The columns are `n_runs`, `mean_METRIC`, `low_METRIC`, `high_METRIC` and `n_METRIC`.
    """
    summary = over_seeds(runs, cell, *metrics)
    columns = {name: summary[name] for name in (*cell, "n_runs")}
    for metric in metrics:
        mean, counted = summary[f"mean_{metric}"].astype(float), count_column(summary, metric)
        low, high = mean_interval(mean, summary[f"std_{metric}"].astype(float), summary[counted])
        columns |= {f"mean_{metric}": mean, f"low_{metric}": pd.Series(low)}
        columns |= {f"high_{metric}": pd.Series(high), counted: summary[counted]}
    return pd.DataFrame(columns)


def resampled_means(scores: Sequence[float]) -> Floats:
    """Return bootstrap samples of the mean over seeds, spread out to match the t-interval.

    With three seeds, a plain bootstrap would be nearly three times too narrow. The random generator
    is seeded from the scores, so that the result does not depend on other configurations.
    """
    values, count = np.sort(scores).astype(float), len(scores)
    if not values[0] < values[-1]:
        return np.full(RESAMPLES, values[-1])
    rng = np.random.default_rng(values.view(np.uint64))
    drawn = stats.bootstrap(
        (values,), np.mean, n_resamples=RESAMPLES, method="percentile", rng=rng
    ).bootstrap_distribution
    widening = math.sqrt(count / (count - 1)) * stats.t.isf(TAIL, count - 1) / stats.norm.isf(TAIL)
    return np.asarray(values.mean() + widening * (drawn - values.mean()))
