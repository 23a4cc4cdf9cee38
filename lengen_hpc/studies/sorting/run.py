"""One sorting task."""

from collections.abc import Iterator
from functools import partial

import torch

from lengen_hpc.errors import InputError
from lengen_hpc.studies.sorting.data import Sampler
from lengen_hpc.studies.sorting.evaluation import Score, evaluate, summarize
from lengen_hpc.studies.sorting.gradients import backpropagator
from lengen_hpc.studies.sorting.names import CheckpointName
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.checkpoint_names import Prefix
from lengen_hpc.sweep.study import Outcome
from lengen_hpc.training.folded.model import can_fold
from lengen_hpc.training.recipe import Recipe, Step, Streams
from lengen_hpc.training.streams import stream
from lengen_hpc.training.trainer import Trainer
from lengen_hpc.training.transformer import Transformer


class SortingRecipe(Recipe[SortingParams]):
    def build_model(self) -> Transformer:
        return Transformer(self.params.architecture, stream(self.params.seed, "weights"))

    def streams(self) -> Streams:
        seed = self.params.seed
        return {"lengths": stream(seed, "lengths"), "samples": stream(seed, "samples", self.device)}

    def steps(self, trainer: Trainer[Transformer], streams: Streams) -> Iterator[Step]:
        params = self.params
        backpropagate = backpropagator(
            trainer.model,
            Sampler.of(params, streams["samples"]),
            batch_size=params.batch_size,
            micro_batch_size=params.micro_batch_size,
            fast_path=self._takes_fast_path(trainer.model),
            cuda_graphs=params.cuda_graphs,
        )
        while True:
            lengths = params.lengths_at(trainer.step)
            length = lengths[int(torch.randint(len(lengths), (), generator=streams["lengths"]))]
            yield Step(trainer.advance(partial(backpropagate, length)), {"train_k": length})

    def evaluate(self, model: Transformer | None, *, is_final: bool) -> Outcome:
        scores = evaluate(model, self.params)
        return Outcome(
            metrics={**summarize(scores, self.params)},
            details={
                f"{name}_by_length": {str(k): getattr(score, name) for k, score in scores.items()}
                for name in Score._fields
            },
        )

    def checkpoint_name(self, prefix: Prefix, step: int) -> str:
        return str(CheckpointName.of(self.params, prefix, step))

    def _takes_fast_path(self, model: Transformer) -> bool:
        if not self.params.takes_fast_path(on_gpu=self.device.type == "cuda"):
            return False
        if self.params.fast_path == "on" and not can_fold(model):
            raise InputError(
                "fast_path is on, but build_model has changed the model, and the fast path "
                "computes only the stock transformer; set fast_path to auto or off"
            )
        return can_fold(model)
