"""The text that `status` and `list` print: task counts by state, and the running tasks."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from lengen_hpc.cli.failure_text import failure_lines, halt_lines
from lengen_hpc.cli.policy_text import progress_lines
from lengen_hpc.cluster.estimates import seconds_left, task_seconds_left
from lengen_hpc.cluster.finishing_state import finishing_state
from lengen_hpc.cluster.status import STATES, Survey, TaskStatus
from lengen_hpc.formatting import (
    by_reason,
    count,
    duration,
    one_line_value,
    printable,
    size,
    stale_lines,
    task_list,
)
from lengen_hpc.store.files import now
from lengen_hpc.store.metrics_log import latest_numbers
from lengen_hpc.store.spec_file import differences_from_file
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import METRICS, NO_NUMBER, has_no_number, read_attempts

MAX_OBSTACLE_LINES = 10
MAX_RUNNING_LINES = 20


def describe_survey(survey: Survey, *, with_stale: bool = True) -> str:
    return "\n".join(_survey_lines(survey, with_stale))


def task_lines(survey: Survey, *, show_all: bool) -> list[str]:
    """Return one line for each of the first few running tasks, or for every task if `show_all`."""
    statuses = [status for status in survey.statuses if show_all or status.state == "running"]
    varying = survey.sweep.varying() if statuses else []
    shown = statuses if show_all else statuses[:MAX_RUNNING_LINES]
    lines = [_task_line(survey.sweep, status, varying) for status in shown]
    if len(shown) < len(statuses):
        lines.append(
            f"... and {len(statuses) - len(shown)} more; use --where to list every matching task"
        )
    return lines


def sweep_lines(surveys: Sequence[Survey]) -> list[str]:
    """Return a line for each sweep, with its study, last activity, size and progress."""
    name_width = max(len(survey.sweep.name) for survey in surveys)
    study_width = max(len(survey.sweep.spec.study) for survey in surveys)
    lines = []
    for survey in surveys:
        sweep, counts = survey.sweep, format_counts(survey)
        byte_count, last_activity = survey.usage
        line = (
            f"{sweep.name:<{name_width}}  {sweep.spec.study:<{study_width}}  "
            f"{last_activity.astimezone():%Y-%m-%d %H:%M}  {size(byte_count):>8}  {counts}"
        )
        if (seconds := seconds_left(survey.statuses, sweep.study)) is not None:
            line += f"; about {duration(seconds)} left"
        if sweep.folder.is_export:
            line += " (an export)"
        elif not sweep.folder.journal.exists():
            line += " (a pulled copy)"
        lines.append(line)
    return lines


def seconds_so_far(sweep: Sweep, status: TaskStatus) -> float:
    """Return a running task's seconds so far, counting earlier attempts that saved progress."""
    if not (attempts := read_attempts(sweep.path_of(status.task))):
        return 0
    *earlier, last = attempts
    # The node's clock may be ahead of this machine's.
    running = max((now() - last.started).total_seconds(), last.seconds)
    return running + sum(attempt.seconds for attempt in earlier if attempt.was_useful)


def overdue_line(survey: Survey) -> str | None:
    """Return a warning about local tasks that have run longer than `resources.time`, or None.

    Only SLURM enforces the time limit, so a local task that hangs is never stopped.
    """
    limit = 60 * survey.sweep.spec.resources.time
    overdue = [
        status.task
        for status in survey.statuses
        if status.state == "running" and status.slot and status.slot.submission.is_local
        if status.attempt and (now() - status.attempt.started).total_seconds() > limit
    ]
    if not overdue:
        return None
    return (
        f"Running for longer than resources.time ({duration(limit)}), and perhaps hung: "
        f"{task_list(overdue)}. To stop a task, run `cancel SWEEP ID`."
    )


def state_counts(statuses: Sequence[TaskStatus]) -> dict[str, int]:
    counts = Counter(status.state for status in statuses)
    return {state: counts[state] for state in STATES}


def format_counts(survey: Survey) -> str:
    """Format the number of tasks in each state, as in `24 tasks: 2 running, 22 done`."""
    statuses = survey.statuses
    counts = state_counts(statuses)
    spare = sum(status.is_spare for status in statuses)
    waiting = sum(status.state == "new" and bool(status.waits_for) for status in statuses)
    counts["new"] -= spare + waiting
    counts |= {"waiting for an earlier stage": waiting, spare_text(survey.sweep): spare}
    parts = [f"{number} {state}" for state, number in counts.items() if number]
    text = f"{count(len(statuses), 'task')}: {', '.join(parts)}"
    if stale := sum(bool(status.stale) for status in statuses):
        text += f" ({stale} stale)"
    return text


def spare_text(sweep: Sweep) -> str:
    return f"not needed by the {'tuning' if sweep.spec.tune else 'search'}"


def format_params(task: Task, names: Iterable[str]) -> str:
    """Format a task's parameters as in `regime=mix seed=1`, omitting any that have no effect."""
    unused = task.params.unused() | {name for name, value in task.columns.items() if value is None}
    return " ".join(
        f"{name}={one_line_value(task.value_of(name))}" for name in names if name not in unused
    )


def format_scores(metrics: Mapping[str, float | None]) -> str:
    return " ".join(
        f"{name}={round(value, 4) if abs(value) >= 0.1 else format(value, '.4g')}"
        for name, value in metrics.items()
        if value is not None
    )


def _obstacle_lines(survey: Survey) -> Iterator[str]:
    waiting = ((status.task, obstacle_text(status)) for status in survey.statuses)
    if reasons := by_reason((task, text) for task, text in waiting if text):
        yield "Stages that cannot start:"
        yield from reasons[:MAX_OBSTACLE_LINES]
        if len(reasons) > MAX_OBSTACLE_LINES:
            yield f"  ... and {len(reasons) - MAX_OBSTACLE_LINES} more"


def obstacle_text(status: TaskStatus) -> str | None:
    """Say why a task is blocked by its earlier stage, as in `task_0003 has failed`.

    Return None if the task is not blocked, or if the earlier stage is still going to run.
    """
    if (earlier := status.waits_for) is None or earlier.is_alive or earlier.is_held_back:
        return None
    endings = {"failed": "has failed", "cancelled": "was cancelled"}
    ending = "has diverged" if earlier.has_diverged else endings.get(earlier.state)
    return ending and f"{earlier.task.id} {ending}"


def _survey_lines(survey: Survey, with_stale: bool) -> Iterator[str]:
    yield f"{survey.sweep.name}: {format_counts(survey)}"
    if with_stale:
        yield from differences_from_file(survey.sweep)
    yield from progress_lines(survey)
    yield from _unfinished_lines(survey)
    if with_stale:
        yield from stale_lines(
            (status.task, status.stale) for status in survey.statuses if status.stale
        )
        yield from survey.unchecked_notes
    yield from _result_lines(survey)
    yield from failure_lines(survey)
    yield from halt_lines(survey)
    yield from _obstacle_lines(survey)
    if finishing := finishing_state(survey):
        yield finishing.text


def _unfinished_lines(survey: Survey) -> Iterator[str]:
    """Yield lines about the time left, and about pending, overdue and unsubmitted tasks."""
    statuses = survey.statuses
    if (seconds := seconds_left(statuses, survey.sweep.study)) is not None:
        yield f"About {duration(seconds)} left, if the same number of tasks keep running."
    pending = [
        (status.task, status.job.reason)
        for status in statuses
        if status.is_alive and status.job and status.job.reason
    ]
    if pending:
        yield "Pending, by SLURM's reason:"
        yield from by_reason(pending)
    if overdue := overdue_line(survey):
        yield overdue
    if survey.blocked_warning:
        yield survey.blocked_warning
    if held := [status.task for status in statuses if status.is_held_back and not status.waits_for]:
        submitter = "the finishing job" if survey.has_finisher else "`resume`"
        yield f"Held back until {submitter} submits them: {len(held)} ({task_list(held)})"


def _result_lines(survey: Survey) -> Iterator[str]:
    """Yield lines about finished tasks that diverged, or whose scores are outdated or missing."""
    sweep, statuses = survey.sweep, survey.statuses
    outdated = [
        status.task for status in statuses if status.state == "done" and not status.is_scored
    ]
    if outdated:
        remedy = "rescores them" if sweep.study.can_score_again else "runs them again"
        yield f"Scored with other evaluation settings; `submit` {remedy}: {task_list(outdated)}"
    if diverged := [status.task for status in statuses if status.has_diverged]:
        yield f"Diverged: {task_list(diverged)}"
    folder = sweep.folder.path
    without_number = [
        status.task
        for status in statuses
        if has_no_number(status.result, folder, status.task.folder)
    ]
    if without_number:
        yield f"{NO_NUMBER}: {task_list(without_number)}"


def _task_line(sweep: Sweep, status: TaskStatus, varying: list[str]) -> str:
    line = f"{status.task.id}  {status.state:<9}  {format_params(status.task, varying)}"
    if status.attempt and status.attempt.steps:
        line += f"  step {status.attempt.step}/{status.attempt.steps}"
    if status.state != "running":
        return line
    line += f"  {duration(seconds_so_far(sweep, status))} so far"
    if (seconds := task_seconds_left(status)) is not None:
        line += f", {duration(seconds)} left"
    latest = latest_numbers(sweep.path_of(status.task) / METRICS)
    shown = (f"{printable(name)}={latest[name]:.4g}" for name in _metrics_to_show(sweep, latest))
    return f"{line}  {' '.join(shown)}".rstrip()


def _metrics_to_show(sweep: Sweep, logged: Collection[str]) -> list[str]:
    """Choose which logged metrics to show for a running task.

    Up to two losses come first. Then comes the study's main metric, or two other metrics if the
    main one is not logged.
    """
    search, study = sweep.spec.search, sweep.study
    main = search.metric if search else study.search_defaults.get("metric")
    losses = [name for name in logged if "loss" in name][:2]
    others = [name for name in logged if name not in (*losses, *study.rate_parameters)]
    if main and main in others:
        return [*losses, main]
    return [*losses, *others[:2]]
