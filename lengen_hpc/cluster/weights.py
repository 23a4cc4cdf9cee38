"""`clean --weights`: removing the weights of finished tasks, and noticing later who needs them."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lengen_hpc.cluster.clean import Leftover
from lengen_hpc.cluster.stale import with_stale
from lengen_hpc.cluster.status import Survey, TaskStatus, survey
from lengen_hpc.store.parent_copy import files_of
from lengen_hpc.store.sweep import Sweep, Task, read_sweep
from lengen_hpc.store.weights import (
    REMOVED,
    RemovedWeights,
    removed_weights,
    require_weights,
    weight_files,
)

UNFINISHED = "unfinished, or still to be scored again"
NEEDED_TO_RUN = "a later stage has still to run from them"
NEEDED_TO_LOAD = "a later stage's weights, which stay, build on them"


@dataclass(frozen=True)
class Weights:
    """The weights that `clean --weights` may remove, and the tasks that keep theirs."""

    sweep: Sweep
    files: dict[int, list[Leftover]]
    """The removable files, by task number."""
    kept: list[tuple[Task, str]]
    """The selected tasks whose weights stay, each with the reason."""

    @property
    def leftovers(self) -> list[Leftover]:
        return [leftover for files in self.files.values() for leftover in files]

    def remove(self) -> None:
        with self.sweep.folder.lock("submit"):
            # A stage may have been submitted since the files were listed.
            sweep = read_sweep(self.sweep.folder, "unused") or self.sweep
            selected = [sweep.all_tasks[number] for number in self.files]
            still_removable = find_weights(sweep, selected).leftovers
            listed = {leftover.path for leftover in self.leftovers}
            listed &= {leftover.path for leftover in still_removable}
            for task in reversed(selected):  # A stage comes before the one that it builds on.
                paths = [file.path for file in self.files[task.number] if file.path in listed]
                _remove(sweep.path_of(task), paths)


def find_weights(sweep: Sweep, selected: Sequence[Task]) -> Weights:
    """Find the weights that the selected tasks no longer need."""
    current = with_stale(survey(sweep, sweep.all_tasks))
    reasons = _reasons_to_keep(current, {task.number for task in selected})
    files, kept = {}, []
    for task in selected:
        paths = weight_files(sweep.path_of(task)) if sweep.study.saves_weights(task.params) else []
        if paths and task.number in reasons:
            kept.append((task, reasons[task.number]))
        elif paths:
            files[task.number] = [Leftover(path, "weights", path.stat().st_size) for path in paths]
    return Weights(sweep, dict(sorted(files.items())), kept)


def check_weights(sweep: Sweep, trained: Collection[Task], scored: Collection[Task]) -> None:
    """Raise an InputError if running these tasks would need weights that have been removed."""
    renewed = {task.number for task in trained}

    def folders(tasks: Iterator[Task]) -> set[Path]:
        return {sweep.path_of(task) for task in tasks if task.number not in renewed}

    parents = (sweep.all_tasks[task.parent.number] for task in trained if task.parent)
    bases = (base for parent in parents for base in _with_bases(sweep, parent))
    require_weights(folders(bases), "a later stage")
    if not sweep.study.runs_program:  # A command is scored again from its output alone.
        bases = (base for task in scored for base in _with_bases(sweep, task))
        require_weights(folders(bases), "scoring with the new test settings")


def _with_bases(sweep: Sweep, task: Task) -> Iterator[Task]:
    """Yield a task, and the earlier stages without whose weights its own cannot be loaded."""
    yield task
    while task.parent and sweep.study.adds_to_parents_weights(task.params):
        yield (task := sweep.all_tasks[task.parent.number])


def _reasons_to_keep(current: Survey, selected: Collection[int]) -> dict[int, str]:
    """Return why each task's weights must stay, by task number. Other tasks are left out."""
    sweep, reasons = current.sweep, dict[int, str]()
    wanted = current.wanted
    is_choosing = any(not search.has_ended for search in wanted.searches) or any(
        not tuning.has_ended for tuning in wanted.tunings
    )
    for status in reversed(current.statuses):  # A stage comes before its parent.
        task = status.task
        if status.is_alive or not status.is_scored:
            reasons[task.number] = UNFINISHED
        if task.parent is None:
            continue
        if _may_train(status, current.statuses[task.parent.number], is_choosing=is_choosing):
            reasons.setdefault(task.parent.number, NEEDED_TO_RUN)
        elif status.result and (task.number in reasons or task.number not in selected):
            folder = sweep.path_of(task)
            adds = sweep.study.adds_to_parents_weights(task.params) and not removed_weights(folder)
            if adds or _links_into(folder, sweep.folder.path / task.parent.folder):
                reasons.setdefault(task.parent.number, NEEDED_TO_LOAD)
    return reasons


def _may_train(status: TaskStatus, parent: TaskStatus, *, is_choosing: bool) -> bool:
    """Return whether a stage is running, or may yet be started from its parent's weights."""
    if status.is_alive or not status.task.in_spec:
        return status.is_alive
    if status.result:
        return bool(status.stale) and not parent.stale  # A stale parent is trained again too.
    return not status.is_blocked and (is_choosing or not status.is_spare)


def _links_into(folder: Path, other: Path) -> bool:
    targets = (os.path.realpath(path) for path in files_of(folder) if path.is_symlink())
    return any(Path(target).is_relative_to(other.resolve()) for target in targets)


def _remove(folder: Path, paths: Sequence[Path]) -> None:
    """Record the removal first, so that no kill can leave weights missing without a word."""
    if not paths:
        return
    names = {path.relative_to(folder).as_posix() for path in paths}
    if earlier := removed_weights(folder):
        names.update(earlier.files)
    RemovedWeights(files=sorted(names)).write(folder / REMOVED)
    for path in paths:
        path.unlink(missing_ok=True)
