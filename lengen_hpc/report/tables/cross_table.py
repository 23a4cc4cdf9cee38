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
from lengen_hpc.report.summary import Reduction, Summary, all_cells, statistic_name, summarize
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
    summaries: Sequence[Summary]
    """One for each metric. Several have a column each, within each mix of `cols`."""
    rows: Sequence[str]
    cols: Sequence[str]
    goals: Sequence[Goal]
    bold: Bold
    digits: int | None

    @cached_property
    def numbers(self) -> pd.DataFrame:
        """A row a cell: its parameters, `mean`, `std`, `n`, `n_runs` and whether it is `best`."""
        return self._cells.assign(**{self._name("best"): self._is_best()})

    @property
    def metrics(self) -> list[str]:
        return [each.metric for each in self.summaries]

    @property
    def header(self) -> list[str]:
        if not self._across:
            return [*self.rows, *self.metrics]
        cols = self._cells[self._across].set_axis(self._col).sort_index().drop_duplicates()
        return [*self.rows, *(", ".join(map(value_text, it)) for it in cols.to_numpy(dtype=object))]

    @cached_property
    def body(self) -> list[tuple[list[str], list[Cell | None]]]:
        """Each row's parameters as text, and its cells. One with no run is None."""
        names = map(self._name, ("mean", "std", "n", "n_runs", "best"))
        keys = self._cells[list(self.rows)].to_numpy(dtype=object)
        body: dict[int, tuple[list[str], list[Cell | None]]] = {}
        numbers = self.numbers[list(names)].itertuples(index=False)
        for row, col, key, metric, (mean, std, n, runs, is_best) in zip(
            self._row, self._col, keys, self._metric, numbers, strict=True
        ):
            empty: list[Cell | None] = [None] * (1 + max(self._col))
            _, cells = body.setdefault(row, (list(map(value_text, key)), empty))
            std = 0 if std < abs(mean) * ROUNDING_ERROR else std
            mean, std = (self._printed(each, metric) for each in (mean, std))
            cells[col] = Cell(mean, std, f"{n}" if n == runs else f"{n} of {runs}", is_best)
        return [body[row] for row in sorted(body)]

    def caption(self, mark: str = "Bold") -> str:
        """`mark` is what the best cells are marked with."""
        sizes = set(self._cells[self._name("n")])
        by = listed(self.rows) + (f" (rows) and {listed(self.cols)} (columns)" if self.cols else "")
        is_single = max(sizes) == 1
        runs = count(sizes.pop(), "run") if len(sizes) == 1 else "n runs"
        what = "one run in each cell" if is_single else f"mean ± standard deviation of {runs}"
        sentences = [f"{listed(self.metrics)} by {by}: {what}."]
        for name, _ in (it for it in self.goals if it.sign is None and self.bold != "none"):
            sentences.append(f"To mark the best, write min:{name} or max:{name}.")
        if self.numbers[self._name("best")].any():
            best, *others = {each.superlative for each in self.goals if each.sign}
            within = {"row": " of each row", "col": " of each column" * bool(self._across)}
            sentences.append(f"{mark} is the {'best' if others else best}{within[self._compared]}.")
        remarks = (it for each in self.summaries for it in (*each.runs.remarks, *each.remarks))
        return " ".join([*sentences, *dict.fromkeys(remarks)])

    @cached_property
    def _cells(self) -> pd.DataFrame:
        return all_cells(self.summaries)

    @cached_property
    def _metric(self) -> pd.Series[str]:
        has_several = bool(self.summaries[1:])
        return (
            self._cells[self._name("metric")]
            if has_several
            else pd.Series(self.metrics[0], self._cells.index)
        )

    @property
    def _across(self) -> list[str]:
        return [*self.cols, *[self._name("metric")] * bool(self.summaries[1:])]

    @cached_property
    def _row(self) -> pd.Series[int]:
        return cell_numbers(self._cells, self.rows)

    @cached_property
    def _col(self) -> pd.Series[int]:
        return cell_numbers(self._cells, self._across)

    @cached_property
    def _usual_digits(self) -> pd.Series[int]:
        return self._cells[self._name("mean")].abs().groupby(self._metric).max().map(digits_for)

    def _printed(self, number: float, metric: str) -> str:
        if math.isnan(number):
            return ""
        if self.digits is None:
            return decimal(number, self._usual_digits[metric])
        return f"{number:.{self.digits}f}"

    @property
    def _compared(self) -> str:
        if self.bold != "auto":
            return self.bold
        runs = self.summaries[0].runs
        # With columns of these, it is the rows that compete.
        benchmarks = {"problem", runs.length, runs.axis.train_length}
        return "row" if self.cols and benchmarks.isdisjoint(self.cols) else "col"

    def _is_best(self) -> pd.Series[bool]:
        """Compare the means as they are printed. One that lacks a run does not compete."""
        means, n, runs = (self._cells[self._name(each)] for each in ("mean", "n", "n_runs"))
        if self.bold == "none":
            return pd.Series(False, means.index)
        printed = means.combine(
            self._metric, lambda mean, metric: float(self._printed(mean, metric) or mean)
        )
        scores = (printed.astype(float) * self._metric.map(dict(self.goals)).astype(float)).where(
            n == runs
        )
        # Different metrics compete only if the user says so.
        in_row = [self._row, self._metric] if self.cols or self.bold == "auto" else [self._row]
        groups = scores.groupby(in_row if self._compared == "row" else [self._col])
        return (scores == groups.transform("max")) & (groups.transform("size") > 1)

    def _name(self, statistic: str) -> str:
        return statistic_name(statistic, self.summaries[0].points)


def cross_table(
    runs: Runs,
    rows: Sequence[str],
    cols: Sequence[str],
    values: Sequence[str],
    reduction: Reduction,
    *,
    bold: Bold = "auto",
    digits: int | None = None,
) -> CrossTable:
    """Each value is a metric, with `min:` or `max:` before it if the study does not know which."""
    asked = {goal.metric: goal for goal in (Goal.read(value, runs) for value in values)}
    names: Sequence[str | None] = list(asked) or [None]
    summaries = [summarize(runs, name, [*rows, *cols], reduction) for name in names]
    goals = [asked.get(each.metric) or Goal.read(each.metric, runs) for each in summaries]
    if reduction.best_by:
        chosen_by = Goal.read(reduction.best_by, runs)
        goals = [chosen_by if it == (chosen_by.metric, None) else it for it in goals]
    return CrossTable(summaries, rows, cols, goals, bold, digits)


def digits_for(largest: float) -> int:
    """Return the decimal places that suit numbers up to this size."""
    power = math.floor(math.log10(largest)) if 0 < largest < math.inf else 0
    return max(1, 3 - power) if power >= 0 else 2 - power
