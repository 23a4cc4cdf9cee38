"""A sweep's state for a person: what is waiting and why, what failed, and what to do."""

from lengen_hpc.cli.text import search_lines, settings, tally
from lengen_hpc.cluster.estimates import seconds_left, task_seconds_left
from lengen_hpc.cluster.failures import Cause, Failure
from lengen_hpc.cluster.lookup import telling_log
from lengen_hpc.cluster.retry import terms_unasked
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.status import Survey, TaskStatus, finishing_state
from lengen_hpc.formatting import by_reason, duration, task_list
from lengen_hpc.store.files import last_lines
from lengen_hpc.store.task_files import NO_NUMBER

LOG_LINES = 5
MAX_FAILURE_GROUPS = 10
MAX_RUNNING_LINES = 20
ADVICE: dict[Cause, str] = {
    "exception": "Fix the code, then resume.",
    "disk full": "Free some space, then resume.",
    "out of memory": "Resume tries more memory, up to the site's max_mem.",
    "out of GPU memory": "Resume tries smaller micro-batches, if the study has them.",
    "timed out": "Resume; if it makes no progress, raise resources.time and submit.",
    "the job vanished": "It may have been cancelled, so only resume sends them again.",
}


def describe_survey(survey: Survey) -> str:
    statuses = survey.statuses
    lines = [f"{survey.sweep.name}: {tally(statuses)}", *search_lines(survey)]
    if (seconds := seconds_left(statuses, survey.sweep.study)) is not None:
        lines.append(f"About {duration(seconds)} left, if as many tasks keep running.")
    pending = ((s.task, s.job.reason) for s in statuses if s.is_alive and s.job and s.job.reason)
    if reasons := by_reason(pending):
        lines += ["Pending, by SLURM's reason:", *reasons]
    if survey.dead_end:
        lines.append(survey.dead_end)
    if owed := [each.task for each in statuses if each.is_owed]:
        sender = "the finishing job" if survey.has_finisher else "resume"
        lines.append(f"Held back, for {sender} to send: {len(owed)} ({task_list(owed)})")
    if stale := [each.task for each in statuses if each.state == "done" and not each.is_scored]:
        lines.append(
            f"Scored with other evaluation settings; submit scores them: {task_list(stale)}"
        )
    if diverged := [each.task for each in statuses if each.result and each.result.diverged]:
        lines.append(f"Diverged: {task_list(diverged)}")
    if empty := [each.task for each in statuses if each.result and each.result.has_no_number]:
        lines.append(f"{NO_NUMBER}: {task_list(empty)}")
    lines += _failures(survey)
    if finishing := finishing_state(survey):
        lines.append(finishing.text)
    return "\n".join(lines)


def task_lines(survey: Survey, *, of_all: bool) -> list[str]:
    """A line a task: of the first few that are running, unless `of_all`."""
    shown = [each for each in survey.statuses if of_all or each.state == "running"]
    varying = survey.sweep.varying() if shown else []
    if of_all or len(shown) <= MAX_RUNNING_LINES:
        return [_task_line(status, varying) for status in shown]
    more = f"... and {len(shown) - MAX_RUNNING_LINES} more; --where lists every match"
    return [*(_task_line(status, varying) for status in shown[:MAX_RUNNING_LINES]), more]


def _task_line(status: TaskStatus, varying: list[str]) -> str:
    line = f"{status.task.id}  {status.state:<9}  {settings(status.task, varying)}"
    if status.attempt and status.attempt.steps:
        line += f"  step {status.attempt.step}/{status.attempt.steps}"
    if (seconds := task_seconds_left(status)) is not None:
        line += f", {duration(seconds)} left"
    return line


def _failures(survey: Survey) -> list[str]:
    groups: dict[str, list[tuple[TaskStatus, Failure]]] = {}
    for status in survey.statuses:
        if failure := status.failure:
            key = failure.error_key if failure.cause == "exception" else None
            groups.setdefault(key or str(failure), []).append((status, failure))
    lines = ["Failed:"] if groups else []
    for place, group in enumerate(sorted(groups.values(), key=len, reverse=True)):
        example, failure = min(group, key=lambda pair: pair[1].never_began)
        lines.append(f"  {failure}: {len(group)} ({task_list(status.task for status, _ in group)})")
        if place < MAX_FAILURE_GROUPS:
            lines.append(f"    {_what_next(survey, [status for status, _ in group], failure)}")
            if log := telling_log(survey.sweep, example):
                lines.append(f"    {survey.sweep.folder.relative(log)}")
                lines += [f"    | {line}" for line in last_lines(log, LOG_LINES)]
    return lines


def _what_next(survey: Survey, group: list[TaskStatus], failure: Failure) -> str:
    if survey.finisher and survey.has_finisher:
        site = Site.model_validate(survey.finisher.entry.site)
        if all(terms_unasked(status, site, survey.sweep.study) for status in group):
            return "The finishing job will send them again."
    tries = max(status.terms.strikes for status in group) + 1
    advice = ADVICE.get(failure.cause, "Resume sends them again.")
    return f"Failed {tries} times in a row. {advice}" if tries > 1 else advice
