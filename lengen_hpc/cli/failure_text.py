"""The lines that `status` prints about failed and cancelled tasks, with advice on what to do."""

from collections import defaultdict
from collections.abc import Iterator

from lengen_hpc.cluster.failures import WRAPPER_ADVICE, Cause, Failure
from lengen_hpc.cluster.lookup import most_relevant_log
from lengen_hpc.cluster.retry import automatic_retry
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.status import Survey, TaskStatus
from lengen_hpc.formatting import task_list
from lengen_hpc.gpu.setup_faults import SETUP_FAULTS
from lengen_hpc.store.files import last_lines

LOG_LINES = 5
MAX_FAILURE_GROUPS = 10
ADVICE: dict[Cause, str] = {
    "exception": "Fix the code, then run `resume`.",
    "changed input": "An input file changed during the run. Finish your edits, then run `resume`.",
    "disk full": "Free some space, then run `resume`.",
    "out of memory": "`resume` retries with more memory, up to the site's max_mem.",
    "out of GPU memory": "`resume` retries with smaller micro-batches, if the study has them.",
    "timed out": (
        "Run `resume`. If the task makes no progress, raise resources.time and run `submit`. If "
        "the task saves its own checkpoints, raise max_requeues in the site profile."
    ),
    "CPU build of torch": "Install a build of torch for the GPU, then run `resume`.",
    "unusable GPU driver": (
        "Install a build of torch that suits the GPU driver, or let the container use the GPUs. "
        "Then run `resume`."
    ),
    "unsupported GPU": (
        "Install a build of torch that supports this GPU, or set gpu_type. Then run `resume`."
    ),
    "wrapper killed": f"{WRAPPER_ADVICE} Then run `resume`.",
    "vanished": "The job may have been cancelled, so it is not retried. Run `resume`.",
}


def failure_lines(survey: Survey) -> Iterator[str]:
    """List the failed tasks by cause, the most common first, with advice and a log excerpt."""
    groups: dict[str, list[tuple[TaskStatus, Failure]]] = defaultdict(list)
    for status in survey.statuses:
        if failure := status.failure:
            key = failure.error_key if failure.cause == "exception" else None
            groups[key or str(failure)].append((status, failure))
    if groups:
        yield "Failed:"
    for rank, group in enumerate(sorted(groups.values(), key=len, reverse=True)):
        statuses = [status for status, _ in group]
        example, failure = min(group, key=lambda pair: pair[1].never_began)
        # A setup fault's message is long, and the log excerpt below shows it anyway.
        heading = failure.cause if failure.cause in SETUP_FAULTS else failure
        yield f"  {heading}: {len(group)} ({task_list(status.task for status in statuses)})"
        if rank < MAX_FAILURE_GROUPS:
            yield f"    {_advice(survey, statuses, failure)}"
            if log := most_relevant_log(survey.sweep, example):
                yield f"    {survey.sweep.folder.relative(log)}"
                yield from (f"    | {line}" for line in last_lines(log, LOG_LINES))


def halt_lines(survey: Survey) -> Iterator[str]:
    """Yield a line if the sweep was cancelled automatically because no task could use its GPU.

    A cancellation from before the user's last submission is not reported.
    """
    halts, request = survey.journal.halts, survey.journal.last_request
    cancelled = [status.task for status in survey.statuses if status.state == "cancelled"]
    if halts and request and cancelled:
        number, halt = halts[-1]
        if halt.is_final and number > request.number:
            yield (
                f"Cancelled, since no task so far could use its GPU: {len(cancelled)} "
                f"({task_list(cancelled)}). Fix the GPU setup, then run `resume`."
            )


def _advice(survey: Survey, group: list[TaskStatus], failure: Failure) -> str:
    if survey.finisher and survey.has_finisher:
        site = Site.model_validate(survey.finisher.entry.site)
        if all(automatic_retry(status, site, survey.sweep.study) for status in group):
            return "The sweep's finishing job will retry these tasks."
    failures = max(status.retry_state.failures for status in group) + 1
    advice = ADVICE.get(failure.cause, "`resume` retries these tasks.")
    return f"Failed {failures} times in a row. {advice}" if failures > 1 else advice
