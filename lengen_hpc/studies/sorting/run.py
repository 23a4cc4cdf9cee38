"""One sorting task: its model, its problem and its metrics."""

from statistics import fmean

from lengen_hpc.errors import InputError
from lengen_hpc.studies.sorting.names import CheckpointName
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.studies.sorting.problem import Sorting, fast_gradient
from lengen_hpc.sweep.checkpoint_names import Prefix
from lengen_hpc.sweep.study import Outcome
from lengen_hpc.training.evaluation import Accuracy, by_length
from lengen_hpc.training.fast.folded.gradient import can_fold
from lengen_hpc.training.gradients import AddGradient, plain_gradient
from lengen_hpc.training.loop import ProblemRecipe
from lengen_hpc.training.recipe import Streams
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Transformer


class SortingRecipe(ProblemRecipe[SortingParams]):
    logged_length = "train_k"

    def build_model(self) -> Transformer:
        return self.named_model(self.params.architecture)

    def build_problem(self) -> Sorting:
        params = self.params
        return Sorting(
            params.vocab_n, params.allow_duplicates, params.random_positions_below, params.seed
        )

    def streams(self) -> Streams:
        seed = self.params.seed
        return {"lengths": stream(seed, "lengths"), "samples": stream(seed, "samples", self.device)}

    def gradient_function(self, model: Transformer) -> AddGradient:
        if not self.params.takes_fast_path(on_gpu=self.device.type == "cuda"):
            return plain_gradient
        if can_fold(model):
            return fast_gradient
        if self.params.fast_path == "on":
            raise InputError(
                "fast_path is on, but build_model has changed the model, and the fast path "
                "computes only the stock transformer; set fast_path to auto or off"
            )
        return plain_gradient

    def lengths_to_score_at_the_end(self) -> list[int]:
        return sorted({*self.lengths_to_score(), *self.params.gap_lengths})

    def uses_cuda_graphs(self) -> bool:
        return self.params.cuda_graphs

    def evaluate(self, model: Transformer | None, *, is_final: bool) -> Outcome:
        params, scores = self.params, self.score_by_length(model, Accuracy, is_final=is_final)
        metrics: dict[str, float | None] = {}
        for label, lengths in (("gen", params.test_lengths), ("in_dist", params.train_lengths)):
            metrics[f"{label}_em"] = fmean(scores[k].exact_match for k in lengths)
            metrics[f"{label}_token_acc"] = fmean(scores[k].token_accuracy for k in lengths)
        return Outcome(metrics=metrics, details=by_length(scores, "exact_match", "token_accuracy"))

    def checkpoint_name(self, prefix: Prefix, step: int) -> str:
        return str(CheckpointName.of(self.params, prefix, step))
