"""The files in a task's folder: its result, its attempts and its resume checkpoints.

An attempt is one run of a task in one job. A task that is interrupted or retried has several.
"""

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
from lengen_hpc.store.allocation import Allocation
from lengen_hpc.store.files import Record, names_in, now, numbers_in, write_bytes
from lengen_hpc.store.formats import FORMAT
from lengen_hpc.store.git_state import GitState
from lengen_hpc.store.upgrade import records as upgrade
from lengen_hpc.sweep.command import Spelling
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.scores import BY_LENGTH, own_scores

RESULT = "result.json"
METRICS = "metrics.jsonl"
LOG = "log.txt"
ATTEMPTS = "attempts"
RECORDS = (ATTEMPTS, LOG, METRICS, RESULT)
"""The files and folders that we write into every task's folder."""
PROGRAM_FOLDER = "output"
"""The folder that a command's program gets as `{dir}`."""
COPY = ".copy"
"""The task's copy of the project, during an attempt. It is hidden so that `**` globs skip it."""
PREVIOUS = ".previous"
"""The folder that holds a stage's copy of its parent's folder."""
FILES = "files"
"""The folder that collects the files that the task has written into its copy of the project."""
CHANGED_FILES = ".changed-files"
NO_NUMBER = "Returned no number, so the tables have no score (see `details` in result.json)"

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


def _is_none(value: object) -> bool:
    return value is None


class Result(Record):
    """The part of result.json that tables need. A task is done once that file exists."""

    format: int = FORMAT
    task: str
    metrics: dict[str, float | int | None]
    diverged: bool = False
    evaluation: dict[str, Any]
    """The evaluation settings that the task was scored with."""
    submission: int
    seconds: float
    """The total time of the attempts that produced the result. Rescoring does not change this."""
    steps: int | None = Field(default=None, exclude_if=_is_none)
    step_seconds: float | None = Field(default=None, exclude_if=_is_none)
    """The mean time of a step, including any scoring between steps, if the task reported steps."""
    hardware: str | None = None
    """The hardware of the attempts that produced the result, if all had the same."""
    allocation: Allocation | None = None
    """The GPUs or cores that the task held, if all its attempts had the same hardware."""
    disk_bytes: int | None = None
    """The size of the task's folder at the end, without resume checkpoints."""
    code: list[str] = Field(default_factory=list)
    """The snapshot versions that trained or scored the task, oldest first."""
    git: GitState | None = Field(default=None, exclude_if=_is_none)
    """The commit that trained the task, if the project is a git repository."""
    dependencies: str | None = Field(default=None, exclude_if=_is_none)
    """The name of the stored list of the user's files that the result depends on."""
    own_source: str | None = Field(default=None, exclude_if=_is_none)
    """The name of the stored list of the `lengen_hpc` files that the result depends on."""
    spelling: Spelling | None = Field(default=None, exclude_if=_is_none)
    """For a command, the parameter values as the text that the program received."""
    began: str = ""
    """When the first attempt started. This distinguishes the run from a later redo of the task."""
    parent_run: str | None = Field(default=None, exclude_if=_is_none)
    """For a stage, the `run_id` of the parent's result that the stage built on."""
    log_evaluation: dict[str, Any] | None = Field(default=None, exclude_if=_is_none)
    """The evaluation settings of `metrics.jsonl`, if the task was later rescored with others."""

    @classmethod
    def from_format_1(cls, stored: dict[str, Any], path: Path) -> dict[str, Any]:
        return upgrade.result(stored)

    @property
    def run_id(self) -> str:
        return self.began

    @property
    def logged_with(self) -> dict[str, Any]:
        """The evaluation settings that were in force when the task wrote `metrics.jsonl`."""
        return self.log_evaluation or self.evaluation

    def is_current(self, params: Params) -> bool:
        """Return whether this result was scored with the task's current evaluation settings."""
        wanted = params.evaluation()
        if wanted == self.evaluation:
            return True
        # If the study has gained a setting since, the result counts as scored with its default.
        fields = type(params).model_fields
        return all(self.evaluation.get(key, fields[key].default) == wanted[key] for key in wanted)


class FullResult(Result):
    """All of a task's result.json, including the parameters and details that tables do not need."""

    params: dict[str, Any]
    details: dict[str, Any]


class ResultFile(NamedTuple):
    """The outcome of reading a task's result.json: the result, or why the file is unreadable.

    A task whose file is damaged counts as unfinished.
    """

    result: Result | None
    damage: str | None = None
    """An error message that names the file, if the file exists but cannot be read."""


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
    """Return whether a finished task reported no numeric metric and no score at any length."""
    if not result or result.diverged or set(result.metrics.values()) - {None}:
        return False
    with suppress(DamagedFileError, ValueError):
        if full_result := FullResult.read(sweep_folder / task_folder / RESULT):
            scores = own_scores(full_result.details.get(BY_LENGTH, {}))
            return all(score.value is None for score in scores)
    return True


class Attempt(Record):
    """The record of one run of a task in one job. The file is rewritten as the task progresses."""

    format: int = FORMAT
    number: int
    submission: int
    job: str
    host: str
    """The host's name, which on SLURM is the node's."""
    code: str
    packages: dict[str, str] = Field(default_factory=dict)
    hardware: str | None = None
    """The hardware that the attempt ran on, as in `Result.hardware`."""
    allocation: Allocation | None = None
    device: str | None = None
    processor: str | None = Field(default=None, exclude_if=_is_none)
    """The CPU's model, on which the rounding of a result can depend."""
    git: GitState | None = Field(default=None, exclude_if=_is_none)
    own_source: str | None = Field(default=None, exclude_if=_is_none)
    """As in `Result.own_source`."""
    spelling: Spelling | None = Field(default=None, exclude_if=_is_none)
    """As in `Result.spelling`."""
    parent_run: str | None = Field(default=None, exclude_if=_is_none)
    """As in `Result.parent_run`."""
    started: datetime = Field(default_factory=now)
    updated: datetime = Field(default_factory=now)

    first_step: int = 0
    """The step of the checkpoint that the attempt resumed from."""
    saved_step: int = 0
    step: int = 0
    steps: int = 0
    steps_per_second: float | None = None

    ending: Literal["done", "interrupted", "failed"] | None = None
    """None while the attempt runs, or if its whole job was killed."""
    fault: Fault | None = None
    error: Annotated[str, AfterValidator(printable)] | None = None
    error_key: str | None = None
    """A hash that is equal for exceptions with the same type and traceback."""

    changed_files: bool = Field(default=False, exclude=True)
    """Whether the task changed its own files. The supervisor records this with an empty file."""

    @classmethod
    def from_format_1(cls, stored: dict[str, Any], path: Path) -> dict[str, Any]:
        return upgrade.attempt(stored, path)

    @property
    def was_useful(self) -> bool:
        """Whether the attempt left lasting work: a newer checkpoint, changed files or a result."""
        return self.saved_step > self.first_step or self.changed_files or self.ending == "done"

    @property
    def seconds(self) -> float:
        return (self.updated - self.started).total_seconds()

    def save(self, task_folder: Path) -> None:
        self.updated = now()
        self.write(task_folder / ATTEMPTS / f"{self.number:04d}.json")


def max_saved_step(attempts: Iterable[Attempt]) -> int:
    """Return the highest step at which any of the attempts saved a checkpoint, or 0."""
    return max((attempt.saved_step for attempt in attempts), default=0)


def attempts_since_exception(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Return a task's attempts since its last exception.

    An attempt that saved no work is left out, unless it is the newest attempt.
    """
    start = 0
    for index, attempt in enumerate(attempts):
        if attempt.fault == "exception":
            start = index + 1
    return [
        attempt for attempt in attempts[start:] if attempt.was_useful or attempt is attempts[-1]
    ]


def first_useful_attempt(attempts: Sequence[Attempt]) -> Attempt:
    """Return the first attempt that saved work, such as a checkpoint, or else the last attempt."""
    return next((attempt for attempt in attempts if attempt.was_useful), attempts[-1])


def next_attempt_number(task_folder: Path) -> int:
    return max(numbers_in(task_folder / ATTEMPTS), default=0) + 1


def read_attempts(task_folder: Path) -> list[Attempt]:
    """Read the records of a task's attempts, oldest first. Damaged records are skipped."""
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
    """A checkpoint to resume from. The file's name contains the step and a checksum."""

    step: int
    content: bytes


def saved_states(task_folder: Path) -> list[tuple[int, Path]]:
    """Return the step and path of each resume checkpoint, newest first."""
    matches = (re.fullmatch(RESUME_NAME, name) for name in names_in(task_folder))
    states = [(int(match[1]), task_folder / match[0]) for match in matches if match]
    return sorted(states, reverse=True)


def save_state(task_folder: Path, state: SavedState) -> None:
    write_bytes(task_folder / _name(state), state.content)
    remove_states(task_folder, keep=CHECKPOINTS_KEPT)


def load_state(task_folder: Path) -> SavedState | None:
    """Load the newest intact resume checkpoint, and delete any newer ones that are damaged."""
    for step, path in saved_states(task_folder):
        state = SavedState(step, path.read_bytes())
        if path.name == _name(state):
            return state
        warn(f"{path} is damaged. Resuming from the previous checkpoint, or else from the start.")
        path.unlink()
    return None


def remove_states(task_folder: Path, keep: int = 0) -> None:
    for _, path in saved_states(task_folder)[keep:]:
        path.unlink(missing_ok=True)


def disk_bytes(task_folder: Path) -> int | None:
    """Return the size of a task's folder, without resume checkpoints and temporary copies."""
    temporary = {
        task_folder / COPY,
        task_folder / PREVIOUS,
        *(path for _, path in saved_states(task_folder)),
    }
    # The task's subprocesses may still be moving files, and that error must not lose the result.
    with suppress(OSError):
        lasting = set(task_folder.iterdir()) - temporary
        paths = (path for top in lasting for path in (top, *top.rglob("*")))
        return sum(path.stat().st_size for path in paths if path.is_file())
    return None


def _name(state: SavedState) -> str:
    return f"resume_{state.step:07d}_{zlib.crc32(state.content):08x}.pt"
