"""The retry policy: whether a failed task is submitted again, and with what resources.

These are pure functions. `retry_after` has the rule for each cause of failure.
"""

from typing import Any

from lengen_hpc.cluster.failures import Cause, Failure
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.status import TaskStatus
from lengen_hpc.spec.resources import format_memory, megabytes_of
from lengen_hpc.store.journal import RetryState
from lengen_hpc.store.sweep import Task
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.task_runner import TaskRunner

# A job that vanished may have been cancelled, and a retry must never undo a cancel.
NEVER_RETRIED: tuple[Cause, ...] = (
    "exception",
    "changed input",
    "disk full",
    "vanished",
    "CPU build of torch",
)
NODE_FAULTS: tuple[Cause, ...] = (
    "node failure",
    "broken GPU",
    "unusable GPU driver",
    "unsupported GPU",
)
FAULTS_OF_SHARING: tuple[Cause, ...] = ("out of memory", "out of GPU memory", "busy GPU")
# Assumed for a job that had the site's default memory, if sacct does not report the amount.
ASSUMED_MEMORY = "4G"


def retry_after(
    failure: Failure, previous: RetryState, site: Site, *, can_reduce_gpu_memory: bool
) -> RetryState | None:
    """Return the retry state, such as more memory, for the attempt that follows a failure.

    Return None if trying again cannot help.
    """
    if failure.cause in NEVER_RETRIED:
        return None
    if failure.never_began:
        return previous
    changes: dict[str, Any] = {"failures": 0 if failure.made_progress else previous.failures + 1}
    if failure.shared_its_gpu and failure.cause in FAULTS_OF_SHARING:
        # Another task may have caused this, so first give the task all the job's resources.
        changes["needs_own_gpu"] = True
        changes["mem"] = failure.mem if failure.cause == "out of memory" else previous.mem
    elif failure.cause == "out of memory":
        old_megabytes = megabytes_of(failure.mem or ASSUMED_MEMORY)
        new_megabytes = 2 * old_megabytes
        if site.max_mem:
            new_megabytes = min(new_megabytes, megabytes_of(site.max_mem))
        if new_megabytes <= old_megabytes:
            return None
        changes["mem"] = format_memory(new_megabytes)
    elif failure.cause == "out of GPU memory":
        if not can_reduce_gpu_memory:
            return None
        changes["gpu_memory_halvings"] = previous.gpu_memory_halvings + 1
    return previous.model_copy(update=changes)


def manual_retry(status: TaskStatus, site: Site, study: TaskRunner[Any]) -> RetryState:
    """Return the retry state for a task that the user submits, with the failure count at 0."""
    state = _after_last_failure(status, site, study) or status.retry_state
    return state.model_copy(update={"failures": 0}) if state.failures else state


def automatic_retry(status: TaskStatus, site: Site, study: TaskRunner[Any]) -> RetryState | None:
    """Return the retry state for a task that a finishing job or `--wait` submits.

    Return None if the task must not be submitted without a command from the user.
    """
    request, slot, failure = status.request, status.slot, status.failure
    if request is None or status.action is None:
        return None
    if status.is_held_back:
        return manual_retry(status, site, study)
    if slot and request.number > slot.submission.number:
        # The request came while the job was alive, so the job lacks its code and settings.
        has_new_code = request.code != slot.submission.code
        may_be_fixed = failure and failure.cause == "exception" and has_new_code
        if status.state == "done" or may_be_fixed:
            return manual_retry(status, site, study)
    # Whether a task was killed for lack of memory is known only once its job has ended.
    if failure and failure.cause == "killed" and status.job and status.job.is_alive:
        return None
    state = _after_last_failure(status, site, study)
    return state if state and state.failures < site.max_attempts else None


def retry_params(state: RetryState, task: Task, study: TaskRunner[Any]) -> Params:
    """Return the task's parameters, changed to use less GPU memory if `state` asks for that.

    The study halves the memory use `state.gpu_memory_halvings` times.
    """
    params = task.params
    for _ in range(state.gpu_memory_halvings):
        params = study.with_less_gpu_memory(params) or params
    return params


def bad_node(failure: Failure | None) -> str | None:
    """Return the name of the node if the failure was the node's fault, or else None."""
    return failure.node if failure and failure.cause in NODE_FAULTS else None


def _after_last_failure(
    status: TaskStatus, site: Site, study: TaskRunner[Any]
) -> RetryState | None:
    if status.failure is None:
        return None
    previous = status.retry_state
    smaller = study.with_less_gpu_memory(retry_params(previous, status.task, study))
    return retry_after(status.failure, previous, site, can_reduce_gpu_memory=smaller is not None)
