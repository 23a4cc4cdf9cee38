"""What a study predicts of a task's time and disk space. Measurements then calibrate it."""

from typing import NamedTuple

# What a task of unknown length counts as, so that it gets a job of its own.
UNKNOWN_SECONDS = 3600.0


class TaskCost(NamedTuple):
    seconds: float
    """The whole task, on one core or GPU."""
    scoring_seconds: float
    """Scoring its finished weights."""
    knows_seconds: bool
    """If not, those two only rank the study's tasks, until one has been measured."""
    steps: int | None = None
    """The steps that `seconds` is for. A task may stop sooner."""
    checkpoint_bytes: int = 1
    log_bytes: int = 0
    knows_bytes: bool = False
    """If not, `checkpoint_bytes` only ranks the tasks."""

    @property
    def fixed_seconds(self) -> float:
        """The part that does not grow with the steps, if the study tells the two apart."""
        return self.scoring_seconds if self.scoring_seconds < self.seconds else 0

    @property
    def training_seconds(self) -> float:
        return self.seconds - self.fixed_seconds
