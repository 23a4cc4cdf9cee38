"""The checkpoint files that a spec's `init_from` names as starting weights.

Each file is identified by the hash of its content. `submit` copies it into the sweep's inputs, and
tasks read that copy.
"""

import hashlib
from functools import lru_cache
from pathlib import Path

from lengen_hpc.errors import DamagedFileError, SourceError
from lengen_hpc.snapshot.permissions import Copied
from lengen_hpc.store.weights import require_weights

FIELD = "init_from"


def checkpoint_hash(source: str) -> str:
    """Return the SHA-256 of a checkpoint file. Raise a SourceError if the file is missing."""
    path = _existing(source)
    stat = path.stat()
    return _hash(path.resolve(), stat.st_mtime_ns, stat.st_size)


def files_to_store(source: str, sha256: str, inputs: Path) -> dict[str, bytes]:
    """Return `{file name: content}` for copying a checkpoint into the sweep's `inputs` folder.

    Return an empty dict if an intact copy is already there.
    """
    if _is_intact(copy := inputs / f"{sha256}.pt"):
        return {}
    original = _existing(source)
    if hashlib.sha256(content := original.read_bytes()).hexdigest() != sha256:
        raise SourceError(FIELD, source, "has changed since the sweep was submitted; submit again")
    return {copy.name: Copied.of(content, original)}


def stored_checkpoint(inputs: Path, sha256: str) -> Path:
    """Return the path of the sweep's copy of a starting checkpoint, after checking its hash."""
    if not _is_intact(copy := inputs / f"{sha256}.pt"):
        raise DamagedFileError(f"{copy} is missing or damaged; `resume` copies it again")
    return copy


def _existing(source: str) -> Path:
    if not (path := Path(source).expanduser()).is_file():
        require_weights([path.parent], FIELD)
        raise SourceError(
            FIELD,
            source,
            "is not a file; give the path of a .pt file. To start from another task of the same "
            "sweep, use `stages` instead",
        )
    return path


def _is_intact(copy: Path) -> bool:
    return copy.is_file() and checkpoint_hash(str(copy)) == copy.stem


@lru_cache
def _hash(path: Path, *stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
