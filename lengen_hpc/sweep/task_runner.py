"""`TaskRunner`, the methods through which the scheduler and the workers run a study's tasks.

A study is one kind of experiment, and a task is one run of it with given parameters.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from pydantic import BaseModel

from lengen_hpc.errors import InputError
from lengen_hpc.sweep.checkpoint_names import NameGrammar
from lengen_hpc.sweep.costs import UNKNOWN_SECONDS, TaskCost
from lengen_hpc.sweep.params import Conflict, Params
from lengen_hpc.sweep.rehearsal import Rehearsal

P = TypeVar("P", bound=Params)
StoredParams = Callable[[], Iterable[Mapping[str, Any]]]
"""Reads the parameters of the tasks that a sweep was last submitted with."""


class Outcome(BaseModel):
    """The metrics and other results that a study returns for one finished task."""

    metrics: dict[str, float | int | None]
    """Each metric becomes a column of `runs.csv`."""
    details: dict[str, Any] = {}
    """Whatever else `result.json` should keep."""
    diverged: bool = False


class Adopted(NamedTuple):
    """The parameters and files of a run trained by another program, for `lengen import`."""

    params: dict[str, Any]
    inputs: dict[str, bytes]
    """The files that the run's task needs in the sweep's `inputs/` folder, by name."""


class Prediction(NamedTuple):
    """A model's answer to a question, and the right answer."""

    written: str
    expected: str | None
    """None if the study cannot work out the right answer."""

    @property
    def is_right(self) -> bool | None:
        return None if self.expected is None else self.written == self.expected


class Refused(Prediction):
    """A model's answer that the problem's `check` function rejects.

    The answer counts as wrong even if no right answer is known.
    """

    @property
    def is_right(self) -> bool:
        return False


class Workspace(Protocol):
    """The folders, checkpointing and logging that a running task may use."""

    @property
    def folder(self) -> Path:
        """The task's own folder, which has already been created."""

    @property
    def inputs(self) -> Path:
        """The folder that all tasks of a sweep share. It holds the files from `Study.prepare`."""

    @property
    def stage(self) -> int:
        """The number of earlier stages that this task builds on. It is 0 without stages."""

    @property
    def previous(self) -> Path | None:
        """A copy of the folder of the previous stage's task, or None in the first stage."""

    def restore(self) -> bytes | None:
        """Return the state that an earlier attempt saved, if any. Call it before the first step."""

    def progress(self, step: int, steps: int, state: Callable[[], bytes] | None = None) -> None:
        """Report that a step has ended. The call is cheap, and raises when the task must stop.

        The bytes that `state` returns are saved periodically, and before stopping. Without
        `state`, an interrupted task starts again from the beginning.
        """

    def log(self, step: int, row: Mapping[str, Any]) -> None:
        """Add a row to `metrics.jsonl`. It replaces an earlier attempt's row for the same step."""


class TaskRunner(ABC, Generic[P]):
    """How a study's tasks are checked, estimated, run and loaded. Only `run` is required."""

    params_class: type[P]
    names: NameGrammar | None = None
    """The pattern of the checkpoints' file names, which lets `decode` read parameters from one."""
    preloaded_modules: ClassVar[tuple[str, ...]] = ()
    """Slow imports, such as torch, that a job does once before it forks a process for each task.

    Importing them must neither start a thread nor use CUDA.
    """
    recorded_packages: ClassVar[tuple[str, ...]] = ()
    """The libraries whose versions an attempt records, beside torch, numpy and a few others."""
    saves_own_files: ClassVar[bool] = False
    """Whether a change to a task's files counts as progress, when the task hits its time limit."""
    runs_program: ClassVar[bool] = False
    """Whether a task is another program, which gets its values as text and keeps its own output."""
    chooses_device: ClassVar[bool] = False
    """Whether the tasks compute with torch, on the device that their `device` parameter gives."""

    stored_params: StoredParams = tuple
    """Set while a spec is read, so that `pin` can keep a value that it has chosen before."""

    # Running

    @abstractmethod
    def run(self, params: P, workspace: Workspace) -> Outcome:
        """Train and score one task."""

    def score(self, params: P, workspace: Workspace) -> Outcome:
        """Score a finished task again. Override this to score saved weights without training."""
        return self.run(params, workspace)

    @property
    def can_score_again(self) -> bool:
        """Whether the study can score a finished task again without training it again."""
        return type(self).score is not TaskRunner.score

    def rehearsal(self, params: P, workspace: Workspace) -> Rehearsal:
        """Return the short test that `lengen doctor` runs in place of this task."""
        return Rehearsal()

    def with_less_gpu_memory(self, params: P) -> P | None:
        """Return parameters for the same task that need about half the GPU memory, or None."""
        return None

    # Before a task is submitted

    def pin(self, params: P) -> P:
        """Return the parameters with the hashes of their input files added, or raise SourceError.

        This method is called whenever a spec is read, even in a dry run, so it must not
        download anything large.
        """
        return params

    def check_tasks(self, tasks: Sequence[P]) -> None:
        """Check all the tasks of a spec together, once each is valid. Warn, or raise InputError."""

    def prepare(self, tasks: Iterable[P], inputs: Path) -> Mapping[str, bytes]:
        """Fetch and check the tasks' input data before submitting, since nodes may be offline.

        Returns the files to add to the folder `inputs`, by name, or raises an InputError.
        """
        return {}

    def is_shared_work(self, name: str) -> bool:
        """Return whether tasks have computed this file of `inputs`, so that it is no input."""
        return False

    def start_conflicts(self, params: P, previous: P | None) -> Iterable[Conflict]:
        """Yield the reasons why a task cannot start.

        `previous` holds the parameters of the stage that the task builds on, or is None.
        """
        return ()

    # Stages

    def first_stage_only(self) -> Collection[str]:
        """Return the parameters that a later stage does not inherit from the stage before it."""
        return ()

    def inheriting(self, ancestors: Sequence[P], params: P) -> P:
        """Return a task's parameters, adding values that depend on all the earlier stages.

        `ancestors` holds the parameters of the earlier stages, the latest first. The added values
        must not change the task's identity.
        """
        return params

    def following(self, previous: P, params: P) -> P:
        """Return a task's parameters, adding values that depend on the previous stage.

        `previous` holds the parameters of the previous stage. This method is called after
        `inheriting`, and before `pin`.
        """
        return params

    # Estimates

    def cost(self, params: P, *, training: bool, on_gpu: bool) -> float | None:
        """Estimate a task's seconds on one core or GPU: for `run` if `training`, else for `score`.

        The estimate is later scaled to match finished tasks, so the ratios between tasks matter
        most. Short tasks share a job. If the estimate is None, the task is assumed to be long, and
        gets a job of its own.
        """
        return None

    def disk_bytes(self, params: P) -> int:
        """Estimate the size of what `run` leaves in the task's folder."""
        return 0

    def task_cost(self, params: P, *, on_gpu: bool) -> TaskCost:
        """Return a task's estimated time and disk space, with default values where unknown."""
        seconds = self.cost(params, training=True, on_gpu=on_gpu)
        scoring = self.cost(params, training=False, on_gpu=on_gpu)
        size = self.disk_bytes(params)
        return TaskCost(
            seconds=UNKNOWN_SECONDS if seconds is None else seconds,
            scoring_seconds=UNKNOWN_SECONDS if scoring is None else scoring,
            knows_seconds=seconds is not None,
            checkpoint_bytes=size or 1,
            knows_bytes=size > 0,
        )

    def cost_groups(self, params: P) -> Sequence[Hashable]:
        """Return a key for each group of similar tasks that this task belongs to.

        The group of the most similar tasks comes first. The task's time estimate is scaled to match
        the first group in which some task has finished.
        """
        return ["every task"]

    # Checkpoints

    def folder(self, params: P) -> PurePosixPath:
        """Return the parent directory of the task's folder, relative to the sweep's folder."""
        return PurePosixPath()

    def writes_checkpoint(self, params: P, name: str) -> bool:
        """Return whether this task, run to its end, writes a checkpoint with this file name."""
        return self.names is not None and self.names.is_written_by(params, name)

    def read_checkpoint_name(self, name: str) -> dict[str, Any] | None:
        """Return the parameters that a checkpoint's file name encodes, or None if it has none."""
        return self.names.read(name) if self.names else None

    def saves_weights(self, params: P) -> bool:
        """Return False if the task's checkpoint has no weights, so that `clean` should leave it."""
        return True

    def adds_to_parents_weights(self, params: P) -> bool:
        """Return whether a stage's checkpoint can be loaded only together with its parent's."""
        return False

    def load_model(self, checkpoint: Path) -> Any:
        """Return the model in a checkpoint, for `lengen_hpc.load`."""
        raise InputError("this study has no model to load")

    def predict(self, checkpoint: Path, questions: Iterable[str]) -> Iterator[Prediction]:
        """Yield the model's answer to each line that a person types, for `lengen predict`."""
        raise InputError("this study does not support predict")

    def adopt(self, checkpoint: Path) -> Adopted:
        """Read another program's checkpoint for `lengen import`, or raise a LengenError."""
        raise InputError("this study cannot import checkpoints")
