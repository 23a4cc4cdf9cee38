"""Exact match at each scored length: a panel a configuration, and a line a training length."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lengen_hpc.report.plots import GUIDE, SCORE_LIMITS, add_series_legend, panel_figure
from lengen_hpc.report.runs import Runs, labels


def accuracy_by_length(runs: Runs) -> Figure:
    scores = pd.DataFrame([details["exact_match_by_length"] for details in runs.details])
    scored = list(map(int, scores.columns))
    # With the lengths that were not scored, so that no line bridges them.
    scores = scores.rename(columns=int).reindex(columns=range(min(scored), max(scored) + 1))
    settings = [name for name in runs.distinguishing if name != "train_max_k"]
    table = runs.table.assign(panel=labels(runs.table, settings))

    lengths = sorted(set(table["train_max_k"]))
    colours = dict(zip(lengths, sns.color_palette("viridis", len(lengths)), strict=True))
    figure, panels = panel_figure(table, "Test length", "Exact match, mean over seeds", "runs")
    for axes, panel in panels:
        for k, cell in panel.groupby("train_max_k"):
            axes.plot(scores.loc[cell.index].mean(), color=colours[k], marker=".")
        axes.axhline(runs.threshold, **GUIDE)
        axes.set_ylim(SCORE_LIMITS)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    add_series_legend(figure, {f"K = {k}": {"color": colours[k]} for k in lengths})
    return figure
