"""Moving results out of the way for `redo`, and finding the files that `clean` may remove."""

import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lengen_hpc.cluster.status import Survey, survey
from lengen_hpc.snapshot.task_copy import collect_outputs
from lengen_hpc.store.files import TEMPORARY
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import ATTEMPTS, COPY, RESULT, read_attempts, saved_states
from lengen_hpc.store.upgrade.snapshots import has_outputs

# A newer file may belong to a process that is still running.
STALE_AFTER_SECONDS = 3600
ABANDONED_COPY = "copy of the project; what the task wrote moves to files/"


class Leftover(NamedTuple):
    """A file or folder that `clean` may remove. `kind` describes it for the user."""

    path: Path
    kind: str
    byte_count: int

    @property
    def is_project_copy(self) -> bool:
        """Whether this is the copy of the user's project that a killed task has left behind.

        The copy may still hold the task's outputs.
        """
        return self.path.name == COPY


@dataclass(frozen=True)
class Clutter:
    """The files and folders of a sweep that no result needs."""

    sweep: Sweep
    leftovers: list[Leftover]

    def remove(self) -> None:
        for leftover in self.leftovers:
            path = leftover.path
            if leftover.is_project_copy:
                collect_outputs(self.sweep.folder, path.parent)
            elif path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)


def set_aside(sweep: Sweep, tasks: Sequence[Task]) -> Path:
    """Move the tasks' folders into a new folder under `set_aside/`, and return that folder.

    Each move is atomic.
    """
    target = sweep.folder.new_set_aside()
    target.mkdir(parents=True)
    for task in tasks:
        folder = sweep.path_of(task)
        collect_outputs(sweep.folder, folder)
        folder.rename(target / task.id)
    return target


def find_clutter(sweep: Sweep) -> Clutter:
    current = survey(sweep, sweep.all_tasks)
    kinds = dict(_task_leftovers(current)) | dict(_sweep_leftovers(current))
    outermost = (path for path in kinds if not any(parent in kinds for parent in path.parents))
    return Clutter(sweep, [Leftover(path, kinds[path], _size(path)) for path in sorted(outermost)])


def _task_leftovers(current: Survey) -> Iterator[tuple[Path, str]]:
    for status in current.statuses:
        folder = current.sweep.path_of(status.task)
        if status.is_alive or (status.job and status.job.is_alive):
            continue
        half_written = (*folder.glob(TEMPORARY), *(folder / ATTEMPTS).glob(TEMPORARY))
        yield from ((path, "half-written") for path in half_written)
        if (folder / COPY).exists():
            yield folder / COPY, ABANDONED_COPY
        if status.result:
            yield from ((path, "damaged, since replaced") for path in folder.glob(f"{RESULT}.dam*"))
        if status.result or not status.task.in_spec:
            yield from ((path, "resume checkpoint") for _, path in saved_states(folder))


def _sweep_leftovers(current: Survey) -> Iterator[tuple[Path, str]]:
    folder, needed = current.sweep.folder, _code_in_use(current)
    yield from ((path, "set aside by redo") for path in folder.set_aside.glob("*"))
    for path in folder.snapshots.glob("[!.]*"):
        if path.name not in needed and _is_old(path) and not has_outputs(path):
            yield path, "code that made no result"
    for path in (*folder.path.rglob(TEMPORARY), *folder.analysis.glob(TEMPORARY)):
        if _is_old(path):
            yield path, "half-written"


def _code_in_use(current: Survey) -> set[str]:
    """Return the code versions that made a result or checkpoint, or that a job may still run."""
    versions = {current.journal.last_request.code} if current.journal.last_request else set()
    if current.finisher:
        versions.add(current.finisher.entry.code)
    versions.update(entry.code for entry, _ in current.live_arrays())
    for status in current.statuses:
        if status.result:
            versions.update(status.result.code)
        else:
            attempts = read_attempts(current.sweep.path_of(status.task))
            versions.update(attempt.code for attempt in attempts if attempt.was_useful)
        # A retry may continue with the code that the task began with.
        if status.slot and (status.is_alive or (status.request and not status.is_scored)):
            versions.add(status.slot.submission.code)
    return versions


def _is_old(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - path.lstat().st_mtime > STALE_AFTER_SECONDS
    return False


def _size(path: Path) -> int:
    stats = (inner.lstat() for inner in (path, *path.rglob("*")))
    return sum(info.st_size for info in stats if not stat.S_ISDIR(info.st_mode))
