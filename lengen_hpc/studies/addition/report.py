"""The addition study's report: the longest length solved, and how that depends on the seeds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from lengen_hpc.report.layout import MAX_PANELS, Groups
from lengen_hpc.report.length_report import LengthReport
from lengen_hpc.report.pages.tabulated import tabulated
from lengen_hpc.report.statistics import by_cell, over_seeds
from lengen_hpc.sweep.scores import DECIMALS
from lengen_hpc.sweep.study import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHARES = ["share_init", "share_data_order", "share_interaction"]


class AdditionReport(LengthReport):
    leading = ("position", "train_max_digits")

    def own_tables(self) -> dict[str, pd.DataFrame]:
        reach = by_cell(self.table, self.cell).agg(
            best_reach=("reach", "max"),
            median_reach=("reach", "median"),
            worst_reach=("reach", "min"),
        )
        means = over_seeds(self.table, self.cell, "gen_em", "in_dist_em", ddof=self.ddof)
        means = means.drop(columns=self.cell)
        summary = reach.reset_index().join(means.round(DECIMALS))
        return {"summary": summary, "variance": self._variance()}

    def by_length_table(self) -> pd.DataFrame:
        """Return the scores by length, with the extra columns `digits` and `exact_match`."""
        table, scores = super().by_length_table(), self.runs.by_length
        column = 1 + len(self.parameters) + len(self.seeds)
        table.insert(column, "digits", scores["length"])
        table.insert(column + 1, "exact_match", scores["value"])
        return table

    def own_findings(self) -> Iterator[Finding]:
        rows = self._variance().query("metric == 'reach'").dropna(subset=SHARES)
        names = self.runs.labels.rows(rows, self.runs.distinguishing)
        shares = zip(rows["share_init"], rows["share_data_order"], names, strict=True)
        if cases := [[name, f"{init:.0%}", f"{data:.0%}"] for init, data, name in shares]:
            yield tabulated(
                "The seed of the initial weights and the seed of the data order each explain a "
                "share of the variance in reach.",
                ["Configuration", "Initial weights", "Data order"],
                cases,
            )

    def figure_axes(self) -> Groups:
        # The heat maps have a panel for each configuration.
        return [*super().figure_axes(), (self.runs.distinguishing, MAX_PANELS)]

    def figures(self) -> Iterator[tuple[str, Figure]]:
        from lengen_hpc.studies.addition import figures

        table = self.table.assign(panel=self.labels(self.runs.distinguishing or ["position"]))
        yield "fig1_accuracy_by_length", self.length_figure()
        yield "fig2_seeds", figures.seed_maps(table, self.runs.labels)
        yield "fig3_digit_errors", figures.digit_errors(table, self.runs, self.axis.label)
        yield "fig4_training", self.training_figure()

    def _variance(self) -> pd.DataFrame:
        rows = []
        for _, group in by_cell(self.table, self.cell):
            for metric in ("reach", "gen_em"):
                grid = group.pivot(index="init_seed", columns="data_seed", values=metric)
                numbers = {"variance": group[metric].var(ddof=0), **variance_shares(grid)}
                measured = pd.DataFrame(numbers, index=group.index[:1], dtype=float).round(DECIMALS)
                seeds = {"init_seeds": len(grid.index), "data_seeds": len(grid.columns)}
                rows.append(group[self.cell].head(1).assign(metric=metric, **seeds).join(measured))
        return pd.concat(rows, ignore_index=True)


def variance_shares(grid: pd.DataFrame) -> dict[str, float | None]:
    """Return the shares of variance due to the init seed, the data seed and their interaction.

    This is a two-way ANOVA of `grid`, which has a row for each init seed and a column for each data
    seed. With one run in each cell, the interaction cannot be told apart from noise.
    """
    values = grid.to_numpy(dtype=float)
    variance = float(values.var())
    # A missing run makes the variance NaN. Leaving that run out would confound the two seeds.
    if min(grid.shape) < 2 or not variance > 1e-12:
        return dict.fromkeys(SHARES)
    init, data_order = (float(values.mean(axis=axis).var()) / variance for axis in (1, 0))
    return dict(zip(SHARES, (init, data_order, max(0, 1 - init - data_order)), strict=True))
