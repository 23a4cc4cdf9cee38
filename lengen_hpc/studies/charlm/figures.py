"""The character model's figures: a line a configuration, with its spread over seeds."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from lengen_hpc.report.plots import (
    GUIDE,
    add_series_legend,
    label_points,
    mark_powers,
    panel_figure,
    series_styles,
    training_curves,
)
from lengen_hpc.report.runs import Runs, labels
from lengen_hpc.report.statistics import over_seeds, partial_counts
from lengen_hpc.studies.charlm.tables import configuration, loss_by_position, summarize


def charlm_figures(runs: Runs) -> Iterator[tuple[str, Figure]]:
    def labelled(table: pd.DataFrame) -> pd.DataFrame:
        others = [name for name in runs.distinguishing if name != "train_length"]
        titles = [f"Trained on {length} characters" for length in table["train_length"]]
        return table.assign(panel=titles, series=labels(table, others))

    # That table has no row of a run that diverged, so its `n_runs` lacks them.
    cells = over_seeds(runs.table, configuration(runs))
    losses = loss_by_position(runs).drop(columns="n_runs").merge(cells, on=configuration(runs))
    yield "fig1_loss_by_position", _loss_by_position(labelled(losses))
    yield "fig2_perplexity_by_length", _perplexity_by_length(labelled(summarize(runs)))
    yield "fig3_training", training_curves(runs, ["loss", "ppl"])


def _loss_by_position(table: pd.DataFrame) -> Figure:
    figure, panels = panel_figure(table, "Characters read", "Loss, in nats", "sound runs")
    styles = series_styles(table["series"])
    for axes, panel in panels:
        axes.axvline(panel["train_length"].iloc[0], **GUIDE)
        for label, line in panel.groupby("series", sort=False):
            style, mean, spread = styles[str(label)], line["mean_loss"], line["std_loss"]
            axes.plot(line["context"], mean, markevery=len(line) // 8 + 1, **style)
            low, high = mean - spread, mean + spread
            axes.fill_between(line["context"], low, high, color=style["color"], alpha=0.2, lw=0)
            middle = line.iloc[[len(line) // 2]]
            partial = partial_counts(middle, "loss")
            label_points(axes, middle["context"], middle["mean_loss"], partial, style["color"])
    add_series_legend(figure, styles)
    return figure


def _perplexity_by_length(table: pd.DataFrame) -> Figure:
    figure, panels = panel_figure(table, "Window, in characters", "Perplexity", "finished runs")
    styles = series_styles(table["series"])
    for axes, panel in panels:
        for label, line in panel.groupby("series", sort=False):
            style = styles[str(label)]
            axes.errorbar(line["length"], line["mean_ppl"], line["std_ppl"], capsize=2, **style)
            partial = partial_counts(line, "ppl")
            label_points(axes, line["length"], line["mean_ppl"], partial, style["color"])
        mark_powers(axes, table["length"])
    add_series_legend(figure, styles)
    return figure
