"""Short texts that change when a file does: by its content, or for data by size and time."""

import hashlib
import io
import os
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from lengen_hpc.snapshot.kinds import NEVER_COPIED, is_environment, is_sweep_output

ABSENT = "absent"
DIGEST, STAMP, SYMLINK = "sha-", "time-", "link-"
"""The prefixes of the three kinds of fingerprint."""
MAX_FILES_LOOKED_AT = 200_000


def read_bytes(path: str) -> bytes:
    with io.FileIO(path) as file:
        return file.readall()


def digest(content: bytes) -> str:
    return DIGEST + hashlib.sha256(content).hexdigest()[:20]


def file_stamp(size: int, mtime_ns: int) -> str:
    return f"{STAMP}{size}-{mtime_ns}"


def stamp(path: Path, exempt: Collection[Path]) -> str:
    """Return the fingerprint of a file's size and time, or of those of all files in a folder."""
    if path.is_dir():
        start, found = len(str(path)), stats_under(path, exempt)
        lines = "".join(f"{name[start:]}\0{it.st_size}\0{it.st_mtime_ns}\0" for name, it in found)
        return STAMP + digest(os.fsencode(lines))
    with suppress(OSError):
        return file_stamp((own := path.stat()).st_size, own.st_mtime_ns)
    return ABSENT


def stats_under(folder: Path, exempt: Collection[Path]) -> Iterator[tuple[str, os.stat_result]]:
    for file in files_under(folder, exempt):
        try:
            yield file.path, file.stat()
        except OSError:  # A broken link, or a file that has just been removed.
            continue


def files_under(folder: Path, exempt: Collection[Path]) -> Iterator[os.DirEntry[str]]:
    """Yield the first `MAX_FILES_LOOKED_AT` files in a fixed order, the shallowest first."""
    return islice(_breadth_first(folder, set(map(str, exempt))), MAX_FILES_LOOKED_AT)


def listing(folder: Path | str) -> dict[str, os.DirEntry[str]]:
    """Return a folder's entries by name, in order. One that cannot be read has none."""
    with suppress(OSError), os.scandir(folder) as entries:
        found = {entry.name: entry for entry in entries}
        return {name: found[name] for name in sorted(found) if name not in NEVER_COPIED}
    return {}


def _breadth_first(top: Path, exempt: set[str]) -> Iterator[os.DirEntry[str]]:
    folders, followed = deque([str(top)]), {top.resolve()}
    while folders:
        folder = folders.popleft()
        if is_sweep_output(Path(folder)) or is_environment(folder, entries := listing(folder)):
            continue
        for entry in entries.values():
            if entry.path in exempt:
                continue
            if not entry.is_dir():
                yield entry
            elif not entry.is_symlink():
                folders.append(entry.path)
            elif (target := Path(entry.path).resolve()) not in followed:
                followed.add(target)
                folders.append(entry.path)
