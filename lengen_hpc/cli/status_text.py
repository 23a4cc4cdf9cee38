"""The text that `status` prints: counts by state, pending jobs, and failures with advice."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from lengen_hpc.cli.policy_text import progress_lines
from lengen_hpc.cluster.estimates import seconds_left, task_seconds_left
from lengen_hpc.cluster.failures import WRAPPER_ADVICE, Cause, Failure
from lengen_hpc.cluster.finishing_state import finishing_state
from lengen_hpc.cluster.lookup import most_relevant_log
from lengen_hpc.cluster.retry import automatic_retry
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.status import STATES, Survey, TaskStatus
from lengen_hpc.formatting import (
    by_reason,
    count,
    duration,
    format_value,
    printable,
    stale_lines,
    task_list,
)
from lengen_hpc.gpu.setup_faults import SETUP_FAULTS
from lengen_hpc.store.files import last_lines, now
from lengen_hpc.store.metrics_log import latest_numbers
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import METRICS, NO_NUMBER, has_no_number, read_attempts

LOG_LINES = 5
MAX_FAILURE_GROUPS = 10
MAX_RUNNING_LINES = 20
ADVICE: dict[Cause, str] = {
    "exception": "Fix the code, then run `resume`.",
    "changed input": "After that, or to use the files as they are now, run `resume`.",
    "disk full": "Free some space, then run `resume`.",
    "out of memory": "`resume` retries with more memory, up to the site's max_mem.",
    "out of GPU memory": "`resume` retries with smaller micro-batches, if the study has them.",
    "timed out": (
        "Run `resume`. If the task makes no progress, raise resources.time and submit; if it saves "
        "files of its own, raise the site's max_requeues."
    ),
    "CPU build of torch": "Install a build of torch for the GPU, then run `resume`.",
    "unusable GPU driver": (
        "Install a torch that suits the driver, or give the container its GPUs; then run `resume`."
    ),
    "unsupported GPU": "Install a torch that suits the card, or set gpu_type; then run `resume`.",
    "the time warning killed the job's wrapper": f"{WRAPPER_ADVICE} Then run `resume`.",
    "the job vanished": "It may have been cancelled, so only `resume` retries it.",
}


def describe_survey(survey: Survey, *, with_stale: bool = True) -> str:
    return "\n".join(_survey_lines(survey, with_stale))


def task_lines(survey: Survey, *, show_all: bool) -> list[str]:
    """Return a line for each of the first few running tasks, or with `show_all` for every task."""
    shown = [each for each in survey.statuses if show_all or each.state == "running"]
    varying = survey.sweep.varying() if shown else []
    if show_all or len(shown) <= MAX_RUNNING_LINES:
        return [_task_line(survey.sweep, status, varying) for status in shown]
    more = f"... and {len(shown) - MAX_RUNNING_LINES} more; --where lists every match"
    return [*(_task_line(survey.sweep, each, varying) for each in shown[:MAX_RUNNING_LINES]), more]


def sweep_lines(surveys: Sequence[Survey]) -> list[str]:
    """Return a line for each sweep, with its study and its progress."""
    names, studies = [each.sweep.name for each in surveys], [it.sweep.spec.study for it in surveys]
    name_width, study_width = (max(map(len, column)) for column in (names, studies))
    lines = []
    for name, study, survey in zip(names, studies, surveys, strict=True):
        line = f"{name:<{name_width}}  {study:<{study_width}}  {format_counts(survey)}"
        if (seconds := seconds_left(survey.statuses, survey.sweep.study)) is not None:
            line += f"; about {duration(seconds)} left"
        lines.append(line + ("" if survey.sweep.folder.journal.exists() else " (a pulled copy)"))
    return lines


def seconds_so_far(sweep: Sweep, status: TaskStatus) -> float:
    """Return a running task's time, with that of the earlier attempts whose work it has kept."""
    if not (attempts := read_attempts(sweep.path_of(status.task))):
        return 0
    *earlier, last = attempts
    # The node's clock may be ahead of this one.
    running = max((now() - last.started).total_seconds(), last.seconds)
    return running + sum(each.seconds for each in earlier if each.was_useful)


def overdue_line(survey: Survey) -> str | None:
    """Name the local tasks that have outlived `resources.time`, which only SLURM enforces."""
    limit = 60 * survey.sweep.spec.resources.time
    overdue = [
        each.task
        for each in survey.statuses
        if each.state == "running" and each.slot and each.slot.submission.is_local
        if each.attempt and (now() - each.attempt.started).total_seconds() > limit
    ]
    text = f"Running for longer than resources.time ({duration(limit)}), and perhaps hung"
    return f"{text}: {task_list(overdue)}. `cancel SWEEP ID` stops one." if overdue else None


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
    stale = sum(bool(status.stale) for status in statuses)
    return f"{count(len(statuses), 'task')}: {', '.join(parts)}" + f" ({stale} stale)" * bool(stale)


def spare_text(sweep: Sweep) -> str:
    return f"not needed by the {'tuning' if sweep.spec.tune else 'search'}"


def format_params(task: Task, names: Iterable[str]) -> str:
    """Format parameters as in `regime=mix seed=1`, leaving out those that have no effect."""
    unused = task.params.unused()
    return " ".join(
        f"{name}={format_value(getattr(task.params, name))}" for name in names if name not in unused
    )


def _obstacle_lines(survey: Survey) -> Iterator[str]:
    waiting = ((each.task, obstacle_text(each)) for each in survey.statuses)
    if reasons := by_reason((task, text) for task, text in waiting if text):
        yield "Stages that cannot start:"
        yield from reasons[:MAX_FAILURE_GROUPS]
        if left_out := reasons[MAX_FAILURE_GROUPS:]:
            yield f"  ... and {len(left_out)} more"


def obstacle_text(status: TaskStatus) -> str | None:
    """Say why a stage waits, unless its earlier stage is on its way."""
    if (earlier := status.waits_for) is None or earlier.is_alive or earlier.is_held_back:
        return None
    endings = {"failed": "has failed", "cancelled": "was cancelled"}
    ending = "has diverged" if earlier.has_diverged else endings.get(earlier.state)
    return ending and f"{earlier.task.id} {ending}"


def _survey_lines(survey: Survey, with_stale: bool) -> Iterator[str]:
    statuses = survey.statuses
    yield f"{survey.sweep.name}: {format_counts(survey)}"
    yield from progress_lines(survey)
    if (seconds := seconds_left(statuses, survey.sweep.study)) is not None:
        yield f"About {duration(seconds)} left, if the same number of tasks keep running."
    pending = ((s.task, s.job.reason) for s in statuses if s.is_alive and s.job and s.job.reason)
    if reasons := by_reason(pending):
        yield "Pending, by SLURM's reason:"
        yield from reasons
    if overdue := overdue_line(survey):
        yield overdue
    if survey.blocked_warning:
        yield survey.blocked_warning
    if held := [each.task for each in statuses if each.is_held_back and not each.waits_for]:
        submitter = "the finishing job" if survey.has_finisher else "`resume`"
        yield f"Held back, for {submitter} to submit: {len(held)} ({task_list(held)})"
    yield from stale_lines(
        (each.task, each.stale) for each in statuses if with_stale and each.stale
    )
    yield from survey.doubts if with_stale else ()
    if other := [each.task for each in statuses if each.state == "done" and not each.is_scored]:
        remedy = "rescores them" if survey.sweep.study.can_score_again else "runs them again"
        yield f"Scored with other evaluation settings; `submit` {remedy}: {task_list(other)}"
    if diverged := [each.task for each in statuses if each.has_diverged]:
        yield f"Diverged: {task_list(diverged)}"
    folder = survey.sweep.folder.path
    if empty := [s.task for s in statuses if has_no_number(s.result, folder, s.task.folder)]:
        yield f"{NO_NUMBER}: {task_list(empty)}"
    yield from _failure_lines(survey)
    yield from _halt_lines(survey)
    yield from _obstacle_lines(survey)
    if finishing := finishing_state(survey):
        yield finishing.text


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
    shown = (f"{printable(name)}={latest[name]:.4g}" for name in _worth_showing(sweep, latest))
    return f"{line}  {' '.join(shown)}".rstrip()


def _worth_showing(sweep: Sweep, logged: Collection[str]) -> list[str]:
    """Choose the loss, and the study's main metric or else the first others."""
    main = (
        sweep.spec.search.metric if sweep.spec.search else sweep.study.search_defaults.get("metric")
    )
    losses = [name for name in logged if "loss" in name][:2]
    others = [name for name in logged if name not in (*losses, "lr")]
    return [*losses, *([main] if main and main in others else others[:2])]


def _failure_lines(survey: Survey) -> Iterator[str]:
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
        # The log's last line has a setup fault's long message.
        heading = failure.cause if failure.cause in SETUP_FAULTS else failure
        yield f"  {heading}: {len(group)} ({task_list(status.task for status in statuses)})"
        if rank < MAX_FAILURE_GROUPS:
            yield f"    {_advice(survey, statuses, failure)}"
            if log := most_relevant_log(survey.sweep, example):
                yield f"    {survey.sweep.folder.relative(log)}"
                yield from (f"    | {line}" for line in last_lines(log, LOG_LINES))


def _halt_lines(survey: Survey) -> Iterator[str]:
    """Explain the tasks that a job has cancelled since the user's last command."""
    halts, request = survey.journal.halts, survey.journal.last_request
    cancelled = [status.task for status in survey.statuses if status.state == "cancelled"]
    if halts and request and cancelled:
        number, halt = halts[-1]
        if halt.is_final and number > request.number:
            yield (
                f"Cancelled, since no task so far could use its GPU: {len(cancelled)} "
                f"({task_list(cancelled)}). Mend that, then run `resume`."
            )


def _advice(survey: Survey, group: list[TaskStatus], failure: Failure) -> str:
    if survey.finisher and survey.has_finisher:
        site = Site.model_validate(survey.finisher.entry.site)
        if all(automatic_retry(status, site, survey.sweep.study) for status in group):
            return "The finishing job will retry them."
    failures = max(status.retry_state.failures for status in group) + 1
    advice = ADVICE.get(failure.cause, "`resume` retries them.")
    return f"Failed {failures} times in a row. {advice}" if failures > 1 else advice
