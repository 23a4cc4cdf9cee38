"""The runs that a plot or a table is made of: those of one or several sweeps, after `--where`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.formatting import count, first_few
from lengen_hpc.report.by_length import LengthReport
from lengen_hpc.report.directions import Goal
from lengen_hpc.report.reach import length_report
from lengen_hpc.report.runs import Runs
from lengen_hpc.store.metrics_log import logged_numbers
from lengen_hpc.store.task_files import METRICS
from lengen_hpc.sweep.conditions import ORDERINGS, Condition
from lengen_hpc.sweep.params import is_seed
from lengen_hpc.sweep.values import format_value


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

    @classmethod
    def of(cls, *parts: Runs) -> Selection:
        parameters = [*dict.fromkeys(name for runs in parts for name in runs.parameters)]
        sweep, tables = _our_name("sweep", parameters), []
        for runs in parts:
            report = length_report(runs)
            metrics = report.table.filter([*runs.metrics, report.score])
            # Another sweep may have a parameter of that name.
            metrics = metrics.rename(columns={name: f"metric_{name}" for name in parameters})
            named = runs.table[runs.parameters].assign(**{sweep: runs.sweep.name})
            tables.append(pd.concat([named, metrics.astype(float)], axis="columns"))
        table = pd.concat(tables, ignore_index=True)
        for name in parameters if parts[1:] else ():
            table[name] = _joined_column([each.get(name) for each in tables], table[name])
        parameters.insert(0, sweep)
        return cls(
            parts, table, parameters, [name for name in table.columns if name not in parameters]
        )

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

    def trained_lengths(self) -> pd.Series:
        """Return the range of lengths that each run was trained on, or None."""
        ranges = [
            runs.sweep.study.train_lengths(runs.finished[row][0].params)
            for runs, row in self._sources()
        ]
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

    def scores_by_step(self, metric: str | None) -> tuple[str, pd.DataFrame]:
        """Return a logged metric and its scores. None stands for the loss, or else the first."""
        names: dict[str, None] = {}
        rows = []
        for run, (runs, row) in zip(self.table.index, self._sources(), strict=True):
            log = list(logged_numbers(runs.sweep.path_of(runs.finished[row][0]) / METRICS))
            names |= dict.fromkeys(name for each in log for name in each if name != "step")
            metric = metric or next((n for n in names if "loss" in n), next(iter(names), None))
            rows += [(run, each["step"], each[metric]) for each in log if metric and metric in each]
        if not names:
            raise InputError(f"none of these runs has logged anything in {METRICS}")
        if metric is None or metric not in names:
            raise InputError(f"these runs do not log {metric}; {suggestion(str(metric), names)}")
        return metric, self._kept(pd.DataFrame(rows, columns=["run", "at", "value"]), self.step)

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
            runs.sweep.name in tests and tests[runs.sweep.name](runs.finished[row][0].params)
            for runs, row in self._sources()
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
        sizes = [len(runs.table) for runs in self.parts]
        return [sum(sizes[:index]) for index in range(len(sizes))]

    def _sources(self) -> Iterator[tuple[Runs, int]]:
        """Yield each selected run's sweep, and its row there."""
        sources = [(runs, row) for runs in self.parts for row in range(len(runs.table))]
        return (sources[run] for run in self.table.index)


def _our_name(name: str, parameters: Sequence[str]) -> str:
    return f"run_{name}" if name in parameters else name


def _joined_column(parts: list[pd.Series | None], joined: pd.Series) -> pd.Series:
    """Keep whole numbers whole beside empty cells, and make a mix of text and numbers sortable."""
    kinds = {part.dtype.kind for part in parts if part is not None and part.notna().any()}
    if kinds == {"i"}:
        return joined.astype("Int64")
    is_mixed = len(kinds) > 1 and not kinds <= {"i", "f"}
    return joined.map(format_value, na_action="ignore") if is_mixed else joined
