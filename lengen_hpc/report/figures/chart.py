"""`lengen plot`: a metric along the length, the step or a parameter, in colours and panels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import command_line, count, listed
from lengen_hpc.report.figures import plots
from lengen_hpc.report.figures.curves import XAxis, curve_figure, shows_single_runs
from lengen_hpc.report.figures.plots import PaperFigure
from lengen_hpc.report.layout import default_hue, setting_across
from lengen_hpc.report.runs import (
    NO_EFFECT,
    cell_numbers,
    is_numeric,
    labels,
    not_following,
    value_text,
)
from lengen_hpc.report.selection import Selection
from lengen_hpc.report.summary import Reduction, Summary, summarize

MAX_PANELS, MAX_SERIES = 48, 24
# Values that span this factor, as learning rates do, go on a logarithmic axis.
LOG_SPAN = 16


@dataclass(frozen=True, kw_only=True)
class Chart:
    """What to draw, in seaborn's words. What is left empty gets the obvious choice."""

    x: str | None = None
    y: str | None = None
    hue: Sequence[str] = ()
    col: Sequence[str] = ()
    row: Sequence[str] = ()
    reduction: Reduction = field(default_factory=Reduction)
    log_y: bool = False

    def command(self, sweep: str, where: Sequence[str] = ()) -> str:
        """Return the command that draws it, but for any reduction."""
        flags = {"x": self.x, "y": self.y}
        flags |= {name: ",".join(getattr(self, name)) for name in ("hue", "col", "row")}
        words = [word for name, it in flags.items() if it for word in (f"--{name}", it)]
        words += [word for condition in where for word in ("--where", condition)]
        return command_line("plot", sweep, words)


def draw_chart(selection: Selection, chart: Chart) -> PaperFigure:
    """Draw it, within `plots.paper_style`. The figure has its caption and its numbers."""
    x = chart.x or _obvious_x(selection, chart)
    if not (chart.hue or chart.col or chart.row):
        chart = _with_obvious_panels(selection, chart, x)
    summary = summarize(
        selection, chart.y, [*chart.row, *chart.col, *chart.hue, x], chart.reduction
    )
    chart, selection = replace(chart, x=x, y=summary.metric), summary.selection
    report, runs = selection.report, selection.table
    panels, series = _titles(runs, [*chart.row, *chart.col]), _titles(runs, chart.hue)
    _check_size(panels, series)

    axis, places = _x_axis(selection, x, summary.points[x])
    # A faint line joins the points of one seed, which along a parameter are several runs.
    apart = [n for n in (*selection.seeds, *chart.reduction.mean_over) if n in runs and n != x]
    of_runs = pd.DataFrame({"panel": panels, "series": series, "run": cell_numbers(runs, apart)})
    points = of_runs.loc[summary.points.index].assign(length=places, value=summary.values)
    points = points.reset_index(drop=True)
    trained = selection.trained_lengths() if x == selection.length else None

    is_score = selection.goal(summary.metric).sign == 1 and summary.values.max() <= 1
    is_judged = summary.metric in (report.metric, report.score) and not report.criterion.is_ratio
    label = report.metric_label.capitalize() if summary.metric == report.metric else summary.metric
    figure = curve_figure(
        points.sort_values("panel", kind="stable"),
        axis,
        label,
        _styles(runs, chart.hue, series),
        is_score=is_score and not chart.log_y,
        threshold=report.criterion.threshold if is_score and is_judged else None,
        trained=None if trained is None else of_runs.assign(lengths=trained).dropna(),
        places=_grid(runs, chart, panels),
        log_y=chart.log_y,
    )
    has_range = trained is not None and bool(trained.notna().any())
    sentences = _description(summary, chart, label, axis, points)
    sentences += ["The training lengths are shaded."] * has_range
    figure.remarks = [*selection.remarks, *summary.remarks]
    figure.caption = " ".join([*sentences, *figure.remarks])
    figure.numbers, figure.stem = summary.cells(), f"plot_{summary.metric}_by_{x}"
    return figure


def _obvious_x(selection: Selection, chart: Chart) -> str:
    taken = [*chart.hue, *chart.col, *chart.row, *chart.reduction.names]
    is_by_length = chart.y not in selection.metrics or chart.y in selection.length_metrics
    if selection.length not in taken and selection.length_metrics and is_by_length:
        return selection.length
    free = [name for name in selection.settings if name not in taken]
    seeds = [name for name in selection.seeds if name not in taken]
    return setting_across(selection.table, free) or next(iter(seeds), selection.sweep)


def _with_obvious_panels(selection: Selection, chart: Chart, x: str) -> Chart:
    """Show every parameter that is not accounted for."""
    table, report = selection.table, selection.report
    given = [x, *chart.reduction.names, *[report.test_length] * (x == selection.length)]
    names = not_following(table, selection.settings, [n for n in given if n and n in table])
    hue = default_hue(table, names, report.train_length)
    return replace(chart, hue=hue, col=[name for name in names if name not in hue])


def _titles(runs: pd.DataFrame, names: Sequence[str]) -> pd.Series:
    """Return each run's label, as a category in the order of the values."""
    if unknown := [name for name in names if name not in runs]:
        raise InputError(f"{unknown[0]} can only go along x; fix it with --where, or use `table`")
    cells = cell_numbers(runs, names)
    first = cells.drop_duplicates().sort_values()
    if_none = f"{', '.join(names)} = {NO_EFFECT}" if names else ""
    texts = dict(zip(first, labels(runs.loc[first.index], names, if_none), strict=True))
    order = pd.CategoricalDtype(list(dict.fromkeys(texts.values())), ordered=True)
    return cells.map(texts).astype(order)


def _check_size(panels: pd.Series, series: pd.Series) -> None:
    for titles, most, what in ((panels, MAX_PANELS, "panel"), (series, MAX_SERIES, "colour")):
        if (number := titles.nunique()) > most:
            raise InputError(
                f"this would take {count(number, what)}, from {titles.min()} on, and at most "
                f"{most} can be read; leave some out with --where, --best-over or --mean-over"
            )


def _x_axis(selection: Selection, x: str, values: pd.Series) -> tuple[XAxis, Any]:
    """Return the axis, and each value's place on it."""
    report = selection.report
    if x == selection.length:
        is_whole = report.skips_no_length or not selection.is_built_in
        label = report.length_label if selection.is_built_in else "Length"
        return XAxis(label, is_log=report.log_lengths, has_gaps=not is_whole), values
    if x == selection.step:
        return XAxis("Step", is_step=True), values
    if is_numeric(values) and values.notna().all() and x not in selection.seeds:
        is_log = values.min() > 0 and values.max() >= LOG_SPAN * values.min()
        return XAxis(x, is_log=bool(is_log), is_parameter=True), values.astype(float)
    places = cell_numbers(values.to_frame(), [x])
    names = values.set_axis(places)[~places.duplicated().to_numpy()].sort_index()
    return XAxis(x, categories=list(map(value_text, names.tolist()))), places


def _styles(runs: pd.DataFrame, hue: Sequence[str], series: pd.Series) -> dict[str, dict[str, Any]]:
    titles = list(series.cat.categories)
    has_order = len(hue) == 1 and is_numeric(runs[hue[0]]) and len(titles) > 2
    return plots.ordered_styles(titles) if has_order else plots.series_styles(titles)


def _grid(runs: pd.DataFrame, chart: Chart, panels: pd.Series) -> dict[str, tuple[int, int]] | None:
    """Return each panel's row and column, or None to let them wrap."""
    places = zip(cell_numbers(runs, chart.row), cell_numbers(runs, chart.col), strict=True)
    return dict(zip(panels, places, strict=True)) if chart.row else None


def _description(
    summary: Summary, chart: Chart, label: str, axis: XAxis, points: pd.DataFrame
) -> list[str]:
    colours = f", by {listed(chart.hue)}" if chart.hue else ""
    panels = f", for each {listed(names)}" if (names := [*chart.row, *chart.col]) else ""
    sizes = points.groupby(["panel", "series", "length"], observed=True)["value"].count()
    fewest, most = max(1, sizes.min()), sizes.max()
    runs = count(most, "run") if fewest == most else f"{fewest} to {most} runs"
    mean, spread, single = ("Lines", "bands", "lines")
    if axis.categories:
        mean, spread, single = ("Points", "bars", "dots")
    how = f"{mean} are means of {runs}, and {spread} one sample standard deviation."
    if shows_single_runs(points):
        how += f" Faint {single} are single seeds."
    is_single = most == 1
    return [
        f"{label} against {chart.x}{colours}{panels}.",
        "Each point is one run." if is_single else how,
    ]
