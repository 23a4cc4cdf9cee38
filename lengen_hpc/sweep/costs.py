"""A study's first estimate of a task's time and disk space, before any task is measured."""

from typing import NamedTuple

# The duration assumed for a task with no estimate. It is long, so that the task gets its own job.
UNKNOWN_SECONDS = 3600.0


class TaskCost(NamedTuple):
    seconds: float
    """The time for the whole task, on one core or GPU."""
    scoring_seconds: float
    """The time to score the task's final weights."""
    knows_seconds: bool
    """If False, the two times only rank the study's tasks, until one task has been measured."""
    steps: int | None = None
    """The number of training steps that `seconds` assumes. A task may stop sooner."""
    checkpoint_bytes: int = 1
    log_bytes: int = 0
    knows_bytes: bool = False
    """If False, `checkpoint_bytes` only ranks the tasks."""

    @property
    def fixed_seconds(self) -> float:
        """The time for scoring, which does not grow with the number of training steps.

        This is 0 if the study has no separate, smaller estimate for scoring.
        """
        return self.scoring_seconds if self.scoring_seconds < self.seconds else 0

    @property
    def training_seconds(self) -> float:
        return self.seconds - self.fixed_seconds
