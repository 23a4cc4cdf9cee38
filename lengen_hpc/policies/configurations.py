"""Grouping a sweep's tasks into configurations, each of which gets its own search or tuning.

A configuration is a group of tasks that differ only in their seeds and in the parameters that are
searched or tuned. Only first-stage tasks are grouped. In a sweep without stages, every task counts
as a first-stage task.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping

from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.sweep.comparability import Measurement, differences, measurement_of

Versions = Mapping[int, Hashable]
"""The version of the code that each finished task ran with, by task number."""


def grid_settings(sweep: Sweep, apart_from: Collection[str]) -> list[str]:
    """Return the names of the settings that vary among first-stage tasks, except `apart_from`."""
    left_out = {*apart_from, *sweep.stage_columns, sweep.version_axis}
    only_in_stages = {name for stage in sweep.spec.stages for name in stage} - {*sweep.spec.swept()}
    return [
        name for name in sweep.settings() if name not in left_out and name not in only_in_stages
    ]


def versions_shown(sweep: Sweep, finished: Iterable[int]) -> Versions:
    """Return the code version of each finished task, as the report's version column shows it."""
    axis = sweep.version_axis
    if not axis:
        return {}
    return {number: sweep.all_tasks[number].columns[axis] for number in finished}


def differences_in_tests(
    sweep: Sweep, rivals: Iterable[Task], metric: str, on_purpose: Collection[str]
) -> list[str]:
    """Return how the tasks differ in the way `metric` is measured, such as in test lengths.

    `on_purpose` names the parameters that are meant to differ. These are ignored.
    """
    measured = ([measurement_of(sweep.study, task.params, metric)] for task in rivals)
    return differences(measured, on_purpose)


def differences_in_versions(tasks: Iterable[Task], versions: Versions) -> list[str]:
    """Return `[VERSION]` if the finished tasks ran with different code versions, or else `[]`."""
    finished = (task.number for task in tasks if task.number in versions)
    return differences([Measurement(version=versions[number])] for number in finished)


def configurations(sweep: Sweep, apart_from: Collection[str]) -> list[list[Task]]:
    """Group the first-stage tasks that agree in all settings except those in `apart_from`."""
    first_stage = (task for task in sweep.tasks if not task.parent)
    return grouped_by(first_stage, grid_settings(sweep, apart_from))


def grouped_by(tasks: Iterable[Task], names: Collection[str]) -> list[list[Task]]:
    """Group the tasks that have equal values of the named parameters, keeping their order."""
    groups: dict[tuple[object, ...], list[Task]] = {}
    for task in tasks:
        key = tuple(task.params.comparable_value(vars(task.params)[name]) for name in names)
        groups.setdefault(key, []).append(task)
    return list(groups.values())
