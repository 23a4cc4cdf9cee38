"""The finished runs, from which all tables and figures come."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import METRICS, RESULT, FullResult, Result
from lengen_hpc.sweep.params import Params, Role, fields_with
from lengen_hpc.sweep.search import DEFAULT_THRESHOLD
from lengen_hpc.sweep.values import format_value

ONLY_CONFIGURATION = "all runs"
SCORE_COLUMNS = [
    ("run", int),
    ("length", int),
    ("metric", object),
    ("value", float),
    ("samples", int),
]


@dataclass(frozen=True, kw_only=True)
class Runs:
    """A sweep's finished runs. Run i is row i of `table`, and item i of each list of runs."""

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
        """How many runs there would be with none missing."""
        return len(self.finished) + len(self.missing)

    @cached_property
    def varying(self) -> list[str]:
        """The parameters in which the sweep's tasks differ."""
        return self.sweep.varying()

    @cached_property
    def settings(self) -> list[str]:
        """The varying parameters except seeds. Runs that agree in these are one configuration."""
        return self.sweep.settings()

    @cached_property
    def distinguishing(self) -> list[str]:
        """The settings without those that follow from earlier ones, for short labels."""
        # Those with empty cells go last, since a label cannot show an empty value.
        names = sorted(self.settings, key=lambda name: bool(self.table[name].isna().any()))
        counts = [len(self.table.drop_duplicates(names[: n + 1])) for n in range(len(names))]
        pairs = zip(names, [0, *counts], counts, strict=False)
        kept = {name for name, before, after in pairs if after > before}
        return [name for name in self.settings if name in kept]

    @cached_property
    def details(self) -> list[dict[str, Any]]:
        """The `details` of each run's outcome."""
        return list(self._read_details())

    @cached_property
    def by_length(self) -> pd.DataFrame:
        """A row for each run, length and metric: `run`, `length`, `metric`, `value`, `samples`."""
        scores_of = self.sweep.study.scores_by_length
        results = zip(self.finished, self._read_details(), strict=True)
        rows = (
            (run, *score)
            for run, ((task, result), details) in enumerate(results)
            for score in scores_of(task.params, result.metrics, details)
        )
        # Through an array, since a large sweep has millions of rows.
        return pd.DataFrame(np.fromiter(rows, SCORE_COLUMNS)).astype({"metric": "category"})

    def log(self, run: int) -> pd.DataFrame:
        """Return the numbers in one run's `metrics.jsonl` by step, up to any damaged line."""
        rows, path = [], self.sweep.path_of(self.finished[run][0]) / METRICS
        with suppress(FileNotFoundError, ValueError), path.open() as file:
            for row in map(json.loads, file):
                rows.append({key: row[key] for key in row if type(row[key]) in (int, float)})
        table = pd.DataFrame(rows or {"step": []}, dtype=float)
        return table.drop(columns="format", errors="ignore").set_index("step")

    def _read_details(self) -> Iterator[dict[str, Any]]:
        for task, _ in self.finished:
            result = FullResult.read(self.sweep.path_of(task) / RESULT)
            yield result.details if result else {}


def collect_runs(
    sweep: Sweep,
    finished: Sequence[tuple[Task, Result]],
    missing: Sequence[tuple[Task, str]] = (),
    threshold: float | None = None,
) -> Runs:
    """Tabulate finished tasks. If names clash, a parameter keeps its name, and then a metric."""
    params_class: type[Params] = sweep.study.params_class
    empty = dict.fromkeys(fields_with(params_class, Role.TRAINING, Role.SOURCE))
    params = table_of([empty | t.params.description() | t.params.evaluation() for t, _ in finished])
    metrics = table_of([result.metrics for _, result in finished])
    metrics = metrics.rename(columns={name: f"metric_{name}" for name in params.columns})
    parent = sweep.folder.relative(sweep.folder.path)
    facts = table_of([_facts(parent, task, result) for task, result in finished])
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
    """Return the search's threshold if that is for the study's main metric, else the default."""
    search = sweep.spec.search
    if search and search.metric == sweep.study.search_defaults.get("metric", search.metric):
        return search.threshold
    return DEFAULT_THRESHOLD


def labels(
    table: pd.DataFrame, names: Sequence[str], if_none: str = ONLY_CONFIGURATION
) -> list[str]:
    """Return a label for each row, such as `position = rope, lr = 0.001`."""
    return [
        ", ".join(
            f"{name} = {format_value(value)}" for name, value in row.items() if pd.notna(value)
        )
        or if_none
        for _, row in table[list(names)].astype(object).iterrows()
    ]


def _facts(sweep_folder: str, task: Task, result: Result) -> dict[str, object]:
    return {
        "task": task.id,
        "diverged": result.diverged,
        "seconds": result.seconds,
        "code": " ".join(result.code),
        "dir": f"{sweep_folder}/{task.folder}",
    }


def table_of(rows: Sequence[Mapping[str, object]]) -> pd.DataFrame:
    """Build a table in which text stays text, and integers stay integers beside empty cells."""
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
