"""The finished runs, from which all tables and figures come."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import METRICS, RESULT, FullResult, Result
from lengen_hpc.sweep.params import Params, Role, fields_with
from lengen_hpc.sweep.search import DEFAULT_THRESHOLD
from lengen_hpc.sweep.values import format_value

ONLY_CONFIGURATION = "all runs"


@dataclass(frozen=True, kw_only=True)
class Runs:
    """The lists here follow the table's rows."""

    table: pd.DataFrame
    """`runs.csv`: a row a run. A parameter is empty in the runs on which it has no effect."""
    metrics: list[str]
    sweep: Sweep
    finished: Sequence[tuple[Task, Result]]
    missing: Sequence[tuple[Task, str]]
    """The spec's tasks that the table lacks, each with the reason."""
    threshold: float
    """The score that counts as generalizing."""

    @property
    def tasks(self) -> int:
        return len(self.finished) + len(self.missing)

    @cached_property
    def varying(self) -> list[str]:
        """The parameters in which the sweep's tasks differ."""
        return self.sweep.varying()

    @cached_property
    def settings(self) -> list[str]:
        """The varying parameters but for seeds. Runs that agree in these are one configuration."""
        return self.sweep.settings()

    @cached_property
    def distinguishing(self) -> list[str]:
        """For short labels: the settings, less those that the earlier ones already imply."""
        counts = [
            len(self.table.drop_duplicates(self.settings[: index + 1]))
            for index in range(len(self.settings))
        ]
        pairs = zip(self.settings, [0, *counts], counts, strict=False)
        return [name for name, before, after in pairs if after > before]

    @cached_property
    def details(self) -> list[dict[str, Any]]:
        paths = (self.sweep.path_of(task) / RESULT for task, _ in self.finished)
        return [result.details if result else {} for result in map(FullResult.read, paths)]

    def log(self, run: int) -> pd.DataFrame:
        """The numbers in one run's `metrics.jsonl`, as far as that can be read, by step."""
        rows, path = [], self.sweep.path_of(self.finished[run][0]) / METRICS
        with suppress(FileNotFoundError, ValueError), path.open() as file:
            for row in map(json.loads, file):
                rows.append({key: row[key] for key in row if type(row[key]) in (int, float)})
        table = pd.DataFrame(rows or {"step": []}, dtype=float)
        return table.drop(columns="format", errors="ignore").set_index("step")


def collect_runs(
    sweep: Sweep,
    finished: Sequence[tuple[Task, Result]],
    missing: Sequence[tuple[Task, str]] = (),
    threshold: float | None = None,
) -> Runs:
    """Where names clash, a parameter keeps its own, and then a metric."""
    params_class: type[Params] = sweep.study.params_class
    empty = dict.fromkeys(fields_with(params_class, Role.TRAINING, Role.SOURCE))
    params = table_of([empty | t.params.description() | t.params.evaluation() for t, _ in finished])
    metrics = table_of([result.metrics for _, result in finished])
    metrics = metrics.rename(columns={name: f"metric_{name}" for name in params.columns})
    facts = table_of([_facts(sweep, task, result) for task, result in finished])
    facts = facts.rename(columns={n: f"run_{n}" for n in (*params.columns, *metrics.columns)})
    return Runs(
        table=pd.concat([facts.iloc[:, :1], params, metrics, facts.iloc[:, 1:]], axis="columns"),
        metrics=list(metrics.columns),
        sweep=sweep,
        finished=finished,
        missing=missing,
        threshold=threshold or _threshold(sweep),
    )


def _threshold(sweep: Sweep) -> float:
    """A search sets it only if that is on the metric of the study's own tables."""
    search = sweep.spec.search
    if search and search.metric == sweep.study.search_defaults.get("metric", search.metric):
        return search.threshold
    return DEFAULT_THRESHOLD


def labels(
    table: pd.DataFrame, names: Sequence[str], if_none: str = ONLY_CONFIGURATION
) -> list[str]:
    """A text for each row, such as `position = rope, lr = 0.001`."""
    return [
        ", ".join(
            f"{name} = {format_value(value)}" for name, value in row.items() if pd.notna(value)
        )
        or if_none
        for _, row in table[list(names)].astype(object).iterrows()
    ]


def _facts(sweep: Sweep, task: Task, result: Result) -> dict[str, object]:
    return {
        "task": task.id,
        "diverged": result.diverged,
        "seconds": result.seconds,
        "code": " ".join(result.code),
        "dir": sweep.folder.relative(sweep.path_of(task)),
    }


def table_of(rows: Sequence[Mapping[str, object]]) -> pd.DataFrame:
    """Text stays text, and whole numbers stay whole."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: _column([row.get(name) for row in rows]) for name in names}
    return pd.DataFrame(columns, index=range(len(rows)))


def _column(values: list[Any]) -> "pd.Series[Any]":
    kinds = set(map(type, values))
    if any(issubclass(kind, list | tuple | dict | Enum | Path) for kind in kinds):
        return pd.Series([None if value is None else format_value(value) for value in values])
    if kinds == {type(None)}:
        return pd.Series(values, dtype=float)
    # With an empty cell among them, pandas would turn whole numbers into floats.
    if kinds == {int, type(None)} and all(abs(value or 0) < 2**63 for value in values):
        return pd.Series(values, dtype="Int64")
    return pd.Series(values)
