"""What `status` reports about a sweep's finishing job, which submits retries and makes tables."""

from typing import Literal, NamedTuple

from lengen_hpc.cluster.jobs import VANISHED
from lengen_hpc.cluster.status import FinishingJob, Survey
from lengen_hpc.store.job_files import job_log
from lengen_hpc.store.journal import Cancellation, Request


class FinishingState(NamedTuple):
    """The finishing job's ID and state, and the sentence that `status` prints about it."""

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
    if is_expected and any(status.is_alive for status in survey.statuses) and survey.live_arrays():
        text = (
            "No finishing job is queued to retry failed tasks and make the tables. "
            "Unless `submit --wait` is still running, run `resume` to submit one."
        )
        return FinishingState(None, "absent", text)
    return None


def _finishing_job_state(finisher: FinishingJob, survey: Survey) -> FinishingState | None:
    """Return the state of a finishing job, with a sentence for the user.

    Return None if the job has ended and no longer matters, because the user has since submitted
    again or cancelled the job.
    """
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
    later_entries = [other for other in survey.journal.entries if other.number > entry.number]
    if any(isinstance(other, Request) for other in later_entries):
        return None
    was_stopped = job is not None and job.state in ("CANCELLED", VANISHED)
    if was_stopped and any(isinstance(other, Cancellation) for other in later_entries):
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
