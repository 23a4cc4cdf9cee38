"""The study interface: all that the orchestrator knows of the science."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from pydantic import BaseModel

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.sweep.params import Params

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

BUILT_IN_PACKAGE = "lengen_hpc.studies"

P = TypeVar("P", bound=Params)


class Outcome(BaseModel):
    """What a study reports of one finished task."""

    metrics: dict[str, float | None]
    """One column each in `runs.csv`."""
    details: dict[str, Any] = {}
    """Whatever else `result.json` should keep."""
    diverged: bool = False


class Workspace(Protocol):
    """What a running task may use."""

    @property
    def folder(self) -> Path:
        """The task's own folder, which exists."""

    def restore(self) -> bytes | None:
        """Call before the first step: what `state` gave at the last save, if there was one."""

    def progress(self, step: int, steps: int, state: Callable[[], bytes] | None = None) -> None:
        """Call last in every step. It is cheap, and raises when the worker has to stop.

        `state` is called now and then, and before stopping. Without it, a task that is interrupted
        starts again.
        """

    def log(self, step: int, row: Mapping[str, Any]) -> None:
        """Add a row to `metrics.jsonl`. Rows past a restored step are dropped, so none repeats."""


class Study(ABC, Generic[P]):
    """One kind of experiment.

    The login node imports a study's module, so torch, pandas and seaborn are imported inside the
    methods that need them.
    """

    params_class: type[P]

    @abstractmethod
    def run(self, params: P, workspace: Workspace) -> Outcome:
        """Train and score one task."""

    def score(self, params: P, workspace: Workspace) -> Outcome:
        """Score a finished task again. A study that keeps its weights should not train here."""
        return self.run(params, workspace)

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
        return False

    def read_checkpoint_name(self, name: str) -> dict[str, Any] | None:
        """What a checkpoint's file name says, if it is one of this study's."""
        return None

    def tables(self, runs: DataFrame, varying: Sequence[str]) -> dict[str, DataFrame]:
        """Tables by file stem. `varying` names the parameters in which the sweep's tasks differ."""
        return {}

    def figures(self, runs: DataFrame, varying: Sequence[str]) -> Iterable[tuple[str, Figure]]:
        """Figures with their file stems. A generator draws them in the paper style."""
        return ()


def built_in_studies() -> list[str]:
    package = importlib.import_module(BUILT_IN_PACKAGE)
    return [module.name for module in pkgutil.iter_modules(package.__path__)]


def load_study(name: str) -> Study[Any]:
    """A built-in study by its name, or any other as `module:Class`."""
    module, colon, attribute = name.partition(":")
    if not colon:
        if name not in built_in_studies():
            raise InputError(f'there is no study "{name}"; {suggestion(name, built_in_studies())}')
        module, attribute = f"{BUILT_IN_PACKAGE}.{name}.study", "STUDY"
    elif str(Path.cwd()) not in sys.path:
        # As under `python -m`; the `lengen` script leaves the current folder out.
        sys.path.append(str(Path.cwd()))
    try:
        found = getattr(importlib.import_module(module), attribute)
        study = found() if isinstance(found, type) and issubclass(found, Study) else None
    except Exception as error:
        raise InputError(f'cannot load the study "{name}": {error!r}') from error
    if study is None:
        raise InputError(f'"{name}" is not a subclass of {__name__}.Study')
    return study
