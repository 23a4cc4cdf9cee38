"""The files in a task's folder: its result, its attempts and its resume checkpoints."""

import re
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from lengen_hpc.errors import DamagedFileError, warn
from lengen_hpc.formatting import printable
from lengen_hpc.gpu.setup_faults import SetupFault
from lengen_hpc.store.files import Record, names_in, now, numbers_in, write_bytes
from lengen_hpc.store.formats import FORMAT
from lengen_hpc.store.upgrade import records as upgrade
from lengen_hpc.sweep.command import Spelling
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.scores import BY_LENGTH, own_scores

RESULT = "result.json"
METRICS = "metrics.jsonl"
LOG = "log.txt"
ATTEMPTS = "attempts"
RECORDS = (ATTEMPTS, LOG, METRICS, RESULT)
"""What we write into every task's folder."""
PROGRAM_FOLDER = "output"
"""A command's `{dir}`."""
COPY = ".copy"
"""The task's copy of the project, during an attempt. Hidden, so that `**` patterns pass it by."""
PREVIOUS = ".previous"
"""Holds a stage's copy of its parent's folder."""
FILES = "files"
"""What the task has written into that copy."""
CHANGED_FILES = ".changed-files"
NO_NUMBER = "Returned no number, so no table has a score (result.json has the rest, as `details`)"

Fault = Literal[
    "exception",
    "killed",
    "out of memory",
    "out of GPU memory",
    "broken GPU",
    "busy GPU",
    "disk full",
    "changed input",
    SetupFault,
]
"""The failures that a worker can detect by itself."""

RESUME_NAME = r"resume_(\d{7,})_[0-9a-f]{8}\.pt"
# The older checkpoint is the fallback if the newer one is damaged.
CHECKPOINTS_KEPT = 2


class Result(Record):
    """The part of result.json that tables need. A task is done once that file exists."""

    format: int = FORMAT
    task: str
    metrics: dict[str, float | int | None]
    diverged: bool = False
    evaluation: dict[str, Any]
    """The evaluation settings that it was scored with."""
    submission: int
    seconds: float
    """The total time of the attempts that produced it. Scoring again does not change this."""
    steps: int | None = Field(default=None, exclude_if=lambda it: it is None)
    step_seconds: float | None = Field(default=None, exclude_if=lambda it: it is None)
    """The mean time of its steps, with any scoring between them, if it has reported steps."""
    hardware: str | None = None
    """The hardware of those attempts, if all had the same."""
    disk_bytes: int | None = None
    """The size of the task's folder at the end, without resume checkpoints."""
    code: list[str] = Field(default_factory=list)
    """The snapshot versions that trained or scored it, oldest first."""
    dependencies: str | None = Field(default=None, exclude_if=lambda it: it is None)
    """The name of the list of the user's files that it depends on."""
    own_source: str | None = Field(default=None, exclude_if=lambda it: it is None)
    """The name of the list of the files of `lengen_hpc` that it depends on."""
    spelling: Spelling | None = Field(default=None, exclude_if=lambda it: it is None)
    """For a command, the values as its program got them."""
    began: str = ""
    """When its first attempt started, which tells this run of the task from a redone one."""
    parent_run: str | None = Field(default=None, exclude_if=lambda it: it is None)
    """For a stage, the `run_id` of the result that it built on."""
    log_evaluation: dict[str, Any] | None = Field(default=None, exclude_if=lambda it: it is None)
    """The evaluation settings of its `metrics.jsonl`, if it has since been scored with others."""

    @classmethod
    def from_format_1(cls, stored: dict[str, Any], path: Path) -> dict[str, Any]:
        return upgrade.result(stored)

    @property
    def run_id(self) -> str:
        return self.began

    @property
    def logged_with(self) -> dict[str, Any]:
        """The evaluation settings of the curves in its `metrics.jsonl`."""
        return self.log_evaluation or self.evaluation

    def is_current(self, params: Params) -> bool:
        """Return whether it was scored with the task's current evaluation settings."""
        wanted = params.evaluation()
        if wanted == self.evaluation:
            return True
        # A setting that the result lacks was added later, with a default that keeps the old
        # behaviour.
        defaults = type(params).model_fields
        return all(self.evaluation.get(key, defaults[key].default) == wanted[key] for key in wanted)


class FullResult(Result):
    """The whole of result.json."""

    params: dict[str, Any]
    details: dict[str, Any]


class ResultFile(NamedTuple):
    """What a task's result.json holds. A task whose file is damaged counts as unfinished."""

    result: Result | None
    damage: str | None = None
    """A message that names the file and its fault, if it exists and cannot be read."""


def read_result_file(*folder: Path | str) -> ResultFile:
    """Read a task's result.json. The folder may come in parts, since joining Paths is slow."""
    try:
        return ResultFile(Result.read("/".join([*map(str, folder), RESULT])))
    except DamagedFileError as error:
        return ResultFile(None, str(error))


def read_result(*folder: Path | str) -> Result | None:
    """Return a task's result, or None if its result.json is missing or damaged."""
    return read_result_file(*folder).result


def has_no_number(result: Result | None, sweep_folder: Path, task_folder: str) -> bool:
    """Return whether a finished task has neither a metric nor a score by length."""
    if not result or result.diverged or set(result.metrics.values()) - {None}:
        return False
    with suppress(DamagedFileError, ValueError):
        if whole := FullResult.read(sweep_folder / task_folder / RESULT):
            scores = own_scores(whole.details.get(BY_LENGTH, {}))
            return all(score.value is None for score in scores)
    return True


class Attempt(Record):
    """One run of a task in one job. It is rewritten as the task progresses."""

    format: int = FORMAT
    number: int
    submission: int
    job: str
    host: str
    """The host's name, which on SLURM is the node's."""
    code: str
    packages: dict[str, str] = Field(default_factory=dict)
    hardware: str | None = None
    """The hardware that it ran on, as in `Result.hardware`."""
    device: str | None = None
    own_source: str | None = Field(default=None, exclude_if=lambda it: it is None)
    """As in `Result.own_source`."""
    spelling: Spelling | None = Field(default=None, exclude_if=lambda it: it is None)
    """As in `Result.spelling`."""
    parent_run: str | None = Field(default=None, exclude_if=lambda it: it is None)
    """As in `Result.parent_run`."""
    started: datetime = Field(default_factory=now)
    updated: datetime = Field(default_factory=now)

    first_step: int = 0
    """The step of the checkpoint that it resumed from."""
    saved_step: int = 0
    step: int = 0
    steps: int = 0
    steps_per_second: float | None = None

    ending: Literal["done", "interrupted", "failed"] | None = None
    """None while it runs, or if its whole job was killed."""
    fault: Fault | None = None
    error: Annotated[str, AfterValidator(printable)] | None = None
    error_key: str | None = None
    """Equal for exceptions with the same type and traceback."""

    changed_files: bool = Field(default=False, exclude=True)
    """Whether it changed files of its own. The supervisor marks that with an empty file."""

    @classmethod
    def from_format_1(cls, stored: dict[str, Any], path: Path) -> dict[str, Any]:
        return upgrade.attempt(stored, path)

    @property
    def was_useful(self) -> bool:
        """Whether any of its work was kept."""
        return self.saved_step > self.first_step or self.changed_files or self.ending == "done"

    @property
    def seconds(self) -> float:
        return (self.updated - self.started).total_seconds()

    def save(self, task_folder: Path) -> None:
        self.updated = now()
        self.write(task_folder / ATTEMPTS / f"{self.number:04d}.json")


def max_saved_step(attempts: Iterable[Attempt]) -> int:
    """Return the furthest step that any attempt saved. Only passing it counts as progress."""
    return max((attempt.saved_step for attempt in attempts), default=0)


def since_last_fix(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Return the attempts after the last exception whose work may count."""
    start = max((n + 1 for n, it in enumerate(attempts) if it.fault == "exception"), default=0)
    return [each for each in attempts[start:] if each.was_useful or each is attempts[-1]]


def first_that_counts(attempts: Sequence[Attempt]) -> Attempt:
    """Return the attempt with which the task's present work began."""
    return next((each for each in attempts if each.was_useful), attempts[-1])


def next_attempt_number(task_folder: Path) -> int:
    return max(numbers_in(task_folder / ATTEMPTS), default=0) + 1


def read_attempts(task_folder: Path) -> list[Attempt]:
    """Read a task's attempts, oldest first. Damaged ones are skipped: no result needs them."""
    attempts, folder = [], task_folder / ATTEMPTS
    for number in numbers_in(folder):
        with suppress(DamagedFileError):
            if attempt := Attempt.read(folder / f"{number:04d}.json"):
                attempt.changed_files = (folder / f"{number:04d}{CHANGED_FILES}").exists()
                attempts.append(attempt)
    return attempts


def mark_changed_files(task_folder: Path, attempt: int) -> None:
    (task_folder / ATTEMPTS / f"{attempt:04d}{CHANGED_FILES}").touch()


class SavedState(NamedTuple):
    """A resume checkpoint. Its file name has its step and a checksum."""

    step: int
    content: bytes


def saved_states(task_folder: Path) -> list[tuple[int, Path]]:
    """Return the step and path of each resume checkpoint, newest first."""
    matches = (re.fullmatch(RESUME_NAME, name) for name in names_in(task_folder))
    found = [(int(match[1]), task_folder / match[0]) for match in matches if match]
    return sorted(found, reverse=True)


def save_state(task_folder: Path, state: SavedState) -> None:
    write_bytes(task_folder / _name(state), state.content)
    remove_states(task_folder, keep=CHECKPOINTS_KEPT)


def load_state(task_folder: Path) -> SavedState | None:
    """Load the newest intact resume checkpoint, deleting any damaged ones before it."""
    for step, path in saved_states(task_folder):
        state = SavedState(step, path.read_bytes())
        if path.name == _name(state):
            return state
        warn(f"{path} is damaged; using the previous checkpoint, or starting over")
        path.unlink()
    return None


def remove_states(task_folder: Path, keep: int = 0) -> None:
    for _, path in saved_states(task_folder)[keep:]:
        path.unlink(missing_ok=True)


def disk_bytes(task_folder: Path) -> int | None:
    """Return the size of a task's folder, without its resume checkpoints and its copies."""
    passing = {
        task_folder / COPY,
        task_folder / PREVIOUS,
        *(path for _, path in saved_states(task_folder)),
    }
    # The task's subprocesses may still be moving files, which must not cost the result.
    with suppress(OSError):
        paths = (
            it for top in set(task_folder.iterdir()) - passing for it in (top, *top.rglob("*"))
        )
        return sum(path.stat().st_size for path in paths if path.is_file())
    return None


def _name(state: SavedState) -> str:
    return f"resume_{state.step:07d}_{zlib.crc32(state.content):08x}.pt"
