"""Creating copies that no more people can read than can read their originals."""

import os
import stat
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from lengen_hpc.store.files import atomic_file, write_bytes

OWNER, GROUP, OTHERS = stat.S_IRWXU, stat.S_IRWXG, stat.S_IRWXO
EVERYONE = OWNER | GROUP | OTHERS
OWNER_ONLY = 0o600
"""The mode of a new copy, until it has been given that of its original."""


class Access(NamedTuple):
    mode: int
    group: int

    @classmethod
    def of(cls, found: os.stat_result) -> "Access":
        return cls(found.st_mode & EVERYONE, found.st_gid)

    def mode_for(self, group: int) -> int:
        """Return the mode for a copy. Another group gets only what everybody had."""
        if group == self.group:
            return self.mode
        return self.mode & (OWNER | (self.mode & OTHERS) << 3 | OTHERS)


def effective_access(path: Path) -> Access:
    """Return the permissions of `path`, less those that the folders above it deny."""
    mode, group = Access.of(path.stat())
    for folder in path.resolve().parents:
        above = Access.of(folder.stat()).mode_for(group)
        mode &= OWNER | GROUP * bool(above & stat.S_IXGRP) | OTHERS * bool(above & stat.S_IXOTH)
    return Access(mode, group)


class Copied(bytes):
    """Content from the user's files, with the access that all of them give."""

    access: Access

    @classmethod
    def of(cls, content: bytes, *originals: Path) -> Self:
        (mode, group), *others = map(effective_access, originals)
        for other in others:
            mode &= other.mode_for(group)
        copied = cls(content)
        copied.access = Access(mode, group)
        return copied


def write_copy(path: Path, content: bytes) -> None:
    """Write a file atomically. If its content is `Copied`, it is as private as the originals."""
    if isinstance(content, Copied):
        with atomic_file(path, OWNER_ONLY) as file:
            _fill(file, content, content.access)
    else:
        write_bytes(path, content)


def is_private(target: Path, top: Path) -> bool:
    """Return whether a folder above `target`, and not also above `top`, is closed to others."""
    own = (folder for folder in target.parents if not top.is_relative_to(folder))
    return any(not folder.stat().st_mode & stat.S_IXOTH for folder in own)


def create_file(path: Path | str, content: bytes, access: Access, *, sync: bool = False) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, OWNER_ONLY), "wb") as file:
        _fill(file, content, access)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def create_folder(path: Path, access: Access) -> None:
    """Create a folder, if it is missing, which its owner can always fill and empty."""
    path.mkdir(mode=OWNER, exist_ok=True)
    found = path.stat()
    # Clusters charge a quota to the group that the set-group-ID bit passes on.
    path.chmod(access.mode_for(found.st_gid) | OWNER | found.st_mode & stat.S_ISGID)


def _fill(file: BinaryIO, content: bytes, access: Access) -> None:
    os.fchmod(file.fileno(), access.mode_for(os.fstat(file.fileno()).st_gid))
    file.write(content)
