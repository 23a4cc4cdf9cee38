"""The study interface: all that the orchestrator knows of the science."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from pydantic import BaseModel

from lengen_hpc.errors import InputError
from lengen_hpc.sweep.checkpoint_names import NameGrammar
from lengen_hpc.sweep.params import Params

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from lengen_hpc.report.runs import Runs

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
    """A run that another program has trained."""

    params: dict[str, Any]
    inputs: dict[str, bytes]
    """What its task needs in the sweep's inputs, by file name."""


class Prediction(NamedTuple):
    written: str
    expected: str


class Workspace(Protocol):
    """What a running task may use."""

    @property
    def folder(self) -> Path:
        """The task's own folder, which exists."""

    @property
    def inputs(self) -> Path:
        """The sweep's folder of what `Study.prepare` gave. Tasks may keep shared work there too."""

    def restore(self) -> bytes | None:
        """Call before the first step: what `state` gave at the last save, if there was one."""

    def progress(self, step: int, steps: int, state: Callable[[], bytes] | None = None) -> None:
        """Call last in every step. It is cheap, and raises when the worker has to stop.

        `state` is called now and then, and before stopping. Without it, a task that is interrupted
        starts again.
        """

    def log(self, step: int, row: Mapping[str, Any]) -> None:
        """Add a row to `metrics.jsonl`. It replaces what an earlier attempt logged for the step."""


class Study(ABC, Generic[P]):
    """One kind of experiment.

    The login node imports a study's module, so torch, pandas and seaborn are imported inside the
    methods that need them.
    """

    params_class: type[P]
    names: NameGrammar | None = None
    """How its checkpoints are named, which lets `decode` read them."""
    search_defaults: ClassVar[Mapping[str, str]] = {}
    """The `axis` and `metric` of a spec's search. A study that has them also takes --threshold."""
    replicates: ClassVar[tuple[str, ...]] = ()
    """Parameters that, like seeds, tell apart the runs of one configuration."""
    preloaded_modules: ClassVar[tuple[str, ...]] = ()
    """Slow imports, such as torch, that a job does once before it forks a process for each task.

    Importing them must neither start a thread nor use CUDA.
    """

    @abstractmethod
    def run(self, params: P, workspace: Workspace) -> Outcome:
        """Train and score one task."""

    def score(self, params: P, workspace: Workspace) -> Outcome:
        """Score a finished task again. A study that keeps its weights should not train here."""
        return self.run(params, workspace)

    def pin(self, params: P) -> P:
        """The task with its inputs' hashes filled in, or a SourceError.

        This is called as a spec is read, for a dry run too, so it must not use the network.
        """
        return params

    def prepare(self, tasks: Iterable[P], inputs: Path) -> Mapping[str, bytes]:
        """Fetch and check what these unfinished tasks need, before any is sent: nodes are offline.

        Returns the files to add to the folder `inputs`, by name, or raises an InputError.
        """
        return {}

    def cost(self, params: P, *, training: bool, on_gpu: bool) -> float:
        """Seconds on one core or GPU for `run`, or for `score` if not `training`.

        Finished tasks correct it, so it matters most that it ranks tasks rightly. Short tasks share
        a job; by default a task is taken to be long, and gets its own.
        """
        return 3600.0

    def disk_bytes(self, params: P) -> int:
        """What `run` leaves in the task's folder. Finished tasks correct this too."""
        return 0

    def with_less_gpu_memory(self, params: P) -> P | None:
        """The same task, run so that it needs about half the GPU memory, if it can be."""
        return None

    def folder(self, params: P) -> PurePosixPath:
        """Where the task's own folder goes within the sweep's."""
        return PurePosixPath()

    def writes_checkpoint(self, params: P, name: str) -> bool:
        """Whether this task, run to its end, gives a checkpoint with this file name."""
        return self.names is not None and self.names.is_written_by(params, name)

    def read_checkpoint_name(self, name: str) -> dict[str, Any] | None:
        """What a checkpoint's file name says, if it is one of this study's."""
        return self.names.read(name) if self.names else None

    def load_model(self, checkpoint: Path) -> Any:
        """For `lengen_hpc.load`."""
        raise InputError("this study has no model to load")

    def predict(self, checkpoint: Path, questions: Iterable[str]) -> Iterator[Prediction]:
        """For `lengen predict`: an answer to each line that a person types."""
        raise InputError("this study has no way to ask its models questions")

    def adopt(self, checkpoint: Path) -> Adopted:
        """For `lengen import`. A LengenError says why this file cannot be."""
        raise InputError("this study imports no checkpoints")

    def score_caveats(self, params: P) -> Iterable[str]:
        """What a reader of this task's scores should know, as lines for `notes.txt`."""
        return ()

    def tables(self, runs: Runs) -> dict[str, DataFrame] | None:
        """Tables by file stem. None asks for a summary of every metric over seeds."""
        return None

    def figures(self, runs: Runs) -> Iterable[tuple[str, Figure]] | None:
        """Figures with their file stems; None asks for one of that summary.

        A generator draws them in the paper style.
        """
        return None

    def findings(self, runs: Runs) -> Iterable[Finding] | None:
        """For `report.html`; None asks for the range of each metric."""
        return None

    def report(self, runs: Runs) -> str | None:
        """The text of `report.md`, if the study writes one."""
        return None
