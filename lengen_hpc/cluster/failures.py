"""Pure functions that diagnose why a task has no result, from its attempts and its job."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lengen_hpc.cluster.jobs import VANISHED, Job
from lengen_hpc.gpu.setup_faults import SETUP_FAULTS
from lengen_hpc.store.job_files import Marker
from lengen_hpc.store.journal import Slot
from lengen_hpc.store.task_files import Attempt, Fault, max_saved_step

JobFault = Literal[
    "node failure",
    "preempted",
    "timed out",
    "damaged result",
    "crashed",
    "no result",
    "vanished",
    "unusable GPU in job",
    "wrapper killed",
]
"""The kinds of failure that are diagnosed from outside, since the worker could not record them."""
Cause = Fault | JobFault
"""The kind of a failure. Code decides by this value, and users see `str(failure)`."""

# A cause that is not listed here is shown as it is.
DESCRIPTIONS: dict[Cause, str] = {
    "damaged result": "its result.json is damaged",
    "crashed": "the job crashed",
    "no result": "the job ended with no result",
    "vanished": "the job vanished",
    "unusable GPU in job": "its job could not use the GPU",
    "wrapper killed": "the time warning killed the job's wrapper",
}
WRAPPER_ADVICE = (
    "The site profile's `python` or `container` must start Python with `exec`, or pass SIGUSR2 and "
    "SIGTERM on to it."
)
INTERRUPTIONS: tuple[Cause, ...] = ("timed out", "preempted", "node failure", "wrapper killed")
# These exit markers take precedence over the job's state, since the worker knew the cause.
CAUSE_OF_EXIT_MARKER: dict[Marker | None, Cause] = {
    "out-of-time": "timed out",
    "disk-full": "disk full",
    "broken-gpu": "broken GPU",
    "unusable-gpu": "unusable GPU in job",
}
CAUSE_OF_STATE: dict[str, Cause] = {
    "BOOT_FAIL": "node failure",
    "COMPLETED": "no result",
    "DEADLINE": "timed out",
    "FAILED": "crashed",
    "NODE_FAIL": "node failure",
    "OUT_OF_MEMORY": "out of memory",
    "PREEMPTED": "preempted",
    "TIMEOUT": "timed out",
}
# For a job that SLURM has forgotten. With any other exit marker, it may have been cancelled.
CAUSE_OF_LAST_MARKER: dict[Marker | None, Cause] = {
    "running": "crashed",
    "finished": "no result",
}


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Why a task's last submission left no result, with the facts that a retry depends on."""

    cause: Cause
    error: str | None = None
    """The error message that the worker recorded, if any."""
    error_key: str | None = None
    """Equal for exceptions with the same type and traceback."""
    node: str | None = None
    mem: str | None = None
    """The memory that the job had, if known."""
    shared_its_gpu: bool = False
    made_progress: bool = False
    """Whether the task saved work beyond that of its earlier submissions."""
    never_began: bool = False
    """Whether the job ended while it was still running an earlier task."""

    @property
    def is_job_level(self) -> bool:
        """Whether the failure lies with the job, not with the task's code.

        The details are then in the job's log.
        """
        return not self.error

    def __str__(self) -> str:
        if self.cause in ("exception", "changed input", *SETUP_FAULTS) and self.error:
            return self.error
        if self.cause == "killed":
            return f"killed ({self.error})"
        return DESCRIPTIONS.get(self.cause, self.cause)


def diagnose(
    slot: Slot, job: Job, attempts: Sequence[Attempt], *, is_damaged: bool
) -> Failure | None:
    """Return why a task has failed, or None if it is queued, running or cancelled.

    `attempts` are all of the task's attempts. `is_damaged` is true if the task's result.json exists
    but cannot be read.
    """
    current = [attempt for attempt in attempts if attempt.submission == slot.submission.number]
    earlier = [attempt for attempt in attempts if attempt.submission < slot.submission.number]
    last = current[-1] if current else None
    cause = _cause(job, last.fault if last else None, is_damaged=is_damaged and bool(current))
    if cause is None:
        return None
    # A task that crashes may well write a log first, so written files count as progress only
    # after an interruption.
    has_saved_files = cause in INTERRUPTIONS and bool(last and last.changed_files)
    node = job.node
    if last and (last.fault or not node):
        node = last.host
    return Failure(
        cause=cause,
        error=last.error if last else None,
        error_key=last.error_key if last else None,
        node=node,
        mem=job.mem or slot.submission.resources.per_job().mem,
        shared_its_gpu=slot.submission.resources.tasks_per_gpu > 1,
        made_progress=max_saved_step(current) > max_saved_step(earlier) or has_saved_files,
        never_began=not current and not slot.is_first and job.marker not in (None, "finished"),
    )


def _cause(job: Job, fault: Fault | None, *, is_damaged: bool) -> Cause | None:
    if (fault, job.state) == ("killed", "CANCELLED"):
        return None
    if fault:
        return "out of memory" if (fault, job.state) == ("killed", "OUT_OF_MEMORY") else fault
    if job.is_alive:
        return None
    if is_damaged:
        return "damaged result"
    if job.state == "CANCELLED":
        return None
    if job.wrapper_died:
        return "wrapper killed"
    if (job.state, job.marker) == (VANISHED, "out-of-time"):
        return "vanished"  # It may have been requeued, and then cancelled.
    return (
        CAUSE_OF_EXIT_MARKER.get(job.marker)
        or CAUSE_OF_STATE.get(job.state)
        or CAUSE_OF_LAST_MARKER.get(job.marker, "vanished")
    )
