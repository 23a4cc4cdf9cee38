"""Selecting a sweep's tasks by the conditions of `--where`, on parameters or on metrics."""

from collections.abc import Mapping, Sequence

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.spec.conditions import Condition
from lengen_hpc.store.metrics_log import latest_numbers
from lengen_hpc.store.selection import task_test
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import METRICS, read_result


def select_tasks(sweep: Sweep, where: Sequence[str], among: Sequence[Task] = ()) -> list[Task]:
    """Return the tasks that meet every `--where` condition. Raise InputError if none does."""
    if not (selected := matching(sweep, where, among)):
        raise InputError(f'no task of "{sweep.name}" has {" and ".join(where)}')
    return selected


def matching(sweep: Sweep, where: Sequence[str], among: Sequence[Task] = ()) -> list[Task]:
    """Return the tasks that meet every condition, out of `among` or else the whole spec."""
    tasks = among or sweep.tasks
    study, selected = sweep.spec.study, list(tasks)
    metrics: dict[int, Mapping[str, float | None]] = {}
    for condition in map(Condition.read, where):
        if matches := task_test(sweep, condition):
            selected = list(filter(matches, selected))
            continue
        metrics = metrics or {task.number: current_metrics(sweep, task) for task in tasks}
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


def current_metrics(sweep: Sweep, task: Task) -> Mapping[str, float | None]:
    """Return a task's final metrics, or the latest logged ones if it has no result yet."""
    if result := read_result(sweep.folder.path, task.folder):
        return result.metrics
    return latest_numbers(sweep.path_of(task) / METRICS)
