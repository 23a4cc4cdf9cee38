"""A task's state, as a pure function of its files, the journal and its job."""

from dataclasses import dataclass
from typing import Literal, get_args

from lengen_hpc.cluster.failures import Failure
from lengen_hpc.cluster.jobs import Job
from lengen_hpc.store.attempts import Attempt
from lengen_hpc.store.history import Slot
from lengen_hpc.store.journal import Request, Terms
from lengen_hpc.store.results import Result
from lengen_hpc.store.sweep import Task

State = Literal["new", "queued", "running", "done", "failed", "cancelled"]
STATES: tuple[State, ...] = get_args(State)


@dataclass(frozen=True, slots=True)
class TaskStatus:
    task: Task
    state: State
    result: Result | None = None
    is_scored: bool = False
    """Whether the result is of the present evaluation settings."""
    slot: Slot | None = None
    job: Job | None = None
    """None once there is no need to ask."""
    attempt: Attempt | None = None
    """The last in that job."""
    failure: Failure | None = None
    request: Request | None = None
    """The last that asked for it, unless that was cancelled."""
    is_owed: bool = False
    """Asked for, and held back."""
    is_spare: bool = False
    """New, and not needed by the sweep's search so far."""

    @property
    def is_alive(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def cause(self) -> str | None:
        return str(self.failure) if self.failure else None

    @property
    def job_id(self) -> str | None:
        return self.slot.submission.job_of(self.slot.pack) if self.slot else None

    @property
    def terms(self) -> Terms:
        """Those that it was last sent with."""
        return self.slot.submission.terms.get(self.task.number, Terms()) if self.slot else Terms()

    @property
    def action(self) -> Literal["train", "score"] | None:
        """What `submit` would send it for."""
        if self.is_alive or self.is_scored or self.is_spare:
            return None
        return "score" if self.result else "train"


def task_state(
    job: Job | None, attempt: Attempt | None, failure: Failure | None, *, is_stopped: bool
) -> State:
    """Of a task that lacks the result which it was last asked for."""
    if is_stopped:
        return "cancelled"
    if job is None:
        return "new"
    if failure:
        return "failed"
    if not job.is_alive:
        return "cancelled"
    # A requeued job is pending again, and still has the attempt that it began before.
    is_at_work = attempt and attempt.ending != "interrupted" and job.state != "PENDING"
    return "running" if is_at_work else "queued"
