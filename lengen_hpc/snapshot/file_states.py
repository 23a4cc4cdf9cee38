"""Walking folders, and fingerprinting files and folders by their sizes and modification times."""

import io
import os
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

from lengen_hpc.snapshot.non_inputs import (
    CACHE_MARKER,
    NEVER_COPIED,
    is_environment,
    is_sweep_output,
)
from lengen_hpc.store import fingerprints

MAX_FILES_LOOKED_AT = 200_000


class FileState(NamedTuple):
    """A file's path, size and timestamps, which show whether the file was changed or read."""

    path: str
    size: int
    mtime_ns: int
    ctime_ns: int
    atime_ns: int = 0
    device: int = -1

    @classmethod
    def of(cls, file: Path | os.DirEntry[str]) -> Self | None:
        """Return a file's present state, or None if the file is gone or is a broken link."""
        try:
            status = file.stat()
        except OSError:
            return None
        times = status.st_mtime_ns, status.st_ctime_ns, status.st_atime_ns
        return cls(os.fspath(file), status.st_size, *times, status.st_dev)

    @property
    def stamp(self) -> str:
        """The file's fingerprint by size and modification time."""
        return fingerprints.of_size_and_time(self.size, self.mtime_ns)


class FolderCache:
    """Caches the sizes and times of the files under folders, so a job walks its data only once."""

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
        """Return the states of the files at any depth in `folder`, skipping the `exempt` paths."""
        if folder not in self._files:
            self._files[folder] = list(states_under(folder, exempt))
        return self._files[folder]

    def stamp(self, path: Path, exempt: Collection[Path]) -> str:
        """Return a fingerprint of the size and mtime of a file, or of every file in a folder."""
        if path not in self._stamps:
            if not path.is_dir():
                state = FileState.of(path)
                return state.stamp if state else fingerprints.ABSENT
            sizes_and_times = _sizes_and_times(path, self.files(path, exempt))
            self._stamps[path] = fingerprints.of_linked_folder(sizes_and_times)
        return self._stamps[path]


def read_bytes(path: str) -> bytes:
    """Read a whole file, with less overhead than `Path.read_bytes`."""
    with io.FileIO(path) as file:
        return file.readall()


def folder_fingerprint(folder: Path, files: Collection[FileState]) -> str:
    """Return a fingerprint of the count, sizes and modification times of a folder's `files`.

    This is used for folders that tasks read in place, and that the spec does not list under `data`.
    """
    newest = max((file.mtime_ns for file in files), default=0)
    return fingerprints.of_outside_folder(len(files), newest, _sizes_and_times(folder, files))


def states_under(folder: Path, exempt: Collection[Path]) -> Iterator[FileState]:
    return filter(None, map(FileState.of, files_under(folder, exempt)))


def files_under(folder: Path, exempt: Collection[Path]) -> Iterator[os.DirEntry[str]]:
    """Yield the first `MAX_FILES_LOOKED_AT` files under a folder, breadth first and in name order.

    Skip the `exempt` paths, virtual environments, caches and the outputs of sweeps.
    """
    return islice(_breadth_first(folder, set(map(str, exempt))), MAX_FILES_LOOKED_AT)


def listing(folder: Path | str) -> dict[str, os.DirEntry[str]]:
    """Return a folder's entries by name, sorted, without `.git` and `__pycache__`.

    An unreadable folder counts as empty.
    """
    with suppress(OSError), os.scandir(folder) as entries:
        by_name = {entry.name: entry for entry in entries}
        return {name: by_name[name] for name in sorted(by_name) if name not in NEVER_COPIED}
    return {}


def _sizes_and_times(folder: Path, files: Iterable[FileState]) -> bytes:
    start = len(str(folder))
    lines = (f"{file.path[start:]}\0{file.size}\0{file.mtime_ns}\0" for file in files)
    return os.fsencode("".join(lines))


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
            # Unlike `entry.is_dir`, `isdir` does not raise for a loop or an unreadable target.
            elif not (entry.is_symlink() and os.path.isdir(entry)):
                yield entry
            elif (target := Path(entry.path).resolve()) not in followed:
                followed.add(target)
                folders.append(entry.path)
