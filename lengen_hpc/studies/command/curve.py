"""One metric's values over a program's runs, where a resumed run replaces what it repeats."""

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
    """The number of the run that printed it, or of the log that has it."""


class Curve:
    """A new source's first step replaces only that step, since it may be a baseline from before it
    resumed. Its second replaces all earlier points from there on.
    """

    def __init__(self) -> None:
        self.points: list[Point] = []
        self.has_steps = True
        """False if a point had no step, and was counted from 1 instead."""
        self.is_rewritten = False
        """Whether a point has replaced or preceded another since this was last reset."""
        self.spoiled_by: Unreadable | None = None
        """An unreadable value that makes the others uncertain too, as a decimal comma does."""
        self._earlier = 0
        """How many of the points are from before the latest source."""
        self._first_steps: list[float] = []

    def add(self, point: Point, *, is_counted: bool = False, may_restart: bool = False) -> None:
        """With `may_restart`, a step that goes back begins a new source within the same log."""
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
        """Drop what earlier sources have beyond the end of the last."""
        if self.points and self.has_steps:
            self._drop_earlier(self.points[-1].step, math.inf)

    def result(self, take: Take, failed: Collection[int] = ()) -> Value:
        """Return the value that counts. With no steps to replace them, `failed` sources do not."""
        if self.spoiled_by or take == "last":
            return self.spoiled_by or self.points[-1].value
        values = [it.value for it in self.points if self.has_steps or it.source not in failed]
        unread = (it for it in values if isinstance(it, Unreadable) and not it.is_missing)
        finite = [it for it in values if not isinstance(it, Unreadable) and math.isfinite(it)]
        return next(unread, (min if take == "min" else max)(finite) if finite else values[-1])

    def _drop_earlier(self, first: float, last: float) -> None:
        kept = [it for it in self.points[: self._earlier] if not first <= it.step <= last]
        if len(kept) < self._earlier:
            self.points[: self._earlier] = kept
            self._earlier, self.is_rewritten = len(kept), True
