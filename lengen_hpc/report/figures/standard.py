"""The charts in every report: scores by length, final metrics, and training curves."""

from collections.abc import Iterator, Sequence

from lengen_hpc.errors import InputError, warn
from lengen_hpc.report.columns import count_combinations, independent_columns
from lengen_hpc.report.figures.chart import Chart, draw_chart
from lengen_hpc.report.figures.heat_map import draw_heat_map
from lengen_hpc.report.figures.plots import PaperFigure
from lengen_hpc.report.layout import (
    MAX_PANELS,
    MAX_SERIES,
    Groups,
    by_importance,
    narrowed,
    setting_across,
)
from lengen_hpc.report.points import is_aligned
from lengen_hpc.report.runs import SWEEP, Runs
from lengen_hpc.report.tables.joined import joined
from lengen_hpc.report.unfolding import unfolded


def length_figure(runs: Runs, hue: Sequence[str]) -> PaperFigure:
    """Draw the study's main metric against the length, coloured by the parameters `hue`.

    Each combination of the other swept parameters gets a panel.
    """
    scores = runs.by_length
    names = scores["metric"][scores["value"].notna()].unique().tolist()
    y = [name for name in runs.of_each_test(runs.axis.metric) if name in names] or names[:1]
    col = independent_columns(runs.table, runs.settings, hue)
    figure = _drawn(runs, Chart(x=runs.length, y=y, hue=hue, col=col), "by length")
    figure.is_answer = True
    return figure


def heat_maps(runs: Runs) -> Iterator[tuple[str, PaperFigure]]:
    """Yield a heat map for each test that has a second axis, with its file stem."""

    def panels(runs: Runs) -> Groups:
        return [(independent_columns(runs.table, runs.settings), MAX_PANELS)]

    for axis in runs.second_axes:
        shown = joined(narrowed(runs, runs.main_metrics or runs.metrics, panels))
        metric = f"{axis.test}.{runs.axis.metric}"
        try:
            shown = unfolded(shown, axis, keeps_prefix=True)
        except InputError as error:  # The rest of the report should still be written.
            warn(f"The heat map of {axis.test} is left out: {error}")
            continue
        chart = Chart(x=runs.length, y=[metric], heatmap=axis.parameter)
        yield f"heatmap_{axis.test}", _drawn(shown, chart, f"of {axis.test}")


def summary_figure(runs: Runs, metrics: Sequence[str]) -> PaperFigure:
    """Draw each metric in its own panel, against one swept parameter.

    Each combination of the other swept parameters gets a line.
    """

    def colours(runs: Runs) -> Groups:
        x = _setting_across(runs)
        return [(independent_columns(runs.table, runs.settings, [x] if x else []), MAX_SERIES)]

    shown = narrowed(runs, metrics, colours)
    hue, _ = colours(shown)[0]
    y = [name for name in metrics if shown.table[name].notna().any()]
    x = _setting_across(shown) or runs.our_name(SWEEP)
    return _drawn(shown, Chart(x=x, y=y, hue=hue), "of the metrics")


def training_figure(runs: Runs, metrics: Sequence[str]) -> PaperFigure:
    """Draw each logged metric against the training step, with a line for each configuration."""
    ranked_by = [name for name in metrics if name in runs.metrics] or runs.metrics

    def colours(runs: Runs) -> Groups:
        return [(independent_columns(runs.table, runs.differing), MAX_SERIES)]

    shown = joined(narrowed(runs.as_chains(), ranked_by, colours))

    def has_curve(name: str) -> bool:
        logs = zip(shown.rows, shown.logs, strict=True)
        return any(name in log and log[name].count() and is_aligned(run, name) for run, log in logs)

    hue = independent_columns(shown.table, shown.differing)
    chart = Chart(x=runs.step, y=list(filter(has_curve, metrics)), hue=hue)
    return _drawn(shown, chart, "of the training")


def _drawn(runs: Runs, chart: Chart, subject: str) -> PaperFigure:
    """Draw a chart, and store its `lengen plot` command in the figure.

    If the chart cannot be drawn, return an empty figure.
    """
    if not chart.y:
        return PaperFigure()
    try:
        draw = draw_heat_map if chart.heatmap else draw_chart
        figure = draw(runs if runs.sweep_column else joined(runs), chart)
    except InputError as error:  # The rest of the report should still be written.
        warn(f"The figure {subject} is left out: {error}")
        return PaperFigure()
    figure.command = chart.command(runs)
    return figure


def _setting_across(runs: Runs) -> str | None:
    """Choose the parameter for the x axis of the summary figure.

    Each combination of the remaining parameters gets a colour. If that takes too many colours, the
    x axis is one of the two parameters that affect the metrics most.
    """
    names = runs.distinguishing
    usual = setting_across(runs.table, names)
    if count_combinations(runs.table, [name for name in names if name != usual]) <= MAX_SERIES:
        return usual
    return setting_across(runs.table, by_importance(runs.table, names, runs.metrics)[:2])
