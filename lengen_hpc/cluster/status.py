"""The status of a sweep's tasks, from their files, the journal and the scheduler."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self, get_args

from lengen_hpc.cluster.failures import Failure, diagnose
from lengen_hpc.cluster.jobs import Job, Jobs, as_logged, find_jobs
from lengen_hpc.errors import DamagedFileError, warn
from lengen_hpc.store.job_files import VERDICT, Verdict, job_log
from lengen_hpc.store.journal import (
    Batch,
    Cancellation,
    Finisher,
    History,
    Journal,
    Request,
    Slot,
    Submission,
    Terms,
    read_journal,
    replay,
)
from lengen_hpc.store.searches import Searched, searches
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import RESULT, Attempt, Result, read_attempts, read_result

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


class FinishingJob(NamedTuple):
    entry: Finisher
    job: Job | None
    """None once it has left its verdict."""
    verdict: Verdict | None

    @property
    def is_alive(self) -> bool:
        return self.job is not None and self.job.is_alive


@dataclass(frozen=True)
class Survey:
    sweep: Sweep
    statuses: list[TaskStatus]
    journal: Journal
    """As it was read, so that acting on this survey fails if another process has acted since."""
    jobs: Jobs
    finisher: FinishingJob | None
    """The last one sent."""
    searches: list[Searched]

    @property
    def doubt(self) -> str | None:
        return self.jobs.doubt

    @property
    def has_finisher(self) -> bool:
        return self.finisher is not None and self.finisher.is_alive

    @property
    def dead_end(self) -> str | None:
        """What to do, if SLURM has taken jobs that it will never start."""
        jobs = (each.job for each in self.statuses if each.job and each.is_alive)
        if reasons := sorted({str(job.reason) for job in jobs if job.never_starts}):
            return (
                f"SLURM will never start jobs that are pending for {', '.join(reasons)}. "
                "Cancel them, change the resources or the site profile, and submit."
            )
        return None

    def of(self, tasks: Sequence[Task]) -> Self:
        by_number = {status.task.number: status for status in self.statuses}
        return replace(self, statuses=[by_number[task.number] for task in tasks])

    def live_arrays(self) -> list[tuple[Submission, int]]:
        """The submissions to SLURM with jobs alive, oldest first, each with how many."""
        counts = (
            (entry, sum(job.is_alive for job in self.jobs.by_entry.get(entry.number, [])))
            for entry in self.journal.entries
            if isinstance(entry, Submission) and not entry.is_local
        )
        return [(entry, count) for entry, count in counts if count]


class _Found(NamedTuple):
    """What a task's result file holds."""

    result: Result | None
    is_scored: bool = False
    is_damaged: bool = False

    def settles(self, submission: int) -> bool:
        """Whether a job of this submission has nothing to add."""
        return self.is_scored or (self.result is not None and self.result.submission >= submission)


def survey(sweep: Sweep, tasks: Sequence[Task]) -> Survey:
    journal = read_journal(sweep.folder)
    found = {task.number: _look(sweep, task) for task in tasks}
    unsettled: list[Batch] = [
        entry
        for entry in journal.entries
        if isinstance(entry, Submission)
        and any(n in found and not found[n].settles(entry.number) for n in entry.tasks)
    ]
    finishers = _last_finishers(journal)
    open_finishers = [entry for entry in finishers if not _verdict(journal, entry)]
    jobs = find_jobs(sweep.folder, [*unsettled, *open_finishers])

    # An array that sbatch never took leaves its tasks as they were.
    history = replay(
        entry
        for entry in journal.entries
        if not isinstance(entry, Submission) or entry.job_of(0) or entry.number in jobs.by_entry
    )
    statuses = [_status(sweep, task, found[task.number], history, jobs) for task in tasks]
    searched = _searches(sweep, statuses) if sweep.spec.search else []
    if searched:
        wanted = {task.number for each in searched for task in each.next_tasks}
        statuses = [_in_search(each, is_wanted=each.task.number in wanted) for each in statuses]
    return Survey(
        sweep, statuses, journal, jobs, _finishing_job(journal, finishers, jobs), searched
    )


def _searches(sweep: Sweep, statuses: list[TaskStatus]) -> list[Searched]:
    """They go by every task's result, whichever tasks the survey is of."""
    found: dict[int, TaskStatus | _Found] = {each.task.number: each for each in statuses}
    found |= {task.number: _look(sweep, task) for task in sweep.tasks if task.number not in found}
    return searches(
        sweep, {n: each.result for n, each in found.items() if each.result and each.is_scored}
    )


def _in_search(status: TaskStatus, *, is_wanted: bool) -> TaskStatus:
    """A request covers all that a search may come to, and a task is owed once it has."""
    if status.state != "new":
        return status
    return replace(status, is_spare=not is_wanted, is_owed=is_wanted and bool(status.request))


def _look(sweep: Sweep, task: Task) -> _Found:
    try:
        result = read_result(sweep.folder.path, task.folder)
    except DamagedFileError:
        return _Found(None, is_damaged=True)
    return _Found(result, is_scored=result is not None and result.is_current(task.params))


def _status(sweep: Sweep, task: Task, found: _Found, history: History, jobs: Jobs) -> TaskStatus:
    slot, request = history.slots.get(task.number), history.asked.get(task.number)
    submission = slot.submission.number if slot else 0
    job = jobs.by_entry[submission][slot.pack] if slot and not found.settles(submission) else None
    if job and not job.is_alive:
        # Again, after the job's state, or a job that has only just ended would seem to have failed.
        found, job = _look(sweep, task), as_logged(job, sweep.folder.entry(submission))
    is_owed = task.number in history.owed and not found.is_scored
    if found.settles(submission):
        return TaskStatus(
            task, "done", found.result, found.is_scored, slot, request=request, is_owed=is_owed
        )

    attempt = failure = None
    is_stopped = task.number in history.stopped
    if slot and job and (job.mark or not job.is_alive):
        attempts = read_attempts(sweep.path_of(task))
        attempt = next((each for each in reversed(attempts) if each.submission == submission), None)
        failure = None if is_stopped else diagnose(slot, job, attempts, is_damaged=found.is_damaged)
    if found.is_damaged and not (failure and failure.cause == "its result.json is damaged"):
        warn(f"{sweep.path_of(task) / RESULT} is damaged, so its task counts as unfinished")
    state = task_state(job, attempt, failure, is_stopped=is_stopped)
    return TaskStatus(
        task,
        state,
        result=found.result,
        slot=slot,
        job=job,
        attempt=attempt,
        failure=failure,
        request=request,
        is_owed=is_owed,
    )


def _last_finishers(journal: Journal) -> list[Finisher]:
    """Newest first, back to one that sbatch is known to have taken."""
    finishers = []
    for entry in reversed(journal.entries):
        if isinstance(entry, Finisher):
            finishers.append(entry)
            if entry.job_id:
                break
    return finishers


def _verdict(journal: Journal, entry: Finisher) -> Verdict | None:
    try:
        return Verdict.read(journal.folder.entry(entry.number) / VERDICT)
    except DamagedFileError as error:
        return Verdict(problem=str(error))


def _finishing_job(journal: Journal, finishers: list[Finisher], jobs: Jobs) -> FinishingJob | None:
    for entry in finishers:
        # After the job's state, or one that has only just ended would seem to have died.
        if verdict := _verdict(journal, entry):
            return FinishingJob(entry, None, verdict)
        if entry.number in jobs.by_entry:
            return FinishingJob(entry, jobs.by_entry[entry.number][0], None)
    return None


class FinishingState(NamedTuple):
    job: str | None
    state: Literal["queued", "running", "done", "blocked", "died", "absent"]
    text: str

    @property
    def needs_a_person(self) -> bool:
        return self.state in ("blocked", "died")


def finishing_state(survey: Survey) -> FinishingState | None:
    """None if there is nothing to say."""
    if survey.finisher and (state := _state_of(survey.finisher, survey)):
        return state
    request = survey.journal.last_slurm_request
    is_expected = request and request.site and request.site["finishing_job"]
    if is_expected and any(each.is_alive for each in survey.statuses) and survey.live_arrays():
        text = "No finishing job is queued. Unless a command is waiting, resume sends one."
        return FinishingState(None, "absent", text)
    return None


def _state_of(finisher: FinishingJob, survey: Survey) -> FinishingState | None:
    """None if it has ended, and a person has acted on the sweep since."""
    entry, job, verdict = finisher
    name = f"The finishing job {entry.job_id}" if entry.job_id else "The finishing job"
    if job and job.state == "RUNNING":
        return FinishingState(entry.job_id, "running", f"{name} is running.")
    if job and job.never_starts:
        text = f"{name} will never start ({job.reason}); change the site profile, and resume."
        return FinishingState(entry.job_id, "blocked", text)
    if job and job.is_alive:
        reason = f" ({job.reason})" if job.reason else ""
        return FinishingState(entry.job_id, "queued", f"{name} is queued{reason}.")
    later = [each for each in survey.journal.entries if each.number > entry.number]
    was_stopped = job is not None and job.state in ("CANCELLED", "VANISHED")
    if any(isinstance(e, Request) or (was_stopped and isinstance(e, Cancellation)) for e in later):
        return None
    if verdict and verdict.problem:
        text = f"{name} could not go on, and leaves the rest to resume:\n{verdict.problem}"
        return FinishingState(entry.job_id, "blocked", text)
    folder = survey.sweep.folder
    if job is None:
        return FinishingState(entry.job_id, "done", f"{name} has ended.")
    log = folder.relative(job_log(folder.entry(entry.number), str(entry.job_id)))
    text = f"{name} died ({job.state}); resume takes its place. Its log is {log}"
    return FinishingState(entry.job_id, "died", text)
