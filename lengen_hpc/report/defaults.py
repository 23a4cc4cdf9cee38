"""The tables, findings and figures of a study that makes none of its own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from lengen_hpc.formatting import count, first_few
from lengen_hpc.report.runs import ONLY_CONFIGURATION, Runs, labels
from lengen_hpc.report.statistics import count_column, mean_intervals, over_seeds, partial_counts
from lengen_hpc.sweep.study import Finding
from lengen_hpc.sweep.values import format_value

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
    names = pd.Series(labels(summary, runs.distinguishing))
    for metric in runs.metrics[:MAX_PANELS]:
        mean, std = f"mean_{metric}", f"std_{metric}"
        partial, ranked = partial_counts(summary, metric), summary[mean].dropna().sort_values()
        described = names.where(partial == "", names + ", " + partial if runs.settings else partial)
        texts = [
            f"{ranked[row]:.4g} ± {summary[std][row]:.2g} ({described[row]})"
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
            f"± is the standard deviation over seeds. Some configurations have only "
            f"{count(fewest, 'seed')}, so a small difference may be noise; see intervals.csv."
        )


def figures(runs: Runs) -> Iterator[tuple[str, Figure]]:
    from lengen_hpc.report.plots import training_curves

    yield "summary", _summary_figure(runs)
    if names := list(runs.log(0).columns[:MAX_PANELS]):
        yield "training", training_curves(runs, names)


def _summary_figure(runs: Runs) -> Figure:
    """Draw a panel a metric, with one setting along x and a line for each mix of the others."""
    from lengen_hpc.report.plots import (
        add_series_legend,
        label_points,
        panel_figure,
        series_styles,
    )

    summary, across = summarize(runs), _setting_across(runs)
    values = summary[across].astype(object) if across else pd.Series(ONLY_CONFIGURATION, [0])
    ordered = values.drop_duplicates()
    if across and _is_numeric(summary[across]):
        ordered = ordered.sort_values()
    xs = pd.Index(ordered).get_indexer(pd.Index(values))
    series = labels(summary, [name for name in runs.settings if name != across])
    points = pd.DataFrame({"x": xs, "series": series}).sort_values("x")
    styles = series_styles(series)

    metrics = pd.DataFrame({"panel": runs.metrics[:MAX_PANELS]})
    y_label = "Mean ± std over seeds"
    figure, panels = panel_figure(metrics, across or "", y_label, "metrics", share_y=False)
    for (axes, _), metric in zip(panels, metrics["panel"], strict=True):
        for label, line in points.groupby("series", sort=False):
            means, stds = (
                summary.loc[line.index, f"{kind}_{metric}"].astype(float)
                for kind in ("mean", "std")
            )
            style, partial = styles[str(label)], partial_counts(summary.loc[line.index], metric)
            axes.errorbar(line["x"], means, stds, capsize=2, **style)
            label_points(axes, line["x"], means, partial, style["color"])
        ticks = ["(none)" if pd.isna(value) else format_value(value) for value in ordered]
        axes.set_xticks(range(len(ticks)), ticks, rotation=45 * (len("".join(ticks)) > 30))
    add_series_legend(figure, styles)
    return figure


def _setting_across(runs: Runs) -> str | None:
    """Choose the setting for the x axis: a numeric one if possible, with the most values."""
    columns = {name: runs.table[name] for name in runs.settings}
    return max(columns, key=lambda n: (_is_numeric(columns[n]), columns[n].nunique()), default=None)


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"
