"""`lengen plot`: drawing a metric against the length, the training step or a parameter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import pandas as pd

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import command_line, count, listed
from lengen_hpc.report.columns import NO_EFFECT, cell_numbers, independent_columns, is_numeric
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
    """What to plot, with fields named as in seaborn. A field that is left empty gets a default."""

    x: str | None = None
    y: Sequence[str] = ()
    """The metrics. If there are several, each gets its own panels."""
    hue: Sequence[str] = ()
    col: Sequence[str] = ()
    row: Sequence[str] = ()
    reduction: Reduction = field(default_factory=Reduction)
    log_y: bool = False
    heatmap: str | None = None
    """For a heat map, the parameter that runs down its side."""

    def command(self, runs: Runs, *where: str) -> str:
        """Return the `lengen plot` command for this chart, without --best-over and --mean-over."""
        words = ["--x", self.x] if self.x else []
        words += ["--heatmap", self.heatmap] if self.heatmap else []
        for flag in ("y", "hue", "col", "row"):
            if names := getattr(self, flag):
                words += [f"--{flag}", ",".join(names)]
        for condition in (*runs.where, *where):
            words += ["--where", str(condition)]
        return command_line("plot", runs.sweep.name, words)


def draw_chart(runs: Runs, chart: Chart) -> PaperFigure:
    """Draw a chart of some runs, and return the figure with its `caption` and `numbers` set.

    `runs` must be a result of the function `joined`. Draw only within `with plots.paper_style():`.
    """
    x = chart.x or default_x(runs, chart)
    named = {*chart.row, *chart.col, *chart.hue, *chart.reduction.names}
    if x == runs.step and named.isdisjoint(runs.stage_columns):
        runs = runs.as_chains()
    if not (chart.hue or chart.col or chart.row):
        chart = _with_default_panels(runs, chart, x)
    shown = [*chart.row, *chart.col, *chart.hue, x]
    asked: Sequence[str | None] = chart.y or [None]
    summaries = [summarize(runs, y, shown, chart.reduction) for y in asked]
    chart, runs = (
        replace(chart, x=x, y=[summary.metric for summary in summaries]),
        summaries[0].runs,
    )
    names = list(map(runs.labels.title, chart.y))
    if len(set(names)) < len(names):  # A panel is known by its title.
        names = [f"{name} ({y})" for name, y in zip(names, chart.y, strict=True)]

    lines = run_placement(runs, chart, names)
    of_metrics = [lines[summary.metric].loc[summary.points.index] for summary in summaries]
    axis, positions = _x_axis(runs, x, pd.concat([summary.points[x] for summary in summaries]))
    values = pd.concat([summary.values for summary in summaries])
    points = pd.concat(of_metrics).assign(length=positions.to_numpy(), value=values.to_numpy())
    points = points.reset_index(drop=True)
    trained = _trained_lengths(runs, lines) if x == runs.length else None

    higher_is_better = all(runs.metric(y).better == "higher" for y in chart.y)
    is_score = higher_is_better and values.dropna().between(0, 1).all()
    criterion = criterion_of(runs)
    plain_names = {y.rpartition(".")[2] if runs.tests else y for y in chart.y}
    has_threshold = plain_names <= {runs.axis.metric, runs.axis.score} and not criterion.is_ratio
    figure = curve_figure(
        points.sort_values("panel", kind="stable"),
        axis,
        names[0] if len(names) == 1 else "",
        _styles(runs.table, chart.hue, points["series"]),
        is_score=is_score and not chart.log_y,
        threshold=criterion.threshold if is_score and has_threshold else None,
        trained=trained,
        places=panel_places(runs.table, chart, lines),
        share_y=is_score or len(names) == 1,
        log_y=chart.log_y,
    )
    sentences = _description(runs.labels, chart, names, axis, points)
    if trained is not None and not trained.empty:
        sentences.append("The training lengths are shaded.")
    warnings = filter(None, (measurement_remark(summary, chart) for summary in summaries))
    remarks = chain(warnings, runs.remarks, *(summary.remarks for summary in summaries))
    figure.remarks = list(dict.fromkeys(remarks))
    figure.caption = " ".join([*sentences, *figure.remarks])
    figure.runs = runs
    figure.numbers, figure.stem = all_cells(summaries), f"plot_{'_'.join(chart.y)}_by_{x}"
    return figure


def measurement_remark(summary: Summary, chart: Chart) -> str | None:
    """Return a warning if the chart's lines or points were not all tested in the same way."""
    runs, rivals = summary.runs, summary.rivals()
    aspects = measurement_differences(runs, rivals, list(summary.points.columns))
    # The figure itself shows a test's second axis.
    if not (aspects := [aspect for aspect in aspects if aspect != runs.unfolded]):
        return None
    if chart.x == runs.axis.test_length and aspects == [LENGTHS]:
        return None  # The x axis says that already.
    texts = [describe(rival, aspects) for rival in rivals]
    cells = summary.cells()[summary.shown].assign(_measured=texts)
    # Name the points by one parameter, if that alone determines how they were measured.
    deciding = [
        name for name in summary.shown if not independent_columns(cells, ["_measured"], [name])
    ]
    names = deciding[:1] or [name for name in summary.shown if name in runs.table]
    described = describe_rivals(zip(runs.labels.rows(cells, names), rivals, strict=True), aspects)
    return f"The scores differ in {listed(aspects)} ({described})."


def default_x(runs: Runs, chart: Chart) -> str:
    """Choose the x axis: the length if possible, or else a parameter that no other flag names."""
    taken = [*chart.hue, *chart.col, *chart.row, *chart.reduction.names]
    is_by_length = all(y not in runs.metrics or y in runs.length_metrics for y in chart.y)
    if runs.length not in taken and is_by_length and runs.length_metrics:
        return runs.length
    free = [name for name in runs.differing if name not in taken]
    seeds = [name for name in runs.seeds if name not in taken]
    return setting_across(runs.table, free) or next(iter(seeds), runs.parameters[0])


def _with_default_panels(runs: Runs, chart: Chart, x: str) -> Chart:
    """Give a colour or a panel to every varying parameter that the chart does not use yet."""
    used = [x, *chart.reduction.names]
    if x == runs.length and runs.axis.test_length:
        used.append(runs.axis.test_length)
    names = independent_columns(
        runs.table, runs.differing, [name for name in used if name in runs.table]
    )
    hue = default_hue(runs, runs.table, names)
    return replace(chart, hue=hue, col=[name for name in names if name not in hue])


def run_placement(runs: Runs, chart: Chart, names: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Return a table for each metric, which says where in the figure each run is drawn.

    The columns are `panel`, `series` (the coloured line) and `run` (the number of the faint line
    that shows one seed). `names` has the metrics' titles.
    """
    panels, series = _titles(runs, [*chart.row, *chart.col]), _titles(runs, chart.hue)
    # A faint line joins the points of one seed, which along a parameter are several runs.
    averaged = (*runs.seeds, *chart.reduction.mean_over)
    apart = [name for name in averaged if name in runs.table and name != chart.x]
    lines = pd.DataFrame({"series": series, "run": cell_numbers(runs.table, apart)})

    def title(name: str, panel: str) -> str:
        return f"{name}\n{panel}".strip() if len(names) > 1 else panel

    order = dict.fromkeys(title(name, panel) for name in names for panel in panels.cat.categories)
    _check_size(list(order), list(series.cat.categories))
    dtype = pd.CategoricalDtype(list(order), ordered=True)
    return {
        y: lines.assign(panel=panels.astype(object).map(partial(title, name)).astype(dtype))
        for y, name in zip(chart.y, names, strict=True)
    }


def _trained_lengths(runs: Runs, lines: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the `panel`, `series` and training `lengths` of each run that has trained."""
    rows = pd.concat([lines[y].assign(lengths=pd.Series(runs.train_lengths(y))) for y in lines])
    return rows[rows["lengths"].map(bool)]


def _titles(runs: Runs, names: Sequence[str]) -> pd.Series:
    """Return a label for each run, made of the run's values of the parameters `names`.

    The labels form a pandas categorical, which is ordered by the parameters' values.
    """
    if unknown := [name for name in names if name not in runs.table]:
        raise InputError(
            f"{unknown[0]} can only be a plot's x axis; keep one value with --where, or use `table`"
        )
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
                f"this plot would need {count(len(titles), what)} (the first is {titles[0]}), and "
                f"at most {most} are readable; leave some out with --where, --best-over or "
                "--mean-over"
            )


def _x_axis(runs: Runs, x: str, values: pd.Series) -> tuple[XAxis, pd.Series]:
    """Return the settings of an x axis that shows `x`, and the position of each value on it."""
    labels = runs.labels
    if x == runs.length:
        # Where the studies disagree, the plainest axis suits them all.
        axis, *others = {sweep.study.length_axis for sweep in runs.sweeps}
        axis = LengthAxis() if others else axis
        label = labels.own.get(x, axis.label)
        return XAxis(label, is_log=axis.is_log, has_gaps=axis.has_gaps), values
    if x == runs.step:
        return XAxis(labels.own.get(x, "Step"), is_step=True), values
    values = values.reset_index(drop=True)
    if is_numeric(values) and values.notna().all() and x not in runs.seeds:
        is_log = values.min() > 0 and values.max() >= LOG_SPAN * values.min()
        return XAxis(labels.title(x), is_log=bool(is_log), is_parameter=True), values.astype(float)
    positions = cell_numbers(values.to_frame(), [x])
    distinct = values.set_axis(positions)[~positions.duplicated().to_numpy()].sort_index()
    categories = [labels.value(x, value) for value in distinct.tolist()]
    return XAxis(labels.title(x), categories=categories), positions


def _styles(runs: pd.DataFrame, hue: Sequence[str], series: pd.Series) -> dict[str, dict[str, Any]]:
    titles = list(series.cat.categories)
    has_order = len(hue) == 1 and is_numeric(runs[hue[0]]) and len(titles) > 2
    return plots.ordered_styles(titles) if has_order else plots.series_styles(titles)


def panel_places(
    runs: pd.DataFrame, chart: Chart, lines: Mapping[str, pd.DataFrame]
) -> dict[str, tuple[int, int]] | None:
    """Return each panel's row and column in the figure. Each metric gets its own rows.

    Return None if the chart needs no fixed grid, so that the panels simply fill row after row.
    """
    if not (chart.row or (chart.col and len(chart.y) > 1)):
        return None
    rows, columns = cell_numbers(runs, chart.row), cell_numbers(runs, chart.col)
    height = rows.nunique()
    return {
        panel: (index * height + row, column)
        for index, of_metric in enumerate(lines.values())
        for panel, row, column in zip(of_metric["panel"], rows, columns, strict=True)
    }


def _description(
    labels: Labels, chart: Chart, metrics: Sequence[str], axis: XAxis, points: pd.DataFrame
) -> list[str]:
    """Return the caption's first sentences: what is plotted, and what the lines and bands mean."""
    colours = f", by {labels.names(chart.hue)}" if chart.hue else ""
    panel_names = [*chart.row, *chart.col]
    panels = f", for each {labels.names(panel_names)}" if panel_names else ""
    sizes = points.groupby(["panel", "series", "length"], observed=True)["value"].count()
    fewest, most = max(1, sizes.min()), sizes.max()
    runs = count(most, "run") if fewest == most else f"{fewest} to {most} runs"
    mean, spread, single = ("Lines", "bands", "lines")
    if axis.categories:
        mean, spread, single = ("Points", "bars", "dots")
    how = f"{mean} are means of {runs}, and {spread} show one sample standard deviation."
    if shows_single_runs(points):
        how += f" Faint {single} are single seeds."
    subject = "Each metric" if len(metrics) > 1 else metrics[0]
    return [
        f"{subject} against {labels.name(str(chart.x))}{colours}{panels}.",
        "Each point is one run." if most == 1 else how,
    ]
