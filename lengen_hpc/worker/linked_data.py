"""A job's looks at its tasks' linked data, which on a shared file system cost a call for each file.

A result is published only after a look, taken since the task ended, has found the data unchanged.
Short tasks share such a look, so a change fails all that have run since the last one.
"""

import time
from contextlib import suppress

from lengen_hpc.errors import LengenError
from lengen_hpc.snapshot.fingerprints import FolderCache
from lengen_hpc.snapshot.frozen import Layout
from lengen_hpc.snapshot.links import look_at_data
from lengen_hpc.store.folder import LAYOUT, SweepFolder
from lengen_hpc.store.job_files import Pack
from lengen_hpc.worker.task_process import TaskProcess

MAX_CHEAP_FILES = 1000
"""Data of no more files than this is looked at for each task."""
MAX_HELD_SECONDS, MAX_HELD_TASKS = 60, 20


class LinkedData:
    def __init__(self, sweep: SweepFolder, pack: Pack) -> None:
        self._sweep, self._cache = sweep, FolderCache()
        self._layout: Layout | None = None
        with suppress(OSError, LengenError):  # Each task will meet the error again, and report it.
            self._layout = Layout.read(sweep.code(pack.code) / LAYOUT)
        self._is_costly = False
        self._has_task_ended = False
        """Whether one has since the last look."""

    def for_next_task(self) -> FolderCache:
        if not self._is_recent:
            self.renew()
        if self._layout:
            look_at_data(self._sweep, self._layout, self._cache)
        self._is_costly |= self._cache.file_count > MAX_CHEAP_FILES
        return self._cache

    def is_unchanged_so_far(self, ended: TaskProcess) -> bool:
        """Check an ended task's data now if that is cheap, or else as its copy is put away."""
        if self._is_costly:
            self._has_task_ended = True
            return True
        self.renew()
        return ended.has_kept_its_links()

    def may_wait(self, held_tasks: int) -> bool:
        return self._has_task_ended and self._is_recent and held_tasks < MAX_HELD_TASKS

    def prepare_to_publish(self) -> None:
        if self._has_task_ended:
            self.renew()

    def renew(self) -> None:
        # Putting a copy away also looks into the outside folders that the task has named.
        self._is_costly |= self._cache.file_count > MAX_CHEAP_FILES
        self._has_task_ended = False
        self._cache.clear()

    @property
    def _is_recent(self) -> bool:
        return self._is_costly and time.monotonic() < self._cache.cleared_at + MAX_HELD_SECONDS
