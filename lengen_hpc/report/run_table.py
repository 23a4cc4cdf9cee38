"""Building the table of `runs.csv`: a row for each task, with its parameters and its metrics."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from lengen_hpc.report.columns import NULL, table_of
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import Result
from lengen_hpc.sweep.params import Params, Role, fields_with
from lengen_hpc.sweep.reserved_names import our_name


class RunTable(NamedTuple):
    """The table of `runs.csv`, with the lists of its parameter columns and its metric columns."""

    table: pd.DataFrame
    parameters: list[str]
    metrics: list[str]


def run_table(sweep: Sweep, finished: Sequence[tuple[Task, Result]]) -> RunTable:
    """Return a row for each finished task: its id, parameters, metrics, duration and folder.

    If column names clash, a parameter keeps its name, a metric becomes `metric_NAME`, and any other
    column becomes `run_NAME`.
    """
    params = parameter_table(sweep, [task for task, _ in finished], sweep.swept())
    metrics = table_of([result.metrics for _, result in finished])
    metrics = metrics.rename(columns={name: f"metric_{name}" for name in params.columns})
    sweep_folder = sweep.folder.relative(sweep.folder.path)
    facts = table_of([_facts(sweep_folder, task, result) for task, result in finished])
    if sweep.version_axis:  # Then the version of the code is among the parameters.
        facts = facts.drop(columns="code")
    taken = {*params.columns, *metrics.columns}
    facts = facts.rename(columns=lambda name: our_name(name, taken))
    table = pd.concat([facts.iloc[:, :1], params, metrics, facts.iloc[:, 1:]], axis="columns")
    return RunTable(table, list(params.columns), list(metrics.columns))


def parameter_table(sweep: Sweep, tasks: Sequence[Task], compared: Sequence[str]) -> pd.DataFrame:
    """Return a row of parameters for each task. A parameter that the task does not use is empty.

    In the columns `compared`, a value of None is written as `null`, to tell it from an empty cell.
    """
    params_class: type[Params] = sweep.study.params_class
    empty = dict.fromkeys(
        [*fields_with(params_class, Role.TRAINING, Role.SOURCE), *sweep.column_types]
    )
    described = [task.description() for task in tasks]
    for values in described:
        values |= {name: NULL for name in compared if values.get(name, NULL) is None}
    rows = zip(tasks, described, strict=True)
    return table_of([empty | values | task.params.evaluation() for task, values in rows])


def _facts(sweep_folder: str, task: Task, result: Result) -> dict[str, object]:
    return {
        "task": task.id,
        "diverged": result.diverged,
        "seconds": result.seconds,
        "code": " ".join(result.code),
        "git_commit": result.git and result.git.commit,
        "git_clean": result.git and result.git.is_clean,
        "dir": f"{sweep_folder}/{task.folder}",
    }
