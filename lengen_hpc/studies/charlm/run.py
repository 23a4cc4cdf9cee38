"""The training recipe of the character language model, and the metrics that it reports."""

from collections.abc import Mapping
from functools import partial

from lengen_hpc.studies.charlm.params import NAMES, CharlmParams
from lengen_hpc.studies.charlm.problem import Corpus, NextCharacter
from lengen_hpc.studies.texts import read_stored_text
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.training.evaluation import Perplexity
from lengen_hpc.training.outcomes import by_length
from lengen_hpc.training.recipe import Recipe


class CharlmRecipe(Recipe[CharlmParams]):
    def __init__(self, params: CharlmParams, workspace: Workspace) -> None:
        self.corpus = Corpus(read_stored_text(workspace.inputs, params.corpus_sha256))
        super().__init__(
            params,
            workspace,
            NextCharacter(self.corpus, params),
            scorer=Perplexity,
            summarize=partial(_outcome, self.corpus),
            checkpoint_name=NAMES.name,
        )


def _outcome(
    corpus: Corpus, params: CharlmParams, scores: Mapping[int, Perplexity], is_final: bool
) -> Outcome:
    metrics = {
        "ppl": scores[params.longest_seen].ppl,
        **{f"ppl_at_{length}": scores[length].ppl for length in sorted(params.test_lengths)},
        "bigram_ppl": corpus.bigram_perplexity,
    }
    details: dict[str, object] = {**by_length(scores, "ppl")}
    if is_final:
        losses = scores[max(scores)].loss_by_position
        details["loss_by_position"] = [round(loss, 5) for loss in losses]
    return Outcome(metrics=metrics, details=details)
