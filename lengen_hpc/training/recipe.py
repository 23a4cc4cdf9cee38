"""`Recipe`: the loop that trains, scores and saves a model, shared by all studies that train."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic_core import to_jsonable_python
from torch import Tensor, nn

from lengen_hpc.errors import InputError, warn
from lengen_hpc.formatting import listed
from lengen_hpc.sweep.checkpoint_names import Prefix
from lengen_hpc.sweep.params import INHERITED_LENGTHS
from lengen_hpc.sweep.scores import TRAIN_LENGTHS
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.training import building, causality
from lengen_hpc.training.batches import Batch, BatchSource, Rngs
from lengen_hpc.training.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from lengen_hpc.training.derived_tensors import with_new_settings
from lengen_hpc.training.devices import choose_device, in_eval_mode, keep_freed_memory
from lengen_hpc.training.evaluation import Accuracy, AccuracyAndLoss, Evaluator, Scorer
from lengen_hpc.training.fast.selector import choose_gradient
from lengen_hpc.training.global_rngs import seed_global_rngs, seeded_global_rngs
from lengen_hpc.training.gradients import backpropagator
from lengen_hpc.training.model_state import ModelState
from lengen_hpc.training.offsets import with_random_offsets
from lengen_hpc.training.outcomes import Summarize, exact_match_outcome
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.precision import training_in
from lengen_hpc.training.resuming import resumable_steps
from lengen_hpc.training.streams import stream
from lengen_hpc.training.token_model import inputs_taken
from lengen_hpc.training.trainer import DECAYING, Trainer, has_diverged
from lengen_hpc.training.transfer import Start, StartingWeights, load_weights, start_of
from lengen_hpc.training.transformer import Transformer
from lengen_hpc.training.unmodified import is_unmodified

# The check makes the host wait for a GPU, so it is not done at every step.
DIVERGENCE_CHECK_EVERY = 100

P = TypeVar("P", bound=TrainedParams)


class Validation(NamedTuple):
    """An early-stopping rule: training ends once the model gets every validation sample right."""

    every: int
    """The number of steps between two checks, or 0 to score the samples only at the end."""
    batches: Callable[[], Iterable[Batch]]


class FurtherTest(NamedTuple):
    """An extra test set, such as one of the spec's `tests`, with the parameters that define it."""

    params: Any
    batches: BatchSource


class Training(NamedTuple):
    trainer: Trainer[Transformer]
    rngs: Rngs
    backpropagate: Callable[[Sequence[int]], Tensor]
    """Draws a batch of these lengths, adds its gradient, and returns its loss."""


def plain_name(params: TrainedParams, prefix: Prefix, step: int) -> str:
    return f"{prefix}_iters{step}.pt"


class Recipe(Generic[P]):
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
        self.params, self.workspace, self.batches = params, workspace, batches
        self.device = choose_device(params.device, tf32=self.params.precision != "fp32")
        self._scorer, self._summarize, self._validation = scorer, summarize, validation
        self._name, self._decaying, self._cuda_graphs = checkpoint_name, decaying, cuda_graphs
        self._has_built_named_model = False
        self.further_tests = dict(further_tests or {})

    def add_test(self, name: str, other: "Recipe[P]") -> None:
        """Add the test sets of the recipe `other` as extra tests for this model, named `name`."""
        if list(other.batches.token_names) != list(self.batches.token_names):
            raise InputError(f"the test {name} uses a different vocabulary from the training")
        self.further_tests[name] = FurtherTest(other.params, other.batches)
        for part, test in other.further_tests.items():
            self.further_tests[f"{name}.{part}"] = test

    def build_model(self) -> Transformer:
        """Build the untrained model. A subclass may override this method to change the model."""
        self._has_built_named_model = True
        batches = self.batches
        return building.build_model(self.params, len(batches.token_names), batches.example_inputs)

    def train(self) -> Outcome:
        keep_freed_memory()
        training = self.set_up()
        with training_in(self.params.precision, self.device):
            if self.start and self._meets_stopping_rule(training.trainer.model):
                checkpoint, outcome = self._take_no_step(training)
            else:
                checkpoint, outcome = self._take_steps(training)
        self._save_final(checkpoint)
        self.workspace.progress(checkpoint.step, checkpoint.step)
        return outcome

    def _take_steps(self, training: Training) -> tuple[Checkpoint, Outcome]:
        params, batches, (trainer, rngs, backpropagate) = self.params, self.batches, training
        for step in resumable_steps(self.workspace, params.max_iters, trainer=trainer, **rngs):
            lengths = batches.choose_lengths(params.lengths_at(step - 1), rngs)
            loss = trainer.advance(partial(backpropagate, lengths))

            is_last = self._is_last(trainer.model, step)
            keeps, scores = _is_due(step, params.keep_every), _is_due(step, params.eval_every)
            # A run that diverges ends at the same step however often it is scored or kept.
            if not is_last and (not (keeps or scores) or has_diverged(trainer.model)):
                continue
            checkpoint = self._checkpoint(trainer, loss)
            if keeps:
                save_checkpoint(self._path("Checkpoint", step), checkpoint)
            if scores or is_last:
                outcome = self._outcome(checkpoint, is_final=is_last)
                row = {"lr": trainer.schedule.rate(step - 1), **batches.facts(lengths)}
                self.workspace.log(step, row | outcome.metrics | outcome.details)
            if is_last:
                break
        return checkpoint, outcome

    def _take_no_step(self, training: Training) -> tuple[Checkpoint, Outcome]:
        """Score the starting weights without training. The loss is measured on a single batch."""
        trainer, rngs, backpropagate = training
        weights = {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()}
        loss = backpropagate(self.batches.choose_lengths(self.params.train_lengths, rngs))
        trainer.model.load_state_dict(weights)  # The pass has updated any batch norm.
        outcome = self._outcome(checkpoint := self._checkpoint(trainer, loss), is_final=True)
        self.workspace.log(0, outcome.metrics | outcome.details)
        return checkpoint, outcome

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
        """Score the model on every test.

        `model` must be in eval mode. Pass None instead if training has diverged.
        """
        if is_final and model is not None and not is_unmodified(model):
            self._check_unsaved_state(model)
        outcome = self._tested(model, FurtherTest(self.params, self.batches), is_final)
        if is_final and self._validation:
            training = self.params.for_training()
            as_trained = None if model is None else self.for_test(model, training)
            score = self._validation_score(as_trained, self._validation)
            outcome.metrics.update(val_em=score.exact_match, val_loss=score.loss)
        for name, test in self.further_tests.items():
            further = self._tested(model, test, is_final)
            if is_final:
                further.details[TRAIN_LENGTHS] = [
                    test.params.train_range[0],
                    test.params.longest_seen,
                ]
            outcome.metrics |= {f"{name}.{key}": value for key, value in further.metrics.items()}
            outcome.details |= {f"{name}.{key}": value for key, value in further.details.items()}
        return outcome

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

    def score_again(self) -> Outcome:
        path = next(self.workspace.folder.glob("Final_*.pt"), None)
        if path is None:
            raise FileNotFoundError(
                "the final checkpoint is gone, so the task cannot be scored again; "
                "`redo` trains it afresh"
            )
        checkpoint = self.load(path)
        outcome = self._outcome(checkpoint, is_final=True)
        # A name may hold the test lengths, and should agree with the result beside it.
        path.rename(self._path("Final", checkpoint.step))
        return outcome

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

    def checkpoint_name(self, prefix: Prefix, step: int) -> str:
        return self._name(self.params, prefix, step)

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

    def _is_last(self, model: Transformer, step: int) -> bool:
        rule = self._validation
        if step == self.params.max_iters:
            return True
        if _is_due(step, DIVERGENCE_CHECK_EVERY) and has_diverged(model):
            return True
        return bool(rule and _is_due(step, rule.every)) and self._meets_stopping_rule(model)

    def _meets_stopping_rule(self, model: Transformer) -> bool:
        if not ((rule := self._validation) and rule.every) or has_diverged(model):
            return False
        with in_eval_mode(model):
            as_trained = self.for_test(model, self.params.for_training())
            return self._validation_score(as_trained, rule).exact_match == 1

    def _validation_score(self, model: Transformer | None, rule: Validation) -> AccuracyAndLoss:
        with seeded_global_rngs(0, "scoring"):
            return self._evaluator(model).score(rule.batches(), AccuracyAndLoss())

    def _evaluator(self, model: Transformer | None) -> Evaluator:
        params = self.params
        is_fast = params.faster_path(on_gpu=False) is not None
        return Evaluator(model, params.micro_batch_size, fast=is_fast)

    def _checkpoint(self, trainer: Trainer[Transformer], loss: Tensor) -> Checkpoint:
        ranges = self.params.inherited_lengths
        inherited = {INHERITED_LENGTHS: ranges} if ranges else {}
        return Checkpoint(
            model=trainer.model,
            # As plain values, since a Path or an Enum could not be loaded safely.
            params=to_jsonable_python(self.params.identity() | inherited),
            step=trainer.step,
            loss=None if has_diverged(trainer.model) else loss.item(),
        )

    def _outcome(self, checkpoint: Checkpoint, *, is_final: bool) -> Outcome:
        diverged = has_diverged(checkpoint.model)
        with in_eval_mode(checkpoint.model):
            scored = self.evaluate(None if diverged else checkpoint.model, is_final=is_final)
        steps = {"steps": checkpoint.step} if self._validation else {}
        metrics = scored.metrics | steps | {"loss": checkpoint.loss}
        return Outcome(metrics=metrics, details=scored.details, diverged=diverged)

    def _path(self, prefix: Prefix, step: int) -> Path:
        return self.workspace.folder / self.checkpoint_name(prefix, step)

    def _save_final(self, checkpoint: Checkpoint) -> None:
        path = self._path("Final", checkpoint.step)
        save_checkpoint(path, checkpoint)
        # An attempt that died before its result may have left a final checkpoint of another name.
        for other in set(path.parent.glob("Final_*.pt")) - {path}:
            other.unlink()


def _is_due(step: int, every: int | None) -> bool:
    return step % every == 0 if every else False
