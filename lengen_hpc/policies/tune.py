"""The state of a sweep's tuning for each configuration, worked out from its results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from lengen_hpc.policies.configurations import (
    Versions,
    configurations,
    tests_unlike,
    versions_unlike,
)
from lengen_hpc.policies.halving import Rung, Scores, halve
from lengen_hpc.spec.tune import Tune
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import Result
from lengen_hpc.sweep.comparability import VERSION
from lengen_hpc.sweep.metrics import split_goal


@dataclass(frozen=True)
class Tuned:
    """The tuning of one configuration. Its candidates are numbered in the order of the tasks."""

    tasks: dict[float, dict[int, list[Task]]]
    """By budget and candidate: one for each seed."""
    rounds: list[Rung]
    lacks_metric: bool
    """Whether a result has no such metric, so that the tuning cannot go on."""
    unlike_in: Sequence[str] = ()
    """What its runs differ in, if they cannot be ranked and it has therefore stopped."""

    @property
    def is_split(self) -> bool:
        return VERSION in self.unlike_in

    @property
    def candidates(self) -> int:
        return len({candidate for rung in self.rounds for candidate in rung.candidates})

    @property
    def all_tasks(self) -> list[Task]:
        return [
            task for of_budget in self.tasks.values() for row in of_budget.values() for task in row
        ]

    @property
    def needed_tasks(self) -> list[Task]:
        """Those of the rounds so far."""
        rows = (self.tasks[it.budget][each] for it in self.rounds for each in it.candidates)
        return [task for row in rows for task in row]

    @property
    def has_ended(self) -> bool:
        return self.rounds[-1].is_complete

    @property
    def chosen_tasks(self) -> list[Task]:
        """Those of the best candidate at the full budget, once that is known."""
        budget, (best, *rivals), is_complete = self.rounds[-1]
        is_known = is_complete or (budget == max(self.tasks) and not rivals and not self.unlike_in)
        return self.tasks[budget][best] if is_known else []


def tunings(sweep: Sweep, results: Mapping[int, Result], versions: Versions) -> list[Tuned]:
    """Replay the spec's tuning, if it has one, on the current results by task number."""
    if (block := sweep.spec.tune) is None:
        return []
    groups = configurations(sweep, block.names)
    return [_tuned(sweep, tasks, block, results, versions) for tasks in groups]


def tuning_score(result: Result, block: Tune) -> float | None:
    """Return a run's value of the metric to choose by, or None if it diverged or has none."""
    return None if result.diverged else result.metrics.get(split_goal(block.by)[1])


def _tuned(
    sweep: Sweep, tasks: list[Task], block: Tune, results: Mapping[int, Result], versions: Versions
) -> Tuned:
    direction, metric = split_goal(block.by)
    candidates: dict[tuple[object, ...], int] = {}
    table: dict[float, dict[int, list[Task]]] = {}
    for task in tasks:
        values, form = vars(task.params), task.params.comparable_value
        candidate = candidates.setdefault(
            tuple(form(values[n]) for n in block.over), len(candidates)
        )
        table.setdefault(values[block.budget], {}).setdefault(candidate, []).append(task)
    own = {task.number: results[task.number] for task in tasks if task.number in results}
    usable = {n: each for n, each in own.items() if each.diverged or metric in each.metrics}

    def scores(seeds: list[Task]) -> Scores | None:
        if any(task.number not in usable for task in seeds):
            return None
        values = (tuning_score(usable[task.number], block) for task in seeds)
        return [-each if each and direction == "max" else each for each in values]

    offered = {
        budget: {candidate: scores(seeds) for candidate, seeds in rows.items()}
        for budget, rows in table.items()
    }
    rounds, lacks_metric = halve(offered, block.factor), len(usable) < len(own)
    so_far: list[Task] = []
    for number, (budget, ranked, _) in enumerate(rounds):
        rivals = [table[budget][candidate] for candidate in ranked]
        so_far += chain(*rivals)
        unlike = tests_unlike(sweep, (seeds[0] for seeds in rivals), metric, block.over)
        if unlike := unlike or versions_unlike(so_far, versions):
            unranked = Rung(budget, sorted(ranked), is_complete=False)
            return Tuned(table, [*rounds[:number], unranked], lacks_metric, unlike)
    return Tuned(table, rounds, lacks_metric)
