"""The algorithmic study's report: accuracy by length for each problem, and means over seeds."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from lengen_hpc.formatting import count, listed
from lengen_hpc.report.length_report import LengthReport
from lengen_hpc.report.statistics import over_seeds
from lengen_hpc.sweep.scores import DECIMALS
from lengen_hpc.sweep.study import Finding
from lengen_hpc.training.metrics import bin_name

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
                "sample right. perfect_runs.csv averages only those runs, as Huang et al. do. "
                "Every other table, and each figure, includes all the runs."
            )
        yield from self._self_training()

    def figures(self) -> Iterator[tuple[str, Figure]]:
        yield "fig1_accuracy_by_length", self.length_figure()
        yield "fig2_training", self.training_figure()

    def _self_training(self) -> Iterator[Finding]:
        if "labels_kept" not in self.table:
            return
        runs = self.table.dropna(subset="labels_kept")
        true_lengths = sorted(set(self.trained_lengths[runs.index]))
        longest_true = listed(f"{length:g}" for length in true_lengths)
        accuracy = runs["label_em"].astype(float).dropna()
        if len(accuracy):
            quality = (
                f"Those answers were {accuracy.median():.2%} right in the median run, and "
                f"{accuracy.min():.2%} right in the worst run (label_em)"
            )
        else:
            quality = "None of those answers was well-formed enough to train on"
        yield Finding(
            f"In {count(len(runs), 'run')}, only the lengths up to {longest_true} had true "
            "answers, and only those lengths count as trained on. Longer lengths, up to "
            f"{runs['train_max_length'].max():g}, had the model's own answers. {quality}."
        )

    @cached_property
    def _is_perfect(self) -> pd.Series[bool]:
        return self.table.reindex(columns=["val_em"])["val_em"] == 1

    def _summary(self, runs: pd.DataFrame) -> pd.DataFrame:
        multiples = range(1, 1 + int(self.points["length"].max()))
        bins = [name for name in map(bin_name, multiples) if name in self.runs.metrics]
        further = [name for name in self.runs.metrics if name.rpartition(".")[0] in self.runs.tests]
        summary = over_seeds(
            runs, self.cell, "gen_em", *bins, "reach", "steps", *further, ddof=self.ddof
        )
        # Each metric's own count equals `n_runs`, since a run that diverges still scores 0.
        return summary.loc[:, :"n_runs"].round(DECIMALS)
