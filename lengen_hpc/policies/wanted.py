"""Which tasks a sweep's search or tuning needs so far, including their later stages.

The manifest holds the whole grid. A task is called spare if it is not needed at present.
"""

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
    """The state of a sweep's searches or tunings, and the tasks that they do not need."""

    searches: list[Searched] = field(default_factory=list)
    tunings: list[Tuned] = field(default_factory=list)
    spare: frozenset[int] = frozenset()
    """The numbers of the tasks that are not needed, or not yet."""
    split_by: Sequence[str] = ()
    """What differs between code versions, if a search or tuning has stopped because of that."""

    @property
    def lacks_metric(self) -> bool:
        in_search = any(search.lacks_metric for search in self.searches)
        return in_search or any(tuning.lacks_metric for tuning in self.tunings)

    @property
    def is_stuck(self) -> bool:
        """Whether a search or a tuning cannot go on until the user has changed something."""
        return (
            self.lacks_metric
            or any(search.has_stopped for search in self.searches)
            or any(tuning.unlike_in for tuning in self.tunings)
        )

    def later_rounds(self, sweep: Sweep, covered: set[int]) -> set[int]:
        """Return the numbers of the tasks that are not needed now, but may be in a later round.

        `covered` is a set of task numbers. A search or tuning counts only if one of its tasks is in
        `covered`.
        """
        groups = [search.all_tasks for search in self.searches]
        groups += [tuning.all_tasks for tuning in self.tunings]
        begun = (tasks for tasks in groups if any(task.number in covered for task in tasks))
        return with_later_stages(sweep, (task for tasks in begun for task in tasks)) & self.spare


def wanted(sweep: Sweep, results: Mapping[int, Result], choices: Sequence[Choice] = ()) -> Wanted:
    """Work out which tasks the spec's search or tuning needs, given the results by task number.

    A configuration whose results come from different code versions gets no further tasks.
    """
    if not (sweep.spec.search or sweep.spec.tune):
        return Wanted()
    runs = [(task, results[task.number]) for task in sweep.tasks if task.number in results]
    numbers, differing = Staleness(sweep, choices=choices).versions(runs)
    versions = {task.number: number for (task, _), number in zip(runs, numbers, strict=True)}
    searched, tuned = searches(sweep, results, versions), tunings(sweep, results, versions)
    is_split = any(search.is_split for search in searched) or any(
        tuning.is_split for tuning in tuned
    )
    if searched:
        finished = (task for task, _ in runs if not task.parent)
        upcoming = (task for search in searched for task in search.next_tasks)
        needed = with_later_stages(sweep, [*finished, *upcoming])
    else:
        needed = {task.number for tuning in tuned for task in tuning.needed_tasks}
        chosen = (task for tuning in tuned for task in tuning.chosen_tasks)
        needed |= with_later_stages(sweep, chosen)
    spare = frozenset(task.number for task in sweep.tasks) - needed
    return Wanted(searched, tuned, spare, differing if is_split else [])


def with_later_stages(sweep: Sweep, tasks: Iterable[Task]) -> set[int]:
    """Return the numbers of the tasks, and of all later stages that build on them."""
    numbers = {task.number for task in tasks}
    for task in sweep.tasks:
        if task.parent and task.parent.number in numbers:
            numbers.add(task.number)
    return numbers
