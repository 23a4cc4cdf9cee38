"""A run's scores by length, and the length that they reach."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

DEFAULT_THRESHOLD = 0.95
# Means are compared as the tables print them.
DECIMALS = 4
BY_LENGTH = "by_length"
"""The key of a result's details under which any study may have `{metric: {length: score}}`."""
TEST_NAME = r"[^\W\d]\w*"
"""The name of a further test or of a mixture's part, which goes before its metrics with a dot."""
TRAIN_LENGTHS = "train_lengths"
"""After such a name, the key of a result's details that has its first and last training length."""
# The keys under which the trained studies have one metric each, and its name in `by_length.csv`.
METRICS_BY_LENGTH = {
    "exact_match_by_length": "em",
    "token_accuracy_by_length": "token_acc",
    "ppl_by_length": "ppl",
}


class Score(NamedTuple):
    """One row of `by_length.csv`."""

    length: int
    metric: str
    value: float | None
    """None if the run diverged and the metric has no worst value."""
    samples: int
    """0 if it is not known."""


class Reach(NamedTuple):
    length: int
    """The longest length up to which every scored length passes; 0 if the shortest fails."""
    fails_at: int | None
    """The next scored length. None if all pass, in which case the true reach may be longer."""


def per_test(values: Mapping[str, Any], name: str) -> Iterator[tuple[str, Any]]:
    """Yield the value of this name, with "", and that of each `TEST.name`, with `TEST.`."""
    for key, value in values.items():
        if key.rpartition(".")[2] == name:
            yield key.removesuffix(name), value


def reach(passes_by_length: Iterable[tuple[int, bool]]) -> Reach:
    longest = 0
    for length, passes in sorted(passes_by_length):
        if not passes:
            return Reach(longest, length)
        longest = length
    return Reach(longest, None)


def own_scores(given: Any) -> Iterator[Score]:
    """Yield the scores of `{metric: {length: score}}`, or raise a ValueError that says why not."""
    if not isinstance(given, Mapping):
        raise ValueError(f"it is {given!r:.40}")
    for metric, scores in given.items():
        if not isinstance(scores, Mapping):
            raise ValueError(f"its {metric} is {scores!r:.40}")
        for length, value in scores.items():
            if not str(length).removesuffix(".0").isdecimal() or len(str(length)) > 15:
                raise ValueError(f"its {metric} has the length {length!r:.40}")
            if not isinstance(value, int | float | None):
                raise ValueError(f"its {metric} has the score {value!r:.40}")
            is_finite = value is not None and math.isfinite(value)
            yield Score(int(float(length)), str(metric), value if is_finite else None, 0)
