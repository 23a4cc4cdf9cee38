"""How a study describes its metrics and lengths, so that tables and figures need not guess."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lengen_hpc.formatting import lengths_text

DIRECTIONS: dict[str | None, str] = {"higher": "max", "lower": "min"}


class Metric(NamedTuple):
    """A description of one metric: its label, whether higher is better, and its test lengths."""

    name: str
    label: str
    """The metric's name on an axis or in a sentence."""
    better: Literal["higher", "lower"] | None = None
    on_training_lengths: bool = False
    """Whether the metric is measured only on the training lengths. `--best-over` chooses by the
    first such metric, since choosing by the test lengths would flatter a result."""
    lengths: Sequence[int] = ()
    """The test lengths, ascending. Runs are ranked only if they have the same lengths."""
    label_with_lengths: str = ""
    """A label that names the lengths. It replaces `label` if all runs have the same lengths."""

    def at(self, lengths: Sequence[int], quantity: str = "exact match") -> "Metric":
        """Return a copy of the metric with these lengths, labelled as `exact match at 5 to 9`."""
        label = f"{quantity} at {lengths_text(lengths)}" if lengths else ""
        return self._replace(lengths=lengths, label_with_lengths=label)

    @classmethod
    def of_goal(cls, text: str) -> "Metric":
        """Build a `Metric` from `min:NAME` (lower is better) or `max:NAME` (higher is better)."""
        direction, name = split_goal(text)
        return cls(name, name, "lower" if direction == "min" else "higher")


def split_goal(text: str) -> tuple[str | None, str]:
    """Split `min:METRIC` or `max:METRIC` at the colon. Any other text gives `(None, text)`."""
    direction, colon, metric = text.partition(":")
    return (direction, metric) if colon and direction in DIRECTIONS.values() else (None, text)


# These two mean the same in every study.
EXACT_MATCH = Metric("em", "exact match", "higher")
REACH = Metric("reach", "reach", "higher")


@dataclass(frozen=True, kw_only=True)
class LengthAxis:
    """How a study's scores by length are judged and drawn."""

    metric: str = EXACT_MATCH.name
    """The per-length metric that is drawn, and that decides the longest passing length."""
    score: str = "gen_em"
    """The metric that scores a run on the lengths beyond its training lengths."""
    max_ratio: float | None = None
    """If set, a length passes if `metric` is under this multiple of its training-length value."""
    train_length: str | None = None
    """The parameter that holds the longest training length, if the study trains."""
    test_length: str | None = None
    """The parameter that holds a run's length, if each run is scored at only one."""
    label: str = "Length"
    is_log: bool = False
    """Whether the scored lengths are few and far apart, as powers of two are."""
    has_gaps: bool = False
    """Whether a curve is broken at the lengths that have no score."""
