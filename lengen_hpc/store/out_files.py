"""The record of the files that `plot`, `table` and `compare` have written in a project.

A snapshot does not count these files as a task's inputs, and `--out` may replace them.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.store.files import PathRecord
from lengen_hpc.store.folder import CHECKPOINTS, OUT_FILES


class _OutFiles(PathRecord):
    paths: list[str]
    """The written files, relative to the project's root."""
    contents: dict[str, tuple[str, str]] = Field(default_factory=dict)
    """By path, the command that last wrote the file, and the SHA-256 of what it wrote."""


def read_out_files(root: Path) -> set[Path]:
    """Return the absolute paths of the recorded files."""
    return {Path(os.path.normpath(root / path)) for path in _read(root).paths}


def is_as_written(root: Path, path: Path, command: str) -> bool:
    """Return whether `command` wrote the file, and nobody has changed the file since."""
    return _read(root).contents.get(_relative(root, path)) == (command, _sha256(path))


def record_out_files(root: Path, paths: Iterable[Path], command: str) -> None:
    """Add the files that `command` has just written to the record, with their hashes."""
    with suppress(OSError):  # The root may be a colleague's, and read-only.
        written = {_relative(root, path): (command, _sha256(path)) for path in paths}
        record = _read(root)
        updated = _OutFiles(
            paths=sorted({*record.paths, *written}), contents=record.contents | written
        )
        updated.write(root / CHECKPOINTS / OUT_FILES)


def _read(root: Path) -> _OutFiles:
    """Read the record. A missing or damaged record counts as empty."""
    with suppress(DamagedFileError, OSError):
        if record := _OutFiles.read(root / CHECKPOINTS / OUT_FILES):
            return record
    return _OutFiles(paths=[])


def _relative(root: Path, path: Path) -> str:
    return os.path.relpath(path.resolve(), root)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
