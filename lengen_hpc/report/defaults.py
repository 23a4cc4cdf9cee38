"""The default tables, findings and figures, for a study that does not define its own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from lengen_hpc.formatting import count, first_few
from lengen_hpc.report.length_report import LengthReport
from lengen_hpc.report.lower_bounds import LowerBounds, capped_reaches
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.statistics import (
    by_cell,
    count_column,
    mean_intervals,
    over_seeds,
    partial_counts,
    plus_minus,
    sample_std,
)
from lengen_hpc.report.tables.rendering import with_bound_mark
from lengen_hpc.sweep.study import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure


MAX_PANELS = 12
ENOUGH_SEEDS = 5


def tables(runs: Runs) -> dict[str, pd.DataFrame]:
    intervals = mean_intervals(runs.table, runs.settings, *runs.metrics)
    return {"summary": summarize(runs), "intervals": intervals}


def summarize(runs: Runs) -> pd.DataFrame:
    return over_seeds(runs.table, runs.settings, *runs.metrics)


def findings(runs: Runs) -> Iterator[Finding]:
    """Yield each metric's lowest and highest mean, without calling either one the best."""
    summary = summarize(runs)
    names = pd.Series(runs.labels.rows(summary, runs.distinguishing))
    for metric in runs.metrics[:MAX_PANELS]:
        yield from _range_of_means(runs, summary, names, metric)
    counts = summary[["n_runs", *(count_column(summary, metric) for metric in runs.metrics)]]
    if (fewest := int(counts[counts > 0].min().min())) < ENOUGH_SEEDS:
        text = (
            f"Some configurations have only {count(fewest, 'seed')}, so a small difference may "
            "be noise; see intervals.csv."
        )
        if counts.max().max() > 1:
            text = f"± is the sample standard deviation over seeds. {text}"
        yield Finding(text)


def _range_of_means(
    runs: Runs, summary: pd.DataFrame, names: pd.Series[str], metric: str
) -> Iterator[Finding]:
    """Yield the lowest and highest mean of a metric, and warnings about runs that have no value.

    `summary` has a row for each configuration, and `names` has each row's label.
    """
    means, stds = summary[f"mean_{metric}"], sample_std(summary, metric)
    partial = partial_counts(summary, metric)
    described = names.where(partial == "", names + ", " + partial if runs.settings else partial)
    bounds = LowerBounds(capped_reaches(runs, metric), by_cell(runs.table, runs.settings).ngroup())
    ranked = means.dropna().sort_values()
    texts = [
        with_bound_mark(f"{mean:.4g}", bounds.marks_mean(row))
        + f"{plus_minus(stds.loc[row], '.2g')} ({described.loc[row]})"
        for row, mean in zip(ranked.index, ranked, strict=True)
    ]
    label = runs.labels.name(metric)
    if len(texts) > 1:
        yield Finding(f"The mean of {label} goes from {texts[0]} to {texts[-1]}.")
    elif texts:
        yield Finding(f"The mean of {label} is {texts[0]}.")
    if (partial != "").any():
        yield Finding(
            f"Runs that diverged or gave no {metric} are left out of its mean, so the "
            f"mean may look too good ({first_few(described[partial != ''])})."
        )
    if texts and means.isna().any():
        yield Finding(f"No run gave a value of {metric} for {first_few(names[means.isna()])}.")


def figures(runs: Runs) -> Iterator[tuple[str, Figure]]:
    from lengen_hpc.report.figures.standard import summary_figure, training_figure

    if not runs.by_length.empty:
        yield "by_length", LengthReport(runs).readable().length_figure()
    summary = summary_figure(runs, runs.metrics[:MAX_PANELS])
    if len(runs.metrics) > MAX_PANELS:
        summary.caption += f" These are the first {MAX_PANELS} of {len(runs.metrics)} metrics."
    yield "summary", summary
    yield "training", training_figure(runs, list(runs.log(0).columns[:MAX_PANELS]))
