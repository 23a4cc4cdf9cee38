"""Selecting and averaging the values that a table, a plot or a verdict shows.

By default, a mean is only over seeds. So each swept parameter must be shown, follow from the shown
parameters, or be named in `--where`, `--best-over` or `--mean-over`.
"""

from __future__ import annotations

import shlex
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.formatting import format_value, lengths_text, listed
from lengen_hpc.report.best_over import choose_best
from lengen_hpc.report.columns import cell_numbers, independent_columns
from lengen_hpc.report.lower_bounds import LowerBounds, capped_reaches
from lengen_hpc.report.measurements import Rival, measurements
from lengen_hpc.report.points import scores_of
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.statistics import moments
from lengen_hpc.sweep.comparability import Measurement
from lengen_hpc.sweep.reserved_names import our_name


@dataclass(frozen=True, kw_only=True)
class Reduction:
    """What to do with the swept parameters that are not shown: take the best value, or average."""

    best_over: Sequence[str] = ()
    best_by: str | None = None
    mean_over: Sequence[str] = ()
    is_for_verdict: bool = False
    """If true, hints offer `--across` and not `--mean-over`, and `--best-over` skips failures."""

    @property
    def names(self) -> list[str]:
        return [*self.best_over, *self.mean_over]


class Summary(NamedTuple):
    """The values of one metric that go into a table or a plot, before seeds are averaged."""

    metric: str
    points: pd.DataFrame
    """A row for each value, with the shown and the `--best-over` parameters. Indexed by run."""
    values: pd.Series
    """The metric's value in each row of `points`."""
    shown: list[str]
    runs: Runs
    """The runs that `--best-over` has kept."""
    remarks: list[str]
    """Sentences for the caption, which say what was chosen or averaged."""
    measurements: pd.Series
    """How each run's value was measured. Indexed by run."""

    def cells(self) -> pd.DataFrame:
        """Return a table of means over seeds: the parameters, `mean`, `std`, `n` and `n_runs`."""
        cell = self._cell_of_point()
        statistics = moments(self.values.reset_index(drop=True).groupby(cell))._asdict()
        columns = {our_name(name, self.points): column for name, column in statistics.items()}
        first = self.points.set_axis(cell)[~cell.duplicated().to_numpy()].sort_index()
        return first.assign(**columns).reset_index(drop=True)

    def rivals(self) -> list[Rival]:
        """Return the test settings of the runs behind each mean, in the order of `cells()`."""
        cell = self._cell_of_point().to_numpy()
        codes, distinct = pd.factorize(self.measurements)
        pairs = pd.DataFrame({"cell": cell, "code": codes[self.points.index]})
        by_cell: list[set[Measurement]] = [set() for _ in range(cell.max() + 1)]
        for number, code in pairs[self.values.notna().to_numpy()].drop_duplicates().to_numpy():
            by_cell[number].add(distinct[code])
        return list(map(frozenset, by_cell))

    def are_lower_bounds(self) -> list[bool]:
        """Return for each row of `cells()` whether testing longer inputs could raise its mean."""
        cell = self._cell_of_point()
        bounds = LowerBounds(capped_reaches(self.runs, self.metric).loc[self.points.index], cell)
        return list(map(bounds.marks_mean, range(cell.max() + 1)))

    def _cell_of_point(self) -> pd.Series[int]:
        return cell_numbers(self.points.reset_index(drop=True), self.shown)


def all_cells(summaries: Sequence[Summary]) -> pd.DataFrame:
    """Return the means of all the summaries in one table.

    If there are several summaries, the table begins with a column `metric`.
    """
    cells = {summary.metric: summary.cells() for summary in summaries}
    if len(summaries) == 1:
        return cells[summaries[0].metric]
    name = our_name("metric", summaries[0].points)
    return pd.concat(cells, names=[name]).reset_index(name).reset_index(drop=True)


def summarize(
    runs: Runs, metric: str | None, shown: Sequence[str], reduction: Reduction
) -> Summary:
    """Collect a metric's values for each combination of the parameters in `shown`.

    `shown` may include the length or the step. If `metric` is None, use the study's main metric.
    Raise an InputError if a parameter varies but is in neither `shown` nor `reduction`.
    """
    _check_names(runs, shown, reduction)
    axes, named = [runs.length, runs.step], [*shown, *reduction.mean_over]
    parameters = [name for name in shown if name not in axes]
    test_length = runs.axis.test_length
    # Where each run is tested at one length, that length is a parameter.
    if runs.length in named and test_length and test_length not in parameters:
        parameters.append(test_length)
    reduced = [name for name in reduction.names if name not in axes]
    if hidden := independent_columns(runs.table, runs.differing, [*parameters, *reduced]):
        examples = {name: runs.table[name].dropna().tolist()[0] for name in hidden}
        raise _hidden_error(examples, reduction, can_choose=True)
    remarks: list[str] = []
    if over := reduction.best_over:
        runs, remarks = choose_best(
            runs, parameters, over, reduction.best_by, forgives_failures=reduction.is_for_verdict
        )

    cells = cell_numbers(runs.table, parameters)
    metric, axis, scores, score_remarks = scores_of(runs, metric, named, cells)
    if axis and axis not in named and scores["at"].nunique() > 1:
        raise _hidden_error({axis: scores["at"].max()}, reduction, can_choose=False)
    if runs.unfolded and runs.unfolded in reduction.mean_over:
        scores = scores.assign(run=scores["run"].map(_first_row_of_run(runs)))
    # A run counts once at a point, however many of its scores are averaged there.
    values = scores.groupby(["run", "at"] if axis in shown else ["run"])["value"].mean()
    if values.isna().all():
        raise InputError(f"none of these runs has a value of {metric}")
    rows = values.index.get_level_values("run")
    points = runs.table.loc[rows, [name for name in (*shown, *over) if name != axis]]
    if axis and axis in shown:
        points.insert(list(shown).index(axis), axis, values.index.get_level_values("at"))
    measured = measurements(runs, metric)
    if axis == runs.length:  # Then the scores themselves say which lengths a value is over.
        lengths = {} if axis in shown else _lengths_by_run(scores)
        measured = [old._replace(lengths=lengths.get(run, ())) for run, old in enumerate(measured)]
    if reduction.mean_over:
        remarks.append(_mean_over_remark(runs, reduction.mean_over, measured))
    return Summary(
        metric,
        points,
        values.set_axis(rows),
        list(shown),
        runs,
        remarks + score_remarks,
        pd.Series(measured, dtype=object),
    )


def _first_row_of_run(runs: Runs) -> dict[int, int]:
    """Map each row to the first row of the same run. A test's second axis gives a run several."""
    first_rows: dict[Hashable, int] = {}
    return {row: first_rows.setdefault(run.key, row) for row, run in enumerate(runs.rows)}


def _lengths_by_run(scores: pd.DataFrame) -> dict[Hashable, tuple[int, ...]]:
    return {run: tuple(sorted(set(lengths))) for run, lengths in scores.groupby("run")["at"]}


def _mean_over_remark(runs: Runs, names: Sequence[str], measured: Sequence[Measurement]) -> str:
    labels = dict(zip(names, map(runs.labels.name, names), strict=True))
    lengths = {measurement.lengths for measurement in measured} - {()}
    if runs.length in names and len(lengths) == 1:
        labels[runs.length] += f" {lengths_text(lengths.pop())}"
    return f"The means are also over {listed(labels.values())}."


def _check_names(runs: Runs, shown: Sequence[str], reduction: Reduction) -> None:
    """Raise an InputError if a parameter is unknown, named twice, or barred from `--best-over`."""
    names = [*shown, *reduction.names]
    valid = dict.fromkeys([*runs.differing, runs.length, runs.step, *runs.parameters])
    for name in names:
        if name not in valid:
            what = "a metric, and not a parameter" if name in runs.metrics else "not a parameter"
            raise InputError(f"{name} is {what} of these runs; {suggestion(name, valid)}")
        if names.count(name) > 1:
            raise InputError(f"{name} is named twice; give it to only one flag, and only once")
    for name in reduction.best_over:
        if name in (runs.length, runs.step, *runs.seeds):
            raise InputError(
                f"--best-over {name} is not allowed, since picking the best {name} would flatter "
                "the result; use --mean-over or --where"
            )


def _hidden_error(
    examples: Mapping[str, object], reduction: Reduction, *, can_choose: bool
) -> InputError:
    """Return the error for varying parameters that a table or plot would silently average over.

    The message lists the flags that solve the problem. `examples` maps each of the parameters to
    one of its values.
    """
    names = shlex.quote(",".join(examples))
    conditions = (shlex.quote(f"{name}={format_value(value)}") for name, value in examples.items())
    if reduction.is_for_verdict:
        show = "compare its values too: add it to --by"
        pool = f"compare within each value: --across {names}"
    else:
        show = "show it beside the others"
        pool = f"average on purpose: --mean-over {names}"
    offers = [show, f"keep one value: {' '.join(f'--where {text}' for text in conditions)}"]
    if can_choose:
        offers.append(f"take its best value: --best-over {names}")
    opening = (
        f"These scores differ in {listed(examples)}, and a mean would hide that. For each "
        "parameter named, do one of these:"
    )
    return InputError("\n  - ".join([opening, *offers, pool]))
