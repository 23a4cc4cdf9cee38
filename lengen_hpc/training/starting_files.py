"""The checkpoints that `init_from` names. Each counts by its content, which its sweep keeps."""

import hashlib
from functools import lru_cache
from pathlib import Path

from lengen_hpc.errors import DamagedFileError, SourceError
from lengen_hpc.snapshot.permissions import Copied

FIELD = "init_from"


def checkpoint_hash(source: str) -> str:
    """Return the hash of a checkpoint, or raise a SourceError."""
    path = _existing(source)
    found = path.stat()
    return _hash(path.resolve(), found.st_mtime_ns, found.st_size)


def files_to_store(source: str, sha256: str, inputs: Path) -> dict[str, bytes]:
    """Return the copy to add to the sweep's inputs, by file name, unless it is there."""
    if _is_intact(copy := inputs / f"{sha256}.pt"):
        return {}
    original = _existing(source)
    if hashlib.sha256(content := original.read_bytes()).hexdigest() != sha256:
        raise SourceError(FIELD, source, "has changed since the sweep was submitted; submit again")
    return {copy.name: Copied.of(content, original)}


def stored_checkpoint(inputs: Path, sha256: str) -> Path:
    """Return the sweep's copy, for a running task."""
    if not _is_intact(copy := inputs / f"{sha256}.pt"):
        raise DamagedFileError(f"{copy} is missing or damaged; `resume` copies it again")
    return copy


def _existing(source: str) -> Path:
    if not (path := Path(source).expanduser()).is_file():
        hint = "to start from a task of this very sweep, use `stages`"
        raise SourceError(FIELD, source, f"is no file; give a .pt file, or {hint}")
    return path


def _is_intact(copy: Path) -> bool:
    return copy.is_file() and checkpoint_hash(str(copy)) == copy.stem


@lru_cache
def _hash(path: Path, *stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
