"""Dividing tasks among jobs by their estimated run times. These are pure functions.

A pack is the list of tasks that one job runs. Tasks are given by number, and costs in seconds.
"""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence

# Starting a local worker takes seconds, so its pack should take minutes.
LOCAL_PACK_SECONDS = 300
# Each round of `shrinking_packs` takes this share of the remaining tasks, until few are left.
SHARE_PER_ROUND = 4 / 5
FEW_TASKS_PER_WORKER = 3


def chains(
    parents: Mapping[int, int | None], seconds_behind: Callable[[int, int], float], limit: float
) -> dict[int, list[int]]:
    """Group tasks into chains. A chain is a task that can start now, plus its short later stages.

    Each chain runs in one job, and its first task is called the head. Return a dict from each head
    to its chain. A stage that fits into no chain is left out, and runs in a later job.

    `parents` maps each task to the task that it must wait for, or to None.
    `seconds_behind(task, head)` is the time that `task` would add to the job of `head`. The stages
    after a head may take at most `limit` seconds in total.
    """
    by_head: dict[int, list[int]] = {}
    heads: dict[int, int] = {}
    seconds: dict[int, float] = {}
    for number, parent in parents.items():
        if parent is None:
            by_head[number], heads[number], seconds[number] = [number], number, 0
        elif (head := heads.get(parent)) is not None:
            total = seconds[head] + seconds_behind(number, head)
            if total <= limit:
                by_head[head].append(number)
                heads[number], seconds[head] = head, total
    return by_head


def packs_for_workers(costs: Mapping[int, float], workers: int) -> list[list[int]]:
    """Divide tasks into packs for a local pool. A pack is the list of tasks that one job runs.

    Every worker gets the same number of packs, so that the workers finish together.
    """
    rounds = max(1, math.ceil(sum(costs.values()) / (workers * LOCAL_PACK_SECONDS)))
    return _balanced(costs, rounds * workers)


def shrinking_packs(numbers: Sequence[int], workers: int) -> list[list[int]]:
    """Divide tasks of unknown cost into packs (one list of tasks per job) for a local pool.

    The first packs are large, so that few worker processes need to start. The last packs are small,
    so that all workers finish at about the same time. Neighbouring tasks tend to cost the same, so
    they go to different workers.
    """
    packs: list[list[int]] = []
    remaining = list(numbers)
    while len(remaining) > FEW_TASKS_PER_WORKER * workers:
        taken = int(SHARE_PER_ROUND * len(remaining)) // workers * workers
        this_round: list[list[int]] = [[] for _ in range(workers)]
        for index, number in enumerate(remaining[:taken]):
            # Rotate, or one worker would get every task of one seed, or of the innermost axis.
            this_round[(index + index // workers) % workers].append(number)
        packs += this_round
        remaining = remaining[taken:]
    return packs + [[number] for number in remaining]


def packs_of_length(
    costs: Mapping[int, float], seconds: float, at_once: int = 1
) -> list[list[int]]:
    """Divide tasks into packs (one list of tasks per SLURM job), and return the longest first.

    Short tasks are combined into jobs that take about `seconds`. A job runs `at_once` tasks in
    parallel. So long tasks of similar cost share a job in groups of `at_once`.
    """
    short = {number: cost for number, cost in costs.items() if 2 * cost < seconds}
    long = sorted(
        (number for number in costs if number not in short), key=lambda number: -costs[number]
    )
    packs = [long[start : start + at_once] for start in range(0, len(long), at_once)]
    if short:
        packs += _balanced(short, max(1, math.ceil(sum(short.values()) / (seconds * at_once))))

    def length(pack: list[int]) -> float:
        task_seconds = [costs[number] for number in pack]
        return max(*task_seconds, sum(task_seconds) / at_once)

    return sorted(packs, key=length, reverse=True)


def _balanced(costs: Mapping[int, float], count: int) -> list[list[int]]:
    """Split tasks into `count` lists of nearly equal total cost, the most costly list first."""
    packs: list[list[int]] = [[] for _ in range(min(len(costs), count))]
    loads = [(0.0, 0, index) for index in range(len(packs))]
    for number in sorted(costs, key=costs.__getitem__, reverse=True):
        load, size, index = loads[0]
        packs[index].append(number)
        heapq.heapreplace(loads, (load + costs[number], size + 1, index))
    costliest_first = sorted((-load, index) for load, _, index in loads)
    return [packs[index] for _, index in costliest_first]
