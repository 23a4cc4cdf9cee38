"""The character model's report: perplexity by length, and loss by position."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from lengen_hpc.report.columns import independent_columns
from lengen_hpc.report.length_report import LengthReport
from lengen_hpc.report.statistics import over_seeds
from lengen_hpc.studies.charlm import findings
from lengen_hpc.studies.charlm.findings import DIVERGED, EXTRAPOLATES, FAILS, TRAINED
from lengen_hpc.sweep.scores import DECIMALS
from lengen_hpc.sweep.study import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class CharlmReport(LengthReport):
    leading = ("position", "train_length")

    @cached_property
    def table(self) -> pd.DataFrame:
        """The table of runs, with the column `ppl_ratio` added.

        `ppl_ratio` is the perplexity at the longest test length, divided by the perplexity at the
        training length. The cell is empty for a run that was not tested beyond its training length.
        """
        longer = self._ratios[self._ratios["length"] > self._ratios[TRAINED]]
        longest = longer.sort_values("length").drop_duplicates("run", keep="last")
        return self.runs.table.assign(ppl_ratio=longest.set_index("run")["ratio"])

    def reach_points(self) -> pd.DataFrame:
        # A shorter window has a higher perplexity from lack of context alone.
        ratios = self._ratios[self._ratios["length"] >= self._ratios[TRAINED]]
        return ratios.assign(value=ratios["ratio"])

    def own_tables(self) -> dict[str, pd.DataFrame]:
        losses = self._losses().dropna(subset="value")
        losses = self.table[self.cell].join(losses.set_index("run"), how="inner")
        losses = losses.assign(context=losses["length"], loss=losses["value"])
        by_position = over_seeds(losses, [*self.cell, "context"], "loss", ddof=self.ddof)
        return {
            "summary": self._summary().drop(columns=TRAINED),
            "loss_by_position": by_position.round(DECIMALS),
        }

    def own_findings(self) -> Iterator[Finding]:
        return map(Finding, findings.conclusions(self.runs, self._summary(), self.cell))

    def markdown(self) -> str:
        return findings.markdown(self.runs, self._summary(), self.cell)

    def figures(self) -> Iterator[tuple[str, Figure]]:
        yield "fig1_loss_by_position", self._loss_figure()
        yield "fig2_perplexity_by_length", self.length_figure()
        yield "fig3_training", self.training_figure("loss", "ppl")

    def _loss_figure(self) -> Figure:
        from lengen_hpc.report.figures.curves import XAxis, curve_figure
        from lengen_hpc.report.figures.plots import captioned, series_styles

        panels = self.labels(
            independent_columns(self.table, self.runs.settings, self.series_by), ""
        )
        runs = pd.DataFrame({"panel": panels, "series": self.labels(self.series_by, "")})
        seen_ranges = self.trained_lengths.map(lambda longest: (range(1, longest + 1),))
        figure = curve_figure(
            self._losses().join(runs, on="run"),
            XAxis("Characters read"),
            "Loss, in nats",
            series_styles(runs["series"]),
            trained=runs.assign(lengths=seen_ranges),
        )
        caption = (
            "The loss on the next character against the number of characters read so far, in the "
            "longest test windows. Lines show means over seeds. Bands show one standard deviation."
        )
        return captioned(figure, caption)

    @cached_property
    def _ratios(self) -> pd.DataFrame:
        """A table of each run's perplexity at each length.

        The column `ratio` is that perplexity divided by the run's perplexity at the training
        length.
        """
        trained = self.runs.table[["ppl"]].astype(float).assign(**{TRAINED: self.trained_lengths})
        points = self.points.join(trained, on="run")
        points["ratio"] = points["value"] / points.pop("ppl")
        return points

    def _summary(self) -> pd.DataFrame:
        """Return the means over seeds, with a row for each configuration and length.

        Degradation is the percentage by which perplexity exceeds its value at the training length.
        Degradation is computed for each run, and then averaged.
        """
        points = self._ratios.join(self.table[self.cell], on="run")
        points["ppl"], points["loss"] = points["value"], np.log(points["value"])
        points["degradation"] = 100 * (points["ratio"] - 1)
        cell = [*self.cell, TRAINED, "length"]
        summary = over_seeds(points, cell, "loss", "ppl", "degradation", ddof=self.ddof)
        summary = summary.round(DECIMALS)

        extrapolates = summary["mean_degradation"] < findings.max_degradation(self.runs)
        status = extrapolates.map({True: EXTRAPOLATES, False: FAILS})
        status = status.where(summary["length"] > summary[TRAINED])
        # A mean of the remaining runs would make a configuration that diverges look too good.
        has_all_runs = summary["n_degradation"] == summary["n_runs"]
        summary.insert(
            list(summary).index("n_runs") + 1, "status", status.where(has_all_runs, DIVERGED)
        )
        return summary

    def _losses(self) -> pd.DataFrame:
        """Return each run's loss at each position of its longest test windows."""
        rows = [
            (run, length, loss)
            for run, details in enumerate(self.runs.details)
            # A run that diverged has no losses. One NaN keeps it in the count of runs.
            for length, loss in enumerate(details["loss_by_position"] or [np.nan], start=1)
        ]
        return pd.DataFrame(rows, columns=["run", "length", "value"])
