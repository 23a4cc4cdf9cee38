"""A run's score at each length, and the run's reach.

The reach is the longest length up to which every score passes the threshold.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

DEFAULT_THRESHOLD = 0.95
# Means are compared as the tables print them.
DECIMALS = 4
BY_LENGTH = "by_length"
"""The key of a result's details under which any study may have `{metric: {length: score}}`."""
TEST_NAME = r"[^\W\d]\w*"
"""The pattern of TEST in a metric named `TEST.METRIC`: an extra test, or a mixture's problem."""
TRAIN_LENGTHS = "train_lengths"
"""In a result's details, `TEST.train_lengths` has that problem's least and greatest length."""
# The keys under which the trained studies have one metric each, and its name in `by_length.csv`.
METRICS_BY_LENGTH = {
    "exact_match_by_length": "em",
    "token_accuracy_by_length": "token_acc",
    "ppl_by_length": "ppl",
    "tokens_by_length": "tokens",
}
EXAMPLES_BY_LENGTH = "examples_by_length"
"""The key of a result's details under which a study may keep a few prompts and outputs."""


class Score(NamedTuple):
    """One row of `by_length.csv`."""

    length: int
    metric: str
    value: float | None
    """None if the run diverged and the metric has no worst value."""
    samples: int
    """The number of test samples behind the score, or 0 if that is not known."""


class Reach(NamedTuple):
    """How far a run generalizes: the last length that passes, and the first that fails."""

    length: int
    """The longest length up to which every scored length passes; 0 if the shortest fails."""
    fails_at: int | None
    """The shortest length that fails. None if all pass, so that the true reach may be longer."""


def per_test(values: Mapping[str, Any], name: str) -> Iterator[tuple[str, Any]]:
    """Yield (prefix, value) for each key that is `name` or ends in `.name`.

    With the name `em`, `{"em": 1, "long.em": 0}` gives `("", 1)` and `("long.", 0)`.
    """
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


def default_reach(scores_by_length: Mapping[int, float]) -> Reach:
    """Return the reach at the default threshold."""
    return reach(
        (length, round(score, DECIMALS) >= DEFAULT_THRESHOLD)
        for length, score in scores_by_length.items()
    )


def own_scores(by_metric: Any) -> Iterator[Score]:
    """Yield the scores in a dict `{metric: {length: score}}`. Raise ValueError if it is malformed.

    The error's text completes a sentence about the dict, as in "since the metric em has the length
    'a'".
    """
    if not isinstance(by_metric, Mapping):
        raise ValueError(f"it is {by_metric!r:.40}")
    for metric, scores in by_metric.items():
        if not isinstance(scores, Mapping):
            raise ValueError(f"the metric {metric} is {scores!r:.40}")
        for length, value in scores.items():
            if not str(length).removesuffix(".0").isdecimal() or len(str(length)) > 15:
                raise ValueError(f"the metric {metric} has the length {length!r:.40}")
            if not isinstance(value, int | float | None):
                raise ValueError(f"the metric {metric} has the score {value!r:.40}")
            is_finite = value is not None and math.isfinite(value)
            yield Score(int(float(length)), str(metric), value if is_finite else None, 0)
