"""The addition study's own figures. `table` is the runs, with each one's title in `panel`."""

import pandas as pd
from matplotlib.lines import Line2D

from lengen_hpc.report.figures.chart import Chart
from lengen_hpc.report.figures.plots import (
    PALETTE,
    SCORE_LIMITS,
    PaperFigure,
    add_legend,
    captioned,
    draw_heat_maps,
    mark_steps,
    panel_figure,
)
from lengen_hpc.report.logs import earlier_test_remarks
from lengen_hpc.report.runs import Runs

CURVES = {"in_dist_em": "Training lengths", "gen_em": "Longer sums"}


def seed_maps(table: pd.DataFrame) -> PaperFigure:
    """Draw the reach of each pair of seeds."""
    figure, panels = panel_figure(table, "data_seed", "init_seed", "finished runs")
    grids = [
        (axes, panel.pivot(index="init_seed", columns="data_seed", values="reach"))
        for axes, panel in panels
    ]
    draw_heat_maps(figure, grids, "Reach, in digits", max(1, table["reach"].max()))
    return captioned(
        figure, "Each run's reach, by the seeds of its initial weights and of its data."
    )


def digit_errors(table: pd.DataFrame, runs: Runs, length_label: str) -> PaperFigure:
    """Draw how often each digit of a sum is wrong, at each length."""
    x_label = "Digit of the sum, from the least significant"
    figure, panels = panel_figure(table, x_label, length_label, "finished runs")
    maps = []
    for axes, panel in panels:
        points = [
            (int(length), digit, share)
            for run in panel.index
            for length, shares in runs.details[run]["digit_errors_by_length"].items()
            for digit, share in enumerate(shares, start=1)
        ]
        errors = pd.DataFrame(points, columns=["length", "digit", "share"])
        mean = errors.pivot_table("share", index="length", columns="digit")
        maps.append((axes, mean))
    draw_heat_maps(figure, maps, "Share wrong, mean over seeds", 1)
    caption = (
        "How often each digit of the sum is wrong at each length, given the right ones before it."
    )
    return captioned(figure, caption)


def training(table: pd.DataFrame, runs: Runs) -> PaperFigure:
    """Draw each run's exact match over training, at its training lengths and beyond."""
    figure, panels = panel_figure(table, "Step", "Exact match", "finished runs")
    colours = dict(zip(CURVES, PALETTE, strict=False))
    for axes, panel in panels:
        for run in panel.index:
            log = runs.log(run).reindex(columns=list(CURVES))
            for metric, colour in colours.items():
                axes.plot(log.index, log[metric], color=colour, alpha=0.7, marker=".")
        axes.set_ylim(SCORE_LIMITS)
        mark_steps(axes)
    add_legend(figure, [Line2D([], [], color=colours[name], label=CURVES[name]) for name in CURVES])
    caption = "Each run's exact match during training, at its training lengths and on longer sums."
    results = (runs.finished[run][1] for run in table.index)
    caption = " ".join([caption, *earlier_test_remarks(results, list(CURVES))])
    return captioned(
        figure, caption, Chart(x="step", y="gen_em").command(runs.sweep.name, runs.where)
    )
