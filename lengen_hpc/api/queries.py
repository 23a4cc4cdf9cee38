"""The functions that only read: list_sweeps, runs, status, decode, logs and problems."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from lengen_hpc.cluster import lookup
from lengen_hpc.cluster.references import open_sweep, sweep_of
from lengen_hpc.cluster.run_list import ListedRun, list_runs
from lengen_hpc.cluster.stale import with_stale
from lengen_hpc.cluster.status import Survey, TaskStatus, survey
from lengen_hpc.errors import InputError, LengenError, warn
from lengen_hpc.formatting import count, task_list
from lengen_hpc.policies.where import matching_dropped, select_tasks
from lengen_hpc.store.folder import SweepFolder, find_root, sweep_names
from lengen_hpc.store.sweep import Sweep, Task

# This module needs numpy. It is imported on use, so that `status` starts quickly.
if TYPE_CHECKING:
    from lengen_hpc.problems.descriptions import ProblemDescription

T = TypeVar("T")


@dataclass(frozen=True)
class Decoded:
    survey: Survey | None
    names: list[lookup.DecodedName]
    """The parsed names of checkpoints that belong to no sweep under the root."""

    @property
    def statuses(self) -> list[TaskStatus]:
        return self.survey.statuses if self.survey else []


def status(
    sweep: str | Path, *, root: str | Path | None = None, where: Sequence[str] = ()
) -> Survey:
    """Return the status of the sweep's tasks."""
    opened = open_sweep(sweep, find_root(root), study="optional")
    return with_stale(survey(opened, select_tasks(opened, where)))


def list_sweeps(*, root: str | Path | None = None) -> list[Survey]:
    """Return the status of each sweep under the root. Skip an unreadable sweep with a warning."""
    return _of_each_sweep(find_root(root), lambda sweep: with_stale(survey(sweep, sweep.tasks)))


def runs(
    *sweeps: str | Path,
    root: str | Path | None = None,
    where: Sequence[str] = (),
    since: str | None = None,
    sort: str | None = None,
) -> list[ListedRun]:
    """Return every run of these sweeps or of all sweeps, also those that have left a spec."""
    root = find_root(root)
    named = (open_sweep(sweep, root, submitted=True, study="unused") for sweep in sweeps)
    opened = list({sweep.name: sweep for sweep in named}.values())
    return list_runs(opened or _of_each_sweep(root, lambda sweep: sweep), where, since, sort)


def decode(
    sweep: str | Path | None,
    identifiers: Sequence[str | int] = (),
    *,
    root: str | Path | None = None,
    where: Sequence[str] = (),
) -> Decoded:
    """Find tasks by number, range, job ID, folder or checkpoint name, or with `where`."""
    words, root = [str(identifier) for identifier in identifiers], find_root(root)
    if not words and not where:
        raise InputError("give a task number, job ID, folder or checkpoint name, or --where")
    try:
        if sweep:
            opened = open_sweep(sweep, root, study="optional")
        else:
            opened = _sweep_of(words[0] if words else "", root)
        named = lookup.tasks_named(opened, words)
    except InputError:
        names = [name for word in words if (name := lookup.read_checkpoint_name(word))]
        if sweep or where or len(names) < len(words):
            raise
        return Decoded(None, names)
    dropped = [] if named else matching_dropped(opened, where)
    try:
        tasks = select_tasks(opened, where, among=named)
    except InputError:
        if not dropped:
            raise
        tasks = dropped
    if dropped and tasks is not dropped:
        warn(f"Left out, since the spec no longer has them: {task_list(dropped)}")
    return Decoded(with_stale(survey(opened, tasks)), [])


def logs(
    sweep: str | Path,
    identifier: str | int,
    *,
    root: str | Path | None = None,
    job: bool = False,
    follow: bool = False,
) -> Iterator[str]:
    """Yield the text of a task's log or a job's log, in pieces.

    If a task failed because of its job, for example at the job's time limit, both logs are yielded:
    first the task's, then the job's.
    """
    opened = open_sweep(sweep, find_root(root), submitted=True, study="unused")
    word = str(identifier)
    tasks, job_log = _tasks_or_job(opened, word)
    if job_log:
        paths = [job_log]
    else:
        paths = _log_paths(opened, survey(opened, tasks).statuses[0], job_only=job)
    if follow and paths:
        return lookup.follow_log(paths[0], opened, tasks)
    if not (paths := [path for path in paths if path.exists()]):
        raise LengenError(f"{word} has not started, so it has no log yet")
    has_headings = len(paths) > 1
    headings = [f"==> {opened.folder.relative(path)}\n" if has_headings else "" for path in paths]
    return (
        heading + path.read_text(errors="replace")
        for heading, path in zip(headings, paths, strict=True)
    )


def problems(
    *names: str, length: int | None = None, overrides: Sequence[str] = ()
) -> list[ProblemDescription]:
    """Describe the named problems, or all built-in ones. A custom problem is `module:name`."""
    from lengen_hpc.problems.catalog import ALL_PROBLEMS
    from lengen_hpc.problems.descriptions import describe_parts

    if not names and (overrides or length is not None):
        raise InputError("name the problem that --length or --set is for")
    names = names or tuple(ALL_PROBLEMS)
    return [part for name in names for part in describe_parts(name, length, overrides)]


def _of_each_sweep(root: Path, read: Callable[[Sweep], T]) -> list[T]:
    """Apply `read` to each sweep under the root. Skip an unreadable sweep with a warning."""
    outcomes = []
    for name in sweep_names(root):
        try:
            outcomes.append(read(open_sweep(name, root, study="unused")))
        except LengenError as error:
            warn(f'"{name}" is left out, since it cannot be read: {error}')
    return outcomes


def _sweep_of(identifier: str, root: Path) -> Sweep:
    """Find the sweep that a job ID or a path belongs to."""
    if lookup.JOB_ID.fullmatch(identifier) and len(names := sweep_names(root)) > 1:
        owners = [
            name for name in names if lookup.numbers_in_job(SweepFolder(root, name), identifier)
        ]
        if len(owners) == 1:
            return open_sweep(owners[0], root, study="optional")
    return sweep_of(identifier, root)


def _tasks_or_job(sweep: Sweep, word: str) -> tuple[list[Task], Path | None]:
    """Return the tasks that a task ID or job ID refers to, and the job's log to show, or None.

    A job with exactly one task gives None, since the task's own log is shown instead.
    """
    job_log = lookup.log_of_job(sweep.folder, word)
    try:
        tasks = lookup.find_tasks(sweep, word)
    except InputError:
        if job_log is None:
            raise
        return [], job_log
    if len(tasks) > 1 and job_log is None:
        raise InputError(
            f"{word} matches {count(len(tasks), 'task')}; choose one of {task_list(tasks)}"
        )
    return tasks, job_log if len(tasks) > 1 else None


def _log_paths(sweep: Sweep, status: TaskStatus, *, job_only: bool) -> list[Path]:
    paths = [] if job_only else [lookup.task_log(sweep, status.task)]
    needs_job_log = job_only or (status.failure and status.failure.is_job_level)
    if needs_job_log and (job_log := lookup.last_job_log(sweep, status)):
        paths.append(job_log)
    return paths
