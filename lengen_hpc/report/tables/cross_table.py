"""`lengen table`: a metric's mean over seeds, for rows by columns of parameters."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import pandas as pd

from lengen_hpc.formatting import count, listed
from lengen_hpc.report.columns import cell_numbers
from lengen_hpc.report.goals import Goal
from lengen_hpc.report.measurements import Rival, own_tests, unlike_in
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.summary import Reduction, Summary, all_cells, statistic_name, summarize
from lengen_hpc.report.tables.decimals import format_of_means, printed
from lengen_hpc.report.tables.export import csv_text
from lengen_hpc.report.tables.options import Bold
from lengen_hpc.report.tables.rendering import LOWER_BOUND_NOTE, Cell, ShownTable
from lengen_hpc.sweep.comparability import LENGTHS, describe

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
        """A row a cell: its parameters, `mean`, `std`, `n`, `n_runs` and whether it is `best`.

        `at_least` and `measured` follow, if any cell needs them.
        """
        further: dict[str, Any] = {"at_least": self._are_lower_bounds, "measured": self._measured}
        columns = {"best": self._is_best()} | {n: further[n] for n in further if any(further[n])}
        return self._cells.assign(**{self._name(name): columns[name] for name in columns})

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
            remarks=[*hints, *self._caveats(), *dict.fromkeys(remarks)],
            math=labels.math,
        )

    def as_csv(self) -> str:
        return csv_text(self.numbers)

    def _caveats(self) -> Iterator[str]:
        if aspects := dict.fromkeys(chain(*self._unlike.values())):
            yield f"Cells that differ in {listed(aspects)} are not ranked."
        if any(self._are_lower_bounds):
            yield LOWER_BOUND_NOTE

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
        marks = zip(self._are_lower_bounds, self._measured, strict=True)
        for row, col, key, metric, (mean, std, n, runs, is_best), mark in zip(
            self._row, self._col, keys, self._metric, numbers, marks, strict=True
        ):
            if row not in body:
                body[row] = [
                    *map(self._runs.labels.value, self.rows, key),
                    *[""] * (1 + self._col.max()),
                ]
            std = 0.0 if std < abs(mean) * ROUNDING_ERROR else std
            mean, std = (self._printed(each, metric) for each in (mean, std))
            size = f"{n}" if n == runs else f"{n} of {runs}"
            body[row][len(key) + col] = Cell(mean, std, size, is_best, *mark)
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
    def _formats(self) -> dict[str, str]:
        if self.digits is not None:
            return dict.fromkeys(self.metrics, f".{self.digits}f")
        means = self._cells[self._name("mean")]
        return {
            metric: format_of_means(means[self._metric == metric], small_ones_matter=sign != 1)
            for metric, sign in self.goals
        }

    def _printed(self, number: float, metric: str) -> str:
        return printed(number, self._formats[metric])

    @cached_property
    def _rivals(self) -> list[list[Rival]]:
        """For each metric, the measurements in each of its cells."""
        return [summary.rivals() for summary in self.summaries]

    @cached_property
    def _are_lower_bounds(self) -> list[bool]:
        return [is_open for summary in self.summaries for is_open in summary.are_lower_bounds()]

    @cached_property
    def _contest(self) -> pd.Series[int]:
        """A number for each cell, which it shares with the cells that it competes with."""
        # Different metrics compete only if the user says so.
        in_row = [self._row, self._metric] if self.cols or self.bold == "auto" else [self._row]
        return self._row.groupby(in_row if self._compared == "row" else [self._col]).ngroup()

    @cached_property
    def _unlike(self) -> dict[Hashable, list[str]]:
        """What the cells differ in, for each contest whose cells cannot be ranked."""
        named = list(self.summaries[0].points.columns)
        problems = cell_numbers(self._cells, [n for n in own_tests(self._runs) if n in named])
        found: dict[Hashable, list[str]] = {}
        groups = self._contest.groupby([self._contest, self._metric, problems])
        rivals = list(chain(*self._rivals))
        for cells in groups.indices.values():
            if aspects := unlike_in(self._runs, (rivals[cell] for cell in cells), named):
                found.setdefault(self._contest[cells[0]], []).extend(aspects)
        return found

    @cached_property
    def _measured(self) -> list[str]:
        """Each cell's lengths and test settings, if the metric's other cells have others."""
        named, texts = list(self.summaries[0].points.columns), []
        blocking = [aspect for aspects in self._unlike.values() for aspect in aspects]
        for rivals in self._rivals:
            differing = unlike_in(self._runs, rivals, named)
            # A column for each length says that already.
            says_lengths = self._runs.axis.test_length in named
            shown = [n for n in differing if (not says_lengths if n == LENGTHS else n in blocking)]
            texts += [describe(rival, shown) for rival in rivals]
        return texts

    @property
    def _compared(self) -> str:
        if self.bold in ("row", "col"):
            return self.bold
        runs = self._runs
        # With columns of these, it is the rows that compete.
        benchmarks = {
            *runs.problem_parameters,
            runs.length,
            runs.axis.train_length,
            runs.axis.test_length,
        }
        return "row" if self.cols and benchmarks.isdisjoint(self.cols) else "col"

    def _is_best(self) -> pd.Series[bool]:
        """Compare the means as they are printed. One that lacks a run does not compete."""
        means, n, runs = (self._cells[self._name(each)] for each in ("mean", "n", "n_runs"))
        if self.bold == "none":
            return pd.Series(False, means.index)
        rounded = means.combine(
            self._metric, lambda mean, metric: float(self._printed(mean, metric) or mean)
        )
        scores = rounded.astype(float) * self._metric.map(dict(self.goals)).astype(float)
        scores = scores.where((n == runs) & ~self._contest.isin(self._unlike))
        groups = scores.groupby(self._contest)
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
