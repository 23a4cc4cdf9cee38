"""The study interface: all that the orchestrator knows of the science."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from pydantic import BaseModel

from lengen_hpc.errors import InputError, warn
from lengen_hpc.sweep.checkpoint_names import NameGrammar
from lengen_hpc.sweep.costs import UNKNOWN_SECONDS, TaskCost
from lengen_hpc.sweep.metrics import LengthAxis, Metric
from lengen_hpc.sweep.params import Conflict, Params
from lengen_hpc.sweep.rehearsal import Rehearsal
from lengen_hpc.sweep.scores import BY_LENGTH, Score, own_scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

P = TypeVar("P", bound=Params)


class Outcome(BaseModel):
    """What a study reports of one finished task."""

    metrics: dict[str, float | int | None]
    """One column each in `runs.csv`."""
    details: dict[str, Any] = {}
    """Whatever else `result.json` should keep."""
    diverged: bool = False


class Finding(NamedTuple):
    """A sentence or two that follow from a sweep's numbers."""

    text: str
    command: str | None = None
    """What to type to act on it."""


class Adopted(NamedTuple):
    """A run that another program has trained, as `lengen import` takes it in."""

    params: dict[str, Any]
    inputs: dict[str, bytes]
    """What its task needs in the sweep's inputs, by file name."""


class Prediction(NamedTuple):
    """A model's answer to a question, and the right answer."""

    written: str
    expected: str | None
    """None if the study cannot work it out."""

    @property
    def is_right(self) -> bool | None:
        return None if self.expected is None else self.written == self.expected


class Refused(Prediction):
    """An answer that the problem's `check` refuses, whether or not a right one is known."""

    @property
    def is_right(self) -> bool:
        return False


class Workspace(Protocol):
    """What a running task may use."""

    @property
    def folder(self) -> Path:
        """The task's own folder, which exists."""

    @property
    def inputs(self) -> Path:
        """The sweep's folder of what `Study.prepare` gave. Tasks may keep shared work there too."""

    @property
    def stage(self) -> int:
        """The task's stage, which is 0 for the grid itself."""

    @property
    def previous(self) -> Path | None:
        """A copy of the folder of the task that this stage builds on, or None at stage 0."""

    def restore(self) -> bytes | None:
        """Return the state that an earlier attempt saved, if any. Call it before the first step."""

    def progress(self, step: int, steps: int, state: Callable[[], bytes] | None = None) -> None:
        """Report that a step has ended. This is cheap, and raises when the worker has to stop.

        The bytes from `state` are saved now and then, and before stopping. Without it, a task that
        is interrupted starts again.
        """

    def log(self, step: int, row: Mapping[str, Any]) -> None:
        """Add a row to `metrics.jsonl`. It replaces what an earlier attempt logged for the step."""


class FinishedRuns(Protocol):
    """What a study's tables and figures are made from. `report.runs.Runs` documents it."""

    @property
    def table(self) -> DataFrame: ...

    @property
    def by_length(self) -> DataFrame: ...

    @property
    def metrics(self) -> list[str]: ...

    @property
    def varying(self) -> list[str]: ...

    @property
    def settings(self) -> list[str]: ...

    @property
    def distinguishing(self) -> list[str]: ...

    @property
    def details(self) -> list[dict[str, Any]]: ...

    @property
    def threshold(self) -> float: ...

    def log(self, run: int) -> DataFrame: ...


class Report(Protocol):
    """The tables, findings and figures of some runs, which share most of their work."""

    @property
    def runs(self) -> FinishedRuns: ...

    def tables(self) -> dict[str, DataFrame]: ...

    def findings(self) -> Iterable[Finding]: ...

    def readable_figures(self) -> Iterable[tuple[str, Figure]]: ...

    def markdown(self) -> str | None: ...


class Study(ABC, Generic[P]):
    """One kind of experiment.

    The login node imports a study's module, so torch, pandas and seaborn are imported inside the
    methods that need them.
    """

    params_class: type[P]
    names: NameGrammar | None = None
    """How its checkpoints are named, which lets `decode` read them."""
    search_defaults: ClassVar[Mapping[str, str]] = {}
    """The default `axis` and `metric` of a search."""
    parameter_labels: ClassVar[Mapping[str, str]] = {}
    """What tables and figures call its parameters, as within a sentence."""
    replicates: ClassVar[tuple[str, ...]] = ()
    """Parameters that, like seeds, tell apart the runs of one configuration."""
    preloaded_modules: ClassVar[tuple[str, ...]] = ()
    """Slow imports, such as torch, that a job does once before it forks a process for each task.

    Importing them must neither start a thread nor use CUDA.
    """

    saves_own_files: ClassVar[bool] = False
    """Whether a change to the files in its task's folder counts as progress before a time limit."""
    runs_program: ClassVar[bool] = False
    """Whether a task is another program, which gets its values as text and keeps its own output."""
    chooses_device: ClassVar[bool] = False
    """Whether its tasks compute with torch, on the device that their `device` parameter gives."""
    length_axis: LengthAxis = LengthAxis()

    _last_report: Report | None = None

    @abstractmethod
    def run(self, params: P, workspace: Workspace) -> Outcome:
        """Train and score one task."""

    def score(self, params: P, workspace: Workspace) -> Outcome:
        """Score a finished task again. A study that keeps its weights should not train here."""
        return self.run(params, workspace)

    def rehearsal(self, params: P, workspace: Workspace) -> Rehearsal:
        """Return what `doctor` runs in place of this task."""
        return Rehearsal()

    def pin(self, params: P) -> P:
        """Return the parameters with their inputs' hashes filled in, or raise a SourceError.

        This is called as a spec is read, for a dry run too, so it must not use the network.
        """
        return params

    def first_stage_only(self) -> Collection[str]:
        """Return the parameters whose values a stage does not take from the one before."""
        return ()

    def following(self, previous: P, params: P) -> P:
        """Fill in what follows from the task of the stage before. `pin` is called afterwards."""
        return params

    def inheriting(self, ancestors: Sequence[P], params: P) -> P:
        """Fill in what follows from all earlier stages, the nearest first, before `following`.

        This is called for a stored task too, whose identity it must leave as it is.
        """
        return params

    def start_conflicts(self, params: P, previous: P | None) -> Iterable[Conflict]:
        """Yield what keeps a pinned task from starting. `previous` is of the stage before."""
        return ()

    def prepare(self, tasks: Iterable[P], inputs: Path) -> Mapping[str, bytes]:
        """Fetch and check what these unfinished tasks need, since compute nodes may be offline.

        Returns the files to add to the folder `inputs`, by name, or raises an InputError.
        """
        return {}

    def cost(self, params: P, *, training: bool, on_gpu: bool) -> float | None:
        """Estimate the seconds on one core or GPU for `run`, or for `score` if not `training`.

        Finished tasks calibrate the estimate, so the ratios between tasks matter most. Short tasks
        share a job. With None, a task counts as long, and gets a job of its own.
        """
        return None

    def disk_bytes(self, params: P) -> int:
        """Estimate the size of what `run` leaves in the task's folder."""
        return 0

    def task_cost(self, params: P, *, on_gpu: bool) -> TaskCost:
        """Gather `cost` and `disk_bytes` in the form that measurements calibrate."""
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
        """Name the groups of tasks whose measurements say something of this one, closest first."""
        return ["every task"]

    def with_less_gpu_memory(self, params: P) -> P | None:
        """Return parameters for the same task that need about half the GPU memory, or None."""
        return None

    def folder(self, params: P) -> PurePosixPath:
        """Return the parent of the task's folder, relative to the sweep's folder."""
        return PurePosixPath()

    def writes_checkpoint(self, params: P, name: str) -> bool:
        """Whether this task, run to its end, gives a checkpoint with this file name."""
        return self.names is not None and self.names.is_written_by(params, name)

    def read_checkpoint_name(self, name: str) -> dict[str, Any] | None:
        """Return the values in a checkpoint's file name, or None if it is not this study's."""
        return self.names.read(name) if self.names else None

    def load_model(self, checkpoint: Path) -> Any:
        """Return the model in a checkpoint, for `lengen_hpc.load`."""
        raise InputError("this study has no model to load")

    def predict(self, checkpoint: Path, questions: Iterable[str]) -> Iterator[Prediction]:
        """Yield the model's answer to each line that a person types, for `lengen predict`."""
        raise InputError("this study does not support predict")

    def adopt(self, checkpoint: Path) -> Adopted:
        """Read another program's checkpoint for `lengen import`, or raise a LengenError."""
        raise InputError("this study cannot import checkpoints")

    def score_caveats(self, params: P) -> Iterable[str]:
        """Return warnings about this task's scores, as lines for `notes.txt`."""
        return ()

    def train_lengths(self, params: P) -> range | None:
        """Return the lengths that the task itself trains on, if it has any."""
        return None

    def seen_ranges(self, params: P) -> list[range]:
        """Return those, and then any longer ones that its starting weights were trained on."""
        return [lengths] if (lengths := self.train_lengths(params)) else []

    def longest_trained(self, params: P) -> int | None:
        return max((lengths[-1] for lengths in self.seen_ranges(params)), default=None)

    def origin_parameter(self, params: P) -> str | None:
        """Return the parameter that decides a run's first weights, if the study knows of one."""
        return None

    def params_of_test(self, params: P, test: str, details: Mapping[str, Any]) -> P:
        """Return the parameters that describe a further test, or a mixture's part."""
        return params

    def test_settings(self, params: P, metric: str) -> Mapping[str, object]:
        """Return the evaluation settings that change what a metric measures, beside its lengths."""
        return params.evaluation()

    def problem_settings(self, params: P) -> Mapping[str, object]:
        """Return the training parameters that also decide which samples are tested."""
        return {}

    def scores_by_length(
        self, params: P, metrics: Mapping[str, float | None], details: Mapping[str, Any]
    ) -> Iterable[Score]:
        """Return a finished task's scores at each length, from its `Outcome`'s two parts.

        By default those are in the details, as `{"by_length": {"em": {20: 1.0, 40: 0.3}}}`.
        """
        try:
            return list(own_scores(details.get(BY_LENGTH, {})))
        except ValueError as error:
            warn(
                f"Warning: a run's {BY_LENGTH} is left out of {BY_LENGTH}.csv, since {error}. It "
                'should be like {"em": {20: 1.0, 40: 0.3}}.'
            )
            return ()

    def declared_metrics(self, params: P) -> Iterable[Metric]:
        """Return what tables and figures should know of this task's metrics."""
        return ()

    def tuning_metric(self, params: P) -> str | None:
        """Return what `tune` chooses by if the spec does not say: nothing of the test lengths."""
        return next(
            (it.name for it in self.declared_metrics(params) if it.on_training_lengths), None
        )

    def withheld_metrics(self, metrics: Mapping[str, float | None]) -> Mapping[str, str]:
        """Return the metrics of a run that only the CSV files may show, each with a reason."""
        return {}

    def report_class(self) -> Callable[[Any], Report] | None:
        """Import and return the class that makes all of the following, if the study has one."""
        return None

    def tables(self, runs: FinishedRuns) -> dict[str, DataFrame] | None:
        """Return tables by file stem, or None for the default summary over seeds."""
        return report.tables() if (report := self._report_of(runs)) else None

    def figures(self, runs: FinishedRuns) -> Iterable[tuple[str, Figure]] | None:
        """Return figures with their file stems, or None for the default ones.

        Figures that a generator yields are drawn in the report's style.
        """
        return report.readable_figures() if (report := self._report_of(runs)) else None

    def findings(self, runs: FinishedRuns) -> Iterable[Finding] | None:
        """Return the findings for `report.html`, or None for the range of each metric."""
        return report.findings() if (report := self._report_of(runs)) else None

    def report(self, runs: FinishedRuns) -> str | None:
        """Return the text of `report.md`, if the study writes one."""
        return report.markdown() if (report := self._report_of(runs)) else None

    @property
    def can_score_again(self) -> bool:
        """Whether `score` does without training. Otherwise a new test setting means a new run."""
        return type(self).score is not Study.score

    def _report_of(self, runs: FinishedRuns) -> Report | None:
        if self._last_report is None or self._last_report.runs is not runs:
            make = self.report_class()
            self._last_report = make(runs) if make else None
        return self._last_report
