"""The paths inside a sweep's folder, and the lock that keeps two commands from overlapping."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lengen_hpc.errors import InputError, warn
from lengen_hpc.store.files import names_in, now, write_text

CHECKPOINTS = "checkpoints"
ANALYSIS = "analysis"
INPUTS = "inputs"
MANIFEST = "manifest.json"
REVISIONS = "revisions"
SET_ASIDE = "set_aside"
SNAPSHOTS = "code"
DEPENDENCIES = "dependencies"
CHOICES = "choices"
LAYOUT = "project.json"
"""The file in a code snapshot that describes the user's project."""
CONTENTS = ".contents.json"
"""The file in a code snapshot that lists the snapshot's files."""
OUT_FILES = ".outputs"
"""The file in `checkpoints/` that lists the files that `--out` has written."""
EXPORT = ".export.json"
"""The file that marks an exported sweep. It is hidden so that `pull` leaves it behind."""
LOCK_TIMEOUT_SECONDS = 10


def find_root(root: str | Path | None) -> Path:
    """Return `root`, else `LENGEN_ROOT`, else the current folder, as an absolute path."""
    path = Path(root or os.environ.get("LENGEN_ROOT") or ".").expanduser().resolve()
    if path.exists() and not path.is_dir():
        raise InputError(f"the root {path} is a file, not a folder; check --root or LENGEN_ROOT")
    return path


def sweep_names(root: Path) -> list[str]:
    return sorted(name for name in names_in(root / CHECKPOINTS) if SweepFolder(root, name).exists())


@dataclass(frozen=True)
class SweepFolder:
    root: Path
    name: str

    @classmethod
    def around(cls, path: Path) -> "SweepFolder | None":
        """Return the folder of the sweep that holds a file, or None if no sweep does."""
        for parent in path.resolve().parents:
            folder = cls(parent.parent.parent, parent.name)
            if parent.parent.name == CHECKPOINTS and folder.exists():
                return folder
        return None

    @cached_property
    def path(self) -> Path:
        return self.root / CHECKPOINTS / self.name

    @property
    def manifest(self) -> Path:
        return self.path / MANIFEST

    @property
    def mapping(self) -> Path:
        return self.path / "TASK_MAPPING.md"

    @property
    def spec(self) -> Path:
        return self.path / "spec.yaml"

    @property
    def revisions(self) -> Path:
        return self.path / REVISIONS

    @property
    def journal(self) -> Path:
        return self.path / "journal"

    @property
    def inputs(self) -> Path:
        return self.path / INPUTS

    @property
    def snapshots(self) -> Path:
        return self.path / SNAPSHOTS

    @property
    def dependencies(self) -> Path:
        return self.path / DEPENDENCIES

    @property
    def choices(self) -> Path:
        return self.path / CHOICES

    @property
    def links(self) -> Path:
        return self.path / "links_in_use"

    @property
    def written(self) -> Path:
        """The file that lists what tasks have written outside their copies of the project."""
        return self.path / ".written"

    @property
    def set_aside(self) -> Path:
        return self.path / SET_ASIDE

    @property
    def analysis(self) -> Path:
        return self.root / ANALYSIS / self.name

    @property
    def outputs(self) -> Path:
        return self.analysis / "outputs"

    @property
    def is_export(self) -> bool:
        """Whether the sweep was unpacked from an archive that `lengen export` has made."""
        return (self.path / EXPORT).exists()

    def new_set_aside(self) -> Path:
        """Return a new timestamped path under `set_aside/`, in which to keep replaced files."""
        return self.set_aside / now().strftime("%Y-%m-%dT%H-%M-%S.%f")

    def exists(self) -> bool:
        return self.manifest.exists() or self.revisions.exists()

    def entry(self, number: int) -> Path:
        """Return the folder of a journal entry, which also holds its batch script and job logs."""
        return self.journal / f"{number:04d}"

    def code(self, version: str) -> Path:
        return self.snapshots / version

    def relative(self, path: Path) -> str:
        """Return a path relative to the root, as commands print it."""
        return path.relative_to(self.root).as_posix()

    def create(self) -> None:
        """Create the sweep's folder with a `.gitignore`, since its files may contain secrets."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not (path := self.path / ".gitignore").exists():
            with suppress(PermissionError):  # The folder may belong to a colleague.
                write_text(path, "*\n")

    @contextmanager
    def lock(self, purpose: str) -> Iterator[None]:
        """Hold the lock file `.{purpose}.lock` in the sweep's folder.

        If the lock is unavailable, warn and continue. The lock only avoids wasted work, and
        correctness does not depend on it.
        """
        import filelock

        self.create()
        path = self.path / f".{purpose}.lock"
        with ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(path, timeout=LOCK_TIMEOUT_SECONDS))
            except filelock.Timeout:
                warn(
                    f"{path} is still held after {LOCK_TIMEOUT_SECONDS} s. Continuing without this "
                    f"lock, which is safe. If no other {purpose} is running, remove the file."
                )
            except (OSError, NotImplementedError) as error:
                warn(f"{path} cannot be locked ({error}). It is safe to continue without the lock.")
            yield
