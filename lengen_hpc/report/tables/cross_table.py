"""`lengen table`: a metric's mean over seeds, for rows by columns of parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from lengen_hpc.formatting import count, decimal
from lengen_hpc.report.columns import cell_numbers
from lengen_hpc.report.goals import Goal
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.summary import Reduction, Summary, all_cells, statistic_name, summarize
from lengen_hpc.report.tables.export import csv_safe
from lengen_hpc.report.tables.options import Bold
from lengen_hpc.report.tables.rendering import Cell, ShownTable

ROUNDING_ERROR = 1e-12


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

    def shown(self) -> ShownTable:
        labels = self._runs.labels
        remarks = (it for each in self.summaries for it in (*each.runs.remarks, *each.remarks))
        hints = (
            f"To mark the best, write min:{name} or max:{name}."
            for name, sign in self.goals
            if sign is None and self.bold != "none"
        )
        return ShownTable(
            header=[*map(labels.title, self.rows), *self._headings()],
            rows=self._body(),
            keys=len(self.rows),
            spanner=", ".join(map(labels.title, self.cols)),
            caption=self._caption(),
            best=self._best(),
            remarks=[*hints, *dict.fromkeys(remarks)],
            math=labels.math,
        )

    def as_csv(self) -> str:
        return csv_safe(self.numbers).to_csv(index=False, lineterminator="\n")

    def _headings(self) -> list[str]:
        labels, across = self._runs.labels, self._across
        if not across:
            return [labels.title(self.metrics[0])]
        columns = self._cells[across].set_axis(self._col).sort_index().drop_duplicates()
        return [
            ", ".join(
                labels.value(name, it) if name in self.cols else labels.title(it)
                for name, it in zip(across, column, strict=True)
            )
            for column in columns.to_numpy(dtype=object)
        ]

    def _body(self) -> list[list[str | Cell]]:
        """Return each row's parameters, and then its cells. One with no run is empty."""
        names = map(self._name, ("mean", "std", "n", "n_runs", "best"))
        keys = self._cells[list(self.rows)].to_numpy(dtype=object)
        numbers = self.numbers[list(names)].itertuples(index=False)
        body: dict[int, list[str | Cell]] = {}
        for row, col, key, metric, (mean, std, n, runs, is_best) in zip(
            self._row, self._col, keys, self._metric, numbers, strict=True
        ):
            if row not in body:
                body[row] = [
                    *map(self._runs.labels.value, self.rows, key),
                    *[""] * (1 + self._col.max()),
                ]
            std = 0 if std < abs(mean) * ROUNDING_ERROR else std
            mean, std = (self._printed(each, metric) for each in (mean, std))
            size = f"{n}" if n == runs else f"{n} of {runs}"
            body[row][len(key) + col] = Cell(mean, std, size, is_best)
        return [body[row] for row in sorted(body)]

    def _caption(self) -> str:
        labels, sizes = self._runs.labels, set(self._cells[self._name("n")])
        by = labels.names(self.rows)
        by += f" (rows) and {labels.names(self.cols)} (columns)" if self.cols else ""
        is_single = max(sizes) == 1
        runs = count(sizes.pop(), "run") if len(sizes) == 1 else "n runs"
        what = "one run in each cell" if is_single else f"mean ± standard deviation of {runs}"
        subject = "Scores" if self.metrics[1:] else labels.title(self.metrics[0])
        return f"{subject} by {by}: {what}."

    def _best(self) -> str:
        if not self.numbers[self._name("best")].any():
            return ""
        best, *others = {each.superlative for each in self.goals if each.sign}
        within = {"row": " of each row", "col": " of each column" * bool(self._across)}
        return ("best" if others else best) + within[self._compared]

    @property
    def _runs(self) -> Runs:
        return self.summaries[0].runs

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
        runs = self._runs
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
    goals = [Goal.of(it.metric, runs, asked.get(it.metric), reduction.best_by) for it in summaries]
    return CrossTable(summaries, rows, cols, goals, bold, digits)


def digits_for(largest: float) -> int:
    """Return the decimal places that suit numbers up to this size."""
    power = math.floor(math.log10(largest)) if 0 < largest < math.inf else 0
    return max(1, 3 - power) if power >= 0 else 2 - power
