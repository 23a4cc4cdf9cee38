"""The one training loop: a model learns a problem, at the lengths that its regime allows."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar, TypeVar

from lengen_hpc.problems import Problem
from lengen_hpc.training.evaluation import S, evaluate
from lengen_hpc.training.gradients import AddGradient, backpropagator, plain_gradient
from lengen_hpc.training.params import ProblemParams
from lengen_hpc.training.recipe import Recipe, Step, Streams
from lengen_hpc.training.trainer import Trainer
from lengen_hpc.training.transformer import Transformer

P = TypeVar("P", bound=ProblemParams)


class ProblemRecipe(Recipe[P]):
    """A recipe whose steps and scores come from a `Problem`."""

    logged_length: ClassVar[str | None] = None
    """The key under which `metrics.jsonl` has a batch's length, if each batch has only one."""

    @abstractmethod
    def build_problem(self) -> Problem: ...

    def gradient_function(self, model: Transformer) -> AddGradient:
        """Return the function that finds this model's gradient on a batch."""
        return plain_gradient

    def uses_cuda_graphs(self) -> bool:
        return False

    def steps(self, trainer: Trainer[Transformer], streams: Streams) -> Iterator[Step]:
        params, problem = self.params, self.build_problem()
        backpropagate = backpropagator(
            trainer.model,
            problem,
            streams,
            batch_size=params.batch_size,
            micro_batch_size=params.micro_batch_size,
            add_gradient=self.gradient_function(trainer.model),
            cuda_graphs=self.uses_cuda_graphs(),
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
        problem, lengths = self.build_problem(), params.scored_lengths
        return evaluate(model, problem, lengths, samples, scorer, params.micro_batch_size)
