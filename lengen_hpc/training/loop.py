"""`TrainingLoop`: the loop that trains, scores and saves a model, in all studies that train."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

from pydantic_core import to_jsonable_python
from torch import Tensor, nn

from lengen_hpc.sweep.checkpoint_names import Prefix
from lengen_hpc.sweep.params import INHERITED_LENGTHS
from lengen_hpc.sweep.scores import TRAIN_LENGTHS
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.training.batches import Rngs, TrainingBatches
from lengen_hpc.training.checkpoints import Checkpoint, save_checkpoint
from lengen_hpc.training.devices import choose_device, in_eval_mode, keep_freed_memory
from lengen_hpc.training.evaluation import AccuracyAndLoss
from lengen_hpc.training.loop_params import LoopParams
from lengen_hpc.training.precision import training_in
from lengen_hpc.training.resuming import TrainingState
from lengen_hpc.training.trainer import Trainer, has_diverged

# The check makes the host wait for a GPU, so it is not done at every step.
DIVERGENCE_CHECK_EVERY = 100

P = TypeVar("P", bound=LoopParams)
Batches = TypeVar("Batches", bound=TrainingBatches)
Row = dict[str, Any]
"""What `metrics.jsonl` says of one step, apart from the scores."""


class FurtherTest(NamedTuple):
    """An extra test set, such as one of the spec's `tests`, with the parameters that define it."""

    params: Any
    batches: Any


class Training(NamedTuple):
    trainer: Trainer[Any]
    rngs: Rngs
    backpropagate: Callable[[Sequence[int]], Tensor]
    """Draws a batch of these lengths, adds its gradient, and returns its loss."""


def plain_name(params: LoopParams, prefix: Prefix, step: int) -> str:
    return f"{prefix}_iters{step}.pt"


class TrainingLoop(ABC, Generic[P, Batches]):
    """Trains and scores one task. A subclass says how its model is built, loaded and tested."""

    def __init__(
        self,
        params: P,
        workspace: Workspace,
        batches: Batches,
        checkpoint_name: Callable[[P, Prefix, int], str],
    ) -> None:
        self.params, self.workspace, self.batches = params, workspace, batches
        self.device = choose_device(params.device, tf32=params.precision != "fp32")
        self.further_tests: dict[str, FurtherTest] = {}
        self._name = checkpoint_name

    # What a subclass provides.

    @abstractmethod
    def set_up(self) -> Training:
        """Build the model, the optimizer and the generators."""

    @abstractmethod
    def load(self, path: Path) -> Checkpoint:
        """Load a checkpoint of this task, on the task's device."""

    @abstractmethod
    def _tested(self, model: Any, test: FurtherTest, is_final: bool) -> Outcome:
        """Score the model at each length of one test."""

    @property
    @abstractmethod
    def _validates(self) -> bool:
        """Whether the task has validation samples, which are of the training lengths."""

    @abstractmethod
    def _validation_score(self, model: Any) -> AccuracyAndLoss: ...

    def _can_stop(self, model: Any, step: int) -> bool:
        """Return whether training may end early, after this step."""
        return False

    # The loop.

    def add_test(self, name: str, other: Self) -> None:
        """Add the test sets of `other` as extra tests for this model, named `name`."""
        self.further_tests[name] = FurtherTest(other.params, other.batches)
        for part, test in other.further_tests.items():
            self.further_tests[f"{name}.{part}"] = test

    def train(self) -> Outcome:
        keep_freed_memory()
        training = self.set_up()
        with training_in(self.params.precision, self.device):
            checkpoint, row = self._fit(training, self.workspace.restore())
            outcome = self._outcome(checkpoint, is_final=True)
        self._log(checkpoint.step, row, outcome)
        self._save_final(checkpoint)
        self.workspace.progress(checkpoint.step, checkpoint.step)
        return outcome

    def _fit(self, training: Training, saved: bytes | None) -> tuple[Checkpoint, Row]:
        """Take the steps that follow the state `saved`. The caller scores and logs the last one."""
        params, batches, (trainer, rngs, backpropagate) = self.params, self.batches, training
        state = TrainingState({"trainer": trainer, **rngs})
        for step in state.steps(self.workspace, params.max_iters, saved):
            lengths = batches.choose_lengths(params.lengths_at(step - 1), rngs)
            loss = trainer.advance(partial(backpropagate, lengths))

            is_last = self._is_last(trainer.model, step)
            keeps, scores = is_due(step, params.keep_every), is_due(step, params.eval_every)
            # A run that diverges ends at the same step however often it is scored or kept.
            if not is_last and (not (keeps or scores) or has_diverged(trainer.model)):
                continue
            checkpoint = self._checkpoint(trainer, loss)
            row = {"lr": trainer.schedule.rate(step - 1), **batches.facts(lengths)}
            if keeps:
                save_checkpoint(self._path("Checkpoint", step), checkpoint)
            if is_last:
                break
            if scores:
                self._log(step, row, self._outcome(checkpoint, is_final=False))
        return checkpoint, row

    def evaluate(self, model: Any, *, is_final: bool) -> Outcome:
        """Score the model on every test.

        `model` must be in eval mode. Pass None instead if training has diverged.
        """
        outcome = self._tested(model, FurtherTest(self.params, self.batches), is_final)
        if is_final and self._validates:
            score = self._validation_score(model)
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

    def checkpoint_name(self, prefix: Prefix, step: int) -> str:
        return self._name(self.params, prefix, step)

    def _is_last(self, model: nn.Module, step: int) -> bool:
        if step == self.params.max_iters:
            return True
        if is_due(step, DIVERGENCE_CHECK_EVERY) and has_diverged(model):
            return True
        return self._can_stop(model, step)

    def _log(self, step: int, row: Row, outcome: Outcome) -> None:
        self.workspace.log(step, row | outcome.metrics | outcome.details)

    def _checkpoint(self, trainer: Trainer[Any], loss: Tensor) -> Checkpoint:
        return Checkpoint(
            model=trainer.model,
            params=self._stored_params(),
            step=trainer.step,
            loss=None if has_diverged(trainer.model) else loss.item(),
        )

    def _stored_params(self) -> dict[str, Any]:
        """Return a checkpoint's parameters as plain values, which can be loaded safely."""
        ranges = self.params.inherited_lengths
        inherited = {INHERITED_LENGTHS: ranges} if ranges else {}
        return dict(to_jsonable_python(self.params.identity() | inherited))

    def _outcome(self, checkpoint: Checkpoint, *, is_final: bool) -> Outcome:
        diverged = has_diverged(checkpoint.model)
        with in_eval_mode(checkpoint.model):
            scored = self.evaluate(None if diverged else checkpoint.model, is_final=is_final)
        steps = {"steps": checkpoint.step} if self._validates else {}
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


def is_due(step: int, every: int | None) -> bool:
    return step % every == 0 if every else False
