"""Finding the stored results that may be wrong because of a bug in release 0.2.0 or earlier."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from lengen_hpc.formatting import command_line, format_value, task_list
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import PROGRAM_FOLDER, Result, read_attempts
from lengen_hpc.sweep.command import CommandParams
from lengen_hpc.sweep.own_code import is_import_path
from lengen_hpc.sweep.params import INHERITED_LENGTHS, MODEL_PARTS

WITHOUT_INHERITED_LENGTHS = "scored as if its earlier stages' lengths were new to it"


class EarlierFault(NamedTuple):
    text: str
    """The rest of a sentence that begins with "An earlier release"."""
    where: str
    """The `--where` condition that selects the affected tasks."""


def why_out_of_date(task: Task, result: Result) -> str | None:
    """Return why a result must be scored again, if a bug of an earlier release is the cause."""
    is_lacking = INHERITED_LENGTHS in task.params.evaluation().keys() - result.evaluation.keys()
    return WITHOUT_INHERITED_LENGTHS if is_lacking else None


def notes(sweep: Sweep, finished: Sequence[tuple[Task, Result]]) -> list[str]:
    """Return a line for `notes.txt` about each bug of an earlier release that may affect the tasks.

    Each line ends with the command that runs the affected tasks again.
    """
    tasks_of: dict[EarlierFault, list[Task]] = {}
    # Only releases after 0.2.0 record which of their own files a result depends on.
    old = [(task, result) for task, result in finished if result.code and not result.own_source]
    for task, result in old:
        for fault in _faults(sweep, task, result):
            tasks_of.setdefault(fault, []).append(task)
    for parent in _overwritten_parents(sweep, [task for task, _ in old]):
        text = "let a stage overwrite its parent's files, which other stages may then have read"
        fault = EarlierFault(text, f"{sweep.stage_columns[0]}>={parent.stage}")
        tasks_of.setdefault(fault, []).append(parent)
    return [
        f"An earlier release {fault.text}: {task_list(tasks)}. To run them again: "
        + command_line("redo", sweep.name, ["--where", fault.where])
        for fault, tasks in tasks_of.items()
    ]


def _faults(sweep: Sweep, task: Task, result: Result) -> Iterator[EarlierFault]:
    params = task.params
    if isinstance(params, CommandParams):
        if task.parent and not params.takes_previous:
            text = "ran stages without {previous}, so the stages got no files from their parents"
            yield EarlierFault(text, f"{sweep.stage_columns[0]}>0")
        return
    for part in MODEL_PARTS if sweep.study.chooses_device else ():
        if not is_import_path(code := getattr(params, part, None)) or part in params.unused():
            continue
        causes = ["that component keeps state between calls"]
        if task.parent or getattr(params, "init_sha256", None):
            causes.append("a stage changed a setting from which a saved buffer was computed")
        causes += [
            f"the default of {name} differs from the trained value {format_value(value)}"
            for name, value in result.logged_with.items()
            if name.startswith(f"{part}.") and value is not None
        ]
        yield EarlierFault(
            f"has scored {code} wrongly if {', or if '.join(causes)}", f"{part}={code}"
        )


def _overwritten_parents(sweep: Sweep, tasks: Sequence[Task]) -> list[Task]:
    """Return the parents of `tasks` whose files were modified while a child stage was running."""
    if sweep.study.chooses_device:  # Our own studies only read a parent's weights.
        return []
    overwritten: dict[int, Task] = {}
    for task in (task for task in tasks if task.parent):
        parent = next(sweep.earlier_stages(task))
        folder = sweep.path_of(parent) / (PROGRAM_FOLDER if sweep.spec.program else "")
        attempts = read_attempts(sweep.path_of(task))
        spans = [(run.started.timestamp(), run.updated.timestamp()) for run in attempts]
        with suppress(OSError):
            times = (path.stat().st_mtime for path in folder.rglob("*") if path.is_file())
            if any(start < time <= end for time in times for start, end in spans):
                overwritten[parent.number] = parent
    return list(overwritten.values())
