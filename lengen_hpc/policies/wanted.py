"""Which tasks a search or a tuning has asked for so far, with the stages that follow those."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lengen_hpc.policies.search import Searched, searches
from lengen_hpc.policies.tune import Tuned, tunings
from lengen_hpc.snapshot.stale import Staleness
from lengen_hpc.store.provenance import Choice
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import Result


@dataclass(frozen=True)
class Wanted:
    searches: list[Searched] = field(default_factory=list)
    tunings: list[Tuned] = field(default_factory=list)
    spare: frozenset[int] = frozenset()
    """The numbers of the tasks that are not needed, or not yet."""
    split_by: Sequence[str] = ()
    """What the versions differ in, if a search or a tuning has stopped since it has several."""

    @property
    def lacks_metric(self) -> bool:
        return any(it.lacks_metric for it in self.searches) or any(
            it.lacks_metric for it in self.tunings
        )

    @property
    def is_stuck(self) -> bool:
        """Whether a search or a tuning cannot go on until the user has changed something."""
        return (
            self.lacks_metric
            or any(search.has_stopped for search in self.searches)
            or any(tuning.unlike_in for tuning in self.tunings)
        )

    def later_rounds(self, sweep: Sweep, covered: set[int]) -> set[int]:
        """Return the spare tasks that may yet be needed, wherever one of `covered` has a say."""
        groups = [each.all_tasks for each in self.searches] + [it.all_tasks for it in self.tunings]
        begun = (tasks for tasks in groups if any(task.number in covered for task in tasks))
        return with_later_stages(sweep, (task for tasks in begun for task in tasks)) & self.spare


def wanted(sweep: Sweep, results: Mapping[int, Result], choices: Sequence[Choice] = ()) -> Wanted:
    """Replay the spec's search or tuning on the current results, by task number.

    Where those are of several versions, it asks for nothing more.
    """
    if not (sweep.spec.search or sweep.spec.tune):
        return Wanted()
    runs = [(task, results[task.number]) for task in sweep.tasks if task.number in results]
    numbers, differing = Staleness(sweep, choices=choices).versions(runs)
    versions = {task.number: number for (task, _), number in zip(runs, numbers, strict=True)}
    searched, tuned = searches(sweep, results, versions), tunings(sweep, results, versions)
    is_split = any(each.is_split for each in searched) or any(each.is_split for each in tuned)
    if searched:
        finished = (task for task, _ in runs if not task.parent)
        asked = [*finished, *(task for each in searched for task in each.next_tasks)]
        needed = with_later_stages(sweep, asked)
    else:
        needed = {task.number for each in tuned for task in each.needed_tasks}
        needed |= with_later_stages(sweep, (task for each in tuned for task in each.chosen_tasks))
    return Wanted(searched, tuned, _others(sweep, needed), differing if is_split else [])


def with_later_stages(sweep: Sweep, tasks: Iterable[Task]) -> set[int]:
    """Return the numbers of these tasks, and of all that build on them."""
    numbers = {task.number for task in tasks}
    for task in sweep.tasks:
        if task.parent and task.parent.number in numbers:
            numbers.add(task.number)
    return numbers


def _others(sweep: Sweep, numbers: set[int]) -> frozenset[int]:
    return frozenset(task.number for task in sweep.tasks) - numbers
