"""The state of a sweep's search for each configuration, worked out from its results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lengen_hpc.policies.bisection import Progress, search
from lengen_hpc.policies.configurations import (
    Versions,
    configurations,
    grid_settings,
    versions_unlike,
)
from lengen_hpc.spec.search import Search
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import Result
from lengen_hpc.sweep.scores import DECIMALS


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
    out_of_range: tuple[Task, float] | None
    """A task of the sweep whose score is not from 0 to 1, which stops every search."""

    @property
    def has_stopped(self) -> bool:
        return self.is_split or self.out_of_range is not None

    @property
    def all_tasks(self) -> list[Task]:
        return [task for row in self.tasks.values() for task in row]

    @property
    def next_tasks(self) -> list[Task]:
        probes = () if self.has_stopped else self.progress.waiting_for
        return [self.tasks[value][seed] for value, seed in probes]

    @property
    def has_ended(self) -> bool:
        return not (self.has_stopped or self.progress.waiting_for)


def searches(sweep: Sweep, results: Mapping[int, Result], versions: Versions) -> list[Searched]:
    """Replay the spec's search, if it has one, on the current results by task number."""
    if (block := sweep.spec.search) is None:
        return []
    names = grid_settings(sweep, [block.axis])
    groups = configurations(sweep, [block.axis])
    finished = (task for tasks in groups for task in tasks if task.number in results)
    scores = ((task, score_of(results[task.number], block) or 0.0) for task in finished)
    # The threshold is a share, and 3 % would pass it.
    outside = next((pair for pair in scores if not 0 <= round(pair[1], DECIMALS) <= 1), None)
    return [_searched(tasks, names, block, results, versions, outside) for tasks in groups]


def score_of(result: Result, block: Search) -> float | None:
    """Return a run's score: 0 if it diverged or left it empty, None if it has no such metric."""
    if block.metric in result.metrics or result.diverged:
        return result.metrics.get(block.metric) or 0.0
    return None


def out_of_range_text(searched: Sequence[Searched], block: Search) -> str | None:
    """Say which score has stopped the searches, if one has."""
    if not (found := next((search.out_of_range for search in searched), None)):
        return None
    task, score = found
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
    scores = {t.number: score_of(results[t.number], block) for t in tasks if t.number in results}
    offered = {value: [scores.get(task.number) for task in row] for value, row in by_value.items()}
    described = tasks[-1].params.description()
    return Searched(
        settings={name: described.get(name) for name in names},
        tasks=by_value,
        progress=search(offered, block.threshold),
        lacks_metric=None in scores.values(),
        # The values along the axis may each have their own test lengths.
        is_split=bool(versions_unlike(tasks, versions)),
        out_of_range=out_of_range,
    )
