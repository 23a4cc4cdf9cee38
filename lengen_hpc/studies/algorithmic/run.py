"""One algorithmic task: its model, its optimizer, when it stops, and its metrics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from lengen_hpc.problems.catalog import named_problem
from lengen_hpc.studies.algorithmic.params import NAMES, AlgorithmicParams
from lengen_hpc.studies.algorithmic.problem import Algorithmic, check_vocabulary
from lengen_hpc.sweep.checkpoint_names import Prefix
from lengen_hpc.sweep.scores import DECIMALS, DEFAULT_THRESHOLD, reach
from lengen_hpc.sweep.study import Outcome
from lengen_hpc.training.checkpoints import Checkpoint
from lengen_hpc.training.evaluation import Accuracy, by_length, score_batches
from lengen_hpc.training.fast.packed.gradient import packed_gradient
from lengen_hpc.training.global_rngs import seeded_global_rngs
from lengen_hpc.training.gradients import AddGradient, plain_gradient
from lengen_hpc.training.loop import ProblemRecipe
from lengen_hpc.training.positions import Learned
from lengen_hpc.training.recipe import Streams, cosine_schedule, in_eval_mode
from lengen_hpc.training.stock import is_stock
from lengen_hpc.training.streams import stream
from lengen_hpc.training.trainer import Trainer, has_diverged
from lengen_hpc.training.transformer import Transformer

BETAS = (0.9, 0.999)


class AlgorithmicRecipe(ProblemRecipe[AlgorithmicParams]):
    unread_positions = 1  # That of EOS.

    def build_model(self) -> Transformer:
        return self.named_model(self.params.architecture(named_problem(self.params).vocab_size))

    def build_problem(self) -> Algorithmic:
        return Algorithmic(self.params)

    def streams(self) -> Streams:
        return {name: stream(self.params.seed, name) for name in ("examples", "positions")}

    def trainer_for(self, model: Transformer) -> Trainer[Transformer]:
        params = self.params
        return Trainer(
            model,
            replace(cosine_schedule(params), decay_shape="linear"),
            params.weight_decay,
            params.clip_norm,
            betas=BETAS,
            also_decaying=[each.weight for each in model.modules() if isinstance(each, Learned)],
        )

    def gradient_function(self, model: Transformer) -> AddGradient:
        is_wanted = self.params.takes_fast_path(on_gpu=self.device.type == "cuda")
        return packed_gradient if is_wanted and is_stock(model) else plain_gradient

    def lengths_to_score(self) -> Sequence[int]:
        return self.build_problem().existing(self.params.scored_lengths)

    def meets_stopping_rule(self, model: Transformer, step: int) -> bool:
        if not self.params.stops_early or step % self.params.stop_every or has_diverged(model):
            return False
        with in_eval_mode(model):
            return self._validation_accuracy(model) == 1

    def evaluate(self, model: Transformer | None, *, is_final: bool) -> Outcome:
        check_vocabulary(model, self.params)
        scores = self.score_by_length(model, Accuracy, is_final=is_final)
        exact_match = {length: score.exact_match for length, score in scores.items()}
        metrics = summary_metrics(exact_match, self.params.train_max_length)
        if is_final and self.params.stops_early:
            metrics["val_em"] = 0.0 if model is None else self._validation_accuracy(model)
        names = ("exact_match", "token_accuracy") if is_final else ("exact_match",)
        return Outcome(metrics=metrics, details=by_length(scores, *names))

    def checkpoint_metrics(self, checkpoint: Checkpoint) -> dict[str, float | None]:
        return {"steps": checkpoint.step} | super().checkpoint_metrics(checkpoint)

    def checkpoint_name(self, prefix: Prefix, step: int) -> str:
        return NAMES.name(self.params, prefix, step)

    def _validation_accuracy(self, model: Transformer) -> float:
        score, batches = Accuracy(), self.build_problem().validation_batches()
        with seeded_global_rngs(0, "scoring"):
            score_batches(model, batches, score, self.params.micro_batch_size)
        return score.exact_match


def summary_metrics(exact_match: Mapping[int, float], trained: int) -> dict[str, float | None]:
    """Sum up the exact match at each length, for a model that was trained up to `trained`."""
    bins: dict[str, list[float]] = {}
    for length, value in exact_match.items():
        bins.setdefault(f"em_{max(1, math.ceil(length / trained))}x", []).append(value)
    longer = [value for length, value in exact_match.items() if length > trained]
    passes = ((n, round(value, DECIMALS) >= DEFAULT_THRESHOLD) for n, value in exact_match.items())
    return {
        **{name: fmean(values) for name, values in bins.items()},
        "gen_em": fmean(longer) if longer else None,
        "reach": reach(passes).length,
    }
