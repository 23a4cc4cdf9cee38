"""One task of a trained study: train, evaluate now and then, and save a final checkpoint."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from pydantic_core import to_jsonable_python
from torch import Tensor

from lengen_hpc.errors import InputError
from lengen_hpc.sweep.checkpoint_names import Prefix
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.training.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from lengen_hpc.training.devices import choose_device, keep_freed_memory
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.precision import autocast, training_in
from lengen_hpc.training.resuming import resumable_steps
from lengen_hpc.training.trainer import Schedule, Trainer, has_diverged
from lengen_hpc.training.transformer import Transformer

# The check makes the host wait for a GPU, so it is not done at every step.
DIVERGENCE_CHECK_EVERY = 100

P = TypeVar("P", bound=TrainedParams)
Streams = dict[str, torch.Generator]


class Step(NamedTuple):
    """The outcome of one training step."""

    loss: Tensor
    facts: dict[str, Any]
    """Further values for the step's row in `metrics.jsonl`."""


class Recipe(ABC, Generic[P]):
    """Runs a task: its schedule, evaluations, checkpoints and resuming.

    A subclass supplies the model, the steps and the scores; `loop.ProblemRecipe` gets the last two
    from a problem.
    """

    def __init__(self, params: P, workspace: Workspace) -> None:
        self.params = params
        self.workspace = workspace
        self.device = choose_device(params.device, tf32=params.training_precision != "fp32")

    @abstractmethod
    def build_model(self) -> Transformer:
        """Build the model to train or to load into: any module with `Transformer`'s `forward`."""

    @abstractmethod
    def streams(self) -> Streams:
        """Return every random generator that the steps draw from, by name."""

    @abstractmethod
    def steps(self, trainer: Trainer[Transformer], streams: Streams) -> Iterator[Step]:
        """Yield after each step, without end. Only the trainer and the generators are saved."""

    @abstractmethod
    def evaluate(self, model: Transformer | None, *, is_final: bool) -> Outcome:
        """Score the model, which is None if it has diverged. This must not draw from `streams`."""

    @abstractmethod
    def checkpoint_name(self, prefix: Prefix, step: int) -> str: ...

    def trainer_for(self, model: Transformer) -> Trainer[Transformer]:
        """Return the optimizer and schedule that will train this model."""
        params = self.params
        return Trainer(model, cosine_schedule(params), params.weight_decay, params.clip_norm)

    def meets_stopping_rule(self, model: Transformer, step: int) -> bool:
        """Whether training should end after this step, before `max_iters`."""
        return False

    def checkpoint_metrics(self, checkpoint: Checkpoint) -> dict[str, float | None]:
        """Return the metrics that come from the training, and not from scoring."""
        return {"loss": checkpoint.loss}

    def train(self) -> Outcome:
        params = self.params
        keep_freed_memory()
        trainer = self.trainer_for(self.build_model().to(self.device))
        streams = self.streams()
        steps = self.steps(trainer, streams)
        with training_in(params.training_precision, self.device) as request:
            for _ in resumable_steps(self.workspace, params.max_iters, trainer=trainer, **streams):
                taken = next(steps)
                if request.precision == "bf16" and not request.was_read:
                    raise InputError(
                        f"precision is bf16, which the steps of {type(self).__name__} ignore; run "
                        f"their forward pass under {autocast.__module__}.autocast(device)"
                    )
                if outcome := self._after_step(taken, trainer):
                    return outcome
        raise AssertionError("the last step gives an outcome")

    def score_again(self) -> Outcome:
        path = next(self.workspace.folder.glob("Final_*.pt"), None)
        if path is None:
            raise FileNotFoundError(
                "the final checkpoint is gone, so the task cannot be scored again; "
                "`redo` trains it afresh"
            )
        checkpoint = load_checkpoint(path, self.device, lambda _: self.build_model())
        outcome = self._outcome(checkpoint, is_final=True)
        # A name may hold the test lengths, and should agree with the result beside it.
        path.rename(self._path("Final", checkpoint.step))
        return outcome

    def _after_step(self, taken: Step, trainer: Trainer[Transformer]) -> Outcome | None:
        """Save and evaluate if either is due. After the last step, return the outcome."""
        params, step = self.params, trainer.step
        keeps, evaluates = _is_due(step, params.keep_every), _is_due(step, params.eval_every)
        is_over = step == params.max_iters or self.meets_stopping_rule(trainer.model, step)
        may_end = is_over or _is_due(step, DIVERGENCE_CHECK_EVERY)
        if not (keeps or evaluates or may_end):
            return None
        diverged = has_diverged(trainer.model)
        # A run ends at the same step however often it is evaluated or kept.
        if diverged and not may_end:
            return None
        is_last = diverged or is_over
        loss = None if diverged else taken.loss.item()
        # As plain values, since a Path or an Enum could not be loaded safely.
        identity = to_jsonable_python(params.identity())
        checkpoint = Checkpoint(model=trainer.model, params=identity, step=step, loss=loss)
        if keeps:
            save_checkpoint(self._path("Checkpoint", step), checkpoint)
        if not (evaluates or is_last):
            return None
        outcome = self._outcome(checkpoint, is_final=is_last)
        row = {"lr": trainer.schedule.rate(step - 1)} | taken.facts
        self.workspace.log(step, row | outcome.metrics | outcome.details)
        if not is_last:
            return None
        self._save_final(checkpoint)
        self.workspace.progress(step, step)
        return outcome

    def _outcome(self, checkpoint: Checkpoint, *, is_final: bool) -> Outcome:
        diverged = has_diverged(checkpoint.model)
        with in_eval_mode(checkpoint.model):
            scored = self.evaluate(None if diverged else checkpoint.model, is_final=is_final)
        metrics = scored.metrics | self.checkpoint_metrics(checkpoint)
        return Outcome(metrics=metrics, details=scored.details, diverged=diverged)

    def _path(self, prefix: Prefix, step: int) -> Path:
        return self.workspace.folder / self.checkpoint_name(prefix, step)

    def _save_final(self, checkpoint: Checkpoint) -> None:
        path = self._path("Final", checkpoint.step)
        save_checkpoint(path, checkpoint)
        # An attempt that died before its result may have left one under other test lengths.
        for other in set(path.parent.glob("Final_*.pt")) - {path}:
            other.unlink()


def cosine_schedule(params: TrainedParams) -> Schedule:
    return Schedule(
        lr=params.lr,
        min_lr=params.min_lr,
        warmup_iters=params.warmup_iters,
        max_iters=params.max_iters,
    )


@contextmanager
def in_eval_mode(model: Transformer) -> Iterator[None]:
    """Switch to eval mode, and afterwards give each module back the mode that it had."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    yield
    for module, training in modes.items():
        module.training = training


def _is_due(step: int, every: int | None) -> bool:
    return step % every == 0 if every else False
