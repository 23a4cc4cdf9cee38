"""`lengen table`: a metric's mean over seeds, with some parameters as rows and some as columns."""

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
from lengen_hpc.report.measurements import Rival, measurement_differences, parameters_with_own_test
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.statistics import Moments
from lengen_hpc.report.summary import Reduction, Summary, all_cells, summarize
from lengen_hpc.report.tables.decimals import format_of_means
from lengen_hpc.report.tables.export import csv_text
from lengen_hpc.report.tables.means import Mean, are_best, pivot
from lengen_hpc.report.tables.options import Bold
from lengen_hpc.report.tables.rendering import FORMATS, LOWER_BOUND_NOTE, Cell, ShownTable
from lengen_hpc.sweep.comparability import LENGTHS, describe
from lengen_hpc.sweep.reserved_names import our_name


@dataclass(frozen=True)
class CrossTable:
    """A pivot table of means, with the parameters `rows` as rows and `cols` as columns."""

    summaries: Sequence[Summary]
    """The values of each metric. Several metrics get a column each, for each value of `cols`."""
    rows: Sequence[str]
    cols: Sequence[str]
    goals: Sequence[Goal]
    bold: Bold
    digits: int | None

    @cached_property
    def numbers(self) -> pd.DataFrame:
        """The table in long form: each cell's parameters, `mean`, `std`, `n`, `n_runs` and `best`.

        Two more columns appear if needed. `at_least` marks the means that are only lower bounds,
        and `measured` gives test settings that differ between the cells.
        """
        columns: dict[str, Any] = {self._name("best"): are_best(self._means)}
        if any(self._are_lower_bounds):
            columns[self._name("at_least")] = self._are_lower_bounds
        if any(self._measured):
            columns[self._name("measured")] = self._measured
        return self._cells.assign(**columns)

    @property
    def metrics(self) -> list[str]:
        return [summary.metric for summary in self.summaries]

    def shown(self) -> ShownTable:
        """Return the table for a reader, with labels, rounded numbers and a caption."""
        labels = self._runs.labels
        remarks = chain(*((*summary.runs.remarks, *summary.remarks) for summary in self.summaries))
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
            best=self._meaning_of_bold(),
            remarks=[*hints, *self._caveats(), *dict.fromkeys(remarks)],
            math=labels.math,
        )

    def texts(self) -> dict[str, str]:
        """Return the `caption`, and the table in each format: text, markdown, latex and csv."""
        shown = self.shown()
        texts = {name: write(shown) for name, write in FORMATS.items()}
        return texts | {"caption": shown.full_caption(), "csv": csv_text(self.numbers)}

    # The words.

    def _caveats(self) -> Iterator[str]:
        if aspects := dict.fromkeys(chain(*self._obstacles.values())):
            yield f"Cells that differ in {listed(aspects)} are not ranked."
        if any(self._are_lower_bounds):
            yield LOWER_BOUND_NOTE

    def _headings(self) -> list[str]:
        labels, names = self._runs.labels, self._column_keys
        if not names:
            return [labels.title(self.metrics[0])]
        columns = self._cells[names].set_axis(self._column).sort_index().drop_duplicates()
        return [
            ", ".join(
                labels.value(name, value) if name in self.cols else labels.title(value)
                for name, value in zip(names, column, strict=True)
            )
            for column in columns.to_numpy(dtype=object)
        ]

    def _body(self) -> list[list[str | Cell]]:
        """Return the table's rows. Each row has its parameters' values, followed by its means."""
        first_cells = self._row.drop_duplicates().sort_values().index
        keys = self._cells.loc[first_cells, list(self.rows)].to_numpy(dtype=object)
        means = pivot(self._means, len(keys), 1 + self._column.max())
        return [
            [*map(self._runs.labels.value, self.rows, key), *row]
            for key, row in zip(keys, means, strict=True)
        ]

    def _caption(self) -> str:
        labels, sizes = self._runs.labels, set(self._cells[self._name("n")])
        subject = "Scores" if len(self.metrics) > 1 else labels.title(self.metrics[0])
        by = labels.names(self.rows)
        if self.cols:
            by += f" (rows) and {labels.names(self.cols)} (columns)"
        if max(sizes) == 1:
            return f"{subject} by {by}: one run in each cell."
        runs = count(sizes.pop(), "run") if len(sizes) == 1 else "n runs"
        return f"{subject} by {by}: mean ± standard deviation of {runs}."

    def _meaning_of_bold(self) -> str:
        """Return what a bold cell is, such as `highest of each row`, or "" if no cell is bold."""
        if not self.numbers[self._name("best")].any():
            return ""
        superlatives = {goal.superlative for goal in self.goals if goal.sign}
        best = superlatives.pop() if len(superlatives) == 1 else "best"
        if self._ranks_within_rows:
            return f"{best} of each row"
        return f"{best} of each column" if self._column_keys else best

    # The cells. Each list or Series below has one item for each row of `_cells`.

    @property
    def _runs(self) -> Runs:
        return self.summaries[0].runs

    @cached_property
    def _cells(self) -> pd.DataFrame:
        return all_cells(self.summaries)

    @cached_property
    def _means(self) -> list[Mean]:
        numbers = self._cells[list(map(self._name, Moments._fields))].itertuples(index=False)
        rows, columns = self._row.tolist(), self._column.tolist()
        metrics, signs, contests = self._metric.tolist(), dict(self.goals), self._contest.tolist()
        return [
            Mean(
                row=rows[cell],
                column=columns[cell],
                moments=Moments(*moments),
                form=self._formats[metrics[cell]],
                sign=None if self.bold == "none" else signs[metrics[cell]],
                contest=None if contests[cell] in self._obstacles else contests[cell],
                is_lower_bound=self._are_lower_bounds[cell],
                measured=self._measured[cell],
            )
            for cell, moments in enumerate(numbers)
        ]

    @cached_property
    def _metric(self) -> pd.Series[str]:
        if len(self.summaries) > 1:
            return self._cells[self._name("metric")]
        return pd.Series(self.metrics[0], self._cells.index)

    @property
    def _column_keys(self) -> list[str]:
        """The parameters whose values head the columns, plus `metric` if metrics share a table."""
        return [*self.cols, self._name("metric")] if len(self.summaries) > 1 else [*self.cols]

    @cached_property
    def _row(self) -> pd.Series[int]:
        return cell_numbers(self._cells, self.rows)

    @cached_property
    def _column(self) -> pd.Series[int]:
        return cell_numbers(self._cells, self._column_keys)

    @cached_property
    def _formats(self) -> dict[str, str]:
        """The number format of each metric."""
        if self.digits is not None:
            return dict.fromkeys(self.metrics, f".{self.digits}f")
        means = self._cells[self._name("mean")]
        return {
            metric: format_of_means(means[self._metric == metric], small_ones_matter=sign != 1)
            for metric, sign in self.goals
        }

    @cached_property
    def _are_lower_bounds(self) -> list[bool]:
        return list(chain(*(summary.are_lower_bounds() for summary in self.summaries)))

    # The ranking. A contest is a row or a column of cells, of which the best is marked.

    @property
    def _ranks_within_rows(self) -> bool:
        """True if the best cell is marked in each row, and false if it is marked in each column."""
        if self.bold in ("row", "col"):
            return self.bold == "row"
        runs, axis = self._runs, self._runs.axis
        # If the columns are problems or lengths, then the rows are the methods that compete.
        benchmarks = {*runs.problem_parameters, runs.length, axis.train_length, axis.test_length}
        return bool(self.cols) and benchmarks.isdisjoint(self.cols)

    @cached_property
    def _contest(self) -> pd.Series[int]:
        """A number for each cell. The cells with the same number compete to be marked as best."""
        if not self._ranks_within_rows:
            keys: list[pd.Series[Any]] = [self._column]
        elif self.cols:
            keys = [self._row, self._metric]
        else:  # Different metrics compete only if the user asks for that with `--bold row`.
            keys = [self._row]
        return self._row.groupby(keys).ngroup()

    @cached_property
    def _rivals(self) -> list[list[Rival]]:
        """For each metric, the test settings of the runs in each table cell."""
        return [summary.rivals() for summary in self.summaries]

    @cached_property
    def _obstacles(self) -> dict[Hashable, list[str]]:
        """For each row or column whose cells cannot be ranked, the test settings that differ."""
        shown = list(self.summaries[0].points.columns)
        tested_apart = [name for name in parameters_with_own_test(self._runs) if name in shown]
        problems = cell_numbers(self._cells, tested_apart)
        groups = self._contest.groupby([self._contest, self._metric, problems])
        rivals = list(chain(*self._rivals))
        obstacles: dict[Hashable, list[str]] = {}
        for cells in groups.indices.values():
            competing = (rivals[cell] for cell in cells)
            if aspects := measurement_differences(self._runs, competing, shown):
                obstacles.setdefault(self._contest[cells[0]], []).extend(aspects)
        return obstacles

    @cached_property
    def _measured(self) -> list[str]:
        """Each cell's tested lengths and settings as text, where those differ between the cells."""
        shown = list(self.summaries[0].points.columns)
        worth_saying = set(chain(*self._obstacles.values())) | {LENGTHS}
        if self._runs.axis.test_length in shown:  # The headings say the lengths already.
            worth_saying.remove(LENGTHS)
        texts = []
        for rivals in self._rivals:
            differing = measurement_differences(self._runs, rivals, shown)
            aspects = [aspect for aspect in differing if aspect in worth_saying]
            texts += [describe(rival, aspects) for rival in rivals]
        return texts

    def _name(self, column: str) -> str:
        return our_name(column, self.summaries[0].points)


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
    """Average the metrics in `values` over seeds, for each combination of `rows` and `cols`.

    Write `min:METRIC` or `max:METRIC` if the study does not declare which way is better. With no
    `values`, the table has the study's main metric.
    """
    asked = {goal.metric: goal for goal in (Goal.read(value, runs) for value in values)}
    names: Sequence[str | None] = list(asked) or [None]
    summaries = [summarize(runs, name, [*rows, *cols], reduction) for name in names]
    goals = [
        Goal.of(summary.metric, runs, asked.get(summary.metric), reduction.best_by)
        for summary in summaries
    ]
    return CrossTable(summaries, rows, cols, goals, bold, digits)
