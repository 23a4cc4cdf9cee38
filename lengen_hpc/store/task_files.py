"""The files in a task's folder: its result, its attempts and its resume checkpoints."""

import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from lengen_hpc.errors import DamagedFileError, warn
from lengen_hpc.formatting import printable
from lengen_hpc.store.files import Record, names_in, now, numbers_in, write_bytes
from lengen_hpc.sweep.params import Params

RESULT = "result.json"
METRICS = "metrics.jsonl"
LOG = "log.txt"
NO_NUMBER = "Returned no number, so no table has a score (result.json has the rest, as `details`)"

ATTEMPTS = "attempts"

Fault = Literal[
    "exception", "killed", "out of memory", "out of GPU memory", "broken GPU", "disk full"
]
"""What a worker can itself see go wrong."""

# The older one stands in if the newer turns out damaged.
KEPT = 2


class Result(Record):
    """A task is done when this exists. It leaves out what is large, and not in the tables."""

    task: str
    metrics: dict[str, float | int | None]
    diverged: bool = False
    evaluation: dict[str, Any]
    """The settings that it was scored with."""
    submission: int
    seconds: float
    """How long the attempts that made it took; scoring it again leaves this as it was."""
    hardware: str | None = None
    """What they were given, if all had the same. Only seconds on equal hardware are compared."""
    disk_bytes: int | None = None
    """Of its folder when it ended, without the resume checkpoints."""
    code: list[str] = Field(default_factory=list)
    """The versions that trained or scored it, oldest first."""

    @property
    def has_no_number(self) -> bool:
        return not self.diverged and all(value is None for value in self.metrics.values())

    def is_current(self, params: Params) -> bool:
        """Whether the task's present evaluation settings would give these scores."""
        wanted = params.evaluation()
        if wanted == self.evaluation:
            return True
        # A setting that the result lacks came with a later release, whose default changes nothing.
        defaults = type(params).model_fields
        return all(self.evaluation.get(key, defaults[key].default) == wanted[key] for key in wanted)


class FullResult(Result):
    """All that the file holds."""

    params: dict[str, Any]
    details: dict[str, Any]


def read_result(*folder: Path | str) -> Result | None:
    """The task's folder may come in parts: joining Paths takes longer than reading the file."""
    return Result.read("/".join([*map(str, folder), RESULT]))


class Attempt(Record):
    number: int
    submission: int
    job: str
    host: str
    """On SLURM, the node's name."""
    code: str
    packages: dict[str, str] = Field(default_factory=dict)
    hardware: str | None = None
    """What it was given, as in its result."""
    device: str | None = None
    started: datetime = Field(default_factory=now)
    updated: datetime = Field(default_factory=now)

    first_step: int = 0
    """Of the checkpoint that it went on from."""
    saved_step: int = 0
    step: int = 0
    steps: int = 0
    steps_per_second: float | None = None

    ending: Literal["done", "interrupted", "failed"] | None = None
    """None while it runs, or if its whole job was killed."""
    fault: Fault | None = None
    error: Annotated[str, AfterValidator(printable)] | None = None
    error_key: str | None = None
    """Equal for exceptions of one type that came by the same calls."""

    @property
    def was_useful(self) -> bool:
        """Whether any of its work was kept."""
        return self.saved_step > self.first_step or self.ending == "done"

    @property
    def seconds(self) -> float:
        return (self.updated - self.started).total_seconds()

    def save(self, task_folder: Path) -> None:
        self.updated = now()
        self.write(task_folder / ATTEMPTS / f"{self.number:04d}.json")


def furthest_save(attempts: Iterable[Attempt]) -> int:
    """Progress means passing this: a task that saves the same steps over and over makes none."""
    return max((attempt.saved_step for attempt in attempts), default=0)


def next_attempt_number(task_folder: Path) -> int:
    return max(numbers_in(task_folder / ATTEMPTS), default=0) + 1


def read_attempts(task_folder: Path) -> list[Attempt]:
    """Oldest first. Nothing finished rests on them, so a damaged one is passed over."""
    attempts = []
    for number in numbers_in(task_folder / ATTEMPTS):
        with suppress(DamagedFileError):
            attempts.append(Attempt.read(task_folder / ATTEMPTS / f"{number:04d}.json"))
    return [attempt for attempt in attempts if attempt]


class SavedState(NamedTuple):
    step: int
    content: bytes


def saved_states(task_folder: Path) -> list[tuple[int, Path]]:
    """Each with its step, newest first."""
    matches = (re.fullmatch(r"resume_(\d+)_\w+\.pt", name) for name in names_in(task_folder))
    found = [(int(match[1]), task_folder / match[0]) for match in matches if match]
    return sorted(found, reverse=True)


def save_state(task_folder: Path, state: SavedState) -> None:
    write_bytes(task_folder / _name(state), state.content)
    remove_states(task_folder, keep=KEPT)


def load_state(task_folder: Path) -> SavedState | None:
    """The newest that is whole."""
    for step, path in saved_states(task_folder):
        state = SavedState(step, path.read_bytes())
        if path.name == _name(state):
            return state
        warn(f"{path} is damaged; going back to the checkpoint before it, or to the start")
        path.unlink()
    return None


def remove_states(task_folder: Path, keep: int = 0) -> None:
    for _, path in saved_states(task_folder)[keep:]:
        path.unlink(missing_ok=True)


def _name(state: SavedState) -> str:
    return f"resume_{state.step:07d}_{zlib.crc32(state.content):08x}.pt"
