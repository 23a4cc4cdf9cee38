"""The figure of what the runs have logged during training."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.collections import LineCollection

from lengen_hpc.formatting import count, listed
from lengen_hpc.report.figures.chart import Chart
from lengen_hpc.report.figures.plots import (
    PALETTE,
    PaperFigure,
    add_series_legend,
    mark_steps,
    panel_figure,
)
from lengen_hpc.report.logs import earlier_test_remarks, unaligned_remark
from lengen_hpc.report.runs import Runs, labels
from lengen_hpc.report.statistics import by_cell
from lengen_hpc.store.metrics_log import unaligned_metrics
from lengen_hpc.store.task_files import METRICS

# With more runs, each configuration gives fewer of its seeds, but at least one.
MAX_RUNS = 600


def training_curves(
    runs: Runs, names: Sequence[str], by: Sequence[str] | None = None
) -> PaperFigure:
    """Draw a panel for each of these logged numbers, with a line a run.

    The colours go by the columns `by`, by default all that tell configurations apart. Columns are
    dropped from the end until there are enough colours.
    """
    table = runs.table
    if len(table) > MAX_RUNS:
        cells = by_cell(table, runs.settings)
        table = cells.head(max(1, MAX_RUNS // cells.ngroups))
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
        mark_steps(axes)
    add_series_legend(figure, {label: {"color": colour} for label, colour in colours.items()})

    coloured = f", coloured by {listed(by)}" if by else ""
    figure.caption = f"{listed(logged)} during training: a line for each run{coloured}."
    if len(table) < len(runs.table):
        figure.caption += (
            f" It has the first seeds of each configuration: {len(table)} of "
            f"{count(len(runs.table), 'run')}."
        )
    drawn = [runs.finished[run] for run in table.index]
    remarks = earlier_test_remarks((result for _, result in drawn), logged)
    paths = (runs.sweep.path_of(task) / METRICS for task, _ in drawn)
    if unaligned := sum(not set(logged).isdisjoint(unaligned_metrics(it)) for it in paths):
        remarks.append(unaligned_remark(unaligned, "the line may be too long"))
    figure.caption = " ".join([figure.caption, *remarks])
    if logged:
        figure.similar = Chart(x=runs.our_name("step"), y=logged[-1]).command(runs.sweep.name)
    return figure
