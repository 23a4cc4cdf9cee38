"""A task's attempts: a record each, which the worker rewrites as it goes."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.store.atomic import numbers_in
from lengen_hpc.store.records import Record, now
from lengen_hpc.wording import printable

ATTEMPTS = "attempts"

Fault = Literal[
    "exception", "killed", "out of memory", "out of GPU memory", "broken GPU", "disk full"
]
"""What a worker can itself see go wrong."""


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
