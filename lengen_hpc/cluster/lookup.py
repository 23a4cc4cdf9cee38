"""Finding tasks by number, job ID, folder or checkpoint name, and finding their logs."""

import codecs
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lengen_hpc.cluster.slurm.queue import expand_job_ids
from lengen_hpc.cluster.status import TaskStatus, survey
from lengen_hpc.errors import InputError
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.job_files import job_log, pack_of_raw_id
from lengen_hpc.store.journal import Finisher, Submission, read_journal
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import LOG
from lengen_hpc.sweep.loader import built_in_studies, load_study

JOB_ID = re.compile(r"\d+(_\d+|_\[.*\])?")
RANGE = r"(?:task_)?(\d{1,18})(?:-(?:task_)?(\d{1,18}))?"

READ_EVERY_SECONDS = 0.5
MAX_POLL_SECONDS = 15


class DecodedName(NamedTuple):
    name: str
    study: str
    fields: dict[str, Any]


def find_tasks(sweep: Sweep, identifier: str) -> list[Task]:
    """Return the tasks that `identifier` names, or raise InputError if there are none.

    `identifier` may be task numbers such as `3,5-7`, a job ID, a path in a task's folder, or the
    name of a checkpoint.
    """
    count = len(sweep.all_tasks)
    if re.fullmatch(f"{RANGE}(, ?{RANGE})*", identifier):
        spans = [(int(first), int(last or first)) for first, last in re.findall(RANGE, identifier)]
        if all(first <= last < count for first, last in spans):
            return [task for first, last in spans for task in sweep.all_tasks[first : last + 1]]
        tasks = _tasks_in_job(sweep, identifier)
        missing = f"no task or job {identifier}; its tasks are 0 to {count - 1}"
    elif JOB_ID.fullmatch(identifier):
        tasks, missing = _tasks_in_job(sweep, identifier), f"no job {identifier}"
    else:
        path = Path(identifier)
        tasks = _tasks_at_path(sweep, path) or _tasks_with_checkpoint(sweep, path.name)
        missing = f"no task with the number, job ID, folder or checkpoint name {identifier}"
    if tasks:
        return tasks
    if log_of_job(sweep.folder, identifier):
        raise InputError(f'{identifier} is a finishing job of "{sweep.name}"; `logs` shows its log')
    raise InputError(f'"{sweep.name}" has {missing}')


def tasks_named(sweep: Sweep, identifiers: Iterable[str | int]) -> list[Task]:
    """Return the distinct tasks that some identifiers name."""
    named = {task.number: task for word in identifiers for task in find_tasks(sweep, str(word))}
    return list(named.values())


def read_checkpoint_name(identifier: str) -> DecodedName | None:
    """Parse a checkpoint's file name, trying the name format of each built-in study in turn."""
    name = Path(identifier).name
    for study in built_in_studies():
        if fields := load_study(study).read_checkpoint_name(name):
            return DecodedName(name, study, fields)
    return None


def numbers_in_job(folder: SweepFolder, job_id: str) -> list[int]:
    """Return the task numbers of a job, of some elements of an array, or of a whole array."""
    wanted = set(expand_job_ids(_array_element_id(folder, job_id)))
    return [
        number
        for entry in read_journal(folder).entries
        if isinstance(entry, Submission)
        for index, pack in enumerate(entry.packs)
        if entry.job_id in wanted or entry.job_of(index) in wanted
        for number in pack
    ]


def log_of_job(folder: SweepFolder, job_id: str) -> Path | None:
    """Return the path of a job's log, or None if the sweep has no job with this ID."""
    job_id = _array_element_id(folder, job_id)
    for entry in reversed(read_journal(folder).entries):
        if isinstance(entry, Submission):
            is_match = job_id in map(entry.job_of, range(len(entry.packs)))
        else:
            is_match = isinstance(entry, Finisher) and entry.job_id == job_id
        if is_match:
            return job_log(folder.entry(entry.number), job_id)
    return None


def task_log(sweep: Sweep, task: Task) -> Path:
    """Return the log with the output of all the task's attempts."""
    return sweep.path_of(task) / LOG


def last_job_log(sweep: Sweep, status: TaskStatus) -> Path | None:
    """Return the log of the task's last job, which has the output of SLURM and of the worker."""
    if status.slot and status.job_id:
        return job_log(sweep.folder.entry(status.slot.submission.number), status.job_id)
    return None


def most_relevant_log(sweep: Sweep, status: TaskStatus) -> Path | None:
    """Return the log that is most likely to explain a task's state.

    That is normally the task's log. It is the job's log if the task has no log, or if the job
    itself failed.
    """
    paths = [task_log(sweep, status.task), last_job_log(sweep, status)]
    if status.failure and status.failure.is_job_level:
        paths.reverse()
    return next((path for path in paths if path and path.exists()), None)


def follow_log(path: Path, sweep: Sweep, tasks: list[Task]) -> Iterator[str]:
    """Yield a log's text as it grows, until none of `tasks` is running or waiting to run."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    offset = 0
    next_check, pause = 0.0, READ_EVERY_SECONDS
    is_active = True
    while is_active:
        if time.monotonic() >= next_check:
            is_active = _is_active(sweep, tasks)
            pause = min(MAX_POLL_SECONDS, pause * 1.2)
            next_check = time.monotonic() + pause
        # Reopen it each time, because NFS checks for changes only on open.
        with suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(offset)
            chunk = file.read()
            offset += len(chunk)
            yield decoder.decode(chunk)
        if is_active:
            time.sleep(READ_EVERY_SECONDS)


def _array_element_id(folder: SweepFolder, job_id: str) -> str:
    """Convert an array element's raw job ID to the form `8812_7`. Return other IDs unchanged."""
    for entry in reversed(read_journal(folder).entries if job_id.isdecimal() else []):
        if isinstance(entry, Submission) and entry.job_id != job_id:
            index = pack_of_raw_id(folder.entry(entry.number), job_id)
            if index is not None:
                return str(entry.job_of(index))
    return job_id


def _tasks_in_job(sweep: Sweep, job_id: str) -> list[Task]:
    return [sweep.all_tasks[number] for number in numbers_in_job(sweep.folder, job_id)]


def _tasks_at_path(sweep: Sweep, path: Path) -> list[Task]:
    """Return `[task]` for the task whose folder contains `path`, or `[]` if there is none.

    `path` may be relative to the current directory, the root or the sweep's folder.
    """
    by_folder = {sweep.path_of(task).resolve(): task for task in sweep.all_tasks}
    for base in (Path(), sweep.folder.root, sweep.folder.path):
        full = (base / path).resolve()
        if tasks := [by_folder[folder] for folder in (full, *full.parents) if folder in by_folder]:
            return tasks
    return []


def _tasks_with_checkpoint(sweep: Sweep, name: str) -> list[Task]:
    """Return the tasks that have a checkpoint with this name, or would write one."""
    return [
        task
        for task in sweep.all_tasks
        if sweep.study.writes_checkpoint(task.params, name)
        or (name.endswith(".pt") and (sweep.path_of(task) / name).is_file())
    ]


def _is_active(sweep: Sweep, tasks: list[Task]) -> bool:
    current = survey(sweep, tasks)
    needs_finisher = not tasks or any(status.is_held_back for status in current.statuses)
    return any(status.is_alive for status in current.statuses) or (
        needs_finisher and current.has_finisher
    )
