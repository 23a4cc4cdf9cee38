"""The RoPE study's report. Its figures show each method by its best run at each context."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from lengen_hpc.report.by_length import LengthReport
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


class RopeReport(LengthReport):
    metric = score = "passkey"
    metric_label = "passkey accuracy"
    test_length = "context"
    leading = ("method", "context")
    length_label = "Context, in tokens"

    def tables(self) -> dict[str, pd.DataFrame]:
        table = scores(self.runs)
        return {
            "summary": best_of_each(table),
            "by_method": grouped(table, ["method"]),
            "by_context": grouped(table, ["context"]),
            "correlations": correlations(table),
            "passkey": passkey_trials(self.runs),
            **super().tables(),
        }

    def own_findings(self) -> Iterator[Finding]:
        return map(Finding, findings.conclusions(self.runs))

    def markdown(self) -> str:
        return findings.markdown(self.runs)

    def figures(self) -> Iterator[tuple[str, Figure]]:
        best, trials = best_of_each(scores(self.runs)).sort_index(), passkey_trials(self.runs)
        yield "fig1_perplexity_by_context", self._perplexity_figure(best)
        yield "fig2_passkey", self._passkey_figure(trials[trials.index.isin(best.index)])

    def _perplexity_figure(self, best: pd.DataFrame) -> Figure:
        from lengen_hpc.report.plots import length_figure, log_scale_y, series_styles

        points = best.melt(["method", "context"], list(TITLES), "metric").dropna(subset="value")
        points = points.rename(columns={"method": "series", "context": "length"})
        # A method's best runs make one curve.
        points = points.assign(panel=points["metric"].map(TITLES), run=0)
        styles = series_styles(best["method"])
        figure = length_figure(
            points, self.length_label, "Perplexity", styles, log_lengths=True, share_y=False
        )
        for axes in figure.axes:
            log_scale_y(axes)
        return figure

    def _passkey_figure(self, trials: pd.DataFrame) -> Figure:
        from lengen_hpc.report.plots import draw_heat_maps, panel_figure

        middle_of_band = ((trials["depth"] * DEPTH_BANDS).astype(int) + 0.5) / DEPTH_BANDS
        depths = middle_of_band if trials["depth"].nunique() > DEPTH_BANDS else trials["depth"]
        trials = trials.assign(panel=trials["method"], percent=(100 * depths).round().astype(int))
        y_label = "Depth of the key, %"
        figure, panels = panel_figure(trials, self.length_label, y_label, "passkey trials")
        maps = [
            (axes, panel.pivot_table("correct", index="percent", columns="context"))
            for axes, panel in panels
        ]
        draw_heat_maps(figure, maps, "Share of keys found", 1)
        return figure
