"""One addition task: its model, its problem and its metrics."""

from statistics import fmean

from lengen_hpc.studies.addition.params import NAMES, THRESHOLD, AdditionParams
from lengen_hpc.studies.addition.problem import Addition
from lengen_hpc.sweep.checkpoint_names import Prefix
from lengen_hpc.sweep.scores import reach
from lengen_hpc.sweep.study import Outcome
from lengen_hpc.training.evaluation import Accuracy, by_length
from lengen_hpc.training.loop import ProblemRecipe
from lengen_hpc.training.recipe import Streams
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Transformer


class AdditionRecipe(ProblemRecipe[AdditionParams]):
    def build_model(self) -> Transformer:
        return self.named_model(self.params.architecture)

    def build_problem(self) -> Addition:
        return Addition(self.params)

    def streams(self) -> Streams:
        # Two, so that a data seed gives the same sums in every format.
        return {name: stream(self.params.data_seed, name) for name in ("sums", "writing")}

    def evaluate(self, model: Transformer | None, *, is_final: bool) -> Outcome:
        scores = self.score_by_length(model, Accuracy, is_final=is_final)
        trained = [scores[n].exact_match for n in scores if n <= self.params.train_max_digits]
        longer = [scores[n].exact_match for n in scores if n > self.params.train_max_digits]
        metrics = {
            "reach": reach((n, scores[n].exact_match >= THRESHOLD) for n in scores).length,
            "gen_em": fmean(longer) if longer else None,
            "in_dist_em": fmean(trained),
        }
        details = by_length(scores, "exact_match")
        if is_final:
            # Without the column of the top carry, which not every sum has.
            details["digit_errors_by_length"] = {
                str(n): list(map(scores[n].error_rate, range(n))) for n in scores
            }
        return Outcome(metrics=metrics, details=details)

    def checkpoint_name(self, prefix: Prefix, step: int) -> str:
        return NAMES.name(self.params, prefix, step)
