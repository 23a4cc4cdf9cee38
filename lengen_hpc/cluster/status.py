"""The status of a sweep's tasks, worked out from their files, the journal and the scheduler.

A survey is the status of several tasks at one moment. A task is alive while it is queued or
running. A pack is the list of tasks that one job runs. The finishing job is the SLURM job that runs
after the others, to submit retries and make the tables.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self, cast, get_args

from lengen_hpc.cluster.failures import Failure, diagnose
from lengen_hpc.cluster.jobs import Job, Jobs, find_jobs, pending_jobs, with_logged_state
from lengen_hpc.errors import DamagedFileError, warn
from lengen_hpc.policies.wanted import Wanted, wanted
from lengen_hpc.store.git_state import GitState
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
from lengen_hpc.store.stages import blocked_stages
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import RESULT, Attempt, Result, read_attempts, read_result_file
from lengen_hpc.store.usage import Usage, usage_of

State = Literal["new", "queued", "running", "done", "failed", "cancelled"]
STATES: tuple[State, ...] = get_args(State)


@dataclass(frozen=True, slots=True)
class TaskStatus:
    task: Task
    state: State
    result: Result | None = None
    is_scored: bool = False
    """Whether the task has a result that was scored with the current evaluation settings."""
    slot: Slot | None = None
    """The submission, and the pack within it, in which the task was last submitted."""
    job: Job | None = None
    """The task's last job. None if the task is done, since the scheduler is not asked then."""
    attempt: Attempt | None = None
    """The task's latest attempt in its last job."""
    failure: Failure | None = None
    request: Request | None = None
    """The last `submit`, `resume` or `redo` that covered the task, unless a cancel followed."""
    is_held_back: bool = False
    """Whether the user has requested the task, and it has not been submitted yet."""
    is_spare: bool = False
    """Whether the task has not run, and the sweep's search or tuning does not need it so far."""
    waits_for: "TaskStatus | None" = None
    """The earlier stage that this task cannot build on, since it is unfinished or has diverged."""
    is_blocked: bool = False
    """Whether the task can never run, because an earlier stage has diverged."""
    stale: Sequence[str] = ()
    """The files that have changed since the task ran. `stale.with_stale` fills this in."""

    @property
    def is_alive(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def has_diverged(self) -> bool:
        return self.result is not None and self.result.diverged

    @property
    def cause(self) -> str | None:
        """The description of the task's failure for users, or None if it has not failed."""
        return str(self.failure) if self.failure else None

    @property
    def job_id(self) -> str | None:
        return self.slot.submission.job_of(self.slot.pack) if self.slot else None

    @property
    def git(self) -> GitState | None:
        """The commit of the task's result, or else that of the request to run the task."""
        record = self.result or self.request
        return record.git if record else None

    @property
    def retry_state(self) -> RetryState:
        """The failure count and the extra resources that the task was last submitted with."""
        states = self.slot.submission.retry_states if self.slot else {}
        return states.get(self.task.number, RetryState())

    @property
    def action(self) -> Literal["train", "score"] | None:
        """What `submit` would do: train the task, only score it again, or nothing (None)."""
        if self.is_alive or self.is_scored or self.is_spare or self.is_blocked:
            return None
        return "score" if self.result else "train"


class FinishingJob(NamedTuple):
    entry: Finisher
    job: Job | None
    """None once the job has written verdict.json, since the scheduler is not asked then."""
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
    """The journal as it was read. Appending fails if another process has appended since."""
    jobs: Jobs
    finisher: FinishingJob | None
    """The most recent finishing job."""
    wanted: Wanted = field(default_factory=Wanted)
    unchecked_notes: Sequence[str] = ()
    """Messages that name what could not be checked for changes. `stale.with_stale` sets them."""

    @cached_property
    def usage(self) -> Usage:
        return usage_of(self.sweep.folder)

    @property
    def scheduler_error(self) -> str | None:
        return self.jobs.scheduler_error

    @property
    def has_finisher(self) -> bool:
        return self.finisher is not None and self.finisher.is_alive

    @property
    def blocked_warning(self) -> str | None:
        """A message for the user, if SLURM has accepted jobs that it will never start."""
        jobs = (status.job for status in self.statuses if status.job and status.is_alive)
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
        """Return `(submission, count)` for each SLURM submission with queued or running jobs.

        `count` is the number of these jobs. The oldest submission comes first.
        """
        counts = (
            (entry, sum(job.is_alive for job in self.jobs.by_entry.get(entry.number, [])))
            for entry in self.journal.entries
            if isinstance(entry, Submission) and not entry.is_local
        )
        return [(entry, count) for entry, count in counts if count]


class _ResultState(NamedTuple):
    """A task's result, with flags for "scored with the current settings" and "damaged"."""

    result: Result | None
    is_scored: bool = False
    is_damaged: bool = False

    def is_final_for(self, submission: int) -> bool:
        """Return whether the submission with this number has no work left on the task.

        No work is left if the task was scored with the current settings, or if the result comes
        from that submission or a later one.
        """
        return self.is_scored or (self.result is not None and self.result.submission >= submission)


def survey(sweep: Sweep, tasks: Sequence[Task]) -> Survey:
    """Read the status of the tasks. The scheduler is asked only about unfinished tasks."""
    if not _has_policies(sweep):
        return _read_survey(sweep, tasks)
    return with_policies(_read_survey(sweep, sweep.all_tasks)).subset(tasks)


def with_policies(full_survey: Survey, choices: Sequence[Choice] = ()) -> Survey:
    """Mark the tasks that a search or tuning does not need, and the stages that have to wait.

    `full_survey` must cover all of the sweep's tasks. `choices` are the uses of `--keep` or
    `--redo` that the running command is about to record.
    """
    if not _has_policies(full_survey.sweep):
        return full_survey
    scored = (status for status in full_survey.statuses if status.is_scored)
    results = {status.task.number: status.result for status in scored if status.result}
    needs = wanted(full_survey.sweep, results, choices)
    still_to_run = (
        status.task
        for status in full_survey.statuses
        if not (status.result or status.is_alive or status.task.number in needs.spare)
    )
    diverged = (status.task.number for status in full_survey.statuses if status.has_diverged)
    blocked = blocked_stages(still_to_run, diverged)

    statuses: list[TaskStatus] = []
    for status in full_survey.statuses:
        task = status.task
        if status.result or status.is_alive:
            statuses.append(status)
        elif task.number in needs.spare:
            statuses.append(TaskStatus(task, "new", request=status.request, is_spare=True))
        else:
            parent = statuses[task.parent.number] if task.parent else None
            statuses.append(_with_parent(status, parent, is_blocked=task.number in blocked))
    return replace(full_survey, statuses=statuses, wanted=needs)


def _has_policies(sweep: Sweep) -> bool:
    """Return whether the sweep has a search, a tuning or stages.

    In such a sweep, the status of one task can depend on other tasks.
    """
    return bool(sweep.spec.search or sweep.spec.tune or sweep.stage_columns)


def _with_parent(status: TaskStatus, parent: TaskStatus | None, *, is_blocked: bool) -> TaskStatus:
    """Return an unfinished task's status, updated with whether it waits for an earlier stage."""
    waits_for = None
    if parent and (parent.is_alive or parent.has_diverged or not parent.result):
        waits_for = parent.waits_for or parent
    if parent and _was_skipped(status, parent):
        status = TaskStatus(status.task, "new", request=status.request)
    is_requested = status.is_held_back or (status.state == "new" and status.request is not None)
    return replace(
        status,
        is_spare=False,
        is_held_back=is_requested and not is_blocked,
        waits_for=waits_for,
        is_blocked=is_blocked,
    )


def _was_skipped(status: TaskStatus, parent: TaskStatus) -> bool:
    """Return whether a stage's job ended without running it, because of the earlier stage."""
    # A job that vanished may have been cancelled, and a retry must never undo a cancel.
    if status.attempt or not status.failure or status.failure.cause == "vanished":
        return False
    slot = cast(Slot, status.slot)
    was_behind_parent = parent.task.number in slot.submission.packs[slot.pack]
    return was_behind_parent or parent.has_diverged or not parent.result


def _read_survey(sweep: Sweep, tasks: Sequence[Task]) -> Survey:
    journal = read_journal(sweep.folder)
    results = {task.number: _read_result_state(sweep, task) for task in tasks}

    def has_unfinished_task(submission: Submission) -> bool:
        surveyed = (results[number] for number in submission.tasks if number in results)
        return any(not result.is_final_for(submission.number) for result in surveyed)

    submissions = (entry for entry in journal.entries if isinstance(entry, Submission))
    unfinished = list(filter(has_unfinished_task, submissions))
    finishers = _last_finishers(journal)
    open_finishers = [entry for entry in finishers if not _read_verdict(journal, entry)]
    jobs = find_jobs(sweep.folder, [*unfinished, *open_finishers])

    # Skip arrays that sbatch did not accept, so that their tasks keep their earlier state.
    history = replay(
        entry
        for entry in journal.entries
        if not isinstance(entry, Submission) or entry.job_of(0) or entry.number in jobs.by_entry
    )
    statuses = [_status(sweep, task, results[task.number], history, jobs) for task in tasks]
    return Survey(sweep, statuses, journal, jobs, _finishing_job(journal, finishers, jobs))


def with_new_entries(earlier: Survey, entries: Sequence[Entry]) -> Survey:
    """Update a survey for journal entries that this process has appended, without reading files."""
    accepted = [entry for entry in entries if not isinstance(entry, JobEntry) or entry.job_id]
    new_jobs = {
        entry.number: pending_jobs(entry) for entry in accepted if isinstance(entry, JobEntry)
    }
    history = replay(accepted)
    requests = (entry for entry in accepted if isinstance(entry, Request))
    redone = {number for request in requests for number in request.redone}

    def updated(status: TaskStatus) -> TaskStatus:
        task, number = status.task, status.task.number
        request = history.requests.get(number, status.request)
        if slot := history.slots.get(number):
            job = new_jobs[slot.submission.number][slot.pack]
            return TaskStatus(task, "queued", status.result, slot=slot, job=job, request=request)
        if number in redone and not status.is_spare:
            return TaskStatus(
                task,
                "new",
                request=request,
                is_held_back=True,
                waits_for=status.waits_for,
                is_blocked=status.is_blocked,
            )
        if number in history.requests:
            is_held_back = status.is_held_back or number in history.pending
            return replace(status, request=request, is_held_back=is_held_back)
        return status

    finisher = earlier.finisher
    for entry in accepted:
        if isinstance(entry, Finisher):
            finisher = FinishingJob(entry, new_jobs[entry.number][0], None)
    return replace(
        earlier,
        statuses=[updated(status) for status in earlier.statuses],
        jobs=replace(earlier.jobs, by_entry=earlier.jobs.by_entry | new_jobs),
        finisher=finisher,
    )


def _read_result_state(sweep: Sweep, task: Task) -> _ResultState:
    result, damage = read_result_file(sweep.folder.path, task.folder)
    is_scored = result is not None and result.is_current(task.params)
    return _ResultState(result, is_scored, is_damaged=damage is not None)


def _status(
    sweep: Sweep, task: Task, stored: _ResultState, history: History, jobs: Jobs
) -> TaskStatus:
    slot, request = history.slots.get(task.number), history.requests.get(task.number)
    submission = slot.submission.number if slot else 0
    job = attempt = failure = None
    if slot and not stored.is_final_for(submission):
        job = jobs.by_entry[submission][slot.pack]
        if not job.is_alive:
            job = with_logged_state(job, sweep.folder.entry(submission))
            # The job may have written its result and ended since the first read.
            stored = _read_result_state(sweep, task)

    state: State
    if stored.is_final_for(submission):
        state, job = "done", None
    else:
        is_stopped = task.number in history.stopped
        if slot and job and (job.marker or not job.is_alive):
            attempts = read_attempts(sweep.path_of(task))
            in_job = [attempt for attempt in attempts if attempt.submission == submission]
            attempt = in_job[-1] if in_job else None
            if not is_stopped:
                failure = diagnose(slot, job, attempts, is_damaged=stored.is_damaged)
        state = task_state(job, attempt, failure, is_stopped=is_stopped)
    if stored.is_damaged and not (failure and failure.cause == "damaged result"):
        warn(f"{sweep.path_of(task) / RESULT} is damaged, so its task counts as unfinished")
    return TaskStatus(
        task,
        state,
        result=stored.result,
        is_scored=stored.is_scored,
        slot=slot,
        job=job,
        attempt=attempt,
        failure=failure,
        request=request,
        is_held_back=task.number in history.pending and not stored.is_scored,
    )


def task_state(
    job: Job | None, attempt: Attempt | None, failure: Failure | None, *, is_stopped: bool
) -> State:
    """Return the state of a task whose last submission has produced no result.

    `is_stopped` says whether the journal records a cancel of the task.
    """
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
    """Return the newest finishing job that has a job ID, and any later ones, newest first."""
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
        # Read the verdict after the job's state: the job may have written it and ended since.
        if verdict := _read_verdict(journal, entry):
            return FinishingJob(entry, None, verdict)
        if entry.number in jobs.by_entry:
            return FinishingJob(entry, jobs.by_entry[entry.number][0], None)
    return None
