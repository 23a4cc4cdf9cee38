"""The training recipe of the sorting study, and the metrics that it reports."""

from collections.abc import Mapping
from statistics import fmean

from lengen_hpc.studies.sorting.names import CheckpointName
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.studies.sorting.problem import Sorting
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.training.batches import SameLengthBatches
from lengen_hpc.training.evaluation import Accuracy
from lengen_hpc.training.outcomes import by_length
from lengen_hpc.training.recipe import Recipe


class SortingRecipe(Recipe[SortingParams]):
    def __init__(self, params: SortingParams, workspace: Workspace) -> None:
        problem = Sorting(params.vocab_n, params.allow_duplicates)
        batches = SameLengthBatches(
            params, problem.draw, problem.token_names, on_device=True, logged_length="train_k"
        )
        super().__init__(
            params,
            workspace,
            batches,
            summarize=_outcome,
            checkpoint_name=lambda *parts: str(CheckpointName.of(*parts)),
            cuda_graphs=params.cuda_graphs,
        )


def _outcome(params: SortingParams, scores: Mapping[int, Accuracy], is_final: bool) -> Outcome:
    metrics: dict[str, float | None] = {}
    for label, lengths in (("gen", params.test_lengths), ("in_dist", params.seen_lengths)):
        metrics[f"{label}_em"] = fmean(scores[length].exact_match for length in lengths)
        metrics[f"{label}_token_acc"] = fmean(scores[length].token_accuracy for length in lengths)
    return Outcome(metrics=metrics, details=by_length(scores, "exact_match", "token_accuracy"))
