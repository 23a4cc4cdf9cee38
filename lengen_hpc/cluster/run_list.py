"""`lengen runs`: listing every run of some sweeps, also those that have left a spec."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from lengen_hpc.cluster.stale import with_stale
from lengen_hpc.cluster.status import TaskStatus, survey
from lengen_hpc.errors import InputError, suggestion, warn
from lengen_hpc.policies.where import matching
from lengen_hpc.spec.conditions import Condition
from lengen_hpc.store.files import now
from lengen_hpc.store.selection import selectable_class
from lengen_hpc.store.sweep import Sweep
from lengen_hpc.store.task_files import ATTEMPTS, RESULT, read_attempts
from lengen_hpc.sweep.comparability import declared_metric
from lengen_hpc.sweep.metrics import split_goal

UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class ListedRun(NamedTuple):
    """A task that has been submitted or has a result."""

    sweep: Sweep
    status: TaskStatus
    started: datetime
    """When its first attempt began, or else when it was submitted."""

    @property
    def metrics(self) -> dict[str, float | None]:
        return self.status.result.metrics if self.status.result else {}


def list_runs(
    sweeps: Sequence[Sweep], where: Sequence[str], since: str | None, sort: str | None
) -> list[ListedRun]:
    """Return the runs that meet the conditions, by sweep and task or else by the metric `sort`."""
    earliest = _earliest(since) if since else None
    by_sweep = [runs for sweep in sweeps if (runs := _runs_of(sweep))]
    if by_sweep:
        _check_names(by_sweep, where, sort)
    runs = _meeting(by_sweep, where) if where else [run for runs in by_sweep for run in runs]
    if earliest:
        runs = [run for run in runs if run.started >= earliest]
    return _sorted(runs, sort) if sort else runs


def _runs_of(sweep: Sweep) -> list[ListedRun]:
    current = with_stale(survey(sweep, sweep.all_tasks))
    if current.scheduler_error:
        warn(current.scheduler_error)
    started = ((status, _started(sweep, status)) for status in current.statuses)
    return [ListedRun(sweep, status, time) for status, time in started if time]


def _started(sweep: Sweep, status: TaskStatus) -> datetime | None:
    if status.result:
        with suppress(ValueError):  # Not every stored result has the time.
            return datetime.fromisoformat(status.result.began)
    folder = sweep.path_of(status.task)
    if (folder / ATTEMPTS).exists() and (attempts := read_attempts(folder)):
        return attempts[0].started
    if status.result:
        return datetime.fromtimestamp((folder / RESULT).stat().st_mtime, UTC)
    return status.slot.submission.updated if status.slot else None


def _earliest(since: str) -> datetime:
    with suppress(ValueError, OverflowError):
        if match := re.fullmatch(rf"([\d.]+) ?([{''.join(UNITS)}])", since.strip()):
            return now() - timedelta(**{UNITS[match[2]]: float(match[1])})
        return datetime.fromisoformat(since).astimezone()
    raise InputError(f"--since is {since}; give an age such as 7d or 12h, or a date as YYYY-MM-DD")


def _check_names(
    by_sweep: Sequence[Sequence[ListedRun]], where: Sequence[str], sort: str | None
) -> None:
    """Raise an InputError if a flag names what no sweep has. One sweep may well lack it."""
    if not (where or sort):
        return
    metrics = dict.fromkeys(name for runs in by_sweep for run in runs for name in run.metrics)
    if sort and (metric := split_goal(sort)[1]) not in metrics:
        hint = suggestion(metric, metrics) if metrics else "no run has finished"
        raise InputError(f"--sort {sort}: no run has the metric {metric}; {hint}")
    sweeps = [runs[0].sweep for runs in by_sweep]
    for condition in map(Condition.read, where):
        is_parameter = any(condition.is_on_parameter(selectable_class(sweep)) for sweep in sweeps)
        if not (is_parameter or condition.key in metrics):
            known = [*(name for sweep in sweeps for name in sweep.parameter_names), *metrics]
            raise InputError(
                f"--where {condition}: no run has a parameter or a metric called {condition.key}; "
                f"{suggestion(condition.key, known)}"
            )


def _meeting(by_sweep: Sequence[Sequence[ListedRun]], where: Sequence[str]) -> list[ListedRun]:
    """Return the runs that meet all conditions. A condition must make sense for one sweep only."""
    selected, errors = [], []
    for runs in by_sweep:
        by_number = {run.status.task.number: run for run in runs}
        metrics = {number: run.metrics for number, run in by_number.items()}
        try:
            tasks = matching(runs[0].sweep, where, [run.status.task for run in runs], metrics)
        except InputError as error:
            errors.append(error)
        else:
            selected += [by_number[task.number] for task in tasks]
    if errors and len(errors) == len(by_sweep):
        raise errors[0]
    return selected


def _sorted(runs: Sequence[ListedRun], sort: str) -> list[ListedRun]:
    """Put the best run first, or the lowest if nobody has said which way is better."""
    direction, name = split_goal(sort)
    if direction is None and (first := next((run for run in runs if name in run.metrics), None)):
        _, declared = declared_metric(first.sweep.study, first.status.task.params, name, {})
        direction = "max" if declared.better == "higher" else "min"
    sign = -1 if direction == "max" else 1

    def rank(run: ListedRun) -> float:
        value = run.metrics.get(name)
        return math.inf if value is None or math.isnan(value) else sign * value

    return sorted(runs, key=rank)
