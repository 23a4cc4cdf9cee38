"""The tables, findings and figures of a study that makes none of its own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from lengen_hpc.formatting import count, first_few, format_value, listed
from lengen_hpc.report.by_length import LengthReport
from lengen_hpc.report.layout import MAX_SERIES, Groups, by_importance, narrowed, setting_across
from lengen_hpc.report.runs import (
    NO_EFFECT,
    ONLY_CONFIGURATION,
    Runs,
    is_numeric,
    labels,
    mixes,
    not_following,
)
from lengen_hpc.report.statistics import (
    count_column,
    mean_intervals,
    over_seeds,
    partial_counts,
    plus_minus,
    sample_std,
)
from lengen_hpc.sweep.study import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from lengen_hpc.report.figures.plots import PaperFigure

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
    names = pd.Series(labels(summary, runs.distinguishing))
    for metric in runs.metrics[:MAX_PANELS]:
        mean, stds = f"mean_{metric}", sample_std(summary, metric)
        partial, ranked = partial_counts(summary, metric), summary[mean].dropna().sort_values()
        described = names.where(partial == "", names + ", " + partial if runs.settings else partial)
        texts = [
            f"{ranked[row]:.4g}{plus_minus(stds[row], '.2g')} ({described[row]})"
            for row in ranked.index
        ]
        if len(texts) > 1:
            yield Finding(f"The mean of {metric} goes from {texts[0]} to {texts[-1]}.")
        elif texts:
            yield Finding(f"The mean of {metric} is {texts[0]}.")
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
    from lengen_hpc.report.training_curves import training_curves

    if not runs.by_length.empty:
        yield from LengthReport(runs).readable_figures()
    shown, remark = narrowed(runs, runs.metrics[:MAX_PANELS], _colours)
    summary = _summary_figure(shown)
    summary.caption = f"{summary.caption} {remark}".strip()
    yield "summary", summary
    if names := list(runs.log(0).columns[:MAX_PANELS]):
        yield "training", training_curves(runs, names)


def _colours(runs: Runs) -> Groups:
    across = [name for name in [_setting_across(runs)] if name]
    return [(not_following(runs.table, runs.settings, across), MAX_SERIES)]


def _summary_figure(runs: Runs) -> PaperFigure:
    """Draw a panel a metric, with one setting along x and a line for each mix of the others."""
    from lengen_hpc.report.figures import plots
    from lengen_hpc.report.figures.chart import Chart

    summary, across = summarize(runs), _setting_across(runs)
    values = summary[across].astype(object) if across else pd.Series(ONLY_CONFIGURATION, [0])
    ordered = values.drop_duplicates()
    if across and is_numeric(summary[across]):
        ordered = ordered.sort_values()
    xs = pd.Index(ordered).get_indexer(pd.Index(values))
    ((hue, _),) = _colours(runs)
    series = labels(summary, hue)
    points = pd.DataFrame({"x": xs, "series": series}).sort_values("x")
    styles = plots.series_styles(series)

    metrics = runs.metrics[:MAX_PANELS]
    figure, panels = plots.panel_figure(
        pd.DataFrame({"panel": metrics}),
        across or "",
        "Mean ± std over seeds",
        "metrics",
        share_y=False,
    )
    for (axes, _), metric in zip(panels, metrics, strict=True):
        for label, line in points.groupby("series", sort=False):
            cells = summary.loc[line.index]
            means, stds = cells[f"mean_{metric}"].astype(float), sample_std(cells, metric)
            style, partial = styles[str(label)], partial_counts(cells, metric)
            axes.errorbar(line["x"], means, stds, capsize=2, **style)
            plots.label_points(axes, line["x"], means, partial, style["color"])
        plots.mark_categories(axes, [NO_EFFECT if pd.isna(it) else _tick(it) for it in ordered])
    plots.add_series_legend(figure, styles)

    against = (f" against {across}" if across else "") + (f", by {listed(hue)}" if hue else "")
    figure.caption = f"Each metric{against}: the mean over seeds, ± one standard deviation."
    if len(runs.metrics) > MAX_PANELS:
        figure.caption += f" These are the first {MAX_PANELS} of {len(runs.metrics)} metrics."
    if metrics:
        figure.similar = Chart(x=across, y=metrics[0], hue=hue).command(runs.sweep.name, runs.where)
    return figure


def _setting_across(runs: Runs) -> str | None:
    """Choose the setting for the x axis. If the others are too many, it is one that matters."""
    names = runs.distinguishing
    usual = setting_across(runs.table, names)
    if mixes(runs.table, [name for name in names if name != usual]) <= MAX_SERIES:
        return usual
    return setting_across(runs.table, by_importance(runs.table, names, runs.metrics)[:2])


def _tick(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else format_value(value)
