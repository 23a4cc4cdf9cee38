"""The tables, findings and figures of a study that makes none of its own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from lengen_hpc.formatting import count, first_few
from lengen_hpc.report.length_report import LengthReport
from lengen_hpc.report.measurements import is_lower_bound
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
from lengen_hpc.report.tables.rendering import AT_LEAST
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
    """Yield each metric's range, without a ranking: only the study knows which way is better."""
    summary = summarize(runs)
    names = pd.Series(runs.labels.rows(summary, runs.distinguishing))
    for metric in runs.metrics[:MAX_PANELS]:
        mean, stds = f"mean_{metric}", sample_std(summary, metric)
        partial, ranked = partial_counts(summary, metric), summary[mean].dropna().sort_values()
        described = names.where(partial == "", names + ", " + partial if runs.settings else partial)
        cells = by_cell(runs.table.assign(_open=is_lower_bound(runs, metric)), runs.settings)
        signs = [f"{AT_LEAST} " if found else "" for found in cells["_open"].any()]
        texts = [
            f"{signs[row]}{ranked[row]:.4g}{plus_minus(stds[row], '.2g')} ({described[row]})"
            for row in ranked.index
        ]
        if len(texts) > 1:
            yield Finding(
                f"The mean of {runs.labels.name(metric)} goes from {texts[0]} to {texts[-1]}."
            )
        elif texts:
            yield Finding(f"The mean of {runs.labels.name(metric)} is {texts[0]}.")
        if (partial != "").any():
            yield Finding(
                f"Runs that diverged or gave no {metric} are left out of its mean, which may "
                f"make it look better than it is ({first_few(described[partial != ''])})."
            )
        if texts and (is_empty := summary[mean].isna()).any():
            yield Finding(f"No run gave a value of {metric} for {first_few(names[is_empty])}.")
    counts = summary[["n_runs", *(count_column(summary, metric) for metric in runs.metrics)]]
    if (fewest := int(counts[counts > 0].min().min())) < ENOUGH_SEEDS:
        yield Finding(
            "± is the sample standard deviation over seeds. "
            * (int(counts.max().max()) > 1)
            + f"Some configurations have only {count(fewest, 'seed')}, so a small difference may "
            "be noise; see intervals.csv."
        )


def figures(runs: Runs) -> Iterator[tuple[str, Figure]]:
    from lengen_hpc.report.figures.standard import summary_figure, training_figure

    if not runs.by_length.empty:
        yield "by_length", LengthReport(runs).readable().length_figure()
    summary = summary_figure(runs, runs.metrics[:MAX_PANELS])
    if len(runs.metrics) > MAX_PANELS:
        summary.caption += f" These are the first {MAX_PANELS} of {len(runs.metrics)} metrics."
    yield "summary", summary
    yield "training", training_figure(runs, list(runs.log(0).columns[:MAX_PANELS]))
