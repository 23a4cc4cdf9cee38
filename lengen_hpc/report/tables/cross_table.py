"""`lengen table`: a metric's mean over seeds, for rows by columns of parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from lengen_hpc.formatting import count, decimal, listed
from lengen_hpc.report.columns import cell_numbers, value_text
from lengen_hpc.report.goals import Goal
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.summary import Reduction, Summary, statistic_name, summarize
from lengen_hpc.report.tables.options import Bold

ROUNDING_ERROR = 1e-12


class Cell(NamedTuple):
    mean: str
    std: str
    """Empty for a single run."""
    runs: str
    """Such as `3`, or `2 of 3` if the mean lacks a run."""
    is_best: bool


@dataclass(frozen=True)
class CrossTable:
    summary: Summary
    rows: Sequence[str]
    cols: Sequence[str]
    goal: Goal
    bold: Bold
    digits: int | None

    @cached_property
    def numbers(self) -> pd.DataFrame:
        """A row a cell: its parameters, `mean`, `std`, `n`, `n_runs` and whether it is `best`."""
        return self._cells.assign(**{self._name("best"): self._is_best()})

    @property
    def header(self) -> list[str]:
        if not self.cols:
            return [*self.rows, self.summary.metric]
        cols = self._cells[list(self.cols)].set_axis(self._col).sort_index().drop_duplicates()
        return [*self.rows, *(", ".join(map(value_text, it)) for it in cols.to_numpy(dtype=object))]

    @cached_property
    def body(self) -> list[tuple[list[str], list[Cell | None]]]:
        """Each row's parameters as text, and its cells. One with no run is None."""
        names = map(self._name, ("mean", "std", "n", "n_runs", "best"))
        keys = self._cells[list(self.rows)].to_numpy(dtype=object)
        body: dict[int, tuple[list[str], list[Cell | None]]] = {}
        numbers = self.numbers[list(names)].itertuples(index=False)
        for row, col, key, (mean, std, n, runs, is_best) in zip(
            self._row, self._col, keys, numbers, strict=True
        ):
            empty: list[Cell | None] = [None] * (1 + max(self._col))
            _, cells = body.setdefault(row, (list(map(value_text, key)), empty))
            std = 0 if std < abs(mean) * ROUNDING_ERROR else std
            mean, std = map(self._printed, (mean, std))
            cells[col] = Cell(mean, std, f"{n}" if n == runs else f"{n} of {runs}", is_best)
        return [body[row] for row in sorted(body)]

    def caption(self, mark: str = "Bold") -> str:
        """`mark` is what the best cells are marked with."""
        summary, sizes = self.summary, set(self._cells[self._name("n")])
        by = listed(self.rows) + (f" (rows) and {listed(self.cols)} (columns)" if self.cols else "")
        is_single = max(sizes) == 1
        runs = count(sizes.pop(), "run") if len(sizes) == 1 else "n runs"
        what = "one run in each cell" if is_single else f"mean ± standard deviation of {runs}"
        sentences = [f"{summary.metric} by {by}: {what}."]
        if self.goal.sign is None and self.bold != "none":
            sentences.append(
                f"To mark the best, write min:{summary.metric} or max:{summary.metric}."
            )
        elif self.numbers[self._name("best")].any():
            within = {"row": " of each row", "col": " of each column" * bool(self.cols)}
            sentences.append(f"{mark} is the {self.goal.superlative}{within[self._compared]}.")
        return " ".join([*sentences, *summary.runs.remarks, *summary.remarks])

    @cached_property
    def _cells(self) -> pd.DataFrame:
        return self.summary.cells()

    @cached_property
    def _row(self) -> pd.Series[int]:
        return cell_numbers(self._cells, self.rows)

    @cached_property
    def _col(self) -> pd.Series[int]:
        return cell_numbers(self._cells, self.cols)

    @cached_property
    def _digits(self) -> int:
        if self.digits is not None:
            return self.digits
        largest = self._cells[self._name("mean")].abs().max()
        power = math.floor(math.log10(largest)) if 0 < largest < math.inf else 0
        return max(1, 3 - power) if power >= 0 else 2 - power

    def _printed(self, number: float) -> str:
        if math.isnan(number):
            return ""
        return decimal(number, self._digits) if self.digits is None else f"{number:.{self.digits}f}"

    @property
    def _compared(self) -> str:
        if self.bold != "auto":
            return self.bold
        runs = self.summary.runs
        # With columns of these, it is the rows that compete.
        benchmarks = {"problem", runs.length, runs.axis.train_length}
        return "row" if self.cols and benchmarks.isdisjoint(self.cols) else "col"

    def _is_best(self) -> pd.Series[bool]:
        """Compare the means as they are printed. One that lacks a run does not compete."""
        means, n, runs = (self._cells[self._name(each)] for each in ("mean", "n", "n_runs"))
        if self.goal.sign is None or self.bold == "none":
            return pd.Series(False, means.index)
        printed = means.map(lambda mean: float(self._printed(mean) or mean))
        scores = (printed * self.goal.sign).where(n == runs)
        groups = scores.groupby(self._row if self._compared == "row" else self._col)
        return (scores == groups.transform("max")) & (groups.transform("size") > 1)

    def _name(self, statistic: str) -> str:
        return statistic_name(statistic, self.summary.points)


def cross_table(
    runs: Runs,
    rows: Sequence[str],
    cols: Sequence[str],
    value: str | None,
    reduction: Reduction,
    *,
    bold: Bold = "auto",
    digits: int | None = None,
) -> CrossTable:
    """`value` is a metric, with `min:` or `max:` before it if the study does not know which."""
    asked = Goal.read(value, runs) if value else None
    summary = summarize(runs, asked and asked.metric, [*rows, *cols], reduction)
    goal = asked or Goal.read(summary.metric, runs)
    if goal.sign is None and reduction.best_by:
        chosen_by = Goal.read(reduction.best_by, runs)
        goal = chosen_by if chosen_by.metric == goal.metric else goal
    return CrossTable(summary, rows, cols, goal, bold, digits)
