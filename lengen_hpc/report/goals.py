"""Which way a metric is better, as its study declares or the user says with `min:` or `max:`."""

from typing import NamedTuple

from lengen_hpc.report.runs import Runs

SIGNS = {"max": 1, "higher": 1, "min": -1, "lower": -1}


class Goal(NamedTuple):
    metric: str
    sign: int | None
    """1 if more is better, -1 if less is, and None if that is not known."""

    @classmethod
    def read(cls, text: str, runs: Runs) -> "Goal":
        """Read `METRIC`, `min:METRIC` or `max:METRIC`."""
        prefix, colon, metric = text.partition(":")
        if colon and prefix in ("min", "max"):
            return cls(metric, SIGNS[prefix])
        return cls(text, SIGNS.get(runs.metric(text).better or ""))

    @property
    def superlative(self) -> str:
        return "lowest" if self.sign == -1 else "highest"
