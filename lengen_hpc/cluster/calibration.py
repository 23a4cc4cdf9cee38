"""Correcting a study's predicted run times and checkpoint sizes with measured ones."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from lengen_hpc.sweep.costs import TaskCost

# If a task has not timed its steps, at most this much of its time is counted as start-up.
MAX_START_UP_SECONDS = 10


class Timing(NamedTuple):
    """One task's measured run time, together with the study's prediction for that task."""

    predicted: TaskCost
    steps: int | None
    step_seconds: float | None
    seconds: float | None
    """The measured time of the whole task, or None if it has not finished."""

    @property
    def predicted_training(self) -> float:
        """The predicted time, in seconds, of the training steps that the task has run so far."""
        planned, training = self.predicted.steps, self.predicted.training_seconds
        return training * self.steps / planned if self.steps and planned else training

    @property
    def training(self) -> float:
        """The measured time, in seconds, of the training steps that the task has run so far.

        If the task has not timed its steps, this is estimated from its total time.
        """
        if self.steps and self.step_seconds:
            return min(self.steps * self.step_seconds, self.seconds or float("inf"))
        predicted = self.predicted.fixed_seconds + self.predicted_training
        seconds = self.seconds or 0
        start_up = min(max(seconds - predicted, 0), MAX_START_UP_SECONDS)
        return (seconds - start_up) * self.predicted_training / predicted if predicted else 0


class Calibration(NamedTuple):
    """Corrections to predicted run times: a start-up time, and factors for training and scoring."""

    start_up_seconds: float = 0
    training_factor: float = 1
    scoring_factor: float = 1

    @classmethod
    def fit(cls, timings: Sequence[Timing]) -> Self:
        predicted = sum(timing.predicted_training for timing in timings)
        factor = sum(timing.training for timing in timings) / predicted if predicted else 1
        finished = [timing for timing in timings if timing.seconds is not None]
        if not finished:
            return cls(0, factor, factor)
        fixed = sum((timing.seconds or 0) - timing.training for timing in finished)
        predicted_fixed = sum(timing.predicted.fixed_seconds for timing in finished)
        # Reuse the training factor for scoring, but stay within the time measured outside training.
        scoring_factor = min(factor, fixed / predicted_fixed) if predicted_fixed else factor
        start_up = (fixed - scoring_factor * predicted_fixed) / len(finished)
        return cls(start_up, factor, scoring_factor)

    def seconds(self, cost: TaskCost) -> float:
        training = self.training_factor * cost.training_seconds
        return self.start_up_seconds + training + self.scoring_factor * cost.fixed_seconds

    def scoring_seconds(self, cost: TaskCost) -> float:
        return self.start_up_seconds + self.scoring_factor * cost.scoring_seconds


def checkpoint_factor(sizes: Sequence[tuple[TaskCost, int]]) -> float:
    """Return the ratio of measured to predicted checkpoint size.

    `sizes` has a pair for each finished task: the predicted cost, and the bytes used on disk.
    """
    measured = sum(size - cost.log_bytes for cost, size in sizes)
    return max(measured, 0) / sum(cost.checkpoint_bytes for cost, _ in sizes)
