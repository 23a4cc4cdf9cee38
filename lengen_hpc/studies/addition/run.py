"""The training recipe of the addition study, and the metrics that it reports."""

from collections.abc import Mapping

from lengen_hpc.studies.addition.params import NAMES, AdditionParams
from lengen_hpc.studies.addition.problem import Addition
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.training.evaluation import Accuracy
from lengen_hpc.training.outcomes import exact_match_outcome
from lengen_hpc.training.recipe import Recipe


class AdditionRecipe(Recipe[AdditionParams]):
    def __init__(self, params: AdditionParams, workspace: Workspace) -> None:
        batches = Addition(params)
        super().__init__(params, workspace, batches, summarize=_outcome, checkpoint_name=NAMES.name)


def _outcome(params: AdditionParams, scores: Mapping[int, Accuracy], is_final: bool) -> Outcome:
    outcome = exact_match_outcome(params, scores, is_final)
    if is_final:
        # The digit of the final carry is left out, since not every sum has one.
        outcome.details["digit_errors_by_length"] = {
            str(length): [score.error_rate(column) for column in range(length)]
            for length, score in scores.items()
        }
    return outcome
