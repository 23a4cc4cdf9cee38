"""Noticing that a task has changed files of its own, the only sign of progress that some give."""

import os
import time
from contextlib import suppress
from pathlib import Path

from lengen_hpc.snapshot.inventory import files_written
from lengen_hpc.store.parent_copy import files_of
from lengen_hpc.store.task_files import PREVIOUS, RECORDS, RESULT, mark_changed_files

OUR_PREFIXES = (".", "resume_", f"{RESULT}.")


class FileWatch:
    """Creating the object notes the state of the files, before the attempt starts."""

    def __init__(self, folder: Path, attempt: int) -> None:
        self._folder, self._attempt = folder, attempt
        self._before, self._began = _states(folder), time.time_ns()
        self.has_seen_change = False

    def check(self) -> None:
        if not self.has_seen_change and (
            _states(self._folder) - self._before or self._has_changed_parents_copy()
        ):
            self.has_seen_change = True
            with suppress(OSError):
                mark_changed_files(self._folder, self._attempt)

    def _has_changed_parents_copy(self) -> bool:
        """A file that was only copied has the parent's time, from before this attempt."""
        paths = (path for copy in self._folder.glob(f"{PREVIOUS}/*") for path in files_of(copy))
        with suppress(OSError):  # The task may just have removed one.
            return any(not p.is_symlink() and p.stat().st_mtime_ns > self._began for p in paths)
        return False


def _states(folder: Path) -> set[tuple[str, int, int]]:
    """Return the path, size and time of each file that is not ours."""
    states = {(path, it.st_size, it.st_mtime_ns) for path, it in files_written(folder)}
    for parent, folders, files in os.walk(folder):
        if parent == str(folder):
            for names in (folders, files):
                names[:] = [
                    it for it in names if it not in RECORDS and not it.startswith(OUR_PREFIXES)
                ]
        for name in files:
            with suppress(OSError):  # The task may just have removed it.
                found = Path(parent, name).lstat()
                states.add((f"{parent}/{name}", found.st_size, found.st_mtime_ns))
    return states
