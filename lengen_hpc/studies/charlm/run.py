"""One task of the character model: its model, its problem and its metrics."""

from functools import partial

from torch import Tensor

from lengen_hpc.studies.charlm.params import NAMES, CharlmParams
from lengen_hpc.studies.charlm.problem import Corpus, NextCharacter
from lengen_hpc.studies.texts import read_stored_text
from lengen_hpc.sweep.checkpoint_names import Prefix
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.training.evaluation import Perplexity, by_length, token_losses
from lengen_hpc.training.gradients import AddGradient, plain_gradient
from lengen_hpc.training.loop import ProblemRecipe
from lengen_hpc.training.recipe import Streams
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Transformer


class CharlmRecipe(ProblemRecipe[CharlmParams]):
    def __init__(self, params: CharlmParams, workspace: Workspace) -> None:
        super().__init__(params, workspace)
        self.corpus = Corpus(read_stored_text(workspace.inputs, params.corpus_sha256))

    def build_model(self) -> Transformer:
        return self.named_model(self.params.architecture(self.corpus.vocab_size))

    def build_problem(self) -> NextCharacter:
        return NextCharacter(self.corpus, self.params)

    def streams(self) -> Streams:
        # A resume checkpoint at a fixed length has no state for "lengths".
        names = ["windows", "places"] + ["lengths"] * (len(self.params.train_lengths) > 1)
        return {name: stream(self.params.seed, name) for name in names}

    def gradient_function(self, model: Transformer) -> AddGradient:
        return partial(plain_gradient, mean_loss=_mean_token_loss)

    def evaluate(self, model: Transformer | None, *, is_final: bool) -> Outcome:
        params, scores = self.params, self.score_by_length(model, Perplexity, is_final=is_final)
        metrics = {
            "ppl": scores[params.train_length].ppl,
            **{f"ppl_at_{n}": scores[n].ppl for n in sorted(params.test_lengths)},
            "bigram_ppl": self.corpus.bigram_perplexity,
        }
        details: dict[str, object] = {**by_length(scores, "ppl")}
        if is_final:
            losses = scores[max(scores)].loss_by_position
            details["loss_by_position"] = [round(loss, 5) for loss in losses]
        return Outcome(metrics=metrics, details=details)

    def checkpoint_name(self, prefix: Prefix, step: int) -> str:
        return NAMES.name(self.params, prefix, step)


def _mean_token_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean cross-entropy, summed in the order that this study's stored runs were."""
    return token_losses(logits, targets).mean()
