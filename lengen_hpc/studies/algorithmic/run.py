"""One algorithmic task: its batches, when it stops, and its metrics."""

from collections.abc import Mapping
from statistics import fmean

from lengen_hpc.studies.algorithmic.params import NAMES, AlgorithmicParams, bin_name
from lengen_hpc.studies.algorithmic.problem import Algorithmic
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.training.evaluation import Accuracy
from lengen_hpc.training.outcomes import by_length, exact_match_outcome
from lengen_hpc.training.positions import Learned
from lengen_hpc.training.recipe import Recipe, Validation
from lengen_hpc.training.trainer import DECAYING


class AlgorithmicRecipe(Recipe[AlgorithmicParams]):
    def __init__(self, params: AlgorithmicParams, workspace: Workspace) -> None:
        batches = Algorithmic(params)
        super().__init__(
            params,
            workspace,
            batches,
            summarize=binned_outcome,
            validation=Validation(params.stop_every * params.stops_early, batches.validation),
            checkpoint_name=NAMES.name,
            decaying=(*DECAYING, Learned),  # As in GPT-2, whose table is an embedding.
        )


def binned_outcome(
    params: AlgorithmicParams, scores: Mapping[int, Accuracy], is_final: bool
) -> Outcome:
    """Give the mean exact match for each multiple of the training length, and the reach."""
    bins: dict[str, list[float]] = {}
    for length, score in scores.items():
        bins.setdefault(bin_name(params.multiple_of(length)), []).append(score.exact_match)
    usual = exact_match_outcome(params, scores, is_final).metrics
    metrics = {name: fmean(values) for name, values in bins.items()}
    names = ("exact_match", "token_accuracy") if is_final else ("exact_match",)
    return Outcome(
        metrics={**metrics, "gen_em": usual["gen_em"], "reach": usual["reach"]},
        details=by_length(scores, *names),
    )
