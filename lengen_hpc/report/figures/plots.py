"""The code that all figures share: the print style, captions, panels, legends and axes."""

import io
import math
import re
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter, FixedLocator, LogFormatter, MaxNLocator

from lengen_hpc.formatting import around_math, as_mathtext
from lengen_hpc.report.runs import Runs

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
MOST_LOG_TICKS, MOST_NUMBERED_TICKS, MOST_NAMED_TICKS = 7, 12, 20
MOST_TICK_CHARACTERS = 24


@contextmanager
def paper_style() -> Iterator[None]:
    """Apply the report's style. Figures must be both drawn and saved within this context."""
    style: dict[Any, Any] = {**sns.axes_style("whitegrid"), **sns.plotting_context("paper")}
    with matplotlib.rc_context(style | SETTINGS):
        yield


class PaperFigure(Figure):
    """A matplotlib figure with a caption, which keeps the report's style wherever it is saved."""

    caption = ""
    remarks: Sequence[str] = ()
    """The caption's sentences on which runs were selected, chosen or averaged."""
    command: str | None = None
    """The `lengen plot` command that draws this figure, if there is one."""
    similar: str | None = None
    """A `lengen plot` command that draws a similar figure, if none draws exactly this one."""
    is_answer = False
    """Whether this is the main figure, which `report.html` shows first."""
    numbers: pd.DataFrame
    """For `lengen plot`: the means that are drawn."""
    runs: Runs
    """For `lengen plot`: the runs behind those means."""
    folder: Path
    stem: str
    """By default, `lengen plot` writes the figure to `folder/plots/stem.pdf` and `.png`."""

    def savefig(self, *args: Any, **options: Any) -> None:
        options.setdefault("bbox_inches", "tight")
        with paper_style():
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        """Return the figure as a PNG, so that a notebook can display it without pyplot."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=130)
        return buffer.getvalue()


def captioned(figure: PaperFigure, caption: str, similar: str | None = None) -> PaperFigure:
    figure.caption, figure.similar = caption, similar
    return figure


def typeset_math(figure: Figure, math: Collection[str]) -> None:
    """Render the given `$...$` formulas as math, wherever they occur in a finished figure."""
    if not math:
        return

    def typeset(text: Text) -> str:
        if not text.get_parse_math() and any(formula in text.get_text() for formula in math):
            escaped = partial(re.sub, r"\$", r"\\$")
            text.set_text(around_math(text.get_text(), math, escaped, as_mathtext))
            text.set_parse_math(True)
        return text.get_text()

    for axis in figure.findobj(Axis):
        # A tick takes its text from its axis at each drawing.
        if isinstance(axis.get_major_locator(), FixedLocator) and axis.get_ticklabels():
            axis.set_ticklabels(list(map(typeset, axis.get_ticklabels())))
    for text in figure.findobj(Text):
        typeset(text)


def add_footnote(figure: Figure, text: str) -> None:
    if text:
        lines = _filled(text, int(figure.get_figwidth() * 1.3 * CHARACTERS_AN_INCH))
        figure.text(0.01, 0, lines, va="top", fontsize="small", color="0.3", in_layout=True)


def panel_figure(
    rows: pd.DataFrame,
    x_label: str,
    y_label: str,
    wanted: str,
    *,
    share_y: bool = True,
    places: Mapping[str, tuple[int, int]] | None = None,
) -> tuple[PaperFigure, list[tuple[Axes, pd.DataFrame]]]:
    """Make a figure with a subplot for each title in the column `panel` of `rows`.

    Return the figure, and each subplot with its part of `rows`. `places` gives each title's row and
    column in the figure. Without `places`, the subplots fill row after row. If `rows` is empty, the
    figure only says "This sweep has no {wanted}".
    """
    if rows.empty:
        figure = PaperFigure(figsize=(SINGLE_PANEL_INCHES[0], 1))
        figure.text(0.5, 0.5, f"This sweep has no {wanted}.", ha="center", va="center")
        return figure, []

    groups = list(rows.groupby("panel", sort=False, observed=True))
    columns = 1 if len(groups) == 1 else 2 * math.ceil(math.sqrt(len(groups)) / 3)
    places = places or {
        str(title): divmod(index, columns) for index, (title, _) in enumerate(groups)
    }
    lines, columns = (1 + max(indices) for indices in zip(*places.values(), strict=True))
    width, height = SINGLE_PANEL_INCHES if len(groups) == 1 else PANEL_INCHES
    figure = PaperFigure(figsize=(width * columns, height * lines + 0.5), layout="constrained")
    panels: list[tuple[Axes, pd.DataFrame]] = []
    for title, group in groups:
        line, column = places[str(title)]
        first = panels[0][0] if panels else None
        axes = figure.add_subplot(
            lines,
            columns,
            line * columns + column + 1,
            sharex=first,
            sharey=first if share_y else None,
        )
        # The figure carries the labels; hidden ones keep seaborn from showing its own.
        axes.set_xlabel(x_label, visible=False)
        axes.set_ylabel(y_label, visible=False)
        axes.set_title(_wrapped(str(title), width))
        axes.tick_params(labelleft=column == 0 or not share_y)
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
    """Add a legend of the series and of the `guides`, such as the threshold line.

    A single series gets no entry.
    """
    lines = [Line2D([], [], label=label, **styles[label]) for label in styles]
    add_legend(figure, [*lines, *guides] if len(lines) > 1 else guides)


def label_points(
    axes: Axes, xs: Iterable[float], ys: Iterable[float], texts: Iterable[str], colour: Any
) -> None:
    """Write each text above its point (x, y), skipping the empty texts."""
    for x, y, text in zip(xs, ys, texts, strict=True):
        if text:
            offset: dict[str, Any] = {"xytext": (0, 4), "textcoords": "offset points"}
            axes.annotate(text, (x, y), color=colour, fontsize="small", ha="center", **offset)


def mark_powers(axes: Axes, values: Iterable[float]) -> None:
    """Make the x axis logarithmic, with a tick at each value unless the ticks would crowd."""
    first, *others = ordered = sorted(set(values))
    # The values of a random search may lie too close together for their labels.
    least_ratio, ticks = (ordered[-1] / first) ** (1 / MOST_LOG_TICKS), [first]
    for value in others:
        if value > least_ratio * ticks[-1]:
            ticks.append(value)
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, [f"{tick:.0f}" if tick >= 100 else f"{tick:.3g}" for tick in ticks])
    axes.set_xticks([], minor=True)


def mark_steps(axes: Axes) -> None:
    """Put ticks at whole training steps on the x axis, with 15k for 15,000 to save room."""
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def mark_categories(axes: Axes, names: Sequence[str]) -> None:
    """Label the x positions 0, 1, 2, ... with these names, skipping some if they are too many."""
    every = math.ceil(len(names) / MOST_NAMED_TICKS)
    most = MOST_TICK_CHARACTERS
    ticks = [
        name if len(name) <= most or "$" in name else f"...{name[3 - most :]}"
        for name in names[::every]
    ]
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    is_crowded = len(ticks) * (1 + max(map(len, ticks))) > 36
    axes.set_xticks(range(0, len(names), every), ticks, **slant if is_crowded else {})


def log_scale_y(axes: Axes) -> None:
    """Make the y axis logarithmic, with plain numbers as its tick labels."""
    # The default labels are mathtext, which the report's style would show as source text.
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(LogFormatter())
    axes.yaxis.set_minor_formatter(LogFormatter())


def draw_heat_maps(
    figure: Figure,
    maps: Sequence[tuple[Axes, pd.DataFrame]],
    label: str,
    highest: float,
    lowest: float = 0,
    tick_labels: tuple[Mapping[Any, str], Mapping[Any, str]] = ({}, {}),
) -> None:
    """Draw each table as a heat map in its panel, with one colour scale for all.

    `tick_labels` may give the text to show for each row's and each column's key.
    """
    rows = sorted({row for _, table in maps for row in table.index})
    columns = sorted({column for _, table in maps for column in table.columns})
    is_small = max(len(rows), len(columns)) <= MAX_CELLS_WITH_NUMBERS
    for axes, table in maps:
        sns.heatmap(
            table.reindex(index=rows, columns=columns)
            .rename(index=tick_labels[0], columns=tick_labels[1])
            .astype(float),
            vmin=lowest,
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
    return "\n".join(_filled(line, int(inches * CHARACTERS_AN_INCH)) for line in title.split("\n"))


def _filled(text: str, width: int) -> str:
    """Wrap a text, without breaking a `name = value` pair or a formula."""
    glue = "\N{NO-BREAK SPACE}"
    glued = re.sub(r" = |\$[^$]+\$", lambda match: match[0].replace(" ", glue), text)
    lines = textwrap.fill(glued, width, break_long_words=False, break_on_hyphens=False)
    return lines.replace(glue, " ")
