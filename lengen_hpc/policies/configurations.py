"""Grouping the grid's tasks for a search or a tuning, each of which takes one group at a time."""

from collections.abc import Collection, Hashable, Iterable, Mapping

from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.sweep.comparability import Measurement, differences, measurement_of

Versions = Mapping[int, Hashable]
"""The version of each finished task, by its number."""


def grid_settings(sweep: Sweep, apart_from: Collection[str]) -> list[str]:
    """Return the settings of stage 0, without these."""
    left_out = {*apart_from, *sweep.stage_columns, sweep.version_axis}
    of_stages = {name for stage in sweep.spec.stages for name in stage} - {*sweep.spec.swept()}
    return [name for name in sweep.settings() if name not in left_out and name not in of_stages]


def versions_shown(sweep: Sweep, finished: Iterable[int]) -> Versions:
    """Return the versions that a report has given these tasks."""
    axis = sweep.version_axis
    return {n: getattr(sweep.all_tasks[n].params, axis) for n in finished} if axis else {}


def tests_unlike(
    sweep: Sweep, rivals: Iterable[Task], metric: str, on_purpose: Collection[str]
) -> list[str]:
    """Return the respects in which these tasks are tested differently."""
    measured = ([measurement_of(sweep.study, task.params, metric)] for task in rivals)
    return differences(measured, on_purpose)


def versions_unlike(tasks: Iterable[Task], versions: Versions) -> list[str]:
    """Return [VERSION] if the finished ones of these tasks have several."""
    finished = (task.number for task in tasks if task.number in versions)
    return differences([Measurement(version=versions[number])] for number in finished)


def configurations(sweep: Sweep, apart_from: Collection[str]) -> list[list[Task]]:
    """Group the tasks of stage 0 that agree in all settings but these."""
    names, groups = grid_settings(sweep, apart_from), dict[tuple[object, ...], list[Task]]()
    for task in (each for each in sweep.tasks if not each.parent):
        key = tuple(task.params.comparable_value(vars(task.params)[name]) for name in names)
        groups.setdefault(key, []).append(task)
    return list(groups.values())
