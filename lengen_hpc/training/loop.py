"""The one training loop: a model learns a problem, at the lengths that its regime allows."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import ClassVar, TypeVar

from lengen_hpc.errors import InputError
from lengen_hpc.sweep.added_fields import built_in_value
from lengen_hpc.training import causality
from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.batches import Batch, Problem
from lengen_hpc.training.evaluation import S, evaluate
from lengen_hpc.training.global_rngs import seed_global_rngs, seeded_global_rngs
from lengen_hpc.training.gradients import AddGradient, backpropagator, plain_gradient
from lengen_hpc.training.models import build_model
from lengen_hpc.training.offsets import with_random_offsets
from lengen_hpc.training.problem_params import ProblemParams
from lengen_hpc.training.recipe import Recipe, Step, Streams, in_eval_mode
from lengen_hpc.training.stock import is_stock
from lengen_hpc.training.streams import stream
from lengen_hpc.training.trainer import Trainer
from lengen_hpc.training.transformer import Transformer

P = TypeVar("P", bound=ProblemParams)


class ProblemRecipe(Recipe[P]):
    """A recipe whose steps and scores come from a `Problem`."""

    logged_length: ClassVar[str | None] = None
    """The key under which `metrics.jsonl` has a batch's length, if each batch has only one."""
    unread_positions: ClassVar[int] = 0
    """How many of `max_positions` are kept for targets that the model never reads."""

    _has_built_named_model = False

    @abstractmethod
    def build_problem(self) -> Problem: ...

    def gradient_function(self, model: Transformer) -> AddGradient:
        """Return the function that finds this model's gradient on a batch."""
        return plain_gradient

    def uses_cuda_graphs(self) -> bool:
        return False

    def lengths_to_score(self) -> Sequence[int]:
        return self.params.scored_lengths

    def lengths_to_score_at_the_end(self) -> Sequence[int]:
        return self.lengths_to_score()

    def named_model(self, architecture: Architecture) -> Transformer:
        """Build the model that `model` and `position` name."""
        self._has_built_named_model = True
        return build_model(self.params, architecture, self.params.weights_and_data_seeds[0])

    def steps(self, trainer: Trainer[Transformer], streams: Streams) -> Iterator[Step]:
        params, problem, model = self.params, self.build_problem(), trainer.model
        self._check_before_training(model, problem)
        draws_globally = params.has_components or built_in_value(params, "dropout")
        # This runs after a resume has restored the generators, and must then leave them alone.
        if draws_globally and trainer.step == 0:
            seed_global_rngs(params.weights_and_data_seeds[0], "training")
        can_replay = not (draws_globally or params.has_random_offsets)  # A graph repeats its draws.
        backpropagate = backpropagator(
            model,
            problem,
            streams,
            batch_size=params.batch_size,
            micro_batch_size=params.micro_batch_size,
            add_gradient=self.gradient_function(model),
            cuda_graphs=self.uses_cuda_graphs() and can_replay,
            augment=lambda batch: self._offset(batch, trainer.step),
        )
        while True:
            lengths = problem.choose_lengths(params.lengths_at(trainer.step), streams)
            loss = trainer.advance(partial(backpropagate, lengths))
            yield Step(loss, {self.logged_length: lengths[0]} if self.logged_length else {})

    def score_by_length(
        self, model: Transformer | None, scorer: Callable[[], S], *, is_final: bool
    ) -> dict[int, S]:
        """Score the model at every length that the parameters name."""
        params = self.params
        samples = params.eval_samples if is_final else params.samples_during_training
        problem = self.build_problem()
        lengths = self.lengths_to_score_at_the_end() if is_final else self.lengths_to_score()
        # Again, since a leak may show only with trained weights.
        if is_final and model is not None and not is_stock(model):
            self._check_causal(model, problem)
        with seeded_global_rngs(0, "scoring"):
            return evaluate(model, problem, lengths, samples, scorer, params.micro_batch_size)

    def _check_before_training(self, model: Transformer, problem: Problem) -> None:
        if self.params.has_components and not self._has_built_named_model:
            raise InputError(
                f"{type(self).__name__}.build_model ignores the `model` and `position` that the "
                "spec names; have it start from super().build_model()"
            )
        if not is_stock(model):
            with in_eval_mode(model), causality.noisy_weights(model):
                self._check_causal(model, problem)

    def _check_causal(self, model: Transformer, problem: Problem) -> None:
        """Check at the shortest length, and at the longest in training and in tests."""
        params, lengths = self.params, self.lengths_to_score()
        trained = max(n for n in lengths if n in params.train_lengths)
        samples = min(causality.SAMPLES, params.micro_batch_size or causality.SAMPLES)
        for length in dict.fromkeys([trained, lengths[0], lengths[-1]]):
            causality.check_causal(model, next(problem.test_batches(length, samples)))
        # Only where training could exploit it, which leaves room for scaling beyond that length.
        if params.has_components:
            causality.check_blind_to_length(model, next(problem.test_batches(trained, samples)))

    def _offset(self, batch: Batch, step: int) -> Batch:
        params = self.params
        if not params.has_random_offsets:
            return batch
        rng = stream(params.weights_and_data_seeds[1], f"offsets at step {step}")
        return with_random_offsets(batch, params.max_positions - self.unread_positions, rng)
