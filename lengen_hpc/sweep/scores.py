"""A run's scores by length, and the length that they reach."""

from collections.abc import Iterable
from typing import NamedTuple


class Score(NamedTuple):
    """One row of `by_length.csv`."""

    length: int
    metric: str
    value: float | None
    """None if the run diverged and the metric has no worst value."""
    samples: int


class Reach(NamedTuple):
    length: int
    """The longest length up to which every scored length passes; 0 if the shortest fails."""
    fails_at: int | None
    """The next scored length. None if all pass, in which case the true reach may be longer."""


def reach(passes_by_length: Iterable[tuple[int, bool]]) -> Reach:
    longest = 0
    for length, passes in sorted(passes_by_length):
        if not passes:
            return Reach(longest, length)
        longest = length
    return Reach(longest, None)
