"""Which way a metric is better, as its study declares or the user says with `min:` or `max:`."""

from typing import NamedTuple

from lengen_hpc.report.runs import Runs
from lengen_hpc.sweep.metrics import DIRECTIONS, split_goal

SIGNS: dict[str | None, int] = {"max": 1, "min": -1}


class Goal(NamedTuple):
    metric: str
    sign: int | None
    """1 if more is better, -1 if less is, and None if that is not known."""

    @classmethod
    def read(cls, text: str, runs: Runs) -> "Goal":
        """Read `METRIC`, `min:METRIC` or `max:METRIC`."""
        direction, metric = split_goal(text)
        return cls(metric, SIGNS.get(direction or DIRECTIONS.get(runs.metric(metric).better)))

    @classmethod
    def of(cls, metric: str, runs: Runs, asked: "Goal | None", best_by: str | None) -> "Goal":
        """Return a metric's goal. If nothing else gives its direction, `--best-by` may."""
        goal, chosen_by = asked or cls.read(metric, runs), cls.read(best_by or metric, runs)
        return chosen_by if goal == (chosen_by.metric, None) else goal

    @property
    def superlative(self) -> str:
        return "lowest" if self.sign == -1 else "highest"
