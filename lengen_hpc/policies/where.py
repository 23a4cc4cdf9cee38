"""Selecting a sweep's tasks by the conditions of `--where`, on parameters or on metrics."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.formatting import task_list
from lengen_hpc.spec.conditions import Condition
from lengen_hpc.store.metrics_log import latest_numbers
from lengen_hpc.store.selection import task_test
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import METRICS, read_result

Metrics = Mapping[str, float | None]


def select_tasks(sweep: Sweep, where: Sequence[str], among: Sequence[Task] = ()) -> list[Task]:
    """Return the tasks that meet every `--where` condition. Raise InputError if none does."""
    if selected := matching(sweep, where, among):
        return selected
    message = f'no task of "{sweep.name}" has {" and ".join(where)}'
    if dropped := [] if among else matching_dropped(sweep, where):
        message += f", apart from {task_list(dropped)}, which the spec no longer has"
    raise InputError(message)


def matching_dropped(sweep: Sweep, where: Sequence[str]) -> list[Task]:
    """Return the tasks that meet every condition, among those that have left the spec."""
    dropped = [task for task in sweep.all_tasks if not task.in_spec]
    with suppress(InputError):  # None of them has the metric that a condition names.
        return matching(sweep, where, dropped) if dropped else []
    return []


def matching(
    sweep: Sweep,
    where: Sequence[str],
    among: Sequence[Task] = (),
    known_metrics: Mapping[int, Metrics] = {},
) -> list[Task]:
    """Return the tasks that meet every condition, out of `among` or else the whole spec.

    `known_metrics` has the metrics that the caller has already read, by task number.
    """
    tasks = among or sweep.tasks
    study, selected = sweep.spec.study, list(tasks)
    metrics: dict[int, Metrics] = {}
    for condition in map(Condition.read, where):
        if matches := task_test(sweep, condition):
            selected = list(filter(matches, selected))
            continue
        metrics = metrics or {
            task.number: known_metrics.get(task.number) or current_metrics(sweep, task)
            for task in tasks
        }
        names = dict.fromkeys(name for by_name in metrics.values() for name in by_name)
        key = condition.key
        if key not in names:
            raise InputError(
                f'--where {condition}: {key} is not a parameter of "{study}", nor a metric that a '
                f"task has so far; {suggestion(key, [*names, *sweep.parameter_names])}"
            )
        is_met = condition.on_numbers()
        selected = [task for task in selected if is_met(metrics[task.number].get(key))]
    return selected


def current_metrics(sweep: Sweep, task: Task) -> Metrics:
    """Return a task's final metrics, or the latest logged ones if it has no result yet."""
    if result := read_result(sweep.folder.path, task.folder):
        return result.metrics
    return latest_numbers(sweep.path_of(task) / METRICS)
