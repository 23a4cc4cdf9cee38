"""The finished runs, from which all tables and figures come."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from lengen_hpc.formatting import format_value
from lengen_hpc.policies.where import matching
from lengen_hpc.store.metrics_log import logged_numbers
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import ATTEMPTS, METRICS, RESULT, FullResult, Result
from lengen_hpc.sweep.params import Params, Role, fields_with
from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD

ONLY_CONFIGURATION = "all runs"
NO_EFFECT = "n/a"
SCORE_COLUMNS = [
    ("run", int),
    ("length", int),
    ("metric", object),
    ("value", float),
    ("samples", int),
]


class _Null(str):
    """A parameter's cell where it is null, since an empty one means that it has no effect."""

    # It sorts after any other value.
    def __lt__(self, other: object) -> bool:
        return False

    def __gt__(self, other: object) -> bool:
        return other != self


NULL = _Null("null")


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
    asked_threshold: float | None = None
    """`--threshold`, if it was given."""
    parameters: list[str] = field(default_factory=list)
    """The columns of `table` that are parameters."""
    where: Sequence[str] = ()
    """The conditions by which `matching` has left runs out."""

    @property
    def tasks(self) -> int:
        """How many runs there would be with none missing."""
        return len(self.finished) + len(self.missing)

    @cached_property
    def lost(self) -> list[Task]:
        """The missing tasks that have been tried. A mean without them may look too good."""
        tasks = (task for task, _ in self.missing)
        return [task for task in tasks if (self.sweep.path_of(task) / ATTEMPTS).exists()]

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
        return not_following(self.table, self.settings)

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

    @cached_property
    def withheld(self) -> dict[str, str]:
        """The metrics that reports must not show of some runs, each with the reason."""
        return {name: reason for each in self._withheld for name, reason in each.items()}

    @cached_property
    def reportable(self) -> Self:
        """These runs, without the values that only the CSV files may show."""
        if not self.withheld:
            return self
        finished = [
            (task, result.model_copy(update={"metrics": result.metrics | dict.fromkeys(names)}))
            for (task, result), names in zip(self.finished, self._withheld, strict=True)
        ]
        masked = {
            name: self.table[name].mask(np.array([name in each for each in self._withheld]))
            for name in self.withheld
        }
        return replace(self, table=self.table.assign(**masked), finished=finished)

    def log(self, run: int) -> pd.DataFrame:
        """Return the numbers in one run's `metrics.jsonl` by step."""
        rows = list(logged_numbers(self.sweep.path_of(self.finished[run][0]) / METRICS))
        return pd.DataFrame(rows or {"step": []}, dtype=float).set_index("step")

    def matching(self, condition: str) -> Self:
        """Return the runs that meet a condition of `--where`."""
        numbers = {task.number for task in matching(self.sweep, [condition])}
        rows = [row for row, (task, _) in enumerate(self.finished) if task.number in numbers]
        table, finished = self.table.iloc[rows], [self.finished[row] for row in rows]
        where = [*self.where, condition]
        return replace(self, table=table.reset_index(drop=True), finished=finished, where=where)

    def our_name(self, column: str) -> str:
        """Return the name of one of our columns, which gives way to a parameter's."""
        return f"run_{column}" if column in self.parameters else column

    @cached_property
    def _withheld(self) -> list[Mapping[str, str]]:
        return [self.sweep.study.withheld_metrics(result.metrics) for _, result in self.finished]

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
    params = parameter_table(sweep, [task for task, _ in finished], sweep.swept())
    metrics = table_of([result.metrics for _, result in finished])
    metrics = metrics.rename(columns={name: f"metric_{name}" for name in params.columns})
    parent = sweep.folder.relative(sweep.folder.path)
    facts = table_of([_facts(parent, task, result) for task, result in finished])
    facts = facts.drop(columns=["code"] if sweep.version_axis else [])
    facts = facts.rename(columns={n: f"run_{n}" for n in (*params.columns, *metrics.columns)})
    return Runs(
        table=pd.concat([facts.iloc[:, :1], params, metrics, facts.iloc[:, 1:]], axis="columns"),
        metrics=list(metrics.columns),
        sweep=sweep,
        finished=finished,
        missing=missing,
        threshold=threshold or _threshold(sweep),
        asked_threshold=threshold,
        parameters=list(params.columns),
    )


def parameter_table(sweep: Sweep, tasks: Sequence[Task], compared: Sequence[str]) -> pd.DataFrame:
    """Return a row for each task. In the columns that are `compared`, a null is not left empty."""
    params_class: type[Params] = sweep.study.params_class
    empty = dict.fromkeys(fields_with(params_class, Role.TRAINING, Role.SOURCE))
    described = [task.params.description() for task in tasks]
    for values in described:
        values |= {name: NULL for name in compared if values.get(name, NULL) is None}
    rows = zip(tasks, described, strict=True)
    return table_of([empty | values | task.params.evaluation() for task, values in rows])


def _threshold(sweep: Sweep) -> float:
    """Return the search's threshold if that is for the study's main metric, else the default."""
    search = sweep.spec.search
    if search and search.metric == sweep.study.search_defaults.get("metric", search.metric):
        return search.threshold
    return DEFAULT_THRESHOLD


def cell_numbers(
    table: pd.DataFrame, names: Sequence[str], *, sort: bool = False
) -> "pd.Series[int]":
    """Number the mixes of these columns' values: numbers ascend, and text goes as it comes."""
    codes = {
        name: pd.factorize(column, sort=sort or is_numeric(column), use_na_sentinel=False)[0]
        for name, column in table[list(names)].items()
    }
    if not codes:
        return pd.Series(0, table.index)
    return pd.DataFrame(codes, table.index).groupby(list(codes)).ngroup()


def not_following(
    table: pd.DataFrame, names: Sequence[str], given: Sequence[str] = ()
) -> list[str]:
    """Return those of the columns `names` that follow neither from `given` nor from each other."""
    kept = list(dict.fromkeys(given))
    # Those with empty cells go last, since a label cannot show an empty value.
    for name in sorted(names, key=lambda name: bool(table[name].isna().any())):
        if name not in kept and mixes(table, [*kept, name]) > mixes(table, kept):
            kept.append(name)
    return [name for name in names if name in kept and name not in given]


def mixes(table: pd.DataFrame, names: Sequence[str]) -> int:
    """Count the distinct combinations of these columns' values."""
    return len(table[list(names)].drop_duplicates()) if names else 1


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def value_text(value: Any) -> str:
    """Format a parameter's cell, which is empty where it has no effect."""
    return NO_EFFECT if pd.isna(value) else format_value(getattr(value, "item", lambda: value)())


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
    # pandas would take false for 0.
    has_clash = bool in kinds and not kinds.isdisjoint({int, float})
    if has_clash or any(issubclass(kind, list | tuple | dict | Enum | Path) for kind in kinds):
        return pd.Series([None if value is None else format_value(value) for value in values])
    if _Null in kinds:
        return pd.Series(values, dtype=object)
    if kinds == {type(None)}:
        return pd.Series(values, dtype=float)
    # With an empty cell among them, pandas would turn whole numbers into floats.
    if kinds == {int, type(None)} and all(abs(value or 0) < 2**63 for value in values):
        return pd.Series(values, dtype="Int64")
    return pd.Series(values)
