"""The curve of one metric, joined across all the runs of a program that was resumed."""

import math
from collections.abc import Collection
from typing import NamedTuple

from lengen_hpc.studies.command.numbers import Unreadable
from lengen_hpc.sweep.command import Take

Value = float | Unreadable


class Point(NamedTuple):
    step: float
    value: Value
    source: int
    """The number of the run that printed the value, or of the log file that holds the value."""


class Curve:
    """The values of one metric by step. When a resumed run repeats a step, the new value wins.

    A program may evaluate once before it loads its checkpoint. So the first point of a new run
    replaces only the old point at the same step. The second point shows where the run really
    resumed, and replaces all old points from that step on.
    """

    def __init__(self) -> None:
        self.points: list[Point] = []
        self.has_steps = True
        """False if the program gave no step for a point, so that points are numbered from 1."""
        self.is_rewritten = False
        """Whether a point was replaced, or came out of order. The curve's writer resets this."""
        self.spoiled_by: Unreadable | None = None
        """An unreadable value that makes all values uncertain, such as one with a decimal comma."""
        self._earlier = 0
        """How many of the points come from earlier runs or log files than the current one."""
        self._first_steps: list[float] = []

    def add(self, point: Point, *, is_counted: bool = False, may_restart: bool = False) -> None:
        """Append a point, and drop any points of earlier runs that the new point replaces.

        `is_counted` means that the program gave no step, so the points are just numbered in order.
        `may_restart` means that one log file may hold several runs. A step lower than the previous
        step then marks the start of a new run.
        """
        if self.points:
            last = self.points[-1]
            self.is_rewritten |= point.step <= last.step
            if point.source != last.source or (may_restart and point.step < last.step):
                self._earlier, self._first_steps = len(self.points), []
        if is_counted:
            self.has_steps = False
        elif len(self._first_steps) < 2 and point.step not in self._first_steps:
            self._drop_earlier(point.step, math.inf if self._first_steps else point.step)
            self._first_steps.append(point.step)
        if isinstance(point.value, Unreadable) and point.value.is_fatal:
            self.spoiled_by = point.value
        self.points.append(point)

    def finish(self) -> None:
        """Drop the points of earlier runs that lie at or beyond the last run's final step."""
        if self.points and self.has_steps:
            self._drop_earlier(self.points[-1].step, math.inf)

    def result(self, take: Take, failed: Collection[int] = ()) -> Value:
        """Return the curve's last, lowest or highest value, as `take` says.

        `failed` holds the numbers of the runs that failed. If the program gave no steps, the values
        from those runs are left out.
        """
        if self.spoiled_by or take == "last":
            return self.spoiled_by or self.points[-1].value
        values = [
            point.value for point in self.points if self.has_steps or point.source not in failed
        ]
        finite = []
        for value in values:
            if isinstance(value, Unreadable):
                if not value.is_missing:
                    return value
            elif math.isfinite(value):
                finite.append(value)
        if not finite:
            return values[-1]
        return min(finite) if take == "min" else max(finite)

    def _drop_earlier(self, first: float, last: float) -> None:
        kept = [point for point in self.points[: self._earlier] if not first <= point.step <= last]
        if len(kept) < self._earlier:
            self.points[: self._earlier] = kept
            self._earlier, self.is_rewritten = len(kept), True
