"""A sweep's manifest.json: the spec as last submitted, and every task that the sweep ever had."""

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
        raise ValueError("the path leaves the sweep's folder")
    return folder


TaskFolder = Annotated[str, AfterValidator(_stays_inside)]


class Parent(BaseModel, frozen=True):
    """The task whose output a later stage starts from. A parent has the lower task number."""

    number: int
    folder: TaskFolder
    stage: int


class StoredTask(BaseModel):
    number: int
    params: dict[str, Any]
    folder: TaskFolder
    in_spec: bool
    assumed: Assumed = Field(default_factory=dict, exclude_if=lambda assumed: not assumed)
    parent: Parent | None = Field(default=None, exclude_if=lambda parent: parent is None)

    @model_validator(mode="after")
    def _follows_its_parent(self) -> Self:
        if self.parent and not 0 <= self.parent.number < self.number:
            raise ValueError(
                f"{task_id(self.number)} must have a higher number than its parent task"
            )
        return self


class Header(Record):
    """The fields of a manifest other than the tasks. Reading a header does not load the study."""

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


def read_manifest(folder: SweepFolder, record_class: type[H]) -> H | None:
    """Read a sweep's manifest, or return None if the sweep has none.

    If manifest.json is outdated, damaged or missing, its newest copy in `revisions/` is read.
    """
    damage = None
    try:
        manifest = record_class.read(folder.manifest)
    except DamagedFileError as error:
        manifest, damage = None, str(error)
    newest = newest_revision(folder)
    if manifest and manifest.revision >= newest:
        return manifest
    if not manifest and not damage and folder.journal.exists():
        damage = f"{folder.manifest} is missing"
    copy = folder.revisions / f"{newest:04d}" / COPY
    try:
        manifest = record_class.read(copy)
    except DamagedFileError as error:
        manifest, damage = None, f"{damage}\n{error}" if damage else str(error)
    if damage and not manifest:
        # Renumbering the tasks would assign old folders and results to other parameters.
        raise DamagedFileError(
            f"{damage}\nRestore the manifest from a backup, or give the sweep another name."
        )
    # Every reader of the header also reads the whole manifest, so warn only for the latter.
    if damage and record_class is Manifest:
        warn(f"{damage}. Using the copy {copy}. The next submit or resume will restore the file.")
    return manifest


def write_manifest(folder: SweepFolder, manifest: Manifest, *, is_revised: bool) -> None:
    """Write manifest.json. If `is_revised`, first save a copy under the new revision's number.

    Raises ConcurrentWriteError if another process has already saved that revision.
    """
    content = manifest.encode()
    if is_revised:
        claim(folder.revisions / f"{manifest.revision:04d}", {COPY: content})
    write_bytes(folder.manifest, content)


def newest_revision(folder: SweepFolder) -> int:
    """Return the number of the manifest's last revision, or 0 if it has none."""
    return max(numbers_in(folder.revisions), default=0)
