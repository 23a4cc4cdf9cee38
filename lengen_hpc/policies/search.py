"""The state of a sweep's `search`, worked out from its results.

A search looks for the smallest value of one parameter, the axis, at which the mean score reaches a
threshold. It runs separately for each configuration of the other settings.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lengen_hpc.policies.bisection import Progress, search
from lengen_hpc.policies.configurations import (
    Versions,
    configurations,
    differences_in_versions,
    grid_settings,
)
from lengen_hpc.spec.search import Search
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import Result
from lengen_hpc.sweep.scores import DECIMALS


@dataclass(frozen=True)
class Searched:
    """The tasks and the progress of the search for one configuration."""

    settings: dict[str, Any]
    tasks: dict[float, list[Task]]
    """The tasks for each value of the axis, in the order in which the search uses their seeds."""
    progress: Progress
    lacks_metric: bool
    """Whether a result lacks the search's metric, so that the search cannot go on."""
    is_split: bool
    """Whether the runs come from different versions of the code, which stops the search."""
    out_of_range: tuple[Task, float] | None
    """Any task of the sweep with a score outside 0 to 1, and that score. It stops all searches."""

    @property
    def has_stopped(self) -> bool:
        return self.is_split or self.out_of_range is not None

    @property
    def all_tasks(self) -> list[Task]:
        return [task for seeds in self.tasks.values() for task in seeds]

    @property
    def next_tasks(self) -> list[Task]:
        probes = () if self.has_stopped else self.progress.waiting_for
        return [self.tasks[value][seed] for value, seed in probes]

    @property
    def has_ended(self) -> bool:
        return not (self.has_stopped or self.progress.waiting_for)


def searches(sweep: Sweep, results: Mapping[int, Result], versions: Versions) -> list[Searched]:
    """Return the state of the search for each configuration, or `[]` if the spec has no search.

    `results` has the finished tasks' results, by task number.
    """
    block = sweep.spec.search
    if block is None:
        return []
    names = grid_settings(sweep, [block.axis])
    groups = configurations(sweep, [block.axis])
    finished = (task for tasks in groups for task in tasks if task.number in results)
    scores = ((task, score_of(results[task.number], block) or 0.0) for task in finished)
    # The threshold is from 0 to 1, so a score in percent would pass it even at 3 %.
    outside = next((pair for pair in scores if not 0 <= round(pair[1], DECIMALS) <= 1), None)
    return [_searched(tasks, names, block, results, versions, outside) for tasks in groups]


def score_of(result: Result, block: Search) -> float | None:
    """Return a run's value of the search's metric, or None if the result lacks that metric.

    A run that diverged without the metric, or whose value is null, scores 0.
    """
    if block.metric in result.metrics or result.diverged:
        return result.metrics.get(block.metric) or 0.0
    return None


def out_of_range_text(searched: Sequence[Searched], block: Search) -> str | None:
    """Return a message if a score outside 0 to 1 has stopped the searches, or else None."""
    if not searched or searched[0].out_of_range is None:
        return None
    task, score = searched[0].out_of_range
    return (
        f"The search has no answer: its threshold of {block.threshold} is for scores from 0 to 1, "
        f"and {task.id} has {block.metric} = {score:g}. Give the metric as a share, such as 0.2 "
        "for 20 %."
    )


def _searched(
    tasks: list[Task],
    names: list[str],
    block: Search,
    results: Mapping[int, Result],
    versions: Versions,
    out_of_range: tuple[Task, float] | None,
) -> Searched:
    by_value: dict[float, list[Task]] = {}
    for task in tasks:
        by_value.setdefault(vars(task.params)[block.axis], []).append(task)
    scores = {
        task.number: score_of(results[task.number], block)
        for task in tasks
        if task.number in results
    }
    offered = {
        value: [scores.get(task.number) for task in seeds] for value, seeds in by_value.items()
    }
    described = tasks[-1].params.description()
    return Searched(
        settings={name: described.get(name) for name in names},
        tasks=by_value,
        progress=search(offered, block.threshold),
        lacks_metric=None in scores.values(),
        # Only versions are compared, since each value of the axis may have its own test lengths.
        is_split=bool(differences_in_versions(tasks, versions)),
        out_of_range=out_of_range,
    )
