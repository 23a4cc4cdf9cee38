"""Summarizing a model's scores at each length as the metrics and details of a task's result."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import TypeVar

from lengen_hpc.sweep.scores import default_reach
from lengen_hpc.sweep.study import Outcome
from lengen_hpc.training.evaluation import Accuracy, Scorer
from lengen_hpc.training.loop_params import LoopParams
from lengen_hpc.training.metrics import bin_name

P = TypeVar("P", bound=LoopParams)
S = TypeVar("S", bound=Scorer)

Summarize = Callable[[P, Mapping[int, S], bool], Outcome]
"""Makes an outcome from the parameters, the scores by length, and whether training has ended."""


def exact_match_outcome(
    params: LoopParams, scores: Mapping[int, Accuracy], is_final: bool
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
    metrics = {
        "reach": default_reach(exact_match).length,
        "gen_em": fmean(longer) if longer else None,
        "in_dist_em": fmean(trained) if trained else None,
    }
    return Outcome(metrics=metrics, details=by_length(scores, "exact_match"))


def binned_outcome(params: LoopParams, scores: Mapping[int, Accuracy], is_final: bool) -> Outcome:
    """Return a task's metrics, computed from the scores at each length.

    `gen_em` is the mean exact match beyond the training lengths, and `reach` is the longest length
    solved. `em_1x`, `em_2x`, ... are the mean exact match in bins of lengths, which end at 1, 2,
    ... times the longest training length.
    """
    usual = exact_match_outcome(params, scores, is_final).metrics
    metrics = {
        bin_name(multiple): fmean(scores[length].exact_match for length in lengths)
        for multiple, lengths in params.bins(scores).items()
    }
    names = ("exact_match", "token_accuracy") if is_final else ("exact_match",)
    return Outcome(
        metrics={**metrics, "gen_em": usual["gen_em"], "reach": usual["reach"]},
        details=by_length(scores, *names),
    )


def by_length(scores: Mapping[int, Scorer], *names: str) -> dict[str, dict[str, object]]:
    """Collect the named attributes of the scores, in the form in which a result stores them.

    The name "exact_match" gives `{"exact_match_by_length": {"1": 1.0, "2": 0.98, ...}}`.
    """
    return {
        f"{name}_by_length": {str(length): getattr(scores[length], name) for length in scores}
        for name in names
    }
