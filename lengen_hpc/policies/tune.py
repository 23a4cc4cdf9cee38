"""The state of a sweep's `tune` block, worked out from its results.

A candidate is one combination of values for the parameters in `over`. A tuning picks the best
candidate by successive halving. Each configuration of the other settings gets its own tuning.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from lengen_hpc.policies.configurations import (
    Versions,
    configurations,
    differences_in_tests,
    differences_in_versions,
    grouped_by,
)
from lengen_hpc.policies.halving import Rung, Scores, halve
from lengen_hpc.spec.tune import Tune
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import Result
from lengen_hpc.sweep.comparability import VERSION
from lengen_hpc.sweep.metrics import split_goal


@dataclass(frozen=True)
class Tuned:
    """The tasks and rounds of the tuning for one configuration.

    Candidates are numbered from 0, in the order of their tasks.
    """

    tasks: dict[float, dict[int, list[Task]]]
    """The tasks by budget and then by candidate, one for each seed."""
    rounds: list[Rung]
    lacks_metric: bool
    """Whether a result lacks the tuning's metric, so that the tuning cannot go on."""
    unlike_in: Sequence[str] = ()
    """The differences, such as test lengths, that make runs incomparable and stop the tuning."""

    @property
    def is_split(self) -> bool:
        """Whether the tuning has stopped because its runs come from different code versions."""
        return VERSION in self.unlike_in

    @property
    def candidates(self) -> int:
        return len({candidate for rung in self.rounds for candidate in rung.candidates})

    @property
    def all_tasks(self) -> list[Task]:
        candidates = (
            seeds for by_candidate in self.tasks.values() for seeds in by_candidate.values()
        )
        return [task for seeds in candidates for task in seeds]

    @property
    def needed_tasks(self) -> list[Task]:
        """The tasks of all rounds so far, including a round that is still running."""
        return [
            task
            for rung in self.rounds
            for candidate in rung.candidates
            for task in self.tasks[rung.budget][candidate]
        ]

    @property
    def has_ended(self) -> bool:
        return self.rounds[-1].is_complete

    @property
    def chosen_tasks(self) -> list[Task]:
        """The winning candidate's tasks at the largest budget. Empty until the winner is known."""
        budget, (best, *rivals), is_complete = self.rounds[-1]
        is_last_left = budget == max(self.tasks) and not rivals and not self.unlike_in
        return self.tasks[budget][best] if is_complete or is_last_left else []


def tunings(sweep: Sweep, results: Mapping[int, Result], versions: Versions) -> list[Tuned]:
    """Return the state of the tuning for each configuration, or `[]` if the spec has no `tune`.

    `results` has the finished tasks' results, by task number.
    """
    block = sweep.spec.tune
    if block is None:
        return []
    groups = configurations(sweep, block.names)
    return [_tuned(sweep, tasks, block, results, versions) for tasks in groups]


def tuning_score(result: Result, block: Tune) -> float | None:
    """Return a run's value of the tuning's metric, or None if it diverged or lacks the metric."""
    return None if result.diverged else result.metrics.get(split_goal(block.by)[1])


def _tuned(
    sweep: Sweep, tasks: list[Task], block: Tune, results: Mapping[int, Result], versions: Versions
) -> Tuned:
    """Replay successive halving for one configuration's tasks.

    Stop at the first round whose runs cannot be compared, because they differ in their tests or
    code versions.
    """
    direction, metric = split_goal(block.by)
    table = _by_budget_and_candidate(tasks, block)
    finished = {task.number: results[task.number] for task in tasks if task.number in results}
    usable = {
        number: result
        for number, result in finished.items()
        if result.diverged or metric in result.metrics
    }
    lacks_metric = len(usable) < len(finished)

    def scores(seeds: list[Task]) -> Scores | None:
        if any(task.number not in usable for task in seeds):
            return None
        values = [tuning_score(usable[task.number], block) for task in seeds]
        if direction == "max":
            return [None if value is None else -value for value in values]
        return values

    offered = {
        budget: {candidate: scores(seeds) for candidate, seeds in by_candidate.items()}
        for budget, by_candidate in table.items()
    }
    rounds = halve(offered, block.factor)
    tasks_so_far: list[Task] = []
    for index, (budget, ranked, _) in enumerate(rounds):
        rivals = [table[budget][candidate] for candidate in ranked]
        tasks_so_far += chain(*rivals)
        differing = differences_in_tests(sweep, (seeds[0] for seeds in rivals), metric, block.over)
        differing = differing or differences_in_versions(tasks_so_far, versions)
        if differing:
            unranked = Rung(budget, sorted(ranked), is_complete=False)
            return Tuned(table, [*rounds[:index], unranked], lacks_metric, differing)
    return Tuned(table, rounds, lacks_metric)


def _by_budget_and_candidate(tasks: list[Task], block: Tune) -> dict[float, dict[int, list[Task]]]:
    candidate_of = {
        task.number: candidate
        for candidate, group in enumerate(grouped_by(tasks, block.over))
        for task in group
    }
    table: dict[float, dict[int, list[Task]]] = {}
    for task in tasks:
        by_candidate = table.setdefault(vars(task.params)[block.budget], {})
        by_candidate.setdefault(candidate_of[task.number], []).append(task)
    return table
