"""A heat map of a metric's mean: the length or a parameter across, and another parameter down."""

from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import count
from lengen_hpc.report.columns import cell_numbers, independent_columns
from lengen_hpc.report.figures import plots
from lengen_hpc.report.figures.chart import (
    Chart,
    default_x,
    measurement_remark,
    panel_places,
    run_placement,
)
from lengen_hpc.report.figures.plots import PaperFigure
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.summary import Summary, summarize
from lengen_hpc.report.unfolding import unfolded

TRAINING_ENDS: dict[str, Any] = {"color": "tab:red", "linewidth": 1.4, "linestyle": "--"}


def with_second_axis(runs: Runs) -> tuple[Runs, str]:
    """Return the runs with their only second axis as a parameter, and that parameter's name."""
    if not runs.unfolded and len(runs.second_axes) == 1:
        runs = unfolded(runs, runs.second_axes[0], keeps_prefix=False)
    if not runs.unfolded:
        names = [axis.parameter for axis in runs.second_axes] or runs.differing or ["PARAMETER"]
        raise InputError(f"name the parameter for the heat map's rows, as in --heatmap {names[0]}")
    return runs, runs.unfolded


def draw_heat_map(runs: Runs, chart: Chart) -> PaperFigure:
    """Draw a chart whose `heatmap` names a parameter, as `draw_chart` draws any other."""
    down = str(chart.heatmap)
    if chart.hue or chart.log_y or len(chart.y) > 1:
        raise InputError(
            "a heat map's colours show one metric, so give at most one --y, and no --hue or "
            "--log-y; --col and --row give a parameter its own panels"
        )
    x = chart.x or default_x(runs, replace(chart, hue=[down]))
    if not (chart.col or chart.row):
        used = [name for name in (x, down, *chart.reduction.names) if name in runs.table]
        if x == runs.length and runs.axis.test_length:
            used.append(runs.axis.test_length)
        chart = replace(chart, col=independent_columns(runs.table, runs.differing, used))
    panel_names = [*chart.row, *chart.col]
    summary = summarize(runs, next(iter(chart.y), None), [*panel_names, down, x], chart.reduction)
    chart, runs = replace(chart, x=x, y=[summary.metric]), summary.runs
    labels, metric = runs.labels, runs.labels.title(summary.metric)

    placement = run_placement(runs, chart, [metric])
    points = placement[summary.metric].loc[summary.points.index, ["panel"]]
    (rows, row_labels), (columns, column_labels) = (_ticks(summary, name) for name in (down, x))
    points = points.assign(row=rows, column=columns, value=summary.values.to_numpy())
    figure, panels = plots.panel_figure(
        points.sort_values("panel", kind="stable"),
        labels.own.get(x, runs.axis.label) if x == runs.length else labels.title(x),
        labels.title(down),
        "scores",
        places=panel_places(runs.table, chart, placement),
    )
    maps = [(axes, panel.pivot_table("value", "row", "column")) for axes, panel in panels]
    is_score = runs.metric(summary.metric).better == "higher" and summary.values.max() <= 1
    cells = points.groupby(["panel", "row", "column"], observed=True)["value"]
    means, sizes = cells.mean().astype(float), cells.count()
    lowest, highest = (0, 1) if is_score and means.min() >= 0 else (means.min(), means.max())
    plots.draw_heat_maps(figure, maps, metric, highest, lowest, (row_labels, column_labels))

    panels_text = f", for each {labels.names(panel_names)}" if panel_names else ""
    sentences = [f"{metric} by {labels.name(x)} and {labels.name(down)}{panels_text}."]
    fewest, most = max(1, sizes.min()), sizes.max()
    of_runs = count(most, "run") if fewest == most else f"{fewest} to {most} runs"
    sentences.append("Each cell is one run." if most == 1 else f"Cells are means of {of_runs}.")
    if x == runs.length and _mark_training(summary, panels):
        sentences.append("The dashed line is where the training lengths end.")
    warning = measurement_remark(summary, chart)
    figure.remarks = list(dict.fromkeys(filter(None, [warning, *runs.remarks, *summary.remarks])))
    figure.caption = " ".join([*sentences, *figure.remarks])
    figure.runs = runs
    figure.numbers, figure.stem = summary.cells(), f"heatmap_{summary.metric}_by_{x}_and_{down}"
    return figure


def _ticks(summary: Summary, name: str) -> tuple[list[int], dict[int, str]]:
    """Return each point's index along one side of the map, and the label of each index."""
    values = summary.points[[name]].reset_index(drop=True)
    indices = cell_numbers(values, [name])
    first = indices.drop_duplicates()
    texts = (summary.runs.labels.value(name, value) for value in values[name][first.index].tolist())
    return indices.tolist(), dict(zip(first, texts, strict=True))


def _mark_training(summary: Summary, panels: list[tuple[Axes, pd.DataFrame]]) -> bool:
    """Draw a line after the longest length that each panel's runs were trained on."""
    trained, is_marked = summary.runs.train_lengths(summary.metric), False
    lengths = summary.points[summary.runs.length].drop_duplicates()
    for axes, panel in panels:
        ends = {trained[run][-1][-1] for run in panel.index.unique() if trained[run]}
        if len(ends) == 1 and 0 < (columns := int((lengths <= ends.pop()).sum())) < len(lengths):
            axes.axvline(columns, **TRAINING_ENDS)
            is_marked = True
    return is_marked
