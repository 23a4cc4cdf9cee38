"""What `status` says of a sweep's finishing job."""

from typing import Literal, NamedTuple

from lengen_hpc.cluster.jobs import VANISHED
from lengen_hpc.cluster.status import FinishingJob, Survey
from lengen_hpc.store.job_files import job_log
from lengen_hpc.store.journal import (
    Cancellation,
    Request,
)


class FinishingState(NamedTuple):
    """What `status` reports about the finishing job."""

    job: str | None
    state: Literal["queued", "running", "done", "blocked", "died", "absent"]
    text: str

    @property
    def needs_attention(self) -> bool:
        return self.state in ("blocked", "died")


def finishing_state(survey: Survey) -> FinishingState | None:
    """Return the state of the sweep's finishing job, or None if there is nothing to report."""
    if survey.finisher and (state := _finishing_job_state(survey.finisher, survey)):
        return state
    request = survey.journal.last_slurm_request
    is_expected = request and request.site and request.site["finishing_job"]
    if is_expected and any(each.is_alive for each in survey.statuses) and survey.live_arrays():
        text = "No finishing job is queued. Unless `--wait` is running, `resume` submits one."
        return FinishingState(None, "absent", text)
    return None


def _finishing_job_state(finisher: FinishingJob, survey: Survey) -> FinishingState | None:
    """Return None if the job has ended and the user has submitted or cancelled since."""
    entry, job, verdict = finisher
    name = f"The finishing job {entry.job_id}" if entry.job_id else "The finishing job"
    if job and job.state == "RUNNING":
        return FinishingState(entry.job_id, "running", f"{name} is running.")
    if job and job.never_starts:
        text = f"{name} will never start ({job.reason}); change the site profile, and run `resume`."
        return FinishingState(entry.job_id, "blocked", text)
    if job and job.is_alive:
        reason = f" ({job.reason})" if job.reason else ""
        return FinishingState(entry.job_id, "queued", f"{name} is queued{reason}.")
    later = [each for each in survey.journal.entries if each.number > entry.number]
    was_stopped = job is not None and job.state in ("CANCELLED", VANISHED)
    if any(isinstance(e, Request) or (was_stopped and isinstance(e, Cancellation)) for e in later):
        return None
    if verdict and verdict.problem:
        text = f"{name} could not submit the remaining tasks; run `resume`:\n{verdict.problem}"
        return FinishingState(entry.job_id, "blocked", text)
    folder = survey.sweep.folder
    if job is None:
        return FinishingState(entry.job_id, "done", f"{name} has ended.")
    log = folder.relative(job_log(folder.entry(entry.number), str(entry.job_id)))
    text = f"{name} died ({job.state}); run `resume`. Its log is {log}"
    return FinishingState(entry.job_id, "died", text)
