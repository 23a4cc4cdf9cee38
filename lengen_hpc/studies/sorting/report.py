"""The sorting study's report.

`summary.csv` and `min_k_thresholds.csv` keep the columns and number formats that the original
sorting study published.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, cast

import pandas as pd

from lengen_hpc.formatting import task_list
from lengen_hpc.report.length_report import LengthReport
from lengen_hpc.report.statistics import by_cell, over_seeds
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.scores import DECIMALS
from lengen_hpc.sweep.study import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PUBLISHED_CELL = ["n_layers", "use_mlp", "use_layernorm", "length_mode", "training", "train_max_k"]
FLAGS = ["use_mlp", "use_layernorm"]
STATISTICS = ["mean_gen_em", "std_gen_em", "n_runs"]


class SortingReport(LengthReport):
    leading = ("train_max_k",)

    @cached_property
    def table(self) -> pd.DataFrame:
        regimes = self.runs.table["regime"]
        training = regimes.where(regimes == "fixed", "dynamic")
        return self.runs.table.assign(length_mode=regimes, training=training)

    @cached_property
    def cell(self) -> list[str]:
        return [*PUBLISHED_CELL, *self._unpublished_settings]

    def tables(self) -> dict[str, pd.DataFrame]:
        trained = by_cell(self.table.assign(_trained=self.trained_lengths), self.cell)["_trained"]
        summary = self._summary.assign(train_max_k=trained.max().to_numpy())
        return {
            **self.own_tables(),
            "min_k_thresholds": min_k_thresholds(summary, self.criterion.threshold),
            "intervals": self.intervals_table(),
            "min_k_confidence": self.thresholds_table("min_k"),
            "reach": self.reach_table(),
            "by_length": self.by_length_table(),
        }

    def own_tables(self) -> dict[str, pd.DataFrame]:
        printed = _with_flags_as(self._summary, "int64", "Int64")
        for column in ("mean_gen_em", "std_gen_em"):
            printed[column] = printed[column].map(f"{{:.{DECIMALS}f}}".format, na_action="ignore")
        return {"summary": printed}

    def own_findings(self) -> Iterator[Finding]:
        overlapping = [
            task
            for task, _ in self.runs.finished
            if cast(SortingParams, task.params).tests_on_trained_lengths
        ]
        if overlapping:
            yield Finding(
                f"The test lengths overlap the training lengths in {task_list(overlapping)}, so "
                "the exact match there overstates generalization."
            )

    @cached_property
    def series_by(self) -> list[str]:
        return ["train_max_k"] if "train_max_k" in self.runs.distinguishing else super().series_by

    def figures(self) -> Iterator[tuple[str, Figure]]:
        from lengen_hpc.studies.sorting.figures import published_figures

        yield from published_figures(self.runs, self._unpublished_settings)
        yield "fig6_accuracy_by_length", self.length_figure()
        yield "fig7_training", self.training_figure()

    @cached_property
    def _summary(self) -> pd.DataFrame:
        """The mean and standard deviation over seeds of `gen_em`, the exact match at test lengths.

        The values are rounded as in `summary.csv`, so that a comparison with the threshold agrees
        with the numbers in that file.
        """
        summary = over_seeds(self.table, self.cell, "gen_em", ddof=self.ddof)
        rounded = summary.round({"mean_gen_em": DECIMALS, "std_gen_em": DECIMALS})
        return rounded[[*self.cell, *STATISTICS]]

    @property
    def _unpublished_settings(self) -> list[str]:
        """The swept parameters that the original study's tables have no column for.

        The report adds a column for each of these parameters.
        """
        names = dict.fromkeys([*self._model_column, *self.runs.settings])
        return [name for name in names if name not in (*PUBLISHED_CELL, "regime")]

    @property
    def _model_column(self) -> list[str]:
        """`["model"]` if any run is not a transformer, and otherwise an empty list."""
        return ["model"] if self.runs.table["n_layers"].isna().any() else []


def min_k_thresholds(summary: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Return, for each configuration, the smallest `train_max_k` that generalizes.

    A value generalizes if `mean_gen_em`, the mean exact match at the test lengths, is at least
    `threshold`.
    """
    groups = [name for name in summary.columns if name not in ("train_max_k", *STATISTICS)]
    passing = summary["train_max_k"].astype("Int64").where(summary["mean_gen_em"] >= threshold)
    smallest = by_cell(summary.assign(passing=passing), groups)["passing"].min()
    table = smallest.reset_index(name=f"min_k_at_{threshold}")
    return _with_flags_as(table, "bool", "boolean")


def _with_flags_as(table: pd.DataFrame, dtype: str, nullable_dtype: str) -> pd.DataFrame:
    """Cast `use_mlp` and `use_layernorm` to `dtype`, or to `nullable_dtype` if a cell is empty."""
    has_empty_cells = table[FLAGS].isna().to_numpy().any()
    return table.astype(dict.fromkeys(FLAGS, nullable_dtype if has_empty_cells else dtype))
