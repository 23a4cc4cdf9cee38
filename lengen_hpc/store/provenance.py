"""Stored records of what tasks depended on, and of the user's `--keep` and `--redo` choices."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Annotated, Literal, Self, cast

from pydantic import Field, PlainSerializer, PlainValidator

from lengen_hpc.errors import DamagedFileError, warn
from lengen_hpc.formatting import first_few, number_list
from lengen_hpc.store.dependency_names import DependencyKind, decode_name, encode_name
from lengen_hpc.store.files import ConcurrentWriteError, PathRecord, claim, now, numbers_in
from lengen_hpc.store.folder import SweepFolder

CHOICE = "choice.json"

Dependencies = dict[str, str]
"""The fingerprint of each dependency of a task, by the dependency's stored name."""


class DependencyList(PathRecord):
    files: Dependencies


def store_dependencies(folder: SweepFolder, dependencies: Dependencies) -> str:
    """Store a dependency list and return its name, which is a hash: equal lists share one file."""
    record = DependencyList(files=dict(sorted(dependencies.items())))
    name = f"d{hashlib.sha256(record.encode()).hexdigest()[:16]}"
    if not (path := folder.dependencies / f"{name}.json").exists():
        record.write(path)
    return name


def read_dependencies(folder: SweepFolder, name: str) -> Dependencies:
    """Read a stored dependency list.

    If its file is lost or damaged, warn and return a placeholder that makes its tasks stale.
    """
    path = folder.dependencies / f"{name}.json"
    with suppress(DamagedFileError):
        if record := DependencyList.read(path):
            return record.files
    warn(
        f"{path} is damaged or missing. It lists the files that some tasks used, so those tasks "
        "now count as stale. Resume with --keep to keep their results, or --redo to run them again."
    )
    return {f"(the lost list {name})": "lost"}


ChangeKind = (
    DependencyKind
    | Literal[
        "spelling",  # A command's parameter is typed differently. The values are Python literals.
        "effect",  # A field of the user's subclass was ignored, and would now take effect.
        "earlier stage",  # The task that a stage built on has been run again. The values are IDs.
    ]
)
_STORED_PREFIXES: dict[ChangeKind, str] = {
    "spelling": "the spelling of ",
    "effect": "the effect of ",
    "earlier stage": "the earlier stage",
}


@dataclass(frozen=True)
class Change:
    """One difference between what a task ran with and what it would run with now."""

    kind: ChangeKind
    subject: str
    """What has changed, such as a file's path or a parameter's name."""
    old: str
    new: str
    """For a dependency, `old` and `new` are its fingerprints."""

    @classmethod
    def of_dependency(cls, name: str, old: str, new: str) -> Self:
        """Return the change of a dependency, given its stored name and two fingerprints."""
        return cls(*decode_name(name), old, new)

    @cached_property
    def name(self) -> str:
        """The changed dependency's stored name, such as `train.py` or `//library/numpy`."""
        if self.kind in _STORED_PREFIXES:
            return _STORED_PREFIXES[self.kind] + self.subject
        return encode_name(cast(DependencyKind, self.kind), self.subject)


def _encode(change: Change) -> list[str]:
    return [change.name, change.old, change.new]


def _decode(stored: object) -> Change:
    match stored:
        case Change():
            return stored
        case [str(name), str(old), str(new)]:
            for kind, prefix in _STORED_PREFIXES.items():
                subject = name.removeprefix(prefix)
                # A change of the earlier stage has no subject, so a longer name is that of a file.
                if subject != name and not (kind == "earlier stage" and subject):
                    return Change(kind, subject, old, new)
            return Change.of_dependency(name, old, new)
    raise ValueError("a change must be a list of three strings")


StoredChange = Annotated[Change, PlainValidator(_decode), PlainSerializer(_encode)]
"""The type for a record's field. The file has `[name, old, new]`."""


class Choice(PathRecord):
    """The record of a `--keep` or a `--redo`, with which the user has dealt with stale tasks."""

    action: Literal["keep", "redo"]
    time: datetime = Field(default_factory=now)
    stale: list[int]
    """The numbers of the tasks that were stale."""
    tasks: list[int]
    """The numbers of all tasks that the choice applies to, including those not yet started."""
    changes: list[StoredChange]
    files: list[str]
    """The names of the changed files, as they are shown to the user."""

    def describe(self) -> str:
        outcome = "Kept" if self.action == "keep" else "Set aside to run again"
        return f"{outcome} after a change of {first_few(self.files)}: {number_list(self.stale)}"


def read_choices(folder: SweepFolder) -> list[Choice]:
    """Return a sweep's recorded choices, oldest first. Skip a damaged record, with a warning."""
    choices = []
    for number in numbers_in(folder.choices):
        try:
            if choice := Choice.read(folder.choices / f"{number:04d}" / CHOICE):
                choices.append(choice)
        except DamagedFileError as error:
            warn(
                f"{error}. The file recorded an earlier --keep or --redo, which is now ignored. "
                "You may have to pass that flag again."
            )
    return choices


def record_choice(folder: SweepFolder, choice: Choice) -> None:
    """Store a choice under the next free number, trying again if another process takes it first."""
    while True:
        number = max(numbers_in(folder.choices), default=0) + 1
        with suppress(ConcurrentWriteError):
            return claim(folder.choices / f"{number:04d}", {CHOICE: choice.encode()})
