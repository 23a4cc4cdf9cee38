"""Checking that a task's linked data did not change while the task ran.

Linked data means the project's large files and data folders, which a task gets as links, not as
copies. After a task ends, the data is scanned for changes. The task's result is published only if
the scan finds none.

On a shared file system, a scan costs one call for each file. So if there are many files, several
short tasks share one scan. A change then fails every task that has run since the previous scan.
"""

import time
from contextlib import suppress

from lengen_hpc.errors import LengenError
from lengen_hpc.snapshot.file_states import FolderCache
from lengen_hpc.snapshot.frozen import Layout
from lengen_hpc.snapshot.links import cache_linked_data
from lengen_hpc.store.folder import LAYOUT, SweepFolder
from lengen_hpc.store.job_files import Pack
from lengen_hpc.worker.task_process import TaskProcess

MAX_CHEAP_FILES = 1000
"""Data with at most this many files is scanned anew for each task."""
MAX_HELD_SECONDS, MAX_HELD_TASKS = 60, 20
"""For how long, and for how many tasks, results may wait for a shared scan."""


class LinkedData:
    """A job's cached scan of its tasks' input data, and the rules for when to scan again."""

    def __init__(self, sweep: SweepFolder, pack: Pack) -> None:
        self._sweep, self._cache = sweep, FolderCache()
        self._layout: Layout | None = None
        with suppress(OSError, LengenError):  # Each task will meet the error again, and report it.
            self._layout = Layout.read(sweep.code(pack.code) / LAYOUT)
        self._is_large = False
        self._has_task_ended = False
        """Whether a task has ended since the last scan."""

    def for_next_task(self) -> FolderCache:
        if not self._is_recent:
            self.renew()
        if self._layout:
            cache_linked_data(self._sweep, self._layout, self._cache)
        self._is_large |= self._cache.file_count > MAX_CHEAP_FILES
        return self._cache

    def is_unchanged_so_far(self, ended: TaskProcess) -> bool:
        """Return whether the input data of a task that has just ended is unchanged.

        If the data has many files, return True without checking. The check is then made later, when
        the task's outputs are collected.
        """
        if self._is_large:
            self._has_task_ended = True
            return True
        self.renew()
        return ended.had_unchanged_data()

    def may_wait(self, held_tasks: int) -> bool:
        """Return whether finished tasks may wait to share a later scan of their input data.

        `held_tasks` is the number of waiting tasks. Their results are published only after the
        scan.
        """
        return self._has_task_ended and self._is_recent and held_tasks < MAX_HELD_TASKS

    def prepare_to_publish(self) -> None:
        if self._has_task_ended:
            self.renew()

    def renew(self) -> None:
        """Discard the cached scan, so that the next check reads the file system again."""
        # The count may have grown: collecting outputs scans the outside folders that a task used.
        self._is_large |= self._cache.file_count > MAX_CHEAP_FILES
        self._has_task_ended = False
        self._cache.clear()

    @property
    def _is_recent(self) -> bool:
        return self._is_large and time.monotonic() < self._cache.cleared_at + MAX_HELD_SECONDS
