"""Pure functions that diagnose why a task has no result, from its attempts and its job."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lengen_hpc.cluster.jobs import VANISHED, Job
from lengen_hpc.gpu.setup_faults import SETUP_FAULTS
from lengen_hpc.store.job_files import Marker
from lengen_hpc.store.journal import Slot
from lengen_hpc.store.task_files import Attempt, Fault, max_saved_step

Cause = (
    Fault
    | Literal["node failure", "preempted", "timed out", "its result.json is damaged"]
    | Literal["the job crashed", "the job ended with no result", "the job vanished"]
    | Literal["its job could not use the GPU", "the time warning killed the job's wrapper"]
)

WRAPPER_ADVICE = (
    "The site profile's `python` or `container` must start Python with `exec`, or pass SIGUSR2 and "
    "SIGTERM on to it."
)
INTERRUPTIONS: tuple[Cause, ...] = (
    "timed out",
    "preempted",
    "node failure",
    "the time warning killed the job's wrapper",
)
# These exit markers take precedence over the job's state, since the worker knew the cause.
CAUSE_OF_EXIT_MARKER: dict[Marker | None, Cause] = {
    "out-of-time": "timed out",
    "disk-full": "disk full",
    "broken-gpu": "broken GPU",
    "unusable-gpu": "its job could not use the GPU",
}
CAUSE_OF_STATE: dict[str, Cause] = {
    "BOOT_FAIL": "node failure",
    "COMPLETED": "the job ended with no result",
    "DEADLINE": "timed out",
    "FAILED": "the job crashed",
    "NODE_FAIL": "node failure",
    "OUT_OF_MEMORY": "out of memory",
    "PREEMPTED": "preempted",
    "TIMEOUT": "timed out",
}
# For a job that the scheduler has forgotten. With any other marker it may have been cancelled.
CAUSE_OF_LAST_MARKER: dict[Marker | None, Cause] = {
    "running": "the job crashed",
    "finished": "the job ended with no result",
}


@dataclass(frozen=True, kw_only=True)
class Failure:
    cause: Cause
    error: str | None = None
    error_key: str | None = None
    node: str | None = None
    mem: str | None = None
    """The memory that the job had, if known."""
    shared_its_gpu: bool = False
    made_progress: bool = False
    never_began: bool = False
    """Whether its job ended while still running an earlier task of the pack."""

    @property
    def is_job_level(self) -> bool:
        """Whether the job failed and not the task's code, so that the job's log has the cause."""
        return not self.error

    def __str__(self) -> str:
        if self.cause in ("exception", "changed input", *SETUP_FAULTS) and self.error:
            return self.error
        return f"killed ({self.error})" if self.cause == "killed" else self.cause


def diagnose(
    slot: Slot, job: Job, attempts: Sequence[Attempt], *, is_damaged: bool
) -> Failure | None:
    """Return why a task failed, given all its attempts. None if it is alive or was cancelled."""
    own = [each for each in attempts if each.submission == slot.submission.number]
    earlier = [each for each in attempts if each.submission < slot.submission.number]
    last = own[-1] if own else None
    cause = _cause(job, last.fault if last else None, is_damaged=is_damaged and bool(own))
    if cause is None:
        return None
    # A task that crashes may well write a log first, so only these causes count its files.
    has_own_saves = cause in INTERRUPTIONS and bool(last and last.changed_files)
    return Failure(
        cause=cause,
        error=last.error if last else None,
        error_key=last.error_key if last else None,
        node=last.host if last and last.fault else job.node or (last.host if last else None),
        mem=job.mem or slot.submission.resources.per_job().mem,
        shared_its_gpu=slot.submission.resources.tasks_per_gpu > 1,
        made_progress=max_saved_step(own) > max_saved_step(earlier) or has_own_saves,
        never_began=not own and not slot.is_first and job.marker not in (None, "finished"),
    )


def _cause(job: Job, fault: Fault | None, *, is_damaged: bool) -> Cause | None:
    if (fault, job.state) == ("killed", "CANCELLED"):
        return None
    if fault:
        return "out of memory" if (fault, job.state) == ("killed", "OUT_OF_MEMORY") else fault
    if job.is_alive:
        return None
    if is_damaged:
        return "its result.json is damaged"
    if job.state == "CANCELLED":
        return None
    if job.wrapper_died:
        return "the time warning killed the job's wrapper"
    if (job.state, job.marker) == (VANISHED, "out-of-time"):
        return "the job vanished"  # It may have been requeued, and then cancelled.
    return (
        CAUSE_OF_EXIT_MARKER.get(job.marker)
        or CAUSE_OF_STATE.get(job.state)
        or CAUSE_OF_LAST_MARKER.get(job.marker, "the job vanished")
    )
