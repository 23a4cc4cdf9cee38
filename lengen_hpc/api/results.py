"""Using finished runs and their models: load, predict and compare."""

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
from lengen_hpc.report.aggregate import read_results
from lengen_hpc.report.shown import as_shown
from lengen_hpc.snapshot.edits import changed_files
from lengen_hpc.snapshot.fingerprints import ABSENT, DIGEST, FOLDER, STAMP
from lengen_hpc.snapshot.stale import Staleness
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store.folder import CHECKPOINTS, SweepFolder, find_root
from lengen_hpc.store.provenance import Change
from lengen_hpc.store.sweep import Sweep, Task, first_workdir, read_sweep
from lengen_hpc.store.task_files import read_result
from lengen_hpc.sweep.loader import load_study
from lengen_hpc.sweep.study import Prediction, Study

# These modules are imported on use, so that `status` starts quickly.
if TYPE_CHECKING:
    from lengen_hpc.report.runs import Runs
    from lengen_hpc.report.tables.comparison import Comparison


def load(
    source: str | Path, task: str | int | None = None, *, root: str | Path | None = None
) -> Any:
    """Return a sweep's finished runs as a DataFrame, or the model of a task or a `.pt` file."""
    if task is None and not is_checkpoint(source):
        from lengen_hpc.report.tables.reach import add_reach

        add_reach(runs := _runs(source, find_root(root)))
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
    """Compare two sweeps, or files such as a `summary.csv`, cell by cell."""
    from lengen_hpc.report.tables.comparison import Side, compare_sides

    def side(source: str | Path) -> Side:
        path = Path(source)
        if path.is_file() and path.suffix not in (".yaml", ".yml"):
            return Side.of_file(path)
        if path.suffix.lower() == ".csv":
            raise InputError(f"there is no file {path}")
        return Side.of_runs(_runs(source, root))

    return compare_sides(side(a), side(b), metric)


def is_checkpoint(source: str | Path) -> bool:
    return Path(source).suffix == ".pt"


def _runs(reference: str | Path, root: Path) -> Runs:
    from lengen_hpc.report.runs import collect_runs

    sweep = open_sweep(reference, root, submitted=True, study="optional")
    finished, missing = read_results(sweep)
    if not finished:
        raise InputError(f'"{sweep.name}" has no finished run')
    if missing:
        warn(
            f'"{sweep.name}" lacks {count(len(missing), "run")}: {task_list(t for t, _ in missing)}'
        )
    shown = as_shown(sweep, finished, missing)
    for remark in shown.remarks():
        warn(f'"{sweep.name}": {remark}')
    return collect_runs(shown.sweep, shown.finished, shown.missing)


def _checkpoint(source: str | Path, task: str | int | None, root: Path) -> tuple[Study[Any], Path]:
    """Return a checkpoint's path, and the study that can load it."""
    if task is None:
        if not (path := Path(source).expanduser()).is_file():
            raise InputError(f"there is no file {path}; give a .pt file, or a sweep and a task")
        if study := _study_of_enclosing_sweep(path):
            return study, path
        if name := lookup.read_checkpoint_name(path.name):
            return load_study(name.study), path
        raise InputError(f"{path.name} is not how any study names its checkpoints")
    sweep = open_sweep(source, root, submitted=True)
    return sweep.study, final_checkpoint(sweep, task)[1]


def final_checkpoint(sweep: Sweep, identifier: str | int) -> tuple[Task, Path]:
    """Return the one task that an identifier stands for, and its final weights."""
    found, *others = lookup.find_tasks(sweep, str(identifier))
    if others:
        tasks = task_list([found, *others])
        raise InputError(f"{identifier} is several tasks; choose one of {tasks}")
    if final := next(sweep.path_of(found).glob("Final_*.pt"), None):
        _refuse_changed_code(sweep, found, final, first_workdir(sweep.folder, sweep) or Path.cwd())
        return found, final
    hint = "" if sweep.folder.journal.exists() else "; `pull --checkpoints` brings the weights"
    raise InputError(f'{found.id} of "{sweep.name}" has no final checkpoint here{hint}')


def _refuse_changed_code(sweep: Sweep, task: Task, checkpoint: Path, workdir: Path) -> None:
    """Raise an InputError if the code in `workdir` is not that which trained these weights."""
    task = replace(task, folder=os.path.relpath(checkpoint.parent, sweep.folder.path))
    result = read_result(checkpoint.parent)
    staleness = Staleness(sweep, workdir)
    is_home = workdir == first_workdir(sweep.folder, sweep)
    if not is_home:  # It may be any folder, so look only at the files that it has in common.
        staleness.tree = Tree.empty(workdir)

    def is_code(change: Change) -> bool:
        if is_home:  # Data that is linked, or is outside the project, plays no part in a model.
            is_data = change.old.startswith((STAMP, FOLDER)) or change.name.startswith("/")
            return change.name.endswith(".py") or not is_data
        return change.old.startswith(DIGEST) and change.new != ABSENT

    if files := changed_files(filter(is_code, staleness.own_changes(task, result))):
        raise InputError(
            f"{first_few(files)} has changed since {task.id} was trained, so its weights may not "
            f"fit the code. `{command_line('resume', sweep.name, ['--keep'])}` says that the "
            "change affects no result, and `--redo` trains again."
        )


def _study_of_enclosing_sweep(checkpoint: Path) -> Study[Any] | None:
    """Return the study of the sweep that contains the file, if that study can load models."""
    for parent in checkpoint.resolve().parents:
        folder = SweepFolder(parent.parent.parent, parent.name)
        if parent.parent.name == CHECKPOINTS and folder.exists():
            try:
                # Import the study from here, and never code that came with the file.
                sweep = read_sweep(folder, workdir=Path.cwd())
            except LengenError as error:
                warn(
                    f"{error}\nSo {checkpoint.name} can only be read as the stock transformer, "
                    "which is wrong if that study changes the model."
                )
                return None
            if sweep and type(sweep.study).load_model is not Study.load_model:
                # The folder of a task that has been set aside has that task's name too.
                named = (each for each in sweep.all_tasks if each.id == checkpoint.parent.name)
                for task in named:
                    for workdir in {first_workdir(folder, sweep) or Path.cwd(), Path.cwd()}:
                        _refuse_changed_code(sweep, task, checkpoint.resolve(), workdir)
                return sweep.study
    return None
