"""The addition study's figures. A panel is one configuration."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from lengen_hpc.report.plots import (
    GUIDE,
    PALETTE,
    SCORE_LIMITS,
    add_legend,
    draw_heat_maps,
    panel_figure,
)
from lengen_hpc.report.runs import Runs, labels
from lengen_hpc.studies.addition.params import THRESHOLD
from lengen_hpc.studies.addition.tables import by_length

LENGTH_LABEL = "Digits in each operand"
TRAINED_SHADE = "0.92"
CURVES = {"in_dist_em": "Training lengths", "gen_em": "Longer sums"}


def addition_figures(runs: Runs) -> Iterator[tuple[str, Figure]]:
    table = runs.table.assign(panel=labels(runs.table, runs.distinguishing or ["position"]))
    points = by_length(runs).join(table["panel"])
    yield "fig1_accuracy_by_length", _accuracy_by_length(points)
    yield "fig2_seeds", _seed_maps(table)
    yield "fig3_digit_errors", _digit_errors(table, runs)
    yield "fig4_training", _training(table, runs)


def _accuracy_by_length(points: pd.DataFrame) -> Figure:
    figure, panels = panel_figure(points, LENGTH_LABEL, "Exact match", "finished runs")
    seeds = sorted(set(points["init_seed"]))
    colours = {seed: PALETTE[index % len(PALETTE)] for index, seed in enumerate(seeds)}
    for axes, panel in panels:
        axes.axvspan(0.5, panel["train_max_digits"].max() + 0.5, color=TRAINED_SHADE, zorder=0)
        axes.axhline(THRESHOLD, **GUIDE)
        for _, line in panel.groupby("task"):
            colour = colours[line["init_seed"].iloc[0]]
            axes.plot(line["digits"], line["exact_match"], color=colour, alpha=0.8)
        axes.set_ylim(SCORE_LIMITS)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    lines = [Line2D([], [], color=colours[seed], label=f"init_seed {seed}") for seed in seeds]
    trained = Patch(color=TRAINED_SHADE, label="Trained on")
    add_legend(figure, [*lines, trained, Line2D([], [], label=str(THRESHOLD), **GUIDE)])
    return figure


def _seed_maps(table: pd.DataFrame) -> Figure:
    figure, panels = panel_figure(table, "data_seed", "init_seed", "finished runs")
    grids = [
        (axes, panel.pivot(index="init_seed", columns="data_seed", values="reach"))
        for axes, panel in panels
    ]
    draw_heat_maps(figure, grids, "Reach, in digits", max(1, table["reach"].max()))
    return figure


def _digit_errors(table: pd.DataFrame, runs: Runs) -> Figure:
    x_label = "Digit of the sum, from the least significant"
    figure, panels = panel_figure(table, x_label, LENGTH_LABEL, "finished runs")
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
    return figure


def _training(table: pd.DataFrame, runs: Runs) -> Figure:
    figure, panels = panel_figure(table, "Step", "Exact match", "finished runs")
    colours = dict(zip(CURVES, PALETTE, strict=False))
    for axes, panel in panels:
        for run in panel.index:
            log = runs.log(run).reindex(columns=list(CURVES))
            for metric, colour in colours.items():
                axes.plot(log.index, log[metric], color=colour, alpha=0.7, marker=".")
        axes.set_ylim(SCORE_LIMITS)
    add_legend(figure, [Line2D([], [], color=colours[name], label=CURVES[name]) for name in CURVES])
    return figure
