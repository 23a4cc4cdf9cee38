"""Rehearsing a RoPE task: loading its model, and one pass over a whole context."""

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
        model.log_probabilities(tokens[:2])  # The first pass starts libraries.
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
