"""Copying files without making them readable to more users than the originals are."""

import os
import stat
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from lengen_hpc.store.files import atomic_file, write_bytes

OWNER, GROUP, OTHERS = stat.S_IRWXU, stat.S_IRWXG, stat.S_IRWXO
EVERYONE = OWNER | GROUP | OTHERS
OWNER_ONLY = 0o600
"""The mode of a new copy, until it is given its original's mode."""


class Access(NamedTuple):
    """The permission bits and the group ID of a file or folder."""

    mode: int
    group: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Access":
        return cls(status.st_mode & EVERYONE, status.st_gid)

    def mode_for(self, group: int) -> int:
        """Return the permission bits for a copy of the file that belongs to `group`.

        If the original belongs to a different group, `group` gets at most the rights of "others".
        """
        if group == self.group:
            return self.mode
        return self.mode & (OWNER | (self.mode & OTHERS) << 3 | OTHERS)


def effective_access(path: Path) -> Access:
    """Return a path's permissions, minus the rights of users who cannot enter a parent folder."""
    mode, group = Access.of(path.stat())
    for folder in path.resolve().parents:
        folder_mode = Access.of(folder.stat()).mode_for(group)
        if not folder_mode & stat.S_IXGRP:
            mode &= ~GROUP
        if not folder_mode & stat.S_IXOTH:
            mode &= ~OTHERS
    return Access(mode, group)


class Copied(bytes):
    """Content from the user's files, tagged with the strictest permissions of the source files."""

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
    """Write a file atomically. `Copied` content gets the permissions of the files it came from."""
    if isinstance(content, Copied):
        with atomic_file(path, OWNER_ONLY) as file:
            _fill(file, content, content.access)
    else:
        write_bytes(path, content)


def is_private(target: Path, top: Path) -> bool:
    """Return whether one of `target`'s parent folders is closed to other users.

    Folders that also contain `top` are not checked.
    """
    parents = (folder for folder in target.parents if not top.is_relative_to(folder))
    return any(not folder.stat().st_mode & stat.S_IXOTH for folder in parents)


def create_file(path: Path | str, content: bytes, access: Access, *, sync: bool = False) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, OWNER_ONLY), "wb") as file:
        _fill(file, content, access)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def create_folder(path: Path, access: Access) -> None:
    """Create a folder if it is missing, and give it `access` plus full rights for its owner."""
    path.mkdir(mode=OWNER, exist_ok=True)
    status = path.stat()
    # Clusters charge a quota to the group that the set-group-ID bit passes on.
    path.chmod(access.mode_for(status.st_gid) | OWNER | status.st_mode & stat.S_ISGID)


def _fill(file: BinaryIO, content: bytes, access: Access) -> None:
    os.fchmod(file.fileno(), access.mode_for(os.fstat(file.fileno()).st_gid))
    file.write(content)
