"""Sharing tasks among jobs by their estimated seconds. These are pure functions."""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence

# Starting a local worker takes seconds, so its pack should take minutes.
LOCAL_PACK_SECONDS = 300
SHARE_OF_A_ROUND, FEW_TASKS_A_WORKER = 4 / 5, 3


def chains(
    parents: Mapping[int, int | None], seconds_behind: Callable[[int, int], float], limit: float
) -> dict[int, list[int]]:
    """Return each task that can start now, with itself and the short stages that run after it.

    `parents` has the task that each must wait for, if any. `seconds_behind` gives the time of a
    task in the job of another, and a chain's later stages get `limit` seconds in all.
    """
    found: dict[int, list[int]] = {}
    heads: dict[int, int] = {}
    seconds: dict[int, float] = {}
    for number, parent in parents.items():
        if parent is None:
            found[number], heads[number], seconds[number] = [number], number, 0
        elif (head := heads.get(parent)) is not None:
            total = seconds[head] + seconds_behind(number, head)
            if total <= limit:
                found[head].append(number)
                heads[number], seconds[head] = head, total
    return found


def packs_for_workers(costs: Mapping[int, float], workers: int) -> list[list[int]]:
    """Pack tasks for a local pool, in a multiple of `workers` packs so that all end together."""
    rounds = max(1, math.ceil(sum(costs.values()) / (workers * LOCAL_PACK_SECONDS)))
    return _balanced(costs, rounds * workers)


def shrinking_packs(numbers: Sequence[int], workers: int) -> list[list[int]]:
    """Pack tasks of unknown cost for a local pool, in ever smaller packs.

    Each round shares most of what is left, so that few workers need to start, and the small packs
    at the end even out their times. Neighbours, which tend to cost alike, go to different workers.
    """
    packs, left = [], list(numbers)
    while len(left) > FEW_TASKS_A_WORKER * workers:
        taken = int(SHARE_OF_A_ROUND * len(left)) // workers * workers
        # Rotated, or one worker would get all of one seed, or of whatever changes fastest.
        owners = [(index + index // workers) % workers for index in range(taken)]
        packs += [
            [n for n, it in zip(left, owners, strict=False) if it == w] for w in range(workers)
        ]
        left = left[taken:]
    return packs + [[number] for number in left]


def packs_of_length(
    costs: Mapping[int, float], seconds: float, at_once: int = 1
) -> list[list[int]]:
    """Pack tasks into SLURM jobs, and return the longest job first.

    Short tasks share jobs of about `seconds`. A long task gets its own job, or, if several tasks
    run `at_once`, shares one with those closest to it in cost.
    """
    short = {number: cost for number, cost in costs.items() if 2 * cost < seconds}
    long = sorted((number for number in costs if number not in short), key=lambda n: -costs[n])
    packs = [long[start : start + at_once] for start in range(0, len(long), at_once)]
    if short:
        packs += _balanced(short, max(1, math.ceil(sum(short.values()) / (seconds * at_once))))

    def length(pack: list[int]) -> float:
        own = [costs[number] for number in pack]
        return max(*own, sum(own) / at_once)

    return sorted(packs, key=length, reverse=True)


def _balanced(costs: Mapping[int, float], count: int) -> list[list[int]]:
    """Split tasks into `count` packs of nearly equal cost, the most costly pack first."""
    packs: list[list[int]] = [[] for _ in range(min(len(costs), count))]
    loads = [(0.0, 0, index) for index in range(len(packs))]
    for number in sorted(costs, key=costs.__getitem__, reverse=True):
        load, size, index = loads[0]
        packs[index].append(number)
        heapq.heapreplace(loads, (load + costs[number], size + 1, index))
    return [packs[index] for _, _, index in sorted(loads, key=lambda each: (-each[0], each[2]))]
