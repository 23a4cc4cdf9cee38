"""Detecting that a task has written or changed files in its folder.

For a task that saves its own checkpoints and reports no steps, this is the only sign of progress.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from lengen_hpc.snapshot.inventory import files_written
from lengen_hpc.store.parent_copy import files_of
from lengen_hpc.store.task_files import PREVIOUS, RECORDS, RESULT, mark_changed_files

OUR_PREFIXES = (".", "resume_", f"{RESULT}.")


class FileWatch:
    """Detects whether an attempt changes its task's files. Create it before the attempt starts."""

    def __init__(self, folder: Path, attempt: int) -> None:
        self._folder, self._attempt = folder, attempt
        self._before, self._began = _states(folder), time.time_ns()
        self.has_seen_change = False

    def check(self) -> None:
        """Look for changed files, and record the first change on disk."""
        if self.has_seen_change:
            return
        if _states(self._folder) - self._before or self._has_changed_parents_copy():
            self.has_seen_change = True
            with suppress(OSError):
                mark_changed_files(self._folder, self._attempt)

    def _has_changed_parents_copy(self) -> bool:
        """Return whether this attempt has written into its copy of the earlier stage's folder."""
        # A file that was only copied keeps its modification time, from before this attempt.
        paths = (path for copy in self._folder.glob(f"{PREVIOUS}/*") for path in files_of(copy))
        with suppress(OSError):  # The task may just have removed a file.
            return any(
                not path.is_symlink() and path.stat().st_mtime_ns > self._began for path in paths
            )
        return False


def _states(folder: Path) -> set[tuple[str, int, int]]:
    """Return the path, size and modification time of each file that the task's code wrote."""
    states = {(path, stat.st_size, stat.st_mtime_ns) for path, stat in files_written(folder)}
    for parent, folders, files in os.walk(folder):
        if parent == str(folder):
            for names in (folders, files):
                names[:] = [
                    name
                    for name in names
                    if name not in RECORDS and not name.startswith(OUR_PREFIXES)
                ]
        for name in files:
            with suppress(OSError):  # The task may just have removed it.
                stat = Path(parent, name).lstat()
                states.add((f"{parent}/{name}", stat.st_size, stat.st_mtime_ns))
    return states
