"""Statistics over seeds. The spread is the population standard deviation, as published."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from lengen_hpc.sweep.search import DECIMALS, is_uncertain

if TYPE_CHECKING:
    from pandas.core.groupby import DataFrameGroupBy

LEVEL = 0.95
TAIL = (1 - LEVEL) / 2
RESAMPLES = 2000

Floats = NDArray[np.float64]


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


def mean_interval(means: ArrayLike, spreads: ArrayLike, counts: ArrayLike) -> tuple[Floats, Floats]:
    """Student's, from population standard deviations. One seed gives none."""
    freedom = np.where(np.greater(counts, 1), np.subtract(counts, 1), np.nan)
    margin = stats.t.isf(TAIL, freedom) * np.divide(spreads, np.sqrt(freedom))
    return np.subtract(means, margin), np.add(means, margin)


def share_interval(passing: ArrayLike, counts: ArrayLike) -> tuple[Floats, Floats]:
    """Clopper and Pearson's, which holds however the scores are distributed."""
    passed, failed = np.asarray(passing, dtype=float), np.subtract(counts, passing)
    low, high = stats.beta.ppf(TAIL, passed, failed + 1), stats.beta.isf(TAIL, passed + 1, failed)
    return np.nan_to_num(low, nan=0.0), np.nan_to_num(high, nan=1.0)


def resampled_means(scores: Sequence[float]) -> Floats:
    """A bootstrap over seeds, widened to the spread of Student's interval.

    Of three seeds, a plain one would be nearly three times too narrow. It is seeded by the scores,
    so that cells are resampled independently, and none changes when another gets more runs.
    """
    values, count = np.sort(scores).astype(float), len(scores)
    if values[0] == values[-1]:
        return np.full(RESAMPLES, values[0])
    chance = np.random.default_rng(values.view(np.uint64))
    drawn = stats.bootstrap(
        (values,), np.mean, n_resamples=RESAMPLES, method="percentile", rng=chance
    ).bootstrap_distribution
    widening = math.sqrt(count / (count - 1)) * stats.t.isf(TAIL, count - 1) / stats.norm.isf(TAIL)
    return np.asarray(values.mean() + widening * (drawn - values.mean()))


class Sureness(NamedTuple):
    """Of the smallest value that passes. Infinity stands for none."""

    answer: float
    confidence: float | None
    """The share of resamples with that answer; None if it rests on a lone seed that is close."""
    lowest: float
    highest: float
    """95 % of the resamples give an answer between these two."""
    doubts: dict[float, float]
    """For each value, the share of resamples in which its cell alone changes the answer."""


def sureness(scores: Mapping[float, Sequence[float]], threshold: float) -> Sureness:
    values = sorted(scores)
    does_pass = np.round([np.mean(scores[value]) for value in values], DECIMALS) >= threshold
    would_pass = (
        np.round([resampled_means(scores[value]) for value in values], DECIMALS) >= threshold
    )
    answer = np.where(does_pass, values, math.inf).min()
    answers = np.where(would_pass.T, values, math.inf).min(axis=1)

    flips = (does_pass != would_pass.T).mean(axis=0)
    doubts = {
        value: float(flip) for value, flip in zip(values, flips, strict=True) if value <= answer
    }
    lone = [v for v in doubts if len(scores[v]) == 1 and is_uncertain(scores[v], threshold)]
    lowest, highest = np.quantile(answers, [TAIL, 1 - TAIL], method="inverted_cdf")
    return Sureness(
        answer=float(answer),
        confidence=None if lone else float((answers == answer).mean()),
        lowest=float(lowest),
        highest=float(highest),
        # One seed cannot be resampled, and is as doubtful as a cell can be.
        doubts=doubts | dict.fromkeys(lone, 0.5),
    )
