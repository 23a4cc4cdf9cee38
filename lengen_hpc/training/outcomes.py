"""Summarizing a model's scores at each length as the metrics and details of a task's result."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import TypeVar

from lengen_hpc.sweep.scores import DECIMALS, DEFAULT_THRESHOLD, reach
from lengen_hpc.sweep.study import Outcome
from lengen_hpc.training.evaluation import Accuracy, Scorer
from lengen_hpc.training.params import TrainedParams

P = TypeVar("P", bound=TrainedParams)
S = TypeVar("S", bound=Scorer)

Summarize = Callable[[P, Mapping[int, S], bool], Outcome]
"""Makes an outcome from the parameters, the scores by length, and whether training has ended."""


def exact_match_outcome(
    params: TrainedParams, scores: Mapping[int, Accuracy], is_final: bool
) -> Outcome:
    """Summarize the exact match at each length as three metrics.

    `in_dist_em` is the mean exact match at the training lengths. `gen_em` is the mean exact match
    at longer lengths. `reach` is the length up to which exact match stays at or above the default
    threshold.
    """
    exact_match = {length: score.exact_match for length, score in scores.items()}
    longest = params.longest_seen
    trained = [em for length, em in exact_match.items() if params.has_seen(length)]
    longer = [em for length, em in exact_match.items() if length > longest]
    passes = (
        (length, round(em, DECIMALS) >= DEFAULT_THRESHOLD) for length, em in exact_match.items()
    )
    metrics = {
        "reach": reach(passes).length,
        "gen_em": fmean(longer) if longer else None,
        "in_dist_em": fmean(trained),
    }
    return Outcome(metrics=metrics, details=by_length(scores, "exact_match"))


def by_length(scores: Mapping[int, Scorer], *names: str) -> dict[str, dict[str, object]]:
    """Collect the named attributes of the scores, in the form in which a result stores them.

    The name "exact_match" gives `{"exact_match_by_length": {"1": 1.0, "2": 0.98, ...}}`.
    """
    return {
        f"{name}_by_length": {str(length): getattr(scores[length], name) for length in scores}
        for name in names
    }
