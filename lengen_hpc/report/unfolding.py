"""Treating the second axis of a test, such as `problem.depth`, as one more parameter of the runs.

A run has a score for each value of the axis. Unfolding gives the run a row for each value, so that
tables and plots can show or select the axis as they do a swept parameter.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import listed
from lengen_hpc.report.columns import NULL, table_of
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.single_run import Run
from lengen_hpc.sweep.metrics import split_goal
from lengen_hpc.sweep.params import FURTHER_TESTS
from lengen_hpc.sweep.second_axes import MARK, SecondAxis


def unfolded_if_named(runs: Runs, named: Sequence[str]) -> Runs:
    """Unfold the test that a command's flags name, by its axis or by a metric like `TEST.em`."""
    metrics = [split_goal(name)[1] for name in named]
    axes = [axis for axis in runs.second_axes if _have_prefix(metrics, f"{axis.test}.")]
    keeps_prefix = bool(axes)
    if not axes:
        not_swept = set(named).difference(runs.differing)
        axes = [axis for axis in runs.second_axes if axis.parameter in not_swept]
    if not axes:
        return runs
    axis, *others = axes
    if others:
        raise InputError(
            f"the tests {listed(axis.test for axis in axes)} each have a second axis, and only one "
            f"can be shown at a time; choose it by its metric, as in {axis.test}.{runs.axis.metric}"
        )
    if runs.step in named:
        raise InputError(
            f"{axis.parameter} cannot be shown along {runs.step}; name one value's metric instead, "
            f"as in {next(iter(axis.values))}.{runs.axis.score}"
        )
    return unfolded(runs, axis, keeps_prefix=keeps_prefix)


def unfolded(runs: Runs, axis: SecondAxis, *, keeps_prefix: bool) -> Runs:
    """Return a row for each run and each value of the axis, with the scores at that value.

    With `keeps_prefix`, those scores are named `TEST.em` and so on. Otherwise they take the place
    of the main test's.
    """
    if axis.parameter in runs.differing and runs.table[axis.parameter].nunique() > 1:
        raise InputError(
            f"{axis.parameter} is both swept and the axis of the test {axis.test}; choose the "
            f"trained runs with --where {axis.parameter}=VALUE, and name one value's metric, as in "
            f"{next(iter(axis.values))}.{runs.axis.metric}"
        )
    prefix, tables, rows = f"{axis.test}." if keeps_prefix else "", [], list[Run]()
    parts, values = [], []
    for test, value in axis.values.items():
        tested = runs.take([_is_tested(runs, row, test) for row in range(len(runs.rows))])
        tables.append(_renamed(tested.table, f"{test}.", prefix))
        parts.append((tested, f"{test}.", len(rows)))
        values += [{axis.parameter: NULL if value is None else value}] * len(tested.rows)
        rows += [_as_tested(run, test) for run in tested.rows]
    if not rows:
        raise InputError(f"none of these runs has scores of the test {axis.test}")
    table = pd.concat(tables, ignore_index=True).assign(**dict(table_of(values).items()))  # type: ignore[arg-type]

    def scores() -> pd.DataFrame:
        renamed = []
        for tested, old, first_row in parts:
            names = [name for name in tested.length_metrics if name.startswith(old)]
            of_test = tested.by_length[tested.by_length["metric"].isin(names)]
            metric = prefix + of_test["metric"].astype(str).str.removeprefix(old)
            renamed.append(of_test.assign(metric=metric, run=of_test["run"] + first_row))
            if keeps_prefix:
                others = tested.by_length[~tested.by_length["metric"].str.contains(MARK)]
                renamed.append(others.assign(run=others["run"] + first_row))
        return pd.concat(renamed, ignore_index=True)

    parameters = list(dict.fromkeys([*runs.parameters, axis.parameter]))
    remarks = [] if keeps_prefix else [f"The scores are those of the test {axis.test}."]
    return replace(
        runs,
        table=table,
        rows=rows,
        parameters=parameters,
        metrics=[name for name in table.columns if name not in parameters],
        known_scores=scores,
        unfolded=axis.parameter,
        remarks=[*runs.remarks, *remarks],
    )


def with_axis_columns(scores: pd.DataFrame, runs: Runs) -> pd.DataFrame:
    """Return `by_length.csv` with a column for each second axis, and plain names of the tests.

    `scores` has a row for each row of `runs.by_length`.
    """
    metrics, names = runs.by_length["metric"].astype("category"), {}
    columns: dict[str, dict[str, Any]] = {}
    for axis in runs.second_axes:
        for test, value in axis.values.items():
            for name in (name for name in runs.length_metrics if name.startswith(f"{test}.")):
                names[name] = axis.test + name.removeprefix(test)
                columns.setdefault(axis.parameter, {})[name] = NULL if value is None else value
    for parameter, by_metric in columns.items():
        values = table_of([{"value": by_metric.get(name)} for name in metrics.cat.categories])
        column = values["value"].iloc[metrics.cat.codes].set_axis(scores.index)
        # A swept parameter's own column has the value that the run was trained with.
        heading = f"test_{parameter}" if parameter in scores else parameter
        scores.insert(list(scores).index(runs.length), heading, column)
    if names:
        scores[runs.our_name("metric")] = metrics.map(lambda name: names.get(name, name))
    return scores


def _have_prefix(names: Iterable[str], prefix: str) -> bool:
    return any(name.startswith(prefix) for name in names)


def _is_tested(runs: Runs, row: int, test: str) -> bool:
    """Return whether a run has this test. A run that was lost counts, so that means can say so."""
    run = runs.rows[row]
    if run.result:
        return _have_prefix(run.result.metrics, f"{test}.")
    return test in (getattr(run.task.params, FURTHER_TESTS, None) or {})


def _as_tested(run: Run, test: str) -> Run:
    params = run.sweep.study.params_of_test(run.task.params, test, {})
    return run._replace(task=replace(run.task, params=params))


def _renamed(table: pd.DataFrame, old: str, new: str) -> pd.DataFrame:
    """Give the columns that start with `old` the prefix `new`, in place of any of that name."""
    names = {name: new + name.removeprefix(old) for name in table.columns if name.startswith(old)}
    return table.drop(columns=list(names.values()), errors="ignore").rename(columns=names)
