"""Ending the jobs of a temporary sweep, such as that of `doctor` or `reproduce`."""

import time
from collections.abc import Callable
from functools import partial

from lengen_hpc.cluster.cancel import cancel_tasks
from lengen_hpc.cluster.jobs import user_name
from lengen_hpc.cluster.slurm import queue
from lengen_hpc.errors import LengenError, warn
from lengen_hpc.store.journal import JobEntry, read_journal
from lengen_hpc.store.sweep import Sweep
from lengen_hpc.store.task_files import read_attempts

FIRST_POLL_SECONDS, MAX_POLL_SECONDS = 0.2, 5
# SLURM's default time between SIGTERM and SIGKILL, and a margin.
SECONDS_FOR_JOBS_TO_END = 45
# A task that no signal reaches can outlive its job, until it next reads the journal.
SECONDS_TO_SEE_A_CANCEL = 20


def end_jobs(sweep: Sweep) -> None:
    """Cancel a sweep's SLURM jobs, and wait until they stop writing to its folder."""
    try:
        cancel_tasks(sweep, sweep.tasks)
        wait_for(partial(_has_no_job, sweep), SECONDS_FOR_JOBS_TO_END)
        wait_for(partial(_has_stopped, sweep), SECONDS_TO_SEE_A_CANCEL)
    except LengenError as error:
        warn(f"The jobs of {sweep.name} may still be queued: {error}")


def wait_for(is_over: Callable[[], bool], seconds: float) -> bool:
    """Poll `is_over` at growing intervals, and return whether it became true within `seconds`."""
    deadline, pause = time.monotonic() + seconds, FIRST_POLL_SECONDS
    while not is_over():
        if time.monotonic() >= deadline:
            return False
        pause = min(MAX_POLL_SECONDS, pause * 1.15)
        time.sleep(pause)
    return True


def _has_no_job(sweep: Sweep) -> bool:
    entries = [entry for entry in read_journal(sweep.folder).entries if isinstance(entry, JobEntry)]
    rows = queue.queued([user_name()], entries[0].cluster) if entries else {}
    states = (row.state for entry in entries for row in rows.get(entry.job_name, {}).values())
    return all(state in queue.ENDED for state in states)


def _has_stopped(sweep: Sweep) -> bool:
    attempts = (attempt for task in sweep.tasks for attempt in read_attempts(sweep.path_of(task)))
    return all(attempt.ending for attempt in attempts)
