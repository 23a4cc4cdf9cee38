"""Cancelling a sweep's tasks, without touching any other job."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from lengen_hpc.cluster.slurm import commands
from lengen_hpc.cluster.status import Survey, TaskStatus, survey
from lengen_hpc.errors import LengenError
from lengen_hpc.formatting import task_list
from lengen_hpc.store.files import ConcurrentWriteError
from lengen_hpc.store.journal import Cancellation
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import COPY

# A worker looks for a cancel every 15 seconds, and then gives its task 30.
SECONDS_TO_STOP = 120


@dataclass(frozen=True)
class Cancelled:
    sweep: Sweep
    tasks: list[Task]
    """The tasks that were queued, running or held back."""
    jobs: list[str]
    """The IDs passed to scancel, starting with the finishing job."""


def cancel_tasks(sweep: Sweep, tasks: Sequence[Task]) -> Cancelled:
    """Record the cancellation, so that nothing retries the tasks, and then cancel their jobs."""
    found, stopped = _record_cancellation(sweep, tasks)
    if found.scheduler_error:
        raise LengenError(
            f"{found.scheduler_error}.\n"
            "The tasks are marked as cancelled, and their workers will stop them. "
            "Run `cancel` again later to remove their jobs from the queue."
        )
    chosen = {task.number for task in tasks}
    others = [each for each in found.statuses if each.task.number not in chosen]
    finisher, cancelled = found.finisher, []
    is_needed = any(each.is_alive or (each.request and each.action) for each in others)
    if finisher and finisher.job and finisher.job.id and finisher.is_alive and not is_needed:
        # Cancel it first, or the end of the arrays might start it.
        commands.cancel([finisher.job.id], finisher.entry.cluster)
        cancelled.append(finisher.job.id)
    for cluster, job_ids in _jobs_to_cancel(found, others).items():
        commands.cancel(job_ids, cluster)
        cancelled += job_ids
    return Cancelled(sweep, stopped, cancelled)


def stop_tasks(sweep: Sweep, tasks: Sequence[Task]) -> None:
    """Cancel those of the tasks that are queued or running, and wait until none writes any more."""
    found = survey(sweep, tasks)
    if alive := [each.task for each in found.statuses if each.is_alive]:
        cancel_tasks(sweep, alive)
    deadline, pause = time.monotonic() + SECONDS_TO_STOP, 0.2
    while busy := [each.task for each in found.statuses if _may_write(sweep, each)]:
        if found.scheduler_error or time.monotonic() > deadline:
            cause = found.scheduler_error or f"{task_list(busy)} did not stop in time"
            raise LengenError(f"{cause}, so nothing was set aside; run the command again")
        time.sleep(pause := min(5, pause * 1.5))
        found = survey(sweep, busy)


def _may_write(sweep: Sweep, status: TaskStatus) -> bool:
    if not (status.job and status.job.is_alive and status.job.marker):
        return False
    is_running = status.attempt is not None and not status.attempt.ending
    return status.job.state != "PENDING" and (
        is_running or (sweep.path_of(status.task) / COPY).exists()
    )


def _record_cancellation(sweep: Sweep, tasks: Sequence[Task]) -> tuple[Survey, list[Task]]:
    """Append the cancellation to the journal. Return the survey and the tasks that it stops."""
    while True:
        found = survey(sweep, sweep.all_tasks)
        unfinished = [each for each in found.subset(tasks).statuses if not each.is_scored]
        stopped = [each.task for each in unfinished if each.is_alive or each.is_held_back]
        entry = Cancellation(
            tasks=[each.task.number for each in unfinished],
            stopped=[task.number for task in stopped],
        )
        with suppress(ConcurrentWriteError):
            found.journal.append(entry)
            return found, stopped


def _jobs_to_cancel(found: Survey, others: list[TaskStatus]) -> dict[str | None, list[str]]:
    """Return job IDs by cluster. A job with other tasks is kept, and skips the cancelled ones."""
    kept = {(s.slot.submission.number, s.slot.pack) for s in others if s.slot and s.is_alive}
    job_ids: dict[str | None, list[str]] = {}
    for entry, count in found.live_arrays():
        to_cancel = [
            job.id
            for index, job in enumerate(found.jobs.by_entry[entry.number])
            if job.id and job.is_alive and (entry.number, index) not in kept
        ]
        job_ids.setdefault(entry.cluster, []).extend(
            [entry.job_id] if entry.job_id and len(to_cancel) == count else to_cancel
        )
    return job_ids
