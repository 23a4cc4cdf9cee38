"""The heat maps of the addition study.

Each function takes a `table` with one row for each run. The table's column `panel` holds the title
of the panel in which the run is drawn.
"""

import pandas as pd

from lengen_hpc.report.figures.plots import PaperFigure, captioned, draw_heat_maps, panel_figure
from lengen_hpc.report.labels import Labels
from lengen_hpc.report.runs import Runs


def seed_maps(table: pd.DataFrame, labels: Labels) -> PaperFigure:
    """Draw a heat map of each run's reach, which is the longest length that the run solves.

    The rows are the seeds of the initial weights, and the columns are the seeds of the data.
    """
    figure, panels = panel_figure(
        table, labels.title("data_seed"), labels.title("init_seed"), "finished runs"
    )
    grids = [
        (axes, panel.pivot(index="init_seed", columns="data_seed", values="reach"))
        for axes, panel in panels
    ]
    draw_heat_maps(figure, grids, "Reach, in digits", max(1, table["reach"].max()))
    caption = (
        "Each run's reach (the longest length solved), by the seed of the initial weights and the "
        "seed of the data."
    )
    return captioned(figure, caption)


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
        "How often each digit of the sum is wrong at each length, when the model is given the "
        "right digits before it."
    )
    return captioned(figure, caption)
