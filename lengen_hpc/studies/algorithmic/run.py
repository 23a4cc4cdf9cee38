"""The training recipe of the algorithmic study, with early stopping and self-training."""

import json
from typing import cast

from lengen_hpc.store.files import write_text
from lengen_hpc.studies.algorithmic.params import NAMES, AlgorithmicParams
from lengen_hpc.studies.algorithmic.problem import Algorithmic
from lengen_hpc.studies.algorithmic.self_training import SelfLabelled
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.training.devices import in_eval_mode
from lengen_hpc.training.global_rngs import seeded_global_rngs
from lengen_hpc.training.loop import Training
from lengen_hpc.training.model_state import without_trace
from lengen_hpc.training.outcomes import binned_outcome
from lengen_hpc.training.positions import Learned
from lengen_hpc.training.recipe import Recipe, Validation
from lengen_hpc.training.trainer import DECAYING
from lengen_hpc.training.transfer import Start
from lengen_hpc.training.transformer import Transformer

LABEL_SCORES = "self_labels.json"
"""The file of the self-labelling metrics. With it, scoring again needs no earlier stage."""


class AlgorithmicRecipe(Recipe[AlgorithmicParams]):
    def __init__(self, params: AlgorithmicParams, workspace: Workspace) -> None:
        has_changed_model = type(self).build_model is not Recipe.build_model
        batches = Algorithmic(params, has_changed_model=has_changed_model)
        stop_every = params.stop_every if params.stops_early else 0
        super().__init__(
            params,
            workspace,
            batches,
            summarize=binned_outcome,
            validation=Validation(stop_every, batches.validation),
            further_tests=dict(batches.other_parts()),
            checkpoint_name=NAMES.name,
            # GPT-2 decays its learned positions too. Coupled positions must stay far apart.
            decaying=DECAYING if params.takes_positions else (*DECAYING, Learned),
        )

    def set_up(self) -> Training:
        training, batches = super().set_up(), cast(Algorithmic, self.batches)
        if batches.params.is_self_trained:
            model, part = training.trainer.model, batches.trained[0]
            with in_eval_mode(model), without_trace(model), seeded_global_rngs(0, "self-labelling"):
                purpose = cast(Start, self.start).name
                labelled = SelfLabelled(batches.params, part, model, batches.input_use, purpose)
            batches.self_labelled = labelled
            write_text(self.workspace.folder / LABEL_SCORES, json.dumps(labelled.metrics()))
        return training

    def evaluate(self, model: Transformer | None, *, is_final: bool) -> Outcome:
        outcome = super().evaluate(model, is_final=is_final)
        if is_final and self.params.is_self_trained:
            outcome.metrics |= json.loads((self.workspace.folder / LABEL_SCORES).read_bytes())
        return outcome
