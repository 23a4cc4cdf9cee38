"""Short texts that change when a file does: by its content, or for data by size and time."""

import hashlib
import io
import os
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

from lengen_hpc.snapshot.kinds import CACHE_MARKER, NEVER_COPIED, is_environment, is_sweep_output

ABSENT, PRESENT = "absent", "present"
"""The fingerprints of a file that was only looked for."""
PRESENT_FOLDER = "a folder"
"""Removing such a folder makes nothing stale, since programs look before they create one."""
DIGEST, STAMP, SYMLINK = "sha-", "time-", "link-"
"""The prefixes of the fingerprints by content, by size and time, and by a link's target."""
FOLDER = "folder-"
"""The prefix for a folder that is neither copied nor under `data`."""
OWN = "own-"
"""Stands before the fingerprint of what a task seems to have written, or not to have used.

That never makes it stale, but keeps it apart from a run that has read something else there.
"""
MISSING = OWN + ABSENT
"""A file that the code names, and that was absent. Its appearing makes only a new version."""
THEN = " then "
"""Joins the fingerprints of something that a run has met in several states."""
MAX_FILES_LOOKED_AT = 200_000


class FileState(NamedTuple):
    path: str
    size: int
    mtime_ns: int
    ctime_ns: int
    atime_ns: int = 0
    device: int = -1

    @classmethod
    def of(cls, file: Path | os.DirEntry[str]) -> Self | None:
        """Return None for a broken link, or a file that is gone."""
        try:
            found = file.stat()
        except OSError:
            return None
        times = found.st_mtime_ns, found.st_ctime_ns, found.st_atime_ns
        return cls(os.fspath(file), found.st_size, *times, found.st_dev)

    @property
    def stamp(self) -> str:
        return f"{STAMP}{self.size}-{self.mtime_ns}"


class FolderCache:
    """Remembers the files under folders, so that a job's tasks share one walk through its data."""

    def __init__(self) -> None:
        self._files: dict[Path, list[FileState]] = {}
        self._stamps: dict[Path, str] = {}
        self.cleared_at = time.monotonic()

    @property
    def file_count(self) -> int:
        return sum(map(len, self._files.values()))

    def clear(self) -> None:
        self._files.clear()
        self._stamps.clear()
        self.cleared_at = time.monotonic()

    def files(self, folder: Path, exempt: Collection[Path]) -> list[FileState]:
        if folder not in self._files:
            self._files[folder] = list(states_under(folder, exempt))
        return self._files[folder]

    def stamp(self, path: Path, exempt: Collection[Path]) -> str:
        """Return the fingerprint of a file's size and time, or of those of a folder's files."""
        if path not in self._stamps:
            if not path.is_dir():
                return state.stamp if (state := FileState.of(path)) else ABSENT
            self._stamps[path] = STAMP + _digest_of_states(path, self.files(path, exempt))
        return self._stamps[path]


def read_bytes(path: str) -> bytes:
    with io.FileIO(path) as file:
        return file.readall()


def digest(content: bytes) -> str:
    return DIGEST + hashlib.sha256(content).hexdigest()[:20]


def joined(*fingerprints: str) -> str:
    """Return the fingerprint of something that has had each of these."""
    return THEN.join(dict.fromkeys(part for whole in fingerprints for part in whole.split(THEN)))


def kind_of(fingerprint: str) -> str:
    """Return the way in which it was taken. Fingerprints of two kinds cannot be compared."""
    kinds = (DIGEST, STAMP, SYMLINK, FOLDER, OWN, PRESENT)
    return next(filter(fingerprint.startswith, kinds), "")


def folder_fingerprint(folder: Path, files: Collection[FileState]) -> str:
    newest = max((file.mtime_ns for file in files), default=0)
    return f"{FOLDER}{len(files)}:{newest}:{_digest_of_states(folder, files)}"


def has_only_lost_files(old: str, new: str) -> bool:
    """Return whether a folder has fewer files than it had and no newer one, as after a purge."""
    (old_count, old_newest), (count, newest) = (
        map(int, fingerprint.removeprefix(FOLDER).split(":")[:2]) for fingerprint in (old, new)
    )
    return count < old_count and newest <= old_newest


def states_under(folder: Path, exempt: Collection[Path]) -> Iterator[FileState]:
    return filter(None, map(FileState.of, files_under(folder, exempt)))


def files_under(folder: Path, exempt: Collection[Path]) -> Iterator[os.DirEntry[str]]:
    """Yield the first `MAX_FILES_LOOKED_AT` files in a fixed order, the shallowest first."""
    return islice(_breadth_first(folder, set(map(str, exempt))), MAX_FILES_LOOKED_AT)


def listing(folder: Path | str) -> dict[str, os.DirEntry[str]]:
    """Return a folder's entries by name, in order. One that cannot be read has none."""
    with suppress(OSError), os.scandir(folder) as entries:
        found = {entry.name: entry for entry in entries}
        return {name: found[name] for name in sorted(found) if name not in NEVER_COPIED}
    return {}


def _digest_of_states(folder: Path, files: Iterable[FileState]) -> str:
    start = len(str(folder))
    lines = "".join(f"{file.path[start:]}\0{file.size}\0{file.mtime_ns}\0" for file in files)
    return digest(os.fsencode(lines))


def _breadth_first(top: Path, exempt: set[str]) -> Iterator[os.DirEntry[str]]:
    folders, followed = deque([str(top)]), {top.resolve()}
    while folders:
        folder = folders.popleft()
        is_inner = folder != str(top)
        if is_inner and is_sweep_output(Path(folder)):
            continue
        entries = listing(folder)
        if is_inner and (is_environment(folder, entries) or CACHE_MARKER in entries):
            continue
        for entry in entries.values():
            if entry.path in exempt:
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            # A link may be a loop, or lead to a place that is closed to this user.
            elif not (entry.is_symlink() and os.path.isdir(entry)):
                yield entry
            elif (target := Path(entry.path).resolve()) not in followed:
                followed.add(target)
                folders.append(entry.path)
