"""The runs that a plot or a table is made of: those of one or several sweeps, after `--where`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.formatting import count, first_few, format_value
from lengen_hpc.report.by_length import LengthReport
from lengen_hpc.report.directions import Goal
from lengen_hpc.report.logs import at_common_steps, earlier_test_remarks, unaligned_remark
from lengen_hpc.report.reach import length_report
from lengen_hpc.report.runs import Runs, parameter_table
from lengen_hpc.spec.conditions import ORDERINGS, Condition
from lengen_hpc.store.metrics_log import logged_numbers, unaligned_metrics
from lengen_hpc.store.sweep import Task
from lengen_hpc.store.task_files import METRICS, Result
from lengen_hpc.sweep.params import is_seed

UNFINISHED = 0
"""The `submission` of a stand-in for a result, which has what its task has logged so far."""


class Source(NamedTuple):
    """The sweep and the task of a selected run."""

    runs: Runs
    task: Task
    result: Result | None

    @property
    def is_finished(self) -> bool:
        return self.result is not None and self.result.submission != UNFINISHED

    @property
    def log(self) -> Path:
        return self.runs.sweep.path_of(self.task) / METRICS


@dataclass(frozen=True)
class Selection:
    parts: Sequence[Runs]
    """Each sweep's runs. They are numbered on from one sweep to the next."""
    table: pd.DataFrame
    """The parameters and metrics of the selected runs, indexed by those numbers."""
    parameters: Sequence[str]
    metrics: Sequence[str]
    point_conditions: Sequence[Condition] = ()
    """The conditions on the length or the step, which select scores and not runs."""
    remarks: Sequence[str] = ()
    """What a caption must say about how the runs were selected."""
    sources: Sequence[Source] = ()
    """What each number stands for."""

    @classmethod
    def of(cls, *parts: Runs, with_lost: bool = False) -> Selection:
        """`with_lost` adds the runs that were tried and have no result, with no metrics."""
        parameters = [*dict.fromkeys(name for runs in parts for name in runs.parameters)]
        sweep, tables = _our_name("sweep", parameters), []
        sources: list[Source] = []
        for runs in parts:
            report = length_report(runs)
            metrics = report.table.filter([*runs.metrics, report.score])
            # Another sweep may have a parameter of that name.
            metrics = metrics.rename(columns={name: f"metric_{name}" for name in parameters})
            own = [Source(runs, *run) for run in runs.finished]
            own += [Source(runs, task, None) for task in runs.lost * with_lost]
            named = runs.table[runs.parameters]
            if parts[1:] or len(own) > len(named):
                compared = parameters if parts[1:] else runs.sweep.swept()
                named = parameter_table(runs.sweep, [each.task for each in own], compared)
            named, sources = named.assign(**{sweep: runs.sweep.name}), sources + own
            tables.append(pd.concat([named, metrics.astype(float)], axis="columns"))
        table = pd.concat(tables, ignore_index=True)
        for name in parameters if parts[1:] else ():
            table[name] = _joined_column([each.get(name) for each in tables], table[name])
        parameters.insert(0, sweep)
        names = [name for name in table.columns if name not in parameters]
        return cls(parts, table, parameters, names, sources=sources)

    # Our columns, which give way to a parameter of the same name.

    @property
    def sweep(self) -> str:
        return self.parameters[0]

    @property
    def length(self) -> str:
        return _our_name("length", self.parameters)

    @property
    def step(self) -> str:
        return _our_name("step", self.parameters)

    # What the study knows. With several, that is the first.

    @property
    def report(self) -> LengthReport:
        return self.reports[0]

    @cached_property
    def reports(self) -> list[LengthReport]:
        """One for each sweep of which runs are left."""
        names = set(self.table[self.sweep])
        return [length_report(runs) for runs in self.parts if runs.sweep.name in names]

    @property
    def is_built_in(self) -> bool:
        """Whether the metrics are those of our studies."""
        return all(type(report) is not LengthReport for report in self.reports)

    def goal(self, text: str) -> Goal:
        return Goal.read(text, is_built_in=self.is_built_in)

    @cached_property
    def seeds(self) -> list[str]:
        replicates = {name for runs in self.parts for name in runs.sweep.study.replicates}
        return [name for name in self.parameters if is_seed(name) or name in replicates]

    @cached_property
    def settings(self) -> list[str]:
        """The swept parameters but seeds, in which the selected runs differ."""
        swept = (name for runs in self.parts for name in runs.sweep.swept())
        names = [n for n in dict.fromkeys([self.sweep, *swept]) if n in self.parameters]
        differing = (name for name in names if self.table[name].nunique(dropna=False) > 1)
        return [name for name in differing if name not in self.seeds]

    @cached_property
    def length_metrics(self) -> list[str]:
        """The metrics that the runs have at each length."""
        return list(dict.fromkeys(n for it in self.parts for n in it.by_length["metric"].unique()))

    @property
    def selected(self) -> list[Source]:
        return [self.sources[run] for run in self.table.index]

    def trained_lengths(self) -> pd.Series:
        """Return the range of lengths that each run was trained on, or None."""
        ranges = [it.runs.sweep.study.train_lengths(it.task.params) for it in self.selected]
        return pd.Series(ranges, self.table.index, dtype=object)

    # Scores along the length or the step, as the columns `run`, `at` and `value`.

    def scores_by_length(self, metric: str) -> pd.DataFrame:
        found = []
        for runs, first in zip(self.parts, self._first_runs, strict=True):
            scores = runs.by_length[runs.by_length["metric"] == metric]
            columns = {"run": scores["run"] + first, "at": scores["length"]}
            found.append(pd.DataFrame(columns | {"value": scores["value"]}))
        points = pd.concat(found, ignore_index=True)
        return self._kept(points[points["run"].isin(self.table.index)], self.length)

    def scores_by_step(
        self, metric: str | None, cells: pd.Series[int]
    ) -> tuple[str, pd.DataFrame, list[str]]:
        """Return a logged metric, its scores, and remarks. None is the loss, or else the first.

        The runs that have the same number in `cells` are brought to the same steps.
        """
        names: dict[str, None] = {}
        rows, unaligned = [], 0
        for run, source in zip(self.table.index, self.selected, strict=True):
            log = list(logged_numbers(source.log))
            names |= dict.fromkeys(name for each in log for name in each if name != "step")
            metric = metric or next((n for n in names if "loss" in n), next(iter(names), None))
            if metric in unaligned_metrics(source.log):
                unaligned += 1
            elif metric:
                rows += [(run, each["step"], each[metric]) for each in log if metric in each]
        if not names:
            raise InputError(f"none of these runs has logged anything in {METRICS}")
        if metric is None or metric not in names:
            raise InputError(f"these runs do not log {metric}; {suggestion(str(metric), names)}")
        if not rows:
            raise InputError(
                f"every curve of {metric} is of a resumed run, and has no steps; give its pattern "
                r"a group (?P<step>\d+), or its log a `step`"
            )
        points = pd.DataFrame(rows, columns=["run", "at", "value"])
        parts = [(it, at_common_steps(it)) for _, it in points.groupby(points["run"].map(cells))]
        remarks = earlier_test_remarks(filter(None, (it.result for it in self.selected)), [metric])
        if any(common is not None for _, common in parts):
            points = pd.concat(own if common is None else common for own, common in parts)
            remarks.append("Runs that logged at different steps are interpolated to common ones.")
        if unaligned:
            remarks.append(unaligned_remark(unaligned, "the curve is left out of the mean"))
        return metric, self._kept(points, self.step), remarks

    def where(self, texts: Iterable[str]) -> Selection:
        selection = self
        for condition in map(Condition.read, texts):
            selection = selection._with_condition(condition)
        return selection

    def _with_condition(self, condition: Condition) -> Selection:
        key, table = condition.key, self.table
        if key in (self.length, self.step):
            conditions = [*self.point_conditions, condition]
            return replace(self, point_conditions=conditions, remarks=self._said(condition))
        kept = table[self._meets(condition)]
        if kept.empty:
            raise InputError(f"no run is left by --where {condition}; {self._hint(condition)}")
        if key in self.metrics:
            remark = f"Only the {len(kept)} of {count(len(table), 'run')} with {condition} count."
            return replace(self, table=kept, remarks=[*self.remarks, remark])
        return replace(self, table=kept, remarks=self._said(condition))

    def _said(self, condition: Condition) -> list[str]:
        return [*self.remarks, f"Only {condition}."]

    def _meets(self, condition: Condition) -> list[bool]:
        key = condition.key
        if key == self.sweep and condition.sign not in ORDERINGS:
            names = [name.strip() for name in condition.value.split(",")]
            return [(name in names) == (condition.sign == "=") for name in self.table[key]]
        if key in self.metrics:
            return list(map(condition.on_numbers(), self.table[key].tolist()))
        tests = {
            runs.sweep.name: condition.on_params(runs.sweep.spec.study, kind)
            for runs in self.parts
            if condition.is_on_parameter(kind := runs.sweep.study.params_class)
        }
        if not tests:
            known = [*self.metrics, *self.parameters, self.length, self.step, "reach"]
            raise InputError(
                f"--where {condition}: {key} is neither a parameter nor a metric of these runs; "
                f"{suggestion(key, dict.fromkeys(known))}"
            )
        return [
            runs.sweep.name in tests and tests[runs.sweep.name](task.params)
            for runs, task, _ in self.selected
        ]

    def _hint(self, condition: Condition) -> str:
        key = condition.key
        if (values := self.table.reindex(columns=[key])[key].dropna()).empty:
            return f"none has a value of {key}"
        if key in self.metrics:
            return f"{key} goes from {values.min():.4g} to {values.max():.4g}"
        return f"the values of {key} are {first_few(map(format_value, values.unique().tolist()))}"

    def _kept(self, points: pd.DataFrame, axis: str) -> pd.DataFrame:
        for condition in self.point_conditions:
            if condition.key == axis and not points.empty:
                present, holds = points["at"].unique().tolist(), condition.on_numbers()
                if not (wanted := list(filter(holds, present))):
                    hint = f"{axis} goes from {min(present):g} to {max(present):g}"
                    raise InputError(f"no score is left by --where {condition}; {hint}")
                points = points[points["at"].isin(wanted)]
        return points

    @cached_property
    def _first_runs(self) -> list[int]:
        owners = [id(each.runs) for each in self.sources]
        return [owners.index(id(runs)) for runs in self.parts]


def _our_name(name: str, parameters: Sequence[str]) -> str:
    return f"run_{name}" if name in parameters else name


def _joined_column(parts: list[pd.Series | None], joined: pd.Series) -> pd.Series:
    """Keep whole numbers whole beside empty cells, and make a mix of text and numbers sortable."""
    kinds = {part.dtype.kind for part in parts if part is not None and part.notna().any()}
    if kinds == {"i"}:
        return joined.astype("Int64")
    is_mixed = len(kinds) > 1 and not kinds <= {"i", "f"}
    return joined.map(format_value, na_action="ignore") if is_mixed else joined
