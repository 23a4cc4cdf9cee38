"""Timing a RoPE task for `lengen doctor`: loading the model, and one full-length forward pass."""

import time

from lengen_hpc.studies.rope.params import RopeParams
from lengen_hpc.studies.rope.passages import first_tokens
from lengen_hpc.studies.rope.pretrained import Pretrained
from lengen_hpc.studies.rope.run import Evaluation
from lengen_hpc.sweep.rehearsal import Rehearsal, TaskTiming
from lengen_hpc.sweep.study import Workspace


class RopeRehearsal(Rehearsal):
    def __init__(self, params: RopeParams, workspace: Workspace) -> None:
        self._params, self._workspace = params, workspace

    def measure(self) -> TaskTiming:
        params, began = self._params, time.perf_counter()
        task = Evaluation(params, self._workspace)
        model = Pretrained(task.weights, params.dtype, task.device)
        tokens = first_tokens(task.texts[0], model.tokenizer, params.context).tokens
        model.log_probabilities(tokens[:2])  # A warm-up, which is not timed as a pass.
        loaded = time.perf_counter()
        model.log_probabilities(tokens)
        seconds = time.perf_counter() - loaded
        return TaskTiming(
            step_seconds=seconds,
            longest_length=params.context,
            longest_scoring_seconds=seconds,
            steps=task.passes,
            training_seconds=task.passes * seconds,
            fixed_seconds=loaded - began,
        )
