"""The record of the files that `plot`, `table` and `compare` have written in a project.

A snapshot does not count these files as a task's inputs, and `--out` may replace them.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.store.files import PathRecord
from lengen_hpc.store.folder import CHECKPOINTS, OUT_FILES

LOCK_TIMEOUT_SECONDS = 10


class _OutFiles(PathRecord):
    files: dict[str, tuple[str, str]]
    """By path from the root: the command that last wrote the file, and the SHA-256 of its text."""


def read_out_files(root: Path) -> set[Path]:
    """Return the absolute paths of the recorded files."""
    return {Path(os.path.normpath(root / path)) for path in _read(root)}


def is_as_written(root: Path, path: Path, command: str) -> bool:
    """Return whether `command` wrote the file, and nobody has changed the file since."""
    return _read(root).get(_relative(root, path)) == (command, _sha256(path))


def record_out_files(root: Path, paths: Iterable[Path], command: str) -> None:
    """Add the files that `command` has just written to the record, with their hashes."""
    import filelock

    record = root / CHECKPOINTS / OUT_FILES
    with suppress(OSError), ExitStack() as stack:  # The root may be a colleague's, and read-only.
        written = {_relative(root, path): (command, _sha256(path)) for path in paths}
        # Commands may run at once, as under `make -j`. A lost entry only costs a refusal later.
        with suppress(OSError, NotImplementedError):
            stack.enter_context(filelock.FileLock(f"{record}.lock", timeout=LOCK_TIMEOUT_SECONDS))
        _OutFiles(files=_read(root) | written).write(record)


def _read(root: Path) -> dict[str, tuple[str, str]]:
    """Read the record. A missing or damaged record counts as empty."""
    with suppress(DamagedFileError, OSError):
        if record := _OutFiles.read(root / CHECKPOINTS / OUT_FILES):
            return record.files
    return {}


def _relative(root: Path, path: Path) -> str:
    return os.path.relpath(path.resolve(), root)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
