"""The records of what tasks depended on, and of what the user chose to do about each edit."""

import hashlib
from contextlib import suppress
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import Field

from lengen_hpc.errors import DamagedFileError, warn
from lengen_hpc.formatting import first_few, number_list
from lengen_hpc.store.files import ConcurrentWriteError, PathRecord, claim, now, numbers_in
from lengen_hpc.store.folder import SweepFolder

CHOICE = "choice.json"

Dependencies = dict[str, str]
"""The fingerprint of each file that a task depends on, by its path from the working directory."""


class _DependencyList(PathRecord):
    files: Dependencies


def store_dependencies(folder: SweepFolder, dependencies: Dependencies) -> str:
    """Store the list under a name that it shares with all equal ones, and return that name."""
    record = _DependencyList(files=dict(sorted(dependencies.items())))
    name = f"d{hashlib.sha256(record.encode()).hexdigest()[:16]}"
    if not (path := folder.dependencies / f"{name}.json").exists():
        record.write(path)
    return name


def read_dependencies(folder: SweepFolder, name: str) -> Dependencies:
    """Read a list. One that is lost reads as a file that has changed, since any may have."""
    path = folder.dependencies / f"{name}.json"
    with suppress(DamagedFileError):
        if record := _DependencyList.read(path):
            return record.files
    warn(f"{path} is damaged or missing, so the tasks that it describes count as stale")
    return {f"(the lost list {name})": "lost"}


class Change(NamedTuple):
    name: str
    old: str
    new: str
    """Both are fingerprints."""


class Choice(PathRecord):
    """A `--keep` or a `--redo`."""

    action: Literal["keep", "redo"]
    time: datetime = Field(default_factory=now)
    stale: list[int]
    """The tasks that were stale."""
    tasks: list[int]
    """All the tasks that it holds for, including those that had not started."""
    changes: list[Change]
    files: list[str]
    """The changed files, as they are shown."""

    def describe(self) -> str:
        outcome = "Kept" if self.action == "keep" else "Set aside to run again"
        return f"{outcome} after a change of {first_few(self.files)}: {number_list(self.stale)}"


def read_choices(folder: SweepFolder) -> list[Choice]:
    choices = []
    for number in numbers_in(folder.choices):
        try:
            choices.append(Choice.read(folder.choices / f"{number:04d}" / CHOICE))
        except DamagedFileError as error:
            warn(f"{error}; it is ignored, so you may be asked again")
    return list(filter(None, choices))


def record_choice(folder: SweepFolder, choice: Choice) -> None:
    while True:
        number = max(numbers_in(folder.choices), default=0) + 1
        with suppress(ConcurrentWriteError):
            return claim(folder.choices / f"{number:04d}", {CHOICE: choice.encode()})
