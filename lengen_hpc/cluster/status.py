"""The status of a sweep's tasks, worked out from their files, the journal and the scheduler."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self, cast, get_args

from lengen_hpc.cluster.failures import Failure, diagnose
from lengen_hpc.cluster.jobs import Job, Jobs, find_jobs, pending_jobs, with_logged_state
from lengen_hpc.errors import DamagedFileError, warn
from lengen_hpc.policies.wanted import Wanted, wanted
from lengen_hpc.store.job_files import VERDICT, Verdict
from lengen_hpc.store.journal import (
    Entry,
    Finisher,
    History,
    JobEntry,
    Journal,
    Request,
    RetryState,
    Slot,
    Submission,
    read_journal,
    replay,
)
from lengen_hpc.store.provenance import Choice
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import RESULT, Attempt, Result, read_attempts, read_result_file

State = Literal["new", "queued", "running", "done", "failed", "cancelled"]
STATES: tuple[State, ...] = get_args(State)


@dataclass(frozen=True, slots=True)
class TaskStatus:
    task: Task
    state: State
    result: Result | None = None
    is_scored: bool = False
    """Whether it has a result for the current evaluation settings."""
    slot: Slot | None = None
    """Where it was last submitted."""
    job: Job | None = None
    """The job of that slot. None if the task is done, since the scheduler is not asked then."""
    attempt: Attempt | None = None
    """Its last attempt in that job."""
    failure: Failure | None = None
    request: Request | None = None
    """The last request that covers it, unless it was cancelled since."""
    is_held_back: bool = False
    """Whether it was requested, but has not been submitted yet."""
    is_spare: bool = False
    """Whether it is new, and the sweep's search or tuning has not needed it so far."""
    waits_for: "TaskStatus | None" = None
    """The task of an earlier stage that has nothing to build on yet, or has diverged."""
    stale: Sequence[str] = ()
    """The files that have changed since it ran. `stale.with_stale` fills this in."""

    @property
    def is_alive(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def has_diverged(self) -> bool:
        return self.result is not None and self.result.diverged

    @property
    def cause(self) -> str | None:
        return str(self.failure) if self.failure else None

    @property
    def job_id(self) -> str | None:
        return self.slot.submission.job_of(self.slot.pack) if self.slot else None

    @property
    def retry_state(self) -> RetryState:
        """The state that it was last submitted with."""
        states = self.slot.submission.retry_states if self.slot else {}
        return states.get(self.task.number, RetryState())

    @property
    def action(self) -> Literal["train", "score"] | None:
        """What `submit` would run it for, or None if `submit` would leave it alone."""
        is_blocked = self.waits_for and self.waits_for.has_diverged
        if self.is_alive or self.is_scored or self.is_spare or is_blocked:
            return None
        return "score" if self.result else "train"


class FinishingJob(NamedTuple):
    entry: Finisher
    job: Job | None
    """None once it has written its verdict, since the scheduler is not asked then."""
    verdict: Verdict | None

    @property
    def is_alive(self) -> bool:
        return self.job is not None and self.job.is_alive


@dataclass(frozen=True)
class Survey:
    """The status of some of a sweep's tasks, and of its jobs, at one moment."""

    sweep: Sweep
    statuses: list[TaskStatus]
    journal: Journal
    """As it was read. Appending to it fails if another process has appended since."""
    jobs: Jobs
    finisher: FinishingJob | None
    """The most recent finishing job."""
    wanted: Wanted = field(default_factory=Wanted)
    doubts: Sequence[str] = ()
    """Sentences on what could not be checked for changes. `stale.with_stale` fills this in."""

    @property
    def scheduler_error(self) -> str | None:
        return self.jobs.scheduler_error

    @property
    def has_finisher(self) -> bool:
        return self.finisher is not None and self.finisher.is_alive

    @property
    def blocked_warning(self) -> str | None:
        """A message for the user, if SLURM has accepted jobs that it will never start."""
        jobs = (each.job for each in self.statuses if each.job and each.is_alive)
        if reasons := sorted({str(job.reason) for job in jobs if job.never_starts}):
            return (
                f"SLURM will never start jobs that are pending for {', '.join(reasons)}. "
                "Cancel them, change the resources or the site profile, and submit again."
            )
        return None

    def subset(self, tasks: Sequence[Task]) -> Self:
        by_number = {status.task.number: status for status in self.statuses}
        return replace(self, statuses=[by_number[task.number] for task in tasks])

    def live_arrays(self) -> list[tuple[Submission, int]]:
        """Return each SLURM submission that has live jobs, with their number, oldest first."""
        counts = (
            (entry, sum(job.is_alive for job in self.jobs.by_entry.get(entry.number, [])))
            for entry in self.journal.entries
            if isinstance(entry, Submission) and not entry.is_local
        )
        return [(entry, count) for entry, count in counts if count]


class _ResultFile(NamedTuple):
    """What was found in a task's result.json."""

    result: Result | None
    is_scored: bool = False
    is_damaged: bool = False

    def is_final_for(self, submission: int) -> bool:
        """Return whether a job of this submission would leave the result as it is."""
        return self.is_scored or (self.result is not None and self.result.submission >= submission)


def survey(sweep: Sweep, tasks: Sequence[Task]) -> Survey:
    """Read the status of these tasks, asking the scheduler only about the unfinished ones."""
    if not _has_policies(sweep):
        return _read_survey(sweep, tasks)
    return with_policies(_read_survey(sweep, sweep.all_tasks)).subset(tasks)


def with_policies(whole: Survey, choices: Sequence[Choice] = ()) -> Survey:
    """Mark the spare tasks and the waiting stages, in a survey of all of a sweep's tasks.

    `choices` are those that are about to be recorded.
    """
    if not _has_policies(whole.sweep):
        return whole
    scored = (each for each in whole.statuses if each.is_scored)
    results = {each.task.number: each.result for each in scored if each.result}
    asked = wanted(whole.sweep, results, choices)
    statuses: list[TaskStatus] = []
    for status in whole.statuses:
        parent = statuses[status.task.parent.number] if status.task.parent else None
        statuses.append(_placed(status, parent, is_spare=status.task.number in asked.spare))
    return replace(whole, statuses=statuses, wanted=asked)


def _has_policies(sweep: Sweep) -> bool:
    """Whether a task's status depends on other tasks."""
    return bool(sweep.spec.search or sweep.spec.tune or sweep.stage_columns)


def _placed(status: TaskStatus, parent: TaskStatus | None, *, is_spare: bool) -> TaskStatus:
    if status.result or status.is_alive:
        return status
    if is_spare:
        return TaskStatus(status.task, "new", request=status.request, is_spare=True)
    waits_for = None
    if parent and (parent.is_alive or parent.has_diverged or not parent.result):
        waits_for = parent.waits_for or parent
    if parent and _was_passed_over(status, parent):
        status = TaskStatus(status.task, "new", request=status.request)
    is_held_back = status.is_held_back or (status.state == "new" and status.request is not None)
    if waits_for and waits_for.has_diverged:
        is_held_back = False
    return replace(status, is_spare=False, is_held_back=is_held_back, waits_for=waits_for)


def _was_passed_over(status: TaskStatus, parent: TaskStatus) -> bool:
    """Whether a stage's job ended without it, for a reason that is not its own."""
    # A job that vanished may have been cancelled, which nothing may undo.
    if status.attempt or not status.failure or status.failure.cause == "the job vanished":
        return False
    slot = cast(Slot, status.slot)
    was_behind_parent = parent.task.number in slot.submission.packs[slot.pack]
    return was_behind_parent or parent.has_diverged or not parent.result


def _read_survey(sweep: Sweep, tasks: Sequence[Task]) -> Survey:
    journal = read_journal(sweep.folder)
    found = {task.number: _read_result_file(sweep, task) for task in tasks}
    unfinished: list[JobEntry] = [
        entry
        for entry in journal.entries
        if isinstance(entry, Submission)
        and any(n in found and not found[n].is_final_for(entry.number) for n in entry.tasks)
    ]
    finishers = _last_finishers(journal)
    open_finishers = [entry for entry in finishers if not _read_verdict(journal, entry)]
    jobs = find_jobs(sweep.folder, [*unfinished, *open_finishers])

    # Skip arrays that sbatch did not accept, so that their tasks keep their earlier state.
    history = replay(
        entry
        for entry in journal.entries
        if not isinstance(entry, Submission) or entry.job_of(0) or entry.number in jobs.by_entry
    )
    statuses = [_status(sweep, task, found[task.number], history, jobs) for task in tasks]
    return Survey(sweep, statuses, journal, jobs, _finishing_job(journal, finishers, jobs))


def with_new_entries(found: Survey, entries: Sequence[Entry]) -> Survey:
    """Update a survey for the entries that this process has just appended, reading nothing."""
    accepted = [entry for entry in entries if not isinstance(entry, JobEntry) or entry.job_id]
    new_jobs = {
        entry.number: pending_jobs(entry) for entry in accepted if isinstance(entry, JobEntry)
    }
    history = replay(accepted)
    redone = {number for each in accepted if isinstance(each, Request) for number in each.redone}

    def updated(status: TaskStatus) -> TaskStatus:
        task, number = status.task, status.task.number
        request = history.requests.get(number, status.request)
        if slot := history.slots.get(number):
            job = new_jobs[slot.submission.number][slot.pack]
            return TaskStatus(task, "queued", status.result, slot=slot, job=job, request=request)
        if number in redone and not status.is_spare:
            waits_for = status.waits_for
            return TaskStatus(task, "new", request=request, is_held_back=True, waits_for=waits_for)
        if number in history.requests:
            is_held_back = status.is_held_back or number in history.pending
            return replace(status, request=request, is_held_back=is_held_back)
        return status

    finisher = found.finisher
    for entry in accepted:
        if isinstance(entry, Finisher):
            finisher = FinishingJob(entry, new_jobs[entry.number][0], None)
    return replace(
        found,
        statuses=[updated(status) for status in found.statuses],
        jobs=replace(found.jobs, by_entry=found.jobs.by_entry | new_jobs),
        finisher=finisher,
    )


def _read_result_file(sweep: Sweep, task: Task) -> _ResultFile:
    result, damage = read_result_file(sweep.folder.path, task.folder)
    is_scored = result is not None and result.is_current(task.params)
    return _ResultFile(result, is_scored, is_damaged=damage is not None)


def _status(
    sweep: Sweep, task: Task, found: _ResultFile, history: History, jobs: Jobs
) -> TaskStatus:
    slot, request = history.slots.get(task.number), history.requests.get(task.number)
    submission = slot.submission.number if slot else 0
    job = attempt = failure = None
    if slot and not found.is_final_for(submission):
        job = jobs.by_entry[submission][slot.pack]
        if not job.is_alive:
            job = with_logged_state(job, sweep.folder.entry(submission))
            # The job may have written its result and ended since the first read.
            found = _read_result_file(sweep, task)

    state: State
    if found.is_final_for(submission):
        state, job = "done", None
    else:
        is_stopped = task.number in history.stopped
        if slot and job and (job.marker or not job.is_alive):
            attempts = read_attempts(sweep.path_of(task))
            attempt = next((a for a in reversed(attempts) if a.submission == submission), None)
            if not is_stopped:
                failure = diagnose(slot, job, attempts, is_damaged=found.is_damaged)
        state = task_state(job, attempt, failure, is_stopped=is_stopped)
    if found.is_damaged and not (failure and failure.cause == "its result.json is damaged"):
        warn(f"{sweep.path_of(task) / RESULT} is damaged, so its task counts as unfinished")
    return TaskStatus(
        task,
        state,
        result=found.result,
        is_scored=found.is_scored,
        slot=slot,
        job=job,
        attempt=attempt,
        failure=failure,
        request=request,
        is_held_back=task.number in history.pending and not found.is_scored,
    )


def task_state(
    job: Job | None, attempt: Attempt | None, failure: Failure | None, *, is_stopped: bool
) -> State:
    """Return the state of a task that has no result from its last submission."""
    if is_stopped:
        return "cancelled"
    if job is None:
        return "new"
    if failure:
        return "failed"
    if not job.is_alive:
        return "cancelled"
    # A requeued job is pending again, but still has the attempt from its last run.
    is_running = attempt and attempt.ending != "interrupted" and job.state != "PENDING"
    return "running" if is_running else "queued"


def _last_finishers(journal: Journal) -> list[Finisher]:
    """Return the finishing jobs, newest first, back to the last one that has a job ID."""
    finishers = []
    for entry in reversed(journal.entries):
        if isinstance(entry, Finisher):
            finishers.append(entry)
            if entry.job_id:
                break
    return finishers


def _read_verdict(journal: Journal, entry: Finisher) -> Verdict | None:
    try:
        return Verdict.read(journal.folder.entry(entry.number) / VERDICT)
    except DamagedFileError as error:
        return Verdict(problem=str(error))


def _finishing_job(journal: Journal, finishers: list[Finisher], jobs: Jobs) -> FinishingJob | None:
    for entry in finishers:
        # Read after the job's state: the job may have written it and ended in between.
        if verdict := _read_verdict(journal, entry):
            return FinishingJob(entry, None, verdict)
        if entry.number in jobs.by_entry:
            return FinishingJob(entry, jobs.by_entry[entry.number][0], None)
    return None
