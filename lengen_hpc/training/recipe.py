"""`Recipe`: the training loop for a model that is built from a task's parameters."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from torch import nn

from lengen_hpc.errors import InputError, warn
from lengen_hpc.formatting import listed
from lengen_hpc.sweep.checkpoint_names import Prefix
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.training import building, causality
from lengen_hpc.training.batches import Batch, BatchSource
from lengen_hpc.training.checkpoints import Checkpoint, load_checkpoint
from lengen_hpc.training.derived_tensors import with_new_settings
from lengen_hpc.training.devices import in_eval_mode
from lengen_hpc.training.evaluation import Accuracy, AccuracyAndLoss, Evaluator, Scorer
from lengen_hpc.training.fast.selector import choose_gradient
from lengen_hpc.training.global_rngs import seed_global_rngs, seeded_global_rngs
from lengen_hpc.training.gradients import backpropagator
from lengen_hpc.training.loop import FurtherTest, Row, Training, TrainingLoop, is_due, plain_name
from lengen_hpc.training.model_state import ModelState
from lengen_hpc.training.offsets import with_random_offsets
from lengen_hpc.training.outcomes import Summarize, exact_match_outcome
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.streams import stream
from lengen_hpc.training.token_model import inputs_taken
from lengen_hpc.training.trainer import DECAYING, has_diverged
from lengen_hpc.training.transfer import Start, StartingWeights, load_weights, start_of
from lengen_hpc.training.transformer import Transformer
from lengen_hpc.training.unmodified import is_unmodified

P = TypeVar("P", bound=TrainedParams)


class Validation(NamedTuple):
    """An early-stopping rule: training ends once the model gets every validation sample right."""

    every: int
    """The number of steps between two checks, or 0 to score the samples only at the end."""
    batches: Callable[[], Iterable[Batch]]


class Recipe(TrainingLoop[P, BatchSource]):
    """Trains and scores one task, with the model and the optimizer that its parameters name."""

    def __init__(
        self,
        params: P,
        workspace: Workspace,
        batches: BatchSource,
        *,
        scorer: Callable[[], Scorer] = Accuracy,
        summarize: Summarize[P, Any] = exact_match_outcome,
        validation: Validation | None = None,
        further_tests: Mapping[str, FurtherTest] | None = None,
        checkpoint_name: Callable[[P, Prefix, int], str] = plain_name,
        decaying: tuple[type[nn.Module], ...] = DECAYING,
        cuda_graphs: bool = False,
    ) -> None:
        super().__init__(params, workspace, batches, checkpoint_name)
        self._scorer, self._summarize, self._validation = scorer, summarize, validation
        self._decaying, self._cuda_graphs = decaying, cuda_graphs
        self._has_built_named_model = False
        self.further_tests = dict(further_tests or {})

    def add_test(self, name: str, other: Self) -> None:
        if list(other.batches.token_names) != list(self.batches.token_names):
            raise InputError(f"the test {name} uses a different vocabulary from the training")
        super().add_test(name, other)

    def build_model(self) -> Transformer:
        """Build the untrained model. A subclass may override this method to change the model."""
        self._has_built_named_model = True
        batches = self.batches
        return building.build_model(self.params, len(batches.token_names), batches.example_inputs)

    def _fit(self, training: Training, saved: bytes | None) -> tuple[Checkpoint, Row]:
        trainer, rngs, backpropagate = training
        if not (self.start and self._meets_stopping_rule(trainer.model)):
            return super()._fit(training, saved)
        # The starting weights need no step. Their loss is measured on a single batch.
        weights = {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()}
        loss = backpropagate(self.batches.choose_lengths(self.params.train_lengths, rngs))
        trainer.model.load_state_dict(weights)  # The pass has updated any batch norm.
        return self._checkpoint(trainer, loss), {}

    @cached_property
    def start(self) -> Start | None:
        """The checkpoint that the task starts from, or None if it starts from random weights."""
        return start_of(self.params, self.workspace)

    def set_up(self) -> Training:
        """Build the model, optimizer and generators, and refuse a model that is not causal."""
        params, (weights_seed, data_seed) = self.params, self.params.weights_and_data_seeds
        model = self.seeded_model().to(self.device)
        self._refuse_ignored_model()
        self._log_inputs(model)
        causality.check_untrained(model, self.batches, params)
        # Check the tests' models now, so that none is refused only after the training.
        for test, batches in (FurtherTest(params, self.batches), *self.further_tests.values()):
            if test.model_test_arguments() != params.for_training().model_test_arguments():
                causality.check_untrained(self.for_test(model, test), batches, test)
        if self.start:
            weights = StartingWeights.read(self.start.path)
            for note in load_weights(model, params.for_training(), weights, self.seeded_model):
                print(note, flush=True)
            weights_seed, data_seed = (
                stream(seed, self.start.name).initial_seed() for seed in (weights_seed, data_seed)
            )
        seed_global_rngs(weights_seed, "training")
        trainer = building.build_trainer(params, model, self._decaying)
        rngs = self.batches.rngs(data_seed, self.device)

        def draw(lengths: Sequence[int]) -> Batch:
            batch = self.batches.batch(lengths, params.batch_size, rngs)
            if not params.has_random_offsets:
                return batch
            rng = stream(data_seed, f"offsets at step {trainer.step}")
            return with_random_offsets(batch, params.max_positions - self.batches.final_tokens, rng)

        # A CUDA graph replays the same random numbers, except those from the generators in `rngs`.
        can_replay = params.has_unmodified_gradient and not (
            params.dropout or params.has_random_offsets
        )
        backpropagate = backpropagator(
            model,
            draw,
            choose_gradient(params, model, self.batches, self.seeded_model),
            params.micro_batch_size,
            graph_rngs=rngs.values() if self._cuda_graphs and can_replay else (),
        )
        return Training(trainer, rngs, backpropagate)

    def evaluate(self, model: Transformer | None, *, is_final: bool) -> Outcome:
        if is_final and model is not None and not is_unmodified(model):
            self._check_unsaved_state(model)
        return super().evaluate(model, is_final=is_final)

    def _check_unsaved_state(self, trained: Transformer) -> None:
        """Warn if training has changed model attributes that are not saved in the `state_dict`."""
        params = self.params.for_training()
        if not causality.behave_alike(
            trained, self.for_test(trained, params), self.batches, params
        ):
            causality.check_trained(trained, self.batches, params)
            warn(
                "Warning: training has changed attributes of the model that are not in its "
                "state_dict. The model is scored without those changes, since a checkpoint would "
                "not have them. To keep an attribute, register it as a buffer."
            )

    def _tested(self, model: Transformer | None, test: FurtherTest, is_final: bool) -> Outcome:
        params, batches = test
        model = None if model is None else self.for_test(model, params)
        # Check causality again, since a leak may show only with trained weights.
        if is_final and model is not None:
            is_usual = batches is self.batches
            check = causality.check_trained if is_usual else causality.check_every_length
            check(model, batches, params)
        lengths = params.finally_scored_lengths if is_final else params.scored_lengths
        samples = params.eval_samples if is_final else params.samples_during_training
        return self._summarize(
            params, self.score_lengths(model, batches, lengths, samples), is_final
        )

    def for_test(self, trained: Transformer, test: TrainedParams) -> Transformer:
        """Return a model in eval mode with the arguments of `test` and the weights of `trained`.

        No other state is copied from `trained`. So a score during training equals the score of the
        saved checkpoint.
        """
        training = self.params.for_training()
        tested = training.model_copy(update=test.model_test_arguments())
        if is_unmodified(trained) and not test.model_test_arguments():
            return trained
        model = self.seeded_model(tested)
        state, _ = with_new_settings(trained.state_dict(), training, tested, self.seeded_model)
        try:
            model.load_state_dict(state)
        except RuntimeError as error:
            cause = " ".join(str(error).split())
            raise InputError(
                f"the trained weights do not fit the model that is built for the test: {cause}"
            ) from None
        return model.to(self.device).eval()

    def score_lengths(
        self, model: Transformer | None, batches: BatchSource, lengths: Sequence[int], samples: int
    ) -> dict[int, Scorer]:
        """Score a model in eval mode at each of `lengths`, on `samples` samples each.

        The model's attributes and the random state are reset before each length.
        """
        state = None if model is None or is_unmodified(model) else ModelState(model)
        evaluator, scores = self._evaluator(model), {}
        with seeded_global_rngs(0, "scoring"):
            for length in batches.existing(lengths):
                seed_global_rngs(0, "scoring")
                scores[length] = evaluator.score(
                    batches.test_batches(length, samples), self._scorer()
                )
                if state:
                    state.restore()
                    evaluator = self._evaluator(model)
        return scores

    def load(self, path: Path) -> Checkpoint:
        """Load a checkpoint into a model that this recipe builds, on the recipe's device."""
        return load_checkpoint(path, self.device, lambda _: self.seeded_model())

    def load_for_test(self, path: Path, test: TrainedParams | None = None) -> Transformer:
        """Load a checkpoint, and return its model with the test-only arguments of `test` applied.

        If `test` is None, the recipe's own parameters are used.
        """
        return self.for_test(self.load(path).model, test or self.params).eval()

    def seeded_model(self, params: TrainedParams | None = None) -> Transformer:
        """Call `build_model` with `params`, by default the training parameters.

        The global generators are seeded first, so the task's seed decides all initial weights.
        """
        own = self.params
        wanted = params or own.for_training()
        changes = {name: value for name, value in vars(wanted).items() if vars(own)[name] != value}
        # A subclass's `build_model` takes no argument, and reads `self.params`.
        self.params = own.model_copy(update=changes) if changes else own
        try:
            with seeded_global_rngs(self.params.weights_and_data_seeds[0], "weights"):
                return self.build_model()
        finally:
            self.params = own

    def _refuse_ignored_model(self) -> None:
        name = type(self).__name__
        if self.params.has_other_model and not self._has_built_named_model:
            raise InputError(
                f"{name}.build_model ignores the `model` and `position` that the spec names; "
                "make it call super().build_model() and adapt the result"
            )

    def _log_inputs(self, model: Transformer) -> None:
        """Say which of the problem's inputs go to a user's model, so that none is lost unseen."""
        if not self.params.trains_transformer and (offered := self.batches.example_inputs):
            taken = listed(inputs_taken(model, offered)) or "none of them"
            print(f"The problem gives {listed(offered)}. The model takes {taken}.", flush=True)

    def _can_stop(self, model: Transformer, step: int) -> bool:
        rule = self._validation
        return bool(rule and is_due(step, rule.every)) and self._meets_stopping_rule(model)

    def _meets_stopping_rule(self, model: Transformer) -> bool:
        if not ((rule := self._validation) and rule.every) or has_diverged(model):
            return False
        with in_eval_mode(model):
            return self._validation_score(model).exact_match == 1

    @property
    def _validates(self) -> bool:
        return self._validation is not None

    def _validation_score(self, model: Transformer | None) -> AccuracyAndLoss:
        assert self._validation
        as_trained = None if model is None else self.for_test(model, self.params.for_training())
        with seeded_global_rngs(0, "scoring"):
            return self._evaluator(as_trained).score(self._validation.batches(), AccuracyAndLoss())

    def _evaluator(self, model: Transformer | None) -> Evaluator:
        params = self.params
        is_fast = params.faster_path(on_gpu=False) is not None
        return Evaluator(model, params.micro_batch_size, fast=is_fast)
