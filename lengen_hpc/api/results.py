"""The API for finished runs and their models: `load`, `predict` and comparing tables."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lengen_hpc.cluster import lookup
from lengen_hpc.cluster.references import open_sweep
from lengen_hpc.errors import InputError, LengenError, warn
from lengen_hpc.formatting import command_line, count, first_few, task_list
from lengen_hpc.report.results import read_results
from lengen_hpc.report.shown import as_shown
from lengen_hpc.snapshot.edits import changed_files
from lengen_hpc.snapshot.stale import Staleness
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store import fingerprints
from lengen_hpc.store.folder import SweepFolder, find_root
from lengen_hpc.store.provenance import Change
from lengen_hpc.store.sweep import Sweep, Task, first_workdir, read_sweep
from lengen_hpc.store.task_files import read_result
from lengen_hpc.store.weights import require_weights
from lengen_hpc.sweep.loader import load_study
from lengen_hpc.sweep.study import Study
from lengen_hpc.sweep.task_runner import Prediction

# These modules are imported on use, so that `status` starts quickly.
if TYPE_CHECKING:
    from lengen_hpc.report.runs import Runs
    from lengen_hpc.report.tables.comparison import Comparison


def load(
    source: str | Path, task: str | int | None = None, *, root: str | Path | None = None
) -> Any:
    """Return a sweep's finished runs as a DataFrame, or a trained model.

    `load(sweep)` gives the runs. `load(sweep, task)` and `load("weights.pt")` give a model.
    """
    if task is None and not is_checkpoint(source):
        from lengen_hpc.report.tables.reach import add_reach

        runs = _runs(source, find_root(root))
        add_reach(runs)
        return runs.table
    study, path = _checkpoint(source, task, find_root(root))
    return study.load_model(path)


def predict(
    source: str | Path,
    task: str | int | None,
    questions: Iterable[str],
    *,
    root: str | Path | None = None,
) -> Iterator[Prediction]:
    """Run a task's model on each question. If `task` is None, `source` is a `.pt` file."""
    study, path = _checkpoint(source, task, find_root(root))
    return study.predict(path, questions)


def compare_tables(a: str | Path, b: str | Path, root: Path, metric: str | None) -> Comparison:
    """Compare two sweeps' results cell by cell. Either may be a file such as `summary.csv`."""
    from lengen_hpc.report.tables.comparison import Side, compare_sides

    def side(source: str | Path) -> Side:
        path = Path(source)
        if path.is_file() and path.suffix not in (".yaml", ".yml"):
            return Side.of_file(path)
        if path.suffix.lower() == ".csv":
            raise InputError(f"there is no file {path}; give an existing CSV file, or a sweep")
        return Side.of_runs(_runs(source, root))

    return compare_sides(side(a), side(b), metric)


def is_checkpoint(source: str | Path) -> bool:
    return Path(source).suffix == ".pt"


def _runs(reference: str | Path, root: Path) -> Runs:
    from lengen_hpc.report.runs import collect_runs

    sweep = open_sweep(reference, root, submitted=True, study="optional")
    finished, missing = read_results(sweep)
    if not finished:
        raise InputError(f'the sweep "{sweep.name}" has no finished run yet')
    if missing:
        tasks = task_list(task for task, _ in missing)
        warn(f'"{sweep.name}" lacks {count(len(missing), "run")}: there is no result for {tasks}')
    shown = as_shown(sweep, finished, missing)
    for remark in shown.remarks():
        warn(f'"{sweep.name}": {remark}')
    return collect_runs(shown.sweep, shown.finished, shown.missing)


def _checkpoint(source: str | Path, task: str | int | None, root: Path) -> tuple[Study[Any], Path]:
    """Return the study that can load a checkpoint, and the checkpoint's path."""
    if task is None:
        if not (path := Path(source).expanduser()).is_file():
            require_weights([path.parent], "loading the model")
            raise InputError(f"there is no file {path}; give a .pt file, or a sweep and a task")
        if study := _study_of_enclosing_sweep(path):
            return study, path
        if name := lookup.read_checkpoint_name(path.name):
            return load_study(name.study), path
        raise InputError(
            f"the name {path.name} does not show which study saved this checkpoint; restore the "
            "file's original name, or give a sweep and a task"
        )
    sweep = open_sweep(source, root, submitted=True)
    return sweep.study, final_checkpoint(sweep, task)[1]


def one_task(sweep: Sweep, identifier: str | int) -> Task:
    task, *others = lookup.find_tasks(sweep, str(identifier))
    if others:
        tasks = task_list([task, *others])
        raise InputError(f"{identifier} matches several tasks; choose one of {tasks}")
    return task


def final_checkpoint(sweep: Sweep, identifier: str | int) -> tuple[Task, Path]:
    """Return the one task that an identifier refers to, and the path of its final weights."""
    task = one_task(sweep, identifier)
    if final := next(sweep.path_of(task).glob("Final_*.pt"), None):
        _refuse_changed_code(sweep, task, final, first_workdir(sweep.folder, sweep) or Path.cwd())
        return task, final
    require_weights([sweep.path_of(task)], "loading the model")
    hint = ""
    if sweep.folder.is_export:
        hint = "; the archive has weights only if it was made with `export --weights`"
    elif not sweep.folder.journal.exists():
        hint = "; run `pull --checkpoints` to fetch the weights"
    raise InputError(f'{task.id} of "{sweep.name}" has no final checkpoint here{hint}')


def _refuse_changed_code(sweep: Sweep, task: Task, checkpoint: Path, workdir: Path) -> None:
    """Raise an InputError if the code in `workdir` is not the code that trained a checkpoint."""
    task = replace(task, folder=os.path.relpath(checkpoint.parent, sweep.folder.path))
    result = read_result(checkpoint.parent)
    staleness = Staleness(sweep, workdir)
    # An export's copy of the project lacks the files that git ignores.
    is_sweeps_project = workdir == first_workdir(sweep.folder, sweep) and not sweep.folder.is_export
    if not is_sweeps_project:  # Any other folder is compared only by the files that it also has.
        staleness.tree = Tree.empty(workdir)

    def is_code(change: Change) -> bool:
        fingerprint_kind = fingerprints.kind_of(change.old)
        if not is_sweeps_project:
            return fingerprint_kind == "content" and change.new != fingerprints.ABSENT
        # Data that is linked, or is outside the project, plays no part in building a model.
        is_outside = change.kind == "package file" or change.subject.startswith("/")
        is_data = is_outside or fingerprint_kind in ("stamp", "folder")
        return change.name.endswith(".py") or not is_data

    if files := changed_files(filter(is_code, staleness.own_changes(task, result))):
        raise InputError(
            f"{first_few(files)} has changed since {task.id} was trained, so its weights may not "
            "fit the current code. If the change affects no result, run "
            f"`{command_line('resume', sweep.name, ['--keep'])}`. Otherwise use `--redo` to train "
            "again."
        )


def _study_of_enclosing_sweep(checkpoint: Path) -> Study[Any] | None:
    """Return the study of the sweep whose folder contains a checkpoint.

    Return None if there is no such sweep, or if the study cannot load models. Raise an InputError
    if the user's code has changed since the checkpoint was trained.
    """
    if (folder := SweepFolder.around(checkpoint)) is None:
        return None
    try:
        # Import the study from the current folder, never from code that came with the file.
        sweep = read_sweep(folder, workdir=Path.cwd())
    except LengenError as error:
        warn(
            f"{error}\nSo {checkpoint.name} can only be loaded as the built-in, unmodified "
            "transformer. That model will be wrong if the sweep's study modifies the "
            "transformer."
        )
        return None
    if sweep and type(sweep.study).load_model is not Study.load_model:
        # Matching by name also finds a task whose folder has been set aside.
        tasks = (task for task in sweep.all_tasks if task.id == checkpoint.parent.name)
        for task in tasks:
            for workdir in {first_workdir(folder, sweep) or Path.cwd(), Path.cwd()}:
                _refuse_changed_code(sweep, task, checkpoint.resolve(), workdir)
        return sweep.study
    return None
