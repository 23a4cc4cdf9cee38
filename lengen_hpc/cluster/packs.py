"""Sharing tasks out among jobs by their estimated cost."""

import heapq
import math
from collections.abc import Mapping

# Starting a local worker takes seconds, so a pack should be minutes long.
LOCAL_PACK_SECONDS = 300


def packs_for_workers(costs: Mapping[int, float], workers: int) -> list[list[int]]:
    """For a pool: a multiple of its size, so that all its workers end together."""
    rounds = max(1, math.ceil(sum(costs.values()) / (workers * LOCAL_PACK_SECONDS)))
    return _balanced(costs, rounds * workers)


def packs_of_length(
    costs: Mapping[int, float], seconds: float, at_once: int = 1
) -> list[list[int]]:
    """For a cluster, the longest first. Short tasks share jobs of about this length.

    The others have their own, or share it with those nearest in cost if several run `at_once`.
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
    """Task numbers in packs of nearly equal cost, the costliest pack first."""
    packs: list[list[int]] = [[] for _ in range(min(len(costs), count))]
    loads = [(0.0, 0, index) for index in range(len(packs))]
    for number in sorted(costs, key=costs.__getitem__, reverse=True):
        load, size, index = loads[0]
        packs[index].append(number)
        heapq.heapreplace(loads, (load + costs[number], size + 1, index))
    return [packs[index] for _, _, index in sorted(loads, key=lambda each: (-each[0], each[2]))]
