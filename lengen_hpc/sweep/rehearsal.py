"""Rehearsals: short trial runs of a task, which `lengen doctor` runs in a real job."""

from pydantic import BaseModel

Settings = dict[str, str | bool | int]
"""Values of parameters, by name."""


class TaskTiming(BaseModel):
    """The times measured in a short trial run, and the whole task's time extrapolated from them."""

    step_seconds: float
    longest_length: int
    longest_scoring_seconds: float
    """The time to score `longest_length` once."""
    steps: int
    training_seconds: float
    """The estimated time of all `steps` steps, including the scoring between them."""
    fixed_seconds: float
    """The estimated time of start-up and the final scoring."""


class SpeedUp(BaseModel):
    """The outcome of trying settings that should make a task faster without changing its result."""

    settings: Settings
    speed: float | None = None
    """The speed of a step relative to the default settings, or None if these cannot be used."""
    objection: str | None = None
    """Why the settings cannot be used: an error, or a result that differs from the default's."""


class Rehearsal:
    """A short trial run of a task, which `lengen doctor` uses to test timing, saving and resuming.

    This base class computes nothing. It is used for tasks that have no short version, such as a
    user's command.
    """

    def measure(self) -> TaskTiming | None:
        """Run the task for a few seconds and return its timing, or None if it cannot be timed."""
        return None

    def save(self) -> bytes:
        """Return the training state after `measure`, serialized as a real checkpoint would be."""
        return b"rehearsal"

    def resume(self, saved: bytes) -> None:
        """Load a state from `save` and train for one more step. This runs in a new process."""

    def try_speed_ups(self) -> list[SpeedUp]:
        return []
