"""Whether a metric is better when higher or when lower.

The study declares the direction, or the user writes `min:METRIC` or `max:METRIC`.
"""

from typing import NamedTuple

from lengen_hpc.report.runs import Runs
from lengen_hpc.sweep.metrics import DIRECTIONS, split_goal

SIGNS: dict[str | None, int] = {"max": 1, "min": -1}


class Goal(NamedTuple):
    """A metric, and whether its higher or its lower values are better."""

    metric: str
    sign: int | None
    """1 if more is better, -1 if less is, and None if that is not known."""

    @classmethod
    def read(cls, text: str, runs: Runs) -> "Goal":
        """Parse `min:METRIC` or `max:METRIC`. For a plain `METRIC`, use the study's direction."""
        direction, metric = split_goal(text)
        return cls(metric, SIGNS.get(direction or DIRECTIONS.get(runs.metric(metric).better)))

    @classmethod
    def of(cls, metric: str, runs: Runs, asked: "Goal | None", best_by: str | None) -> "Goal":
        """Return a metric with its direction: whether higher or lower is better.

        The user's request `asked` has priority, then the study's declaration, then `--best-by`.
        """
        goal = asked or cls.read(metric, runs)
        if goal.sign is None and best_by:
            chosen_by = cls.read(best_by, runs)
            if chosen_by.metric == goal.metric:
                return chosen_by
        return goal

    @property
    def superlative(self) -> str:
        return "lowest" if self.sign == -1 else "highest"
