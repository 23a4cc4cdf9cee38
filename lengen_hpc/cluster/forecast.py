"""How far tasks have got and how long they still need, from the pace of those that are running."""

from collections.abc import Sequence
from typing import Any

from lengen_hpc.cluster.states import TaskStatus
from lengen_hpc.sweep.study import Study


def share_done(status: TaskStatus) -> float:
    if not (status.is_alive or status.is_owed):
        return 1.0
    attempt = status.attempt
    return attempt.step / attempt.steps if attempt and attempt.steps else 0.0


def task_seconds_left(status: TaskStatus) -> float | None:
    attempt = status.attempt
    if status.state != "running" or not attempt or not attempt.steps_per_second:
        return None
    return (attempt.steps - attempt.step) / attempt.steps_per_second


def seconds_left(statuses: Sequence[TaskStatus], study: Study[Any]) -> float | None:
    """If as many tasks as now keep running. Time in the queue cannot be known, and is left out."""
    running = [each for each in statuses if each.state == "running"]
    on_gpu = any(each.attempt and each.attempt.device not in (None, "cpu") for each in running)

    def cost_of(status: TaskStatus) -> float:
        return study.cost(status.task.params, training=status.result is None, on_gpu=on_gpu)

    paces = [
        cost_of(each) * each.attempt.steps_per_second / each.attempt.steps
        for each in running
        if each.attempt and each.attempt.steps_per_second
    ]
    if not any(paces):
        return None
    unfinished = (each for each in statuses if each.is_alive or each.is_owed)
    work = sum(cost_of(each) * (1 - share_done(each)) for each in unfinished)
    longest = max(task_seconds_left(each) or 0.0 for each in running)
    return max(longest, work / (sum(paces) / len(paces) * len(running)))
