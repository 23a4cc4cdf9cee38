"""The state of a sweep's search for each configuration, worked out from its results."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lengen_hpc.policies.bisection import Progress, search
from lengen_hpc.policies.configurations import Versions, configurations, grid_settings, has_several
from lengen_hpc.spec.search import Search
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import Result


@dataclass(frozen=True)
class Searched:
    """The search of one configuration."""

    settings: dict[str, Any]
    tasks: dict[float, list[Task]]
    """By the axis's value, in the order in which the search takes their seeds."""
    progress: Progress
    lacks_metric: bool
    """Whether a result has no such metric, so that the search cannot go on."""
    is_split: bool
    """Whether its runs are of several versions, so that it has stopped."""

    @property
    def all_tasks(self) -> list[Task]:
        return [task for row in self.tasks.values() for task in row]

    @property
    def next_tasks(self) -> list[Task]:
        probes = () if self.is_split else self.progress.waiting_for
        return [self.tasks[value][seed] for value, seed in probes]

    @property
    def has_ended(self) -> bool:
        return not (self.is_split or self.progress.waiting_for)


def searches(sweep: Sweep, results: Mapping[int, Result], versions: Versions) -> list[Searched]:
    """Replay the spec's search, if it has one, on the current results by task number."""
    if (block := sweep.spec.search) is None:
        return []
    names = grid_settings(sweep, [block.axis])
    groups = configurations(sweep, [block.axis])
    return [_searched(tasks, names, block, results, versions) for tasks in groups]


def score_of(result: Result, block: Search) -> float | None:
    """Return a run's score: 0 if it diverged or left it empty, None if it has no such metric."""
    if block.metric in result.metrics or result.diverged:
        return result.metrics.get(block.metric) or 0.0
    return None


def _searched(
    tasks: list[Task],
    names: list[str],
    block: Search,
    results: Mapping[int, Result],
    versions: Versions,
) -> Searched:
    by_value: dict[float, list[Task]] = {}
    for task in tasks:
        by_value.setdefault(vars(task.params)[block.axis], []).append(task)
    scores = {t.number: score_of(results[t.number], block) for t in tasks if t.number in results}
    offered = {value: [scores.get(task.number) for task in row] for value, row in by_value.items()}
    described = tasks[-1].params.description()
    return Searched(
        settings={name: described.get(name) for name in names},
        tasks=by_value,
        progress=search(offered, block.threshold),
        lacks_metric=None in scores.values(),
        is_split=has_several(versions, tasks),
    )
