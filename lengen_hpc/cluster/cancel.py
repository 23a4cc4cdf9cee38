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

# A worker looks for a cancel every 15 seconds, and then gives its task 30 seconds to stop.
SECONDS_TO_STOP = 120


@dataclass(frozen=True)
class Cancelled:
    """The tasks and jobs that the `cancel` command has stopped."""

    sweep: Sweep
    tasks: list[Task]
    """The cancelled tasks, which were queued, running or waiting to be submitted."""
    jobs: list[str]
    """The IDs passed to scancel, starting with the finishing job."""


def cancel_tasks(sweep: Sweep, tasks: Sequence[Task]) -> Cancelled:
    """Record the cancellation, so that nothing retries the tasks, and then cancel their jobs."""
    current, stopped = _record_cancellation(sweep, tasks)
    if current.scheduler_error:
        raise LengenError(
            f"{current.scheduler_error}.\n"
            "The tasks are marked as cancelled, and their workers will stop them. "
            "Run `cancel` again later to remove their jobs from the queue."
        )
    chosen = {task.number for task in tasks}
    others = [status for status in current.statuses if status.task.number not in chosen]
    finisher, cancelled = current.finisher, []
    is_needed = any(status.is_alive or (status.request and status.action) for status in others)
    if finisher and finisher.job and finisher.job.id and finisher.is_alive and not is_needed:
        # Cancel the finishing job first, or the end of the arrays might start it.
        commands.cancel([finisher.job.id], finisher.entry.cluster)
        cancelled.append(finisher.job.id)
    for cluster, job_ids in _jobs_to_cancel(current, others).items():
        commands.cancel(job_ids, cluster)
        cancelled += job_ids
    return Cancelled(sweep, stopped, cancelled)


def stop_tasks(sweep: Sweep, tasks: Sequence[Task]) -> None:
    """Cancel the tasks that are queued or running, and wait until they stop writing files."""
    current = survey(sweep, tasks)
    if alive := [status.task for status in current.statuses if status.is_alive]:
        cancel_tasks(sweep, alive)
    deadline, pause = time.monotonic() + SECONDS_TO_STOP, 0.2
    while busy := [status.task for status in current.statuses if _may_write(sweep, status)]:
        if current.scheduler_error or time.monotonic() > deadline:
            cause = current.scheduler_error or f"{task_list(busy)} did not stop in time"
            raise LengenError(f"{cause}, so no result was set aside; run the command again")
        pause = min(5, pause * 1.5)
        time.sleep(pause)
        current = survey(sweep, busy)


def _may_write(sweep: Sweep, status: TaskStatus) -> bool:
    if not (status.job and status.job.is_alive and status.job.marker):
        return False
    is_running = status.attempt is not None and not status.attempt.ending
    return status.job.state != "PENDING" and (
        is_running or (sweep.path_of(status.task) / COPY).exists()
    )


def _record_cancellation(sweep: Sweep, tasks: Sequence[Task]) -> tuple[Survey, list[Task]]:
    """Append the cancellation to the journal.

    Return two things: the whole sweep's status before the cancellation, and the cancelled tasks
    that were queued, running or waiting to be submitted.
    """
    while True:
        current = survey(sweep, sweep.all_tasks)
        unfinished = [status for status in current.subset(tasks).statuses if not status.is_scored]
        stopped = [status.task for status in unfinished if status.is_alive or status.is_held_back]
        entry = Cancellation(
            tasks=[status.task.number for status in unfinished],
            stopped=[task.number for task in stopped],
        )
        with suppress(ConcurrentWriteError):
            current.journal.append(entry)
            return current, stopped


def _jobs_to_cancel(current: Survey, others: list[TaskStatus]) -> dict[str | None, list[str]]:
    """Return the IDs of the jobs to cancel, by cluster.

    `others` are the tasks that the user has not cancelled. A job is kept if it still has to run any
    of them. The worker of a kept job skips the cancelled tasks.
    """
    packs_to_keep = {
        (status.slot.submission.number, status.slot.pack)
        for status in others
        if status.slot and status.is_alive
    }
    job_ids: dict[str | None, list[str]] = {}
    for entry, live_jobs in current.live_arrays():
        to_cancel = [
            job.id
            for index, job in enumerate(current.jobs.by_entry[entry.number])
            if job.id and job.is_alive and (entry.number, index) not in packs_to_keep
        ]
        if entry.job_id and len(to_cancel) == live_jobs:
            to_cancel = [entry.job_id]  # One ID cancels the whole array.
        job_ids.setdefault(entry.cluster, []).extend(to_cancel)
    return job_ids
