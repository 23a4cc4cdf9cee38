"""The manifest: the spec as last submitted, and the number of every task that it ever had."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, Field, model_validator

from lengen_hpc.errors import DamagedFileError, warn
from lengen_hpc.spec.spec import Spec
from lengen_hpc.store.files import Record, claim, numbers_in, write_bytes
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.formats import FORMAT
from lengen_hpc.store.study_changes import Assumed
from lengen_hpc.store.upgrade import records as upgrade

COPY = "copy.json"


def task_id(number: int) -> str:
    return f"task_{number:04d}"


def _stays_inside(folder: str) -> str:
    if folder.startswith("/") or (".." in folder and ".." in PurePosixPath(folder).parts):
        raise ValueError("it leaves the sweep's folder")
    return folder


TaskFolder = Annotated[str, AfterValidator(_stays_inside)]


class Parent(BaseModel, frozen=True):
    """The task that a stage builds on. It always has a lower number."""

    number: int
    folder: TaskFolder
    stage: int


class StoredTask(BaseModel):
    number: int
    params: dict[str, Any]
    folder: TaskFolder
    in_spec: bool
    assumed: Assumed = Field(default_factory=dict, exclude_if=lambda assumed: not assumed)
    parent: Parent | None = Field(default=None, exclude_if=lambda it: it is None)

    @model_validator(mode="after")
    def _follows_its_parent(self) -> Self:
        if self.parent and not 0 <= self.parent.number < self.number:
            raise ValueError(f"{task_id(self.number)} builds on a task that does not precede it")
        return self


class Header(Record):
    """A manifest without its tasks, which can be read without loading the study."""

    format: int = FORMAT
    uid: str
    revision: int
    workdir: str | None = None
    """The folder in which `submit` was first run, relative to the root."""
    spec: Spec


class Manifest(Header):
    tasks: list[StoredTask]

    @classmethod
    def from_format_1(cls, stored: dict[str, Any], path: Path) -> dict[str, Any]:
        return upgrade.manifest(stored)


H = TypeVar("H", bound=Header)


def read_header(folder: SweepFolder) -> Header | None:
    return read_manifest(folder, Header)


def read_manifest(folder: SweepFolder, kind: type[H]) -> H | None:
    """Read the newest revision, from its copy if manifest.json is outdated, damaged or missing."""
    damage = None
    try:
        manifest = kind.read(folder.manifest)
    except DamagedFileError as error:
        manifest, damage = None, str(error)
    newest = newest_revision(folder)
    if manifest and manifest.revision >= newest:
        return manifest
    if not manifest and not damage and folder.journal.exists():
        damage = f"{folder.manifest} is missing"
    copy = folder.revisions / f"{newest:04d}" / COPY
    try:
        manifest = kind.read(copy)
    except DamagedFileError as error:
        manifest, damage = None, f"{damage}\n{error}" if damage else str(error)
    if damage and not manifest:
        # Renumbering the tasks would assign old folders and results to other parameters.
        raise DamagedFileError(f"{damage}\nRestore it from a backup, or use another name.")
    # Every reader of the header also reads the whole manifest, so warn only then.
    if damage and kind is Manifest:
        warn(f"{damage}; using its copy {copy}, from which the next submit or resume restores it")
    return manifest


def write_manifest(folder: SweepFolder, manifest: Manifest, *, is_revised: bool) -> None:
    """Write the manifest. If it `is_revised`, first claim its revision number with a copy."""
    content = manifest.encode()
    if is_revised:
        claim(folder.revisions / f"{manifest.revision:04d}", {COPY: content})
    write_bytes(folder.manifest, content)


def newest_revision(folder: SweepFolder) -> int:
    """Return the number of the manifest's last revision, or 0 if it has none."""
    return max(numbers_in(folder.revisions), default=0)
