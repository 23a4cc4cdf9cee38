"""Finding and reading a task's logs."""

import codecs
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lengen_hpc.cluster.states import TaskStatus
from lengen_hpc.cluster.survey import survey
from lengen_hpc.store.job_files import job_log
from lengen_hpc.store.results import LOG
from lengen_hpc.store.sweep import Sweep, Task

READ_EVERY_SECONDS = 0.5
LONGEST_POLL_SECONDS = 15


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
            pause = min(LONGEST_POLL_SECONDS, pause * 1.2)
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
