"""The RoPE study's report. For each method and context length, the figures show the best run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from lengen_hpc.report.layout import Groups
from lengen_hpc.report.length_report import LengthReport
from lengen_hpc.studies.rope import findings
from lengen_hpc.studies.rope.tables import (
    best_of_each,
    correlations,
    grouped,
    passkey_trials,
    scores,
)
from lengen_hpc.sweep.study import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLES = {"ppl": "All tokens", "longppl": "Key tokens (LongPPL)"}
DEPTH_BANDS = 5
BEST_RUNS = (
    "For each method and context length, the run with the lowest perplexity is shown. This favours "
    "methods that were run with more settings."
)


class RopeReport(LengthReport):
    leading = ("method", "context")

    def own_tables(self) -> dict[str, pd.DataFrame]:
        table = scores(self.runs)
        return {
            "summary": best_of_each(table),
            "by_method": grouped(table, ["method"], self.ddof),
            "by_context": grouped(table, ["context"], self.ddof),
            "correlations": correlations(table),
            "passkey": passkey_trials(self.runs),
        }

    def own_findings(self) -> Iterator[Finding]:
        return map(Finding, findings.conclusions(self.runs))

    def markdown(self) -> str:
        return findings.markdown(self.runs)

    def figure_axes(self) -> Groups:
        return ()

    def figures(self) -> Iterator[tuple[str, Figure]]:
        best, trials = best_of_each(scores(self.runs)).sort_index(), passkey_trials(self.runs)
        yield "fig1_perplexity_by_context", self._perplexity_figure(best)
        yield "fig2_passkey", self._passkey_figure(trials[trials.index.isin(best.index)])

    def _perplexity_figure(self, best: pd.DataFrame) -> Figure:
        from lengen_hpc.report.figures.chart import Chart
        from lengen_hpc.report.figures.curves import XAxis, curve_figure
        from lengen_hpc.report.figures.plots import captioned, series_styles

        points = best.melt(["method", "context"], list(TITLES), "metric").dropna(subset="value")
        points = points.rename(columns={"method": "series", "context": "length"})
        # A method's best runs make one curve.
        points = points.assign(panel=points["metric"].map(TITLES), run=0)
        points["series"] = self.runs.labels.rows(points.assign(method=points["series"]), ["method"])
        styles = series_styles(points["series"])
        x_axis = XAxis(self.axis.label, is_log=True)
        figure = curve_figure(points, x_axis, "Perplexity", styles, share_y=False, log_y=True)
        figure.is_answer = True
        similar = Chart(x="length", y=["ppl"]).command(self.runs)
        return captioned(figure, f"Perplexity against the context. {BEST_RUNS}", similar)

    def _passkey_figure(self, trials: pd.DataFrame) -> Figure:
        from lengen_hpc.report.figures.plots import captioned, draw_heat_maps, panel_figure

        middle_of_band = ((trials["depth"] * DEPTH_BANDS).astype(int) + 0.5) / DEPTH_BANDS
        depths = middle_of_band if trials["depth"].nunique() > DEPTH_BANDS else trials["depth"]
        trials = trials.assign(
            panel=self.runs.labels.rows(trials, ["method"]),
            percent=(100 * depths).round().astype(int),
        )
        y_label = "Depth of the key, %"
        figure, panels = panel_figure(trials, self.axis.label, y_label, "passkey trials")
        maps = [
            (axes, panel.pivot_table("correct", index="percent", columns="context"))
            for axes, panel in panels
        ]
        draw_heat_maps(figure, maps, "Share of keys found", 1)
        caption = (
            "The share of passkeys found, by context length and by how far into the prompt the key "
            f"is hidden. {BEST_RUNS}"
        )
        return captioned(figure, caption)
