"""Drawing means over seeds, with their spread and the single seeds, along any x axis.

A table of points has the columns `panel`, `series`, `run`, `length` (the x position) and `value`.
A series is one coloured line of a panel.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from lengen_hpc.formatting import consecutive
from lengen_hpc.report.figures import plots
from lengen_hpc.report.figures.plots import GUIDE, SCORE_LIMITS, TRAINED, PaperFigure
from lengen_hpc.report.statistics import SAMPLE, over_seeds, partial_counts

# With more runs than this in a panel, a line for each run would hide the means.
FEW_RUNS = 100
MARKERS_PER_LINE = 8
MOST_MARKED_POINTS = 50
MOST_COUNTS_PER_LINE = 3
# The share of a category's width over which its series are spread.
DODGE = 0.6
# The share of a panel's height that the bars of the training lengths take together.
BARS_HEIGHT = 0.04

Styles = Mapping[str, Mapping[str, Any]]


class XAxis(NamedTuple):
    """How to draw a figure's x axis."""

    label: str
    is_log: bool = False
    has_gaps: bool = False
    """Whether a line is broken at the whole numbers that have no point."""
    is_parameter: bool = False
    """Whether the axis is a swept parameter, with a tick at each value if there are few."""
    categories: Sequence[str] = ()
    """For a categorical axis, the names of the positions 0, 1, 2, ..., which no line joins."""
    is_step: bool = False


def curve_figure(
    points: pd.DataFrame,
    x: XAxis,
    y_label: str,
    styles: Styles,
    *,
    is_score: bool = False,
    threshold: float | None = None,
    trained: pd.DataFrame | None = None,
    places: Mapping[str, tuple[int, int]] | None = None,
    share_y: bool = True,
    log_y: bool = False,
) -> PaperFigure:
    """Draw each series' mean and standard deviation along x, with one subplot for each `panel`.

    `is_score` fixes the y axis at 0 to 1. `trained` has the training lengths to shade, in the
    columns `panel`, `series` and `lengths`. `places` has each panel's row and column.
    """
    rows = points if points["value"].notna().any() else points.head(0)
    figure, panels = plots.panel_figure(
        rows, x.label, y_label, "scores by length", share_y=share_y, places=places
    )
    shows_runs = shows_single_runs(rows)
    for axes in figure.axes:
        axes.set_autoscale_on(False)  # Otherwise each band would rescale every panel.
    for axes, panel in panels:
        for label, line in panel.groupby("series", sort=False, observed=True):
            if x.categories:
                shift = DODGE * ((list(styles).index(str(label)) + 0.5) / len(styles) - 0.5)
                _draw_points(axes, line, styles[str(label)], shift, shows_runs)
            else:
                _draw_line(axes, line, styles[str(label)], x.has_gaps and not x.is_log, shows_runs)
        if trained is not None:
            _shade(axes, trained[trained["panel"] == panel["panel"].iloc[0]], styles)
        if threshold is not None:
            axes.axhline(threshold, **GUIDE)
        _mark_x(axes, x, points["length"])
    for axes in figure.axes:
        if log_y:
            plots.log_scale_y(axes)
        axes.autoscale()
        if x.categories:
            axes.set_xlim(-0.5, len(x.categories) - 0.5)
        if is_score:
            axes.set_ylim(SCORE_LIMITS)
    is_shaded = trained is not None and not trained.empty
    guides: list[Artist] = [Patch(label="Trained on", **TRAINED)] if is_shaded else []
    if threshold is not None:
        guides.append(Line2D([], [], label=str(threshold), **GUIDE))
    plots.add_series_legend(figure, styles, *guides)
    return figure


def shows_single_runs(points: pd.DataFrame) -> bool:
    """Return whether every panel has few enough runs to draw a faint line for each."""
    lines = points[["panel", "series", "run"]].drop_duplicates()
    return bool((lines["panel"].value_counts() <= FEW_RUNS).all())


def _draw_line(
    axes: Axes, line: pd.DataFrame, style: Mapping[str, Any], has_gaps: bool, shows_runs: bool
) -> None:
    cells = _means(axes, line, style, 0)
    lengths = pd.Index(cells["length"])
    if has_gaps:
        lengths = pd.RangeIndex(lengths[0], lengths[-1] + 1)
    curve = cells.set_index("length").reindex(lengths)
    mean, std = curve["mean_value"], curve["std_value"]
    every = 1 if len(cells) <= MOST_MARKED_POINTS else len(cells) // MARKERS_PER_LINE
    axes.plot(mean, markevery=every, **style)
    axes.fill_between(lengths, mean - std, mean + std, color=style["color"], alpha=0.15, lw=0)
    # A band needs two neighbours, so a point whose neighbours have no band gets a bar.
    alone = std.notna() & std.shift(1).isna() & std.shift(-1).isna()
    if alone.any():
        ends = (mean - std)[alone].to_numpy(), (mean + std)[alone].to_numpy()
        axes.vlines(lengths[alone.to_numpy()], *ends, color=style["color"], alpha=0.15, lw=6)
    if shows_runs and line["run"].nunique() > 1:
        by_run = line.groupby(["length", "run"])["value"].mean().unstack().reindex(lengths)
        runs = [np.column_stack([lengths, run]) for run in by_run.to_numpy().T]
        runs = runs if has_gaps else [run[~np.isnan(run[:, 1])] for run in runs]
        axes.add_collection(LineCollection(runs, colors=style["color"], lw=0.5, alpha=0.4))
        if not (dots := line[line["length"].isin(lengths[alone.to_numpy()])]).empty:
            axes.scatter(dots["length"], dots["value"], s=6, color=style["color"], alpha=0.4)


def _draw_points(
    axes: Axes, line: pd.DataFrame, style: Mapping[str, Any], shift: float, shows_runs: bool
) -> None:
    cells = _means(axes, line, style, shift)
    xs, means, stds = cells["length"] + shift, cells["mean_value"], cells["std_value"]
    axes.errorbar(xs, means, stds, linestyle="none", capsize=2, **style)
    if shows_runs:
        axes.scatter(line["length"] + shift, line["value"], s=6, color=style["color"], alpha=0.4)


def _means(axes: Axes, line: pd.DataFrame, style: Mapping[str, Any], shift: float) -> pd.DataFrame:
    """Return a series' mean at each x, and write `2 of 3 runs` beside a mean that lacks a run."""
    cells = over_seeds(line, ["length"], "value", ddof=SAMPLE)
    counts = partial_counts(cells.assign(n_runs=cells["n_runs"].max()), "value")
    # Once for each stretch of points that lack the same number of runs.
    shown = cells[(counts != counts.shift()) & (counts != "")].head(MOST_COUNTS_PER_LINE)
    xs, means = shown["length"] + shift, shown["mean_value"]
    plots.label_points(axes, xs, means, counts[shown.index], style["color"])
    return cells


def _shade(axes: Axes, runs: pd.DataFrame, styles: Styles) -> None:
    """Shade the lengths that all the runs of a panel were trained on.

    If the panel's series have different training lengths, also draw a coloured bar for each series.
    """
    if runs.empty:
        return
    distinct = [set(chain(*ranges)) for ranges in runs["lengths"].unique()]
    shared = consecutive(set.intersection(*distinct))
    for lengths in shared:
        axes.axvspan(lengths[0], lengths[-1], **TRAINED)
    if len(distinct) > 1:
        bars = runs.drop_duplicates(["series", "lengths"]).sort_values("series")
        for rank, (label, ranges) in enumerate(zip(bars["series"], bars["lengths"], strict=True)):
            low, high = BARS_HEIGHT * rank / len(bars), BARS_HEIGHT * (rank + 1) / len(bars)
            colour = {"color": styles[label]["color"], "linewidth": 0}
            for ends in ((lengths[0] - 0.4, lengths[-1] + 0.4) for lengths in ranges):
                axes.axvspan(*ends, low, high, **colour)
                if not shared:
                    axes.axvspan(*ends, alpha=0.12, zorder=0, **colour)


def _mark_x(axes: Axes, x: XAxis, positions: pd.Series) -> None:
    if x.categories:
        plots.mark_categories(axes, x.categories)
    elif x.is_log:
        plots.mark_powers(axes, positions)
    elif x.is_step:
        plots.mark_steps(axes)
    elif x.is_parameter and positions.nunique() <= plots.MOST_NUMBERED_TICKS:
        ticks = sorted(set(positions))
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    else:
        is_whole = bool((positions % 1 == 0).all())
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 4, 5, 10], integer=is_whole))
