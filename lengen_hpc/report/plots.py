"""What all figures share: a paper's style, panels, legends, and curves by length or step."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogFormatter, MaxNLocator

from lengen_hpc.report.runs import Runs, labels
from lengen_hpc.report.statistics import over_seeds, partial_counts

PALETTE = sns.color_palette("colorblind")
MARKERS = "os^Dv<>PX"
GUIDE: dict[str, Any] = {"color": "0.35", "linewidth": 0.8, "linestyle": ":", "zorder": 1}
TRAINED: dict[str, Any] = {"color": "0.88", "linewidth": 3, "zorder": 0}
SCORE_LIMITS = (-0.05, 1.05)
CHARACTERS_AN_INCH = 14
MAX_CELLS_WITH_NUMBERS = 8
PANEL_INCHES = (3.3, 2.3)
SINGLE_PANEL_INCHES = (4.8, 3.2)
SETTINGS: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titley": 1.0,  # Placing each title automatically is slow.
    "figure.constrained_layout.wspace": 0.05,
    "figure.labelsize": 10,
    "grid.color": "0.9",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "savefig.dpi": 300,
    "text.parse_math": False,  # A $ in a user's value is a $.
}
# The most runs in a figure of training curves.
MAX_RUNS = 600
# With more than these in a panel, a line for each run would hide the means.
FEW_SERIES, FEW_RUNS = 4, 50
MARKERS_PER_LINE = 8


@contextmanager
def paper_style() -> Iterator[None]:
    """Apply the report's style. Figures must be both drawn and saved within this context."""
    style: dict[Any, Any] = {**sns.axes_style("whitegrid"), **sns.plotting_context("paper")}
    with matplotlib.rc_context(style | SETTINGS):
        yield


def panel_figure(
    rows: pd.DataFrame, x_label: str, y_label: str, wanted: str, *, share_y: bool = True
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """Make a figure with a panel for each title in the column `panel`, and give each its rows.

    With no rows, the figure says that the sweep has none of what is `wanted`.
    """
    if rows.empty:
        figure = Figure(figsize=(SINGLE_PANEL_INCHES[0], 1))
        figure.text(0.5, 0.5, f"This sweep has no {wanted}.", ha="center", va="center")
        return figure, []

    groups = list(rows.groupby("panel", sort=False))
    columns = 1 if len(groups) == 1 else 2 * math.ceil(math.sqrt(len(groups)) / 3)
    lines = math.ceil(len(groups) / columns)
    width, height = SINGLE_PANEL_INCHES if len(groups) == 1 else PANEL_INCHES
    figure = Figure(figsize=(width * columns, height * lines + 0.5), layout="constrained")
    panels: list[tuple[Axes, pd.DataFrame]] = []
    for index, (title, group) in enumerate(groups):
        first = panels[0][0] if panels else None
        axes = figure.add_subplot(
            lines, columns, index + 1, sharex=first, sharey=first if share_y else None
        )
        # The figure carries the labels; hidden ones keep seaborn from showing its own.
        axes.set_xlabel(x_label, visible=False)
        axes.set_ylabel(y_label, visible=False)
        axes.set_title(_wrapped(str(title), width))
        axes.tick_params(labelleft=index % columns == 0 or not share_y)
        panels.append((axes, group))
    figure.supxlabel(x_label)
    figure.supylabel(y_label)
    return figure, panels


def add_legend(figure: Figure, handles: Sequence[Artist]) -> None:
    """Add one legend above all the panels, where it covers no data."""
    if figure.axes and handles:
        # A handle is about as wide as five characters.
        widest = 5 + max(len(str(handle.get_label())) for handle in handles)
        total = sum(5 + len(str(handle.get_label())) for handle in handles)
        room = int(figure.get_figwidth() * CHARACTERS_AN_INCH)
        columns = len(handles) if total <= room else max(1, room // widest)
        more_lines = math.ceil(len(handles) / columns) - 1
        figure.set_figheight(figure.get_figheight() + 0.2 * more_lines)
        figure.legend(
            handles=handles,
            loc="outside upper center",
            ncols=columns,
            columnspacing=1.2,
            handletextpad=0.5,
        )


def series_styles(labels: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return a colour and a marker for each label."""
    # The two lists differ in length, so that few pairs repeat.
    return {
        label: {"color": PALETTE[index % len(PALETTE)], "marker": MARKERS[index % len(MARKERS)]}
        for index, label in enumerate(dict.fromkeys(labels))
    }


def ordered_styles(labels: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return colours from dark to light, for labels that have an order."""
    distinct = list(dict.fromkeys(labels))
    pairs = zip(distinct, sns.color_palette("viridis", len(distinct)), strict=True)
    return {label: {"color": colour, "marker": "."} for label, colour in pairs}


def add_series_legend(
    figure: Figure, styles: Mapping[str, Mapping[str, Any]], *guides: Artist
) -> None:
    """Add a legend of the series, if there are several, and of these other artists."""
    lines = [Line2D([], [], label=label, **styles[label]) for label in styles]
    add_legend(figure, [*lines, *guides] if len(lines) > 1 else guides)


def label_points(
    axes: Axes, xs: Iterable[float], ys: Iterable[float], texts: Iterable[str], colour: Any
) -> None:
    """Write each text that is not empty above its point."""
    for x, y, text in zip(xs, ys, texts, strict=True):
        if text:
            offset: dict[str, Any] = {"xytext": (0, 4), "textcoords": "offset points"}
            axes.annotate(text, (x, y), color=colour, fontsize="small", ha="center", **offset)


def mark_powers(axes: Axes, lengths: Iterable[int]) -> None:
    """Make the x axis logarithmic, with a tick at each of these lengths."""
    ticks = sorted(set(lengths))
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.set_xticks([], minor=True)


def log_scale_y(axes: Axes) -> None:
    """Make the y axis logarithmic, with plain numbers: the report's style shows math as text."""
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(LogFormatter())
    axes.yaxis.set_minor_formatter(LogFormatter())


def draw_curves(
    axes: Axes,
    points: pd.DataFrame,
    styles: Mapping[str, Mapping[str, Any]],
    *,
    bridge_gaps: bool = True,
) -> None:
    """Draw each series' mean over runs, a band of one std, and faint lines for the runs if few.

    `points` has the columns `series`, `run`, `length` and `value`. Without `bridge_gaps`, a line is
    broken at the lengths that have no point.
    """
    is_crowded = points["series"].nunique() > FEW_SERIES or points["run"].nunique() > FEW_RUNS
    for label, line in points.groupby("series", sort=False):
        style, cells = styles[str(label)], over_seeds(line, ["length"], "value")
        lengths = pd.Index(cells["length"])
        if not bridge_gaps:
            lengths = pd.RangeIndex(lengths[0], lengths[-1] + 1)
        curve = cells.set_index("length").reindex(lengths)
        mean, std = curve["mean_value"], curve["std_value"]
        axes.plot(
            mean, markevery=1 if len(cells) <= 50 else len(cells) // MARKERS_PER_LINE, **style
        )
        axes.fill_between(lengths, mean - std, mean + std, color=style["color"], alpha=0.15, lw=0)
        if not is_crowded and line["run"].nunique() > 1:
            by_run = line.pivot(index="length", columns="run", values="value")
            runs = [np.column_stack([lengths, run]) for run in by_run.reindex(lengths).to_numpy().T]
            axes.add_collection(LineCollection(runs, colors=style["color"], lw=0.5, alpha=0.4))
        # Once for each stretch of points that lack the same number of runs.
        counts = partial_counts(cells, "value")
        counts = counts.where(counts != counts.shift(), "")
        label_points(axes, cells["length"], cells["mean_value"], counts, style["color"])


def length_figure(
    points: pd.DataFrame,
    x_label: str,
    y_label: str,
    styles: Mapping[str, Mapping[str, Any]],
    *,
    log_lengths: bool,
    threshold: float | None = None,
    trained: Mapping[str, range] = {},
    share_y: bool = True,
    bridge_gaps: bool = False,
) -> Figure:
    """Draw scores against length: `draw_curves` in a panel for each title in the column `panel`.

    `threshold` is for scores from 0 to 1. `trained` has the lengths to shade, by panel.
    """
    rows = points if points["value"].notna().any() else points.head(0)
    figure, panels = panel_figure(rows, x_label, y_label, "scores by length", share_y=share_y)
    for axes in figure.axes:
        axes.set_autoscale_on(False)  # Otherwise each band would rescale every panel.
    for axes, panel in panels:
        draw_curves(axes, panel, styles, bridge_gaps=bridge_gaps or log_lengths)
        if lengths := trained.get(panel["panel"].iloc[0]):
            axes.axvspan(lengths[0], lengths[-1], **TRAINED)
        if threshold is not None:
            axes.axhline(threshold, **GUIDE)
        if log_lengths:
            mark_powers(axes, points["length"])
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 4, 5, 10], integer=True))
    for axes in figure.axes:
        axes.autoscale()
        if threshold is not None:
            axes.set_ylim(SCORE_LIMITS)
    guides: list[Artist] = [Patch(label="Trained on", **TRAINED)] if trained else []
    if threshold is not None:
        guides.append(Line2D([], [], label=str(threshold), **GUIDE))
    add_series_legend(figure, styles, *guides)
    return figure


def draw_heat_maps(
    figure: Figure, maps: Sequence[tuple[Axes, pd.DataFrame]], label: str, highest: float
) -> None:
    """Draw each table in its panel, all with the same rows, columns and colour scale from 0."""
    rows = sorted({row for _, table in maps for row in table.index})
    columns = sorted({column for _, table in maps for column in table.columns})
    is_small = max(len(rows), len(columns)) <= MAX_CELLS_WITH_NUMBERS
    for axes, table in maps:
        sns.heatmap(
            table.reindex(index=rows, columns=columns).astype(float),
            vmin=0,
            vmax=highest,
            cmap="viridis",
            annot=is_small,
            fmt=".3g",
            cbar=False,
            # seaborn would fit them to the panel as it is before the colour bar takes its room.
            xticklabels=math.ceil(len(columns) / MAX_CELLS_WITH_NUMBERS),
            rasterized=not is_small,
            ax=axes,
        )
        axes.grid(visible=False)
        axes.tick_params(rotation=0)
        axes.set(xlabel="", ylabel="")
    if maps:
        figure.colorbar(maps[0][0].collections[0], ax=figure.axes, label=label, shrink=0.8)


def _wrapped(title: str, inches: float) -> str:
    """Wrap a title to a panel's width, without breaking a `name = value` pair."""
    glued = (
        line.replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}") for line in title.split("\n")
    )
    width = int(inches * CHARACTERS_AN_INCH)
    lines = (
        textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False) for line in glued
    )
    return "\n".join(lines).replace("\N{NO-BREAK SPACE}", " ")


def training_curves(runs: Runs, names: Sequence[str], by: Sequence[str] | None = None) -> Figure:
    """Draw a panel for each of these logged numbers, with a line a run.

    The colours go by the columns `by`, by default all that tell configurations apart. Columns are
    dropped from the end until there are enough colours.
    """
    table = runs.table.iloc[:: 1 + len(runs.table) // MAX_RUNS]
    by = list(runs.distinguishing if by is None else by)
    while len(set(series := labels(table, by))) > len(PALETTE):
        by.pop()
    colours = dict(zip(dict.fromkeys(series), PALETTE, strict=False))
    logs = [runs.log(run).reindex(columns=list(names)) for run in table.index]
    logged = [name for name in names if any(log[name].notna().any() for log in logs)]

    rows = pd.DataFrame({"panel": logged})
    figure, panels = panel_figure(rows, "Step", "", "logs of training", share_y=False)
    for (axes, _), name in zip(panels, logged, strict=True):
        lines = [log[name].dropna().reset_index().to_numpy() for log in logs]
        shades = [colours[label] for label in series]
        axes.add_collection(LineCollection(lines, colors=shades, linewidths=0.8, alpha=0.7))
        # A run that logged only once has no line.
        ends = [(*line[-1], shade) for line, shade in zip(lines, shades, strict=True) if len(line)]
        steps, values, end_shades = zip(*ends, strict=True)
        axes.scatter(steps, values, s=6, c=end_shades)
    add_series_legend(figure, {label: {"color": colour} for label, colour in colours.items()})
    return figure
