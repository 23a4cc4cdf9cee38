"""Stopping a sweep's tasks, and nobody else's jobs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from lengen_hpc.cluster.slurm import commands
from lengen_hpc.cluster.status import Survey, TaskStatus, survey
from lengen_hpc.errors import LengenError
from lengen_hpc.store.files import OvertakenError
from lengen_hpc.store.journal import Cancellation
from lengen_hpc.store.sweep import Sweep, Task


@dataclass(frozen=True)
class Cancelled:
    sweep: Sweep
    tasks: list[Task]
    """Those that were alive or held back."""
    jobs: list[str]
    """What scancel was given, the finishing job first."""


def cancel_tasks(sweep: Sweep, tasks: Sequence[Task]) -> Cancelled:
    """The journal hears first: then no finishing job retries them, and their workers stop them."""
    found, stopped = _record(sweep, tasks)
    if found.doubt:
        raise LengenError(
            f"{found.doubt}.\nThe tasks are marked as cancelled, and their workers will stop "
            "them; cancel again later to take their jobs out of the queue."
        )
    chosen = {task.number for task in tasks}
    others = [each for each in found.statuses if each.task.number not in chosen]
    finisher, cancelled = found.finisher, []
    is_needed = any(each.is_alive or (each.request and each.action) for each in others)
    if finisher and finisher.job and finisher.job.id and finisher.is_alive and not is_needed:
        # By itself, or the end of the arrays might start it.
        commands.cancel([finisher.job.id], finisher.entry.cluster)
        cancelled.append(finisher.job.id)
    for cluster, job_ids in _jobs_to_cancel(found, others).items():
        commands.cancel(job_ids, cluster)
        cancelled += job_ids
    return Cancelled(sweep, stopped, cancelled)


def _record(sweep: Sweep, tasks: Sequence[Task]) -> tuple[Survey, list[Task]]:
    while True:
        found = survey(sweep, sweep.all_tasks)
        unfinished = [each for each in found.of(tasks).statuses if not each.is_scored]
        stopped = [each.task for each in unfinished if each.is_alive or each.is_owed]
        entry = Cancellation(
            tasks=[each.task.number for each in unfinished],
            stopped=[task.number for task in stopped],
        )
        with suppress(OvertakenError):
            found.journal.append(entry)
            return found, stopped


def _jobs_to_cancel(found: Survey, others: list[TaskStatus]) -> dict[str | None, list[str]]:
    """By cluster. A job is spared if it has another task to run; its worker skips the cancelled."""
    spared = {(s.slot.submission.number, s.slot.pack) for s in others if s.slot and s.is_alive}
    job_ids: dict[str | None, list[str]] = {}
    for entry, count in found.live_arrays():
        unwanted = [
            job.id
            for index, job in enumerate(found.jobs.by_entry[entry.number])
            if job.id and job.is_alive and (entry.number, index) not in spared
        ]
        job_ids.setdefault(entry.cluster, []).extend(
            [entry.job_id] if entry.job_id and len(unwanted) == count else unwanted
        )
    return job_ids
