"""The RoPE study's figures. At each context, a method is shown by its best configuration."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from lengen_hpc.report.plots import (
    add_series_legend,
    draw_heat_maps,
    mark_powers,
    panel_figure,
    series_styles,
)
from lengen_hpc.report.runs import Runs
from lengen_hpc.studies.rope.tables import best_of_each, passkey_trials, scores

CONTEXT_LABEL = "Context, in tokens"
TITLES = {"ppl": "All tokens", "longppl": "Key tokens (LongPPL)"}
DEPTH_BANDS = 5


def rope_figures(runs: Runs) -> Iterator[tuple[str, Figure]]:
    best, trials = best_of_each(scores(runs)).sort_index(), passkey_trials(runs)
    yield "fig1_perplexity_by_context", _perplexity_by_context(best)
    yield "fig2_passkey", _passkey_maps(trials[trials.index.isin(best.index)])


def _perplexity_by_context(best: pd.DataFrame) -> Figure:
    points = best.melt(["method", "context"], list(TITLES), "metric").dropna(subset="value")
    points["panel"] = points["metric"].map(TITLES)
    figure, panels = panel_figure(points, CONTEXT_LABEL, "Perplexity", "sound runs", share_y=False)
    styles = series_styles(best["method"])
    for axes, panel in panels:
        for method, line in panel.sort_values("context").groupby("method"):
            axes.plot(line["context"], line["value"], **styles[str(method)])
        axes.set_yscale("log")
        mark_powers(axes, best["context"])
    add_series_legend(figure, styles)
    return figure


def _passkey_maps(trials: pd.DataFrame) -> Figure:
    middle_of_band = ((trials["depth"] * DEPTH_BANDS).astype(int) + 0.5) / DEPTH_BANDS
    depths = middle_of_band if trials["depth"].nunique() > DEPTH_BANDS else trials["depth"]
    trials = trials.assign(panel=trials["method"], percent=(100 * depths).round().astype(int))
    figure, panels = panel_figure(trials, CONTEXT_LABEL, "Depth of the key, %", "passkey trials")
    maps = [
        (axes, panel.pivot_table("correct", index="percent", columns="context"))
        for axes, panel in panels
    ]
    draw_heat_maps(figure, maps, "Share of keys found", 1)
    return figure
