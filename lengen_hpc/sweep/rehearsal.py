"""The short trial of a task that `lengen doctor` runs in a real job."""

from pydantic import BaseModel

Settings = dict[str, str | bool | int]
"""Values of parameters, by name."""


class TaskTiming(BaseModel):
    """What a rehearsal has measured, and what follows for the whole task."""

    step_seconds: float
    longest_length: int
    longest_scoring_seconds: float
    """The time to score that length once."""
    steps: int
    training_seconds: float
    """All those steps, with the scoring between them."""
    fixed_seconds: float
    """The start, and the final scoring."""


class SpeedUp(BaseModel):
    """The trial of parameters that should change only a task's speed."""

    settings: Settings
    speed: float | None = None
    """How many times as fast its step is as the default's, or None if it is of no use."""
    objection: str | None = None
    """Why it is of no use: its error, or how its result differs from the default's."""


class Rehearsal:
    """This base is for a task that cannot be cut short, such as a command. It computes nothing."""

    def measure(self) -> TaskTiming | None:
        """Run the task for a few seconds."""
        return None

    def save(self) -> bytes:
        """Return the state that `measure` has left, as the task would save it."""
        return b"rehearsal"

    def resume(self, saved: bytes) -> None:
        """In a new process, go on from that state for a step."""

    def try_speed_ups(self) -> list[SpeedUp]:
        return []
