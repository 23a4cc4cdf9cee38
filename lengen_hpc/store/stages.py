"""Which tasks depend on which, in a sweep with stages."""

from collections.abc import Iterable

from lengen_hpc.store.sweep import Task


def blocked_stages(unfinished: Iterable[Task], dead_ends: Iterable[int]) -> set[int]:
    """Return the numbers of the unfinished tasks that cannot run because of an earlier stage.

    `dead_ends` holds the numbers of the tasks with no usable output, such as diverged tasks.
    `unfinished` must be sorted by task number, so that a parent comes before its children.
    """
    ends, blocked = set(dead_ends), set[int]()
    for task in unfinished:
        if task.parent and (task.parent.number in ends or task.parent.number in blocked):
            blocked.add(task.number)
    return blocked
