"""Small pieces of wording about tasks that several commands print."""

from collections import Counter
from collections.abc import Iterable, Sequence

from lengen_hpc.cluster.status import STATES, Survey, TaskStatus
from lengen_hpc.formatting import count
from lengen_hpc.store.sweep import Task
from lengen_hpc.sweep.values import format_value


def state_counts(statuses: Sequence[TaskStatus]) -> dict[str, int]:
    counts = Counter(status.state for status in statuses)
    return {state: counts[state] for state in STATES}


def tally(statuses: Sequence[TaskStatus]) -> str:
    """Such as `24 tasks: 2 running, 22 done`."""
    spare, counts = sum(each.is_spare for each in statuses), state_counts(statuses)
    counts |= {"new": counts["new"] - spare, "not needed by the search": spare}
    parts = [f"{number} {state}" for state, number in counts.items() if number]
    return f"{count(len(statuses), 'task')}: {', '.join(parts)}"


def search_lines(survey: Survey) -> list[str]:
    block, searches = survey.sweep.spec.search, survey.searches
    if block is None:
        return []
    ended = sum(not each.progress.waiting_for for each in searches)
    lines = [f"The search has ended for {ended} of {count(len(searches), 'configuration')}."]
    if any(each.lacks_metric for each in searches):
        lines.append(f"It cannot go on: search.metric is {block.metric}, which results lack.")
    return lines


def settings(task: Task, names: Iterable[str]) -> str:
    """Such as `regime=mix seed=1`, without those that have no effect on the task."""
    unused = task.params.unused()
    return " ".join(
        f"{n}={format_value(getattr(task.params, n))}" for n in names if n not in unused
    )
