"""From a model's scores at each length to the metrics and details of its result."""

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
"""Takes the parameters, each length's scorer, and whether this is the final scoring."""


def exact_match_outcome(
    params: TrainedParams, scores: Mapping[int, Accuracy], is_final: bool
) -> Outcome:
    """Give the reach, and the mean exact match beyond the training lengths and at them."""
    longest = params.longest_seen
    trained = [scores[n].exact_match for n in scores if params.has_seen(n)]
    longer = [scores[n].exact_match for n in scores if n > longest]
    passes = ((n, round(scores[n].exact_match, DECIMALS) >= DEFAULT_THRESHOLD) for n in scores)
    metrics = {
        "reach": reach(passes).length,
        "gen_em": fmean(longer) if longer else None,
        "in_dist_em": fmean(trained),
    }
    return Outcome(metrics=metrics, details=by_length(scores, "exact_match"))


def by_length(scores: Mapping[int, Scorer], *names: str) -> dict[str, dict[str, object]]:
    """Return these attributes of the scores as a result stores them, under `NAME_by_length`."""
    return {
        f"{name}_by_length": {str(length): getattr(scores[length], name) for length in scores}
        for name in names
    }
