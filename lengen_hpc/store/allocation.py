"""The number of GPUs or cores that a task holds, for computing GPU-hours or core-hours."""

from typing import Literal

from pydantic import BaseModel

Unit = Literal["core", "GPU"]


class Allocation(BaseModel, frozen=True, defer_build=True):
    """The GPUs that one task holds while it runs, or its cores if it has no GPU."""

    unit: Unit
    amount: float
    """A fraction if several tasks share a GPU."""

    def hours(self, seconds: float) -> float:
        """Convert a run time to GPU-hours or core-hours."""
        return seconds * self.amount / 3600
