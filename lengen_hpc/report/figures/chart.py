"""`lengen plot`: a metric along the length, the step or a parameter, in colours and panels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import pandas as pd

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import command_line, count, listed
from lengen_hpc.report.columns import NO_EFFECT, cell_numbers, is_numeric, not_following
from lengen_hpc.report.figures import plots
from lengen_hpc.report.figures.curves import XAxis, curve_figure, shows_single_runs
from lengen_hpc.report.figures.plots import PaperFigure
from lengen_hpc.report.labels import Labels
from lengen_hpc.report.layout import default_hue, setting_across
from lengen_hpc.report.measurements import describe_rivals, measurement_differences
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.summary import Reduction, Summary, all_cells, summarize
from lengen_hpc.report.tables.thresholds import criterion_of
from lengen_hpc.sweep.comparability import LENGTHS, describe
from lengen_hpc.sweep.metrics import LengthAxis

MAX_PANELS, MAX_SERIES = 48, 24
# Values that span this factor, as learning rates do, go on a logarithmic axis.
LOG_SPAN = 16


@dataclass(frozen=True, kw_only=True)
class Chart:
    """What to draw, in seaborn's words. What is left empty gets the obvious choice."""

    x: str | None = None
    y: Sequence[str] = ()
    """Several metrics get panels of their own."""
    hue: Sequence[str] = ()
    col: Sequence[str] = ()
    row: Sequence[str] = ()
    reduction: Reduction = field(default_factory=Reduction)
    log_y: bool = False

    def command(self, runs: Runs, *where: str) -> str:
        """Return the command that draws it from these runs, but for any reduction."""
        flags = {name: ",".join(getattr(self, name)) for name in ("y", "hue", "col", "row")}
        given = [
            ("x", self.x),
            *flags.items(),
            *(("where", str(it)) for it in (*runs.where, *where)),
        ]
        words = [word for name, it in given if it for word in (f"--{name}", it)]
        return command_line("plot", runs.sweep.name, words)


def draw_chart(runs: Runs, chart: Chart) -> PaperFigure:
    """Draw joined runs, within `plots.paper_style`. The figure has its caption and its numbers."""
    x = chart.x or _obvious_x(runs, chart)
    named = {*chart.row, *chart.col, *chart.hue, *chart.reduction.names}
    if x == runs.step and named.isdisjoint(runs.stage_columns):
        runs = runs.as_chains()
    if not (chart.hue or chart.col or chart.row):
        chart = _with_obvious_panels(runs, chart, x)
    shown = [*chart.row, *chart.col, *chart.hue, x]
    asked: Sequence[str | None] = chart.y or [None]
    summaries = [summarize(runs, y, shown, chart.reduction) for y in asked]
    chart, runs = replace(chart, x=x, y=[each.metric for each in summaries]), summaries[0].runs
    names = list(map(runs.labels.title, chart.y))
    if len(set(names)) < len(names):  # A panel is known by its title.
        names = [f"{name} ({y})" for name, y in zip(names, chart.y, strict=True)]

    lines = _lines(runs, chart, names)
    of_metrics = [lines[y].loc[it.points.index] for y, it in zip(chart.y, summaries, strict=True)]
    axis, places = _x_axis(runs, x, pd.concat([each.points[x] for each in summaries]))
    values = pd.concat([each.values for each in summaries])
    points = pd.concat(of_metrics).assign(length=places.to_numpy(), value=values.to_numpy())
    points = points.reset_index(drop=True)
    trained = _trained_lengths(runs, lines) if x == runs.length else None

    rises = all(runs.metric(y).better == "higher" for y in chart.y)
    is_score, criterion = rises and values.dropna().between(0, 1).all(), criterion_of(runs)
    usual = {y.rpartition(".")[2] if runs.tests else y for y in chart.y}
    is_judged = usual <= {runs.axis.metric, runs.axis.score} and not criterion.is_ratio
    figure = curve_figure(
        points.sort_values("panel", kind="stable"),
        axis,
        "" if names[1:] else names[0],
        _styles(runs.table, chart.hue, points["series"]),
        is_score=is_score and not chart.log_y,
        threshold=criterion.threshold if is_score and is_judged else None,
        trained=trained,
        places=_grid(runs.table, chart, lines),
        share_y=is_score or not names[1:],
        log_y=chart.log_y,
    )
    sentences = _description(runs.labels, chart, names, axis, points)
    sentences += ["The training lengths are shaded."] * (trained is not None and not trained.empty)
    unlike = (_unlike_remark(summary, chart) for summary in summaries)
    remarks = chain(filter(None, unlike), runs.remarks, *(each.remarks for each in summaries))
    figure.remarks = list(dict.fromkeys(remarks))
    figure.caption = " ".join([*sentences, *figure.remarks])
    figure.numbers, figure.stem = all_cells(summaries), f"plot_{'_'.join(chart.y)}_by_{x}"
    return figure


def _unlike_remark(summary: Summary, chart: Chart) -> str | None:
    """Say how each line or point was measured, if they differ in that."""
    runs, rivals = summary.runs, summary.rivals()
    if not (aspects := measurement_differences(runs, rivals, list(summary.points.columns))):
        return None
    if chart.x == runs.axis.test_length and aspects == [LENGTHS]:
        return None  # The x axis says that already.
    cells = summary.cells()[summary.shown].assign(_own=[describe(it, aspects) for it in rivals])
    telling = (name for name in summary.shown if not not_following(cells, ["_own"], [name]))
    names = list(islice(telling, 1)) or [name for name in summary.shown if name in runs.table]
    described = describe_rivals(zip(runs.labels.rows(cells, names), rivals, strict=True), aspects)
    return f"The scores differ in {listed(aspects)} ({described})."


def _obvious_x(runs: Runs, chart: Chart) -> str:
    taken = [*chart.hue, *chart.col, *chart.row, *chart.reduction.names]
    is_by_length = all(y not in runs.metrics or y in runs.length_metrics for y in chart.y)
    if runs.length not in taken and is_by_length and runs.length_metrics:
        return runs.length
    free = [name for name in runs.differing if name not in taken]
    seeds = [name for name in runs.seeds if name not in taken]
    return setting_across(runs.table, free) or next(iter(seeds), runs.parameters[0])


def _with_obvious_panels(runs: Runs, chart: Chart, x: str) -> Chart:
    """Show every parameter that is not accounted for."""
    given = [x, *chart.reduction.names, *[runs.axis.test_length] * (x == runs.length)]
    names = not_following(runs.table, runs.differing, [n for n in given if n and n in runs.table])
    hue = default_hue(runs, runs.table, names)
    return replace(chart, hue=hue, col=[name for name in names if name not in hue])


def _lines(runs: Runs, chart: Chart, names: Sequence[str]) -> dict[str, pd.DataFrame]:
    """For each metric, return each run's `panel`, `series`, and faint line as `run`."""
    panels, series = _titles(runs, [*chart.row, *chart.col]), _titles(runs, chart.hue)
    # A faint line joins the points of one seed, which along a parameter are several runs.
    apart = [
        n for n in (*runs.seeds, *chart.reduction.mean_over) if n in runs.table and n != chart.x
    ]
    lines = pd.DataFrame({"series": series, "run": cell_numbers(runs.table, apart)})

    def title(name: str, panel: str) -> str:
        return f"{name}\n{panel}".strip() if names[1:] else panel

    order = dict.fromkeys(title(name, panel) for name in names for panel in panels.cat.categories)
    _check_size(list(order), list(series.cat.categories))
    kind = pd.CategoricalDtype(list(order), ordered=True)
    return {
        y: lines.assign(panel=panels.astype(object).map(partial(title, name)).astype(kind))
        for y, name in zip(chart.y, names, strict=True)
    }


def _trained_lengths(runs: Runs, lines: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the lines of the runs that have training lengths, with their ranges as `lengths`."""
    rows = pd.concat([lines[y].assign(lengths=pd.Series(runs.train_lengths(y))) for y in lines])
    return rows[rows["lengths"].map(bool)]


def _titles(runs: Runs, names: Sequence[str]) -> pd.Series:
    """Return each run's label, as a category in the order of the values."""
    if unknown := [name for name in names if name not in runs.table]:
        raise InputError(f"{unknown[0]} can only go along x; fix it with --where, or use `table`")
    cells, labels = cell_numbers(runs.table, names), runs.labels
    first = cells.drop_duplicates().sort_values()
    if_none = f"{labels.names(names)} = {NO_EFFECT}" if names else ""
    texts = dict(zip(first, labels.rows(runs.table.loc[first.index], names, if_none), strict=True))
    order = pd.CategoricalDtype(list(dict.fromkeys(texts.values())), ordered=True)
    return cells.map(texts).astype(order)


def _check_size(panels: Sequence[str], series: Sequence[str]) -> None:
    for titles, most, what in ((panels, MAX_PANELS, "panel"), (series, MAX_SERIES, "colour")):
        if len(titles) > most:
            raise InputError(
                f"this would take {count(len(titles), what)}, from {titles[0]} on, and at most "
                f"{most} can be read; leave some out with --where, --best-over or --mean-over"
            )


def _x_axis(runs: Runs, x: str, values: pd.Series) -> tuple[XAxis, pd.Series]:
    """Return the axis, and each value's place on it."""
    labels = runs.labels
    if x == runs.length:
        # Where the studies disagree, the plainest axis suits them all.
        axis, *others = {sweep.study.length_axis for sweep in runs.sweeps}
        axis = LengthAxis() if others else axis
        return XAxis(
            labels.own.get(x, axis.label), is_log=axis.is_log, has_gaps=axis.has_gaps
        ), values
    if x == runs.step:
        return XAxis(labels.own.get(x, "Step"), is_step=True), values
    values = values.reset_index(drop=True)
    if is_numeric(values) and values.notna().all() and x not in runs.seeds:
        is_log = values.min() > 0 and values.max() >= LOG_SPAN * values.min()
        return XAxis(labels.title(x), is_log=bool(is_log), is_parameter=True), values.astype(float)
    places = cell_numbers(values.to_frame(), [x])
    names = values.set_axis(places)[~places.duplicated().to_numpy()].sort_index()
    return XAxis(labels.title(x), categories=[labels.value(x, it) for it in names.tolist()]), places


def _styles(runs: pd.DataFrame, hue: Sequence[str], series: pd.Series) -> dict[str, dict[str, Any]]:
    titles = list(series.cat.categories)
    has_order = len(hue) == 1 and is_numeric(runs[hue[0]]) and len(titles) > 2
    return plots.ordered_styles(titles) if has_order else plots.series_styles(titles)


def _grid(
    runs: pd.DataFrame, chart: Chart, lines: Mapping[str, pd.DataFrame]
) -> dict[str, tuple[int, int]] | None:
    """Return each panel's row and column, or None to let them wrap. Metrics go below each other."""
    if not (chart.row or (chart.col and chart.y[1:])):
        return None
    rows, columns = cell_numbers(runs, chart.row), cell_numbers(runs, chart.col)
    height = rows.nunique()
    return {
        panel: (index * height + row, column)
        for index, each in enumerate(lines.values())
        for panel, row, column in zip(each["panel"], rows, columns, strict=True)
    }


def _description(
    labels: Labels, chart: Chart, metrics: Sequence[str], axis: XAxis, points: pd.DataFrame
) -> list[str]:
    colours = f", by {labels.names(chart.hue)}" if chart.hue else ""
    panels = f", for each {labels.names(names)}" if (names := [*chart.row, *chart.col]) else ""
    sizes = points.groupby(["panel", "series", "length"], observed=True)["value"].count()
    fewest, most = max(1, sizes.min()), sizes.max()
    runs = count(most, "run") if fewest == most else f"{fewest} to {most} runs"
    mean, spread, single = ("Lines", "bands", "lines")
    if axis.categories:
        mean, spread, single = ("Points", "bars", "dots")
    how = f"{mean} are means of {runs}, and {spread} one sample standard deviation."
    if shows_single_runs(points):
        how += f" Faint {single} are single seeds."
    is_single, subject = most == 1, "Each metric" if metrics[1:] else metrics[0]
    return [
        f"{subject} against {labels.name(str(chart.x))}{colours}{panels}.",
        "Each point is one run." if is_single else how,
    ]
