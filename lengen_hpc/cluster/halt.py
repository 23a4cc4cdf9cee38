"""Halting a sweep whose tasks cannot use their GPUs, so that its queued jobs do not fail too.

When torch cannot use a job's GPU, the job's batch script runs this module, outside any container. A
halt cancels the queued jobs. The finishing job then submits their tasks again, avoiding the nodes
that failed. Each of these tries is called a round. When no further round can help, the halt is
final, and the tasks stay cancelled.
"""

from contextlib import suppress
from datetime import timedelta

from lengen_hpc.cluster.references import open_sweep
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.slurm import commands
from lengen_hpc.cluster.status import Survey, TaskStatus, survey
from lengen_hpc.formatting import count
from lengen_hpc.gpu.setup_faults import SETUP_FAULTS
from lengen_hpc.store.files import ConcurrentWriteError, now
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.journal import Cancellation, Halt

# Most clusters have the same driver on all nodes, so other nodes are tried only once.
MAX_ROUNDS_FOR_A_BAD_DRIVER = 2
# A program that reports no steps is assumed to work once it has run for this long.
TIME_TO_START_A_GPU = timedelta(minutes=1)


def halt_if_hopeless(folder: SweepFolder, submission: int) -> int:
    """Cancel the sweep's queued jobs if they are bound to fail on their GPUs too. Return 0.

    `submission` is the journal entry number of the job that could not use its GPU.
    """
    sweep = open_sweep(folder.name, folder.root, study="unused")
    while True:
        current = survey(sweep, sweep.all_tasks)
        if (halt := _halt_for(current, submission)) is None:
            return 0
        unfinished = [
            status for status in current.statuses if status.request and not status.is_scored
        ]
        waiting = list(filter(_is_waiting, unfinished))
        entry = Cancellation(
            tasks=[status.task.number for status in unfinished],
            stopped=[status.task.number for status in waiting],
            halt=halt,
        )
        with suppress(ConcurrentWriteError):
            current.journal.append(entry)
            break
    print(f"No task so far could use its GPU, so {count(len(waiting), 'task')} will not start.")
    # A job that has started ends by itself, since its worker skips these tasks.
    for array, _ in current.live_arrays():
        jobs = current.jobs.by_entry[array.number]
        pending = [job.id for job in jobs if job.id and job.state == "PENDING"]
        commands.cancel(pending, array.cluster)
    return 0


def _halt_for(current: Survey, submission: int) -> Halt | None:
    """Return the halt to record, or None if the queued jobs may still work.

    Only the tasks submitted since the user's last `submit`, `resume` or `redo` count as evidence.
    """
    request = current.journal.last_request
    if request is None or request.site is None or current.scheduler_error:
        return None
    earlier_halts = [number for number, _ in current.journal.halts if number > request.number]
    if submission < max([request.number, *earlier_halts]):
        return None  # Another job has halted this round already, or the user has resubmitted.
    submitted = [
        status
        for status in current.statuses
        if status.slot and status.slot.submission.number > request.number
    ]
    failures = [
        status.failure
        for status in submitted
        if status.failure and status.failure.cause in SETUP_FAULTS
    ]
    if not failures or any(map(_has_worked, submitted)):
        return None

    failure, nodes = failures[0], {failure.node for failure in failures}
    if failure.cause == "CPU build of torch":
        return Halt(cause=str(failure), is_final=True)
    running = (status.job for status in submitted if status.job and status.job.state == "RUNNING")
    if any(job.node not in nodes for job in running):
        return None  # That node may have another driver or GPU. Wait for its outcome.
    round_number = 1 + max(
        len(earlier_halts), *(status.retry_state.failures for status in submitted)
    )
    max_rounds = Site.model_validate(request.site).max_attempts
    if failure.cause == "unusable GPU driver":
        max_rounds = min(max_rounds, MAX_ROUNDS_FOR_A_BAD_DRIVER)
    elif len(nodes) == 1 and round_number == 1:
        return None  # A cluster often has several GPU models, and the retry avoids this node.
    return Halt(cause=str(failure), is_final=round_number >= max_rounds)


def _is_waiting(status: TaskStatus) -> bool:
    was_behind_a_failure = status.failure is not None and status.failure.never_began
    return status.state == "queued" or status.is_held_back or was_behind_a_failure


def _has_worked(status: TaskStatus) -> bool:
    """Return whether a task has shown that its GPU works, by finishing or by running on it."""
    if status.state == "running" and status.attempt:
        return status.attempt.step > 0 or now() - status.attempt.started > TIME_TO_START_A_GPU
    return status.state == "done"
