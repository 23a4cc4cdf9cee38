"""Finding tasks by number, job ID, folder or checkpoint name, and finding their logs."""

import codecs
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lengen_hpc.cluster.slurm.queue import unfold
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


class CheckpointName(NamedTuple):
    name: str
    study: str
    fields: dict[str, Any]


def find_tasks(sweep: Sweep, identifier: str) -> list[Task]:
    """Raises InputError if there is none."""
    count = len(sweep.all_tasks)
    if re.fullmatch(f"{RANGE}(, ?{RANGE})*", identifier):
        spans = [(int(first), int(last or first)) for first, last in re.findall(RANGE, identifier)]
        if all(first <= last < count for first, last in spans):
            return [task for first, last in spans for task in sweep.all_tasks[first : last + 1]]
        found = _in_job(sweep, identifier)
        missing = f"no task or job {identifier}; its tasks are 0 to {count - 1}"
    elif JOB_ID.fullmatch(identifier):
        found, missing = _in_job(sweep, identifier), f"no job {identifier}"
    else:
        found = _in_path(sweep, Path(identifier)) or _with_checkpoint(sweep, Path(identifier).name)
        missing = f"no task with the number, job ID, folder or checkpoint name {identifier}"
    if found:
        return found
    if log_of_job(sweep.folder, identifier):
        raise InputError(f'{identifier} is a finishing job of "{sweep.name}"; `logs` shows its log')
    raise InputError(f'"{sweep.name}" has {missing}')


def read_checkpoint_name(identifier: str) -> CheckpointName | None:
    """What a name says by itself, by whichever built-in study knows its form."""
    name = Path(identifier).name
    for study in built_in_studies():
        if fields := load_study(study).read_checkpoint_name(name):
            return CheckpointName(name, study, fields)
    return None


def numbers_in_job(folder: SweepFolder, job_id: str) -> list[int]:
    """The tasks of one job, of some elements of an array, or of all of it."""
    wanted = set(unfold(_usual_id(folder, job_id)))
    return [
        number
        for entry in read_journal(folder).entries
        if isinstance(entry, Submission)
        for index, pack in enumerate(entry.packs)
        if entry.job_id in wanted or entry.job_of(index) in wanted
        for number in pack
    ]


def log_of_job(folder: SweepFolder, job_id: str) -> Path | None:
    """Of the sweep's one job with this ID, a finishing job included."""
    job_id = _usual_id(folder, job_id)
    for entry in reversed(read_journal(folder).entries):
        if isinstance(entry, Submission):
            is_match = job_id in map(entry.job_of, range(len(entry.packs)))
        else:
            is_match = isinstance(entry, Finisher) and entry.job_id == job_id
        if is_match:
            return job_log(folder.entry(entry.number), job_id)
    return None


def _usual_id(folder: SweepFolder, job_id: str) -> str:
    """`8812_7` for that element's plain ID. The last element's is the array's, and stays so."""
    for entry in reversed(read_journal(folder).entries if job_id.isdecimal() else []):
        if isinstance(entry, Submission) and entry.job_id != job_id:
            index = pack_of_raw_id(folder.entry(entry.number), job_id)
            if index is not None:
                return str(entry.job_of(index))
    return job_id


def _in_job(sweep: Sweep, job_id: str) -> list[Task]:
    return [sweep.all_tasks[number] for number in numbers_in_job(sweep.folder, job_id)]


def _in_path(sweep: Sweep, path: Path) -> list[Task]:
    """The task whose folder is or holds `path`: as typed, or from the root or the sweep."""
    by_folder = {sweep.path_of(task).resolve(): task for task in sweep.all_tasks}
    for base in (Path(), sweep.folder.root, sweep.folder.path):
        full = (base / path).resolve()
        if found := [by_folder[each] for each in (full, *full.parents) if each in by_folder]:
            return found
    return []


def _with_checkpoint(sweep: Sweep, name: str) -> list[Task]:
    """The tasks that have such a file, or would write one."""
    return [
        task
        for task in sweep.all_tasks
        if sweep.study.writes_checkpoint(task.params, name)
        or (name.endswith(".pt") and (sweep.path_of(task) / name).is_file())
    ]


def task_log(sweep: Sweep, task: Task) -> Path:
    """All that its attempts printed."""
    return sweep.path_of(task) / LOG


def last_job_log(sweep: Sweep, status: TaskStatus) -> Path | None:
    """What SLURM, the site's set-up lines and the worker printed."""
    if status.slot and status.job_id:
        return job_log(sweep.folder.entry(status.slot.submission.number), status.job_id)
    return None


def telling_log(sweep: Sweep, status: TaskStatus) -> Path | None:
    """The task's own, unless it has none or its failure was the job's."""
    paths = [task_log(sweep, status.task), last_job_log(sweep, status)]
    if status.failure and status.failure.is_the_jobs:
        paths.reverse()
    return next((path for path in paths if path and path.exists()), None)


def follow(path: Path, sweep: Sweep, tasks: list[Task]) -> Iterator[str]:
    """A log's text as it grows, until none of these tasks is alive or about to be sent."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    offset, next_look, pause, goes_on = 0, 0.0, READ_EVERY_SECONDS, True
    while goes_on:
        if time.monotonic() >= next_look:
            goes_on = _has_work(sweep, tasks)
            pause = min(MAX_POLL_SECONDS, pause * 1.2)
            next_look = time.monotonic() + pause
        # Opened afresh, which is when NFS looks for news.
        with suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(offset)
            offset += len(news := file.read())
            yield decoder.decode(news)
        time.sleep(READ_EVERY_SECONDS if goes_on else 0)


def _has_work(sweep: Sweep, tasks: list[Task]) -> bool:
    found = survey(sweep, tasks)
    is_awaited = not tasks or any(each.is_owed for each in found.statuses)
    return any(each.is_alive for each in found.statuses) or (is_awaited and found.has_finisher)
