"""Whether to send a task again, and on what terms. These are pure functions."""

from typing import Any

from lengen_hpc.cluster.failures import Cause, Failure
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.status import TaskStatus
from lengen_hpc.store.journal import Terms
from lengen_hpc.store.sweep import Task
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.resources import format_memory, megabytes_of
from lengen_hpc.sweep.study import Study

# A job that vanished may have been cancelled, and a cancel is never undone.
NEEDS_A_PERSON: tuple[Cause, ...] = ("exception", "disk full", "the job vanished")
FAULTS_OF_THE_NODE: tuple[Cause, ...] = ("node failure", "broken GPU")
# For a job that took the site's default, where accounting does not say how much that is.
ASSUMED_MEMORY = "4G"


def remedy(failure: Failure, terms: Terms, site: Site, *, can_save_gpu: bool) -> Terms | None:
    """The terms of the next attempt, or None when trying again cannot help."""
    if failure.cause in NEEDS_A_PERSON:
        return None
    if failure.never_began:
        return terms
    changes: dict[str, Any] = {"strikes": 0 if failure.made_progress else terms.strikes + 1}
    if failure.shared_its_gpu and failure.cause in ("out of memory", "out of GPU memory"):
        # Another task may have been to blame, so it gets to itself what they all had.
        changes["needs_own_gpu"] = True
        changes["mem"] = failure.mem if failure.cause == "out of memory" else terms.mem
    elif failure.cause == "out of memory":
        had = megabytes_of(failure.mem or ASSUMED_MEMORY)
        more = min(2 * had, megabytes_of(site.max_mem)) if site.max_mem else 2 * had
        if more <= had:
            return None
        changes["mem"] = format_memory(more)
    elif failure.cause == "out of GPU memory":
        if not can_save_gpu:
            return None
        changes["gpu_savings"] = terms.gpu_savings + 1
    return terms.model_copy(update=changes)


def terms_if_asked(status: TaskStatus, site: Site, study: Study[Any]) -> Terms:
    """For a task that a person sends: with a remedy if there is one, and all its attempts anew."""
    terms = _remedy_of(status, site, study) or status.terms
    return terms.model_copy(update={"strikes": 0}) if terms.strikes else terms


def terms_unasked(status: TaskStatus, site: Site, study: Study[Any]) -> Terms | None:
    """For a finishing job, or a command that waits. None leaves the task as it is."""
    request, slot, failure = status.request, status.slot, status.failure
    if request is None or status.action is None:
        return None
    if status.is_owed:
        return terms_if_asked(status, site, study)
    if slot and request.number > slot.submission.number:
        # It was asked for while alive, perhaps with evaluation settings or a fix that it missed.
        is_mended = (
            failure and failure.cause == "exception" and request.code != slot.submission.code
        )
        if status.state == "done" or is_mended:
            return terms_if_asked(status, site, study)
    # Only the end of its job tells whether a task was killed for lack of memory.
    if failure and failure.cause == "killed" and status.job and status.job.is_alive:
        return None
    terms = _remedy_of(status, site, study)
    return terms if terms and terms.strikes < site.max_attempts else None


def bad_node(failure: Failure | None) -> str | None:
    return failure.node if failure and failure.cause in FAULTS_OF_THE_NODE else None


def params_on(terms: Terms, task: Task, study: Study[Any]) -> Params:
    params = task.params
    for _ in range(terms.gpu_savings):
        params = study.with_less_gpu_memory(params) or params
    return params


def _remedy_of(status: TaskStatus, site: Site, study: Study[Any]) -> Terms | None:
    if status.failure is None:
        return None
    smaller = study.with_less_gpu_memory(params_on(status.terms, status.task, study))
    return remedy(status.failure, status.terms, site, can_save_gpu=smaller is not None)
