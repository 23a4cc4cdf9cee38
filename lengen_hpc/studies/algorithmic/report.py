"""The algorithmic study's report: a panel for each problem, and the published means."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from lengen_hpc.formatting import count, listed
from lengen_hpc.report.length_report import LengthReport
from lengen_hpc.report.statistics import over_seeds
from lengen_hpc.studies.algorithmic.params import bin_name
from lengen_hpc.sweep.scores import DECIMALS
from lengen_hpc.sweep.study import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class AlgorithmicReport(LengthReport):
    leading = ("problem",)

    def own_tables(self) -> dict[str, pd.DataFrame]:
        tables = {"summary": self._summary(self.scores)}
        if self._is_perfect.any():
            tables["perfect_runs"] = self._summary(self.scores[self._is_perfect])
        return tables

    def own_findings(self) -> Iterator[Finding]:
        if self._is_perfect.any() and not self._is_perfect.all():
            yield Finding(
                f"{self._is_perfect.sum()} of {len(self.table)} runs ended with every validation "
                "sample right. perfect_runs.csv has the means of those alone, as Huang et al. "
                "report them; every other table, and each figure, has all the runs."
            )
        yield from self._self_training()

    def figures(self) -> Iterator[tuple[str, Figure]]:
        yield "fig1_accuracy_by_length", self.length_figure()
        yield "fig2_training", self.training_figure()

    def _self_training(self) -> Iterator[Finding]:
        if "labels_kept" not in self.table:
            return
        runs = self.table.dropna(subset="labels_kept")
        true = listed(f"{n:g}" for n in sorted(set(self.trained_lengths[runs.index])))
        right = runs["label_em"].astype(float).dropna()
        shares = f"{right.median():.2%} right in the median run, and {right.min():.2%} in the worst"
        yield Finding(
            f"In {count(len(runs), 'run')}, only the lengths up to {true} had true answers, and "
            "only those count as trained on. Longer ones, up to "
            f"{runs['train_max_length'].max():g}, had the model's own answers: "
            + (f"{shares} (label_em)." if len(right) else "none was fit to train on.")
        )

    @cached_property
    def _is_perfect(self) -> pd.Series[bool]:
        return self.table.reindex(columns=["val_em"])["val_em"] == 1

    def _summary(self, runs: pd.DataFrame) -> pd.DataFrame:
        multiples = range(1, 1 + int(self.points["length"].max()))
        bins = [name for name in map(bin_name, multiples) if name in self.runs.metrics]
        further = [it for it in self.runs.metrics if it.rpartition(".")[0] in self.runs.tests]
        summary = over_seeds(
            runs, self.cell, "gen_em", *bins, "reach", "steps", *further, ddof=self.ddof
        )
        # The counts that follow are all alike, since a run that diverges scores 0.
        return summary.loc[:, :"n_runs"].round(DECIMALS)
