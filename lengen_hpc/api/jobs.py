"""Starting and stopping tasks: submit, import, resume, redo, reproduce and cancel."""

from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from lengen_hpc.api.imports import import_tree
from lengen_hpc.api.results import one_task
from lengen_hpc.cluster.cancel import Cancelled, cancel_tasks, stop_tasks
from lengen_hpc.cluster.clean import set_aside
from lengen_hpc.cluster.local import require_posix
from lengen_hpc.cluster.lookup import tasks_named
from lengen_hpc.cluster.plan import Plan, make_plan
from lengen_hpc.cluster.references import choose_workdir, open_spec, open_sweep
from lengen_hpc.cluster.reproduce import rerun
from lengen_hpc.cluster.reproduce.comparison import Reproduction
from lengen_hpc.cluster.scope import SubmitOptions, read_scope, with_metrics_applied
from lengen_hpc.cluster.site import Profile, Site, load_profile
from lengen_hpc.cluster.slurm.commands import is_available
from lengen_hpc.cluster.slurm.limits import with_limits
from lengen_hpc.cluster.stale import with_stale
from lengen_hpc.cluster.status import Survey, survey
from lengen_hpc.cluster.submit import Observer, submit_tasks
from lengen_hpc.cluster.submitter import SlurmSubmitter
from lengen_hpc.cluster.weights import check_weights
from lengen_hpc.errors import InputError, LengenError, warn
from lengen_hpc.formatting import task_list
from lengen_hpc.policies.where import select_tasks
from lengen_hpc.report.aggregate import Analysis, analyse
from lengen_hpc.report.queries import split_names
from lengen_hpc.report.spec_outputs import check_outputs
from lengen_hpc.snapshot.frozen import take_snapshot
from lengen_hpc.spec.spec import LoadedSpec, checked_name
from lengen_hpc.store.folder import SweepFolder, find_root
from lengen_hpc.store.journal import Journal, read_journal
from lengen_hpc.store.manifest import read_header
from lengen_hpc.store.selection import selectable_class
from lengen_hpc.store.sweep import Sweep, Task, read_sweep, revise_sweep

NO_SBATCH = "sbatch is not on the PATH; load SLURM, or use --local"


@dataclass(frozen=True)
class Submitted:
    """The outcome of `submit`, `resume`, `redo` or `import_runs`."""

    plan: Plan
    survey: Survey
    """The status of the selected tasks when the function returned."""
    script: str | None = None
    """For a dry run, the first batch script."""
    analysis: Analysis | None = None
    """The tables and figures, if there was nothing left to wait for."""
    set_aside: Path | None = None
    """The folder to which `redo` moved the earlier results."""
    skipped: Sequence[Path] = ()
    """The files that `import_runs` could not import."""

    @property
    def first_command(self) -> str | None:
        """The command line of the first task to run, with its placeholders filled in.

        If no task needs to run, this is the command line of the first selected task. It is None if
        the spec has no `command`.
        """
        first = next(iter([*self.plan.to_submit.values(), *self.survey.statuses]), None)
        return self.plan.sweep.command_of(first.task) if first else None


def submit(
    spec: str | Path | LoadedSpec,
    *,
    root: str | Path | None = None,
    name: str | None = None,
    overrides: Sequence[str] = (),
    where: Sequence[str] = (),
    site: str | Path | None = None,
    local: bool = False,
    workers: int | None = None,
    wait: bool = False,
    dry_run: bool = False,
    observer: Observer | None = None,
    assume: Sequence[str] = (),
    workdir: str | Path | None = None,
    redo: bool = False,
    keep: bool = False,
) -> Submitted:
    """Run the spec's missing tasks: on SLURM if sbatch is on the PATH, else on this machine.

    A task is stale if its code or data has changed since it ran. `redo` runs stale tasks again, and
    `keep` keeps their results. With neither option, stale tasks raise an InputError.
    """
    root = find_root(root)
    asked_workdir = Path(workdir).expanduser().resolve() if workdir else None
    if asked_workdir and not asked_workdir.is_dir():
        raise InputError(f"--workdir is {workdir}, which is not a folder")
    if isinstance(spec, LoadedSpec):
        loaded, folder = spec, SweepFolder(root, spec.name)
        workdir = asked_workdir or choose_workdir(folder, read_header(folder))
    else:
        loaded, workdir = open_spec(spec, root, overrides, name, asked_workdir)
        folder = SweepFolder(root, loaded.name)
    on_slurm = is_available() and not local
    profile = _load_profile(read_journal(folder), site, local=local)
    if site and not (on_slurm or local or dry_run):
        raise InputError(f"a site was given, but {NO_SBATCH}")
    with chdir(workdir):
        if loaded.spec.outputs:
            check_outputs(revise_sweep(folder, None, loaded), loaded.output_origins)
        options = SubmitOptions(
            folder=folder,
            mode="submit",
            loaded=loaded,
            assume=assume,
            snapshot=take_snapshot(loaded.spec, folder),
            on_stale=_on_stale(redo=redo, keep=keep),
            where=where,
            profile=profile,
            on_slurm=on_slurm,
            workers=workers,
        )
        options = with_metrics_applied(options, loaded.study.params_class)
        if dry_run:
            return _preview(options, with_script=not local)
        return _submit(options, wait, observer)


def import_runs(
    source: str | Path,
    *,
    root: str | Path | None = None,
    name: str = "imported",
    overrides: Sequence[str] = (),
    **keywords: Any,
) -> Submitted:
    """Import checkpoints of the original sorting code as a sweep, and submit tasks to score them.

    Other `keywords` are passed to `submit`.
    """
    require_posix("Running tasks")
    folder = SweepFolder(find_root(root), checked_name(name))
    imported = import_tree(Path(source).expanduser(), folder, overrides)
    return replace(submit(imported.loaded, root=root, **keywords), skipped=imported.skipped)


def resume(
    sweep: str | Path,
    *,
    root: str | Path | None = None,
    where: Sequence[str] = (),
    site: str | Path | None = None,
    local: bool = False,
    workers: int | None = None,
    wait: bool = False,
    dry_run: bool = False,
    observer: Observer | None = None,
    redo: bool = False,
    keep: bool = False,
) -> Submitted:
    """Submit a sweep's failed and cancelled tasks again, with the current code.

    Any tasks that an earlier `submit` had to hold back, for example because of the cluster's limit
    on jobs, are submitted too.
    """
    opened = open_sweep(sweep, find_root(root), submitted=True)
    with _resume_options(opened, where, site, local, workers) as options:
        options = replace(options, on_stale=_on_stale(redo=redo, keep=keep))
        if dry_run:
            return _preview(options, with_script=options.on_slurm)
        return _submit(options, wait, observer)


def redo(
    sweep: str | Path,
    identifiers: Sequence[str | int] = (),
    *,
    root: str | Path | None = None,
    where: Sequence[str] = (),
    site: str | Path | None = None,
    local: bool = False,
    workers: int | None = None,
    wait: bool = False,
    observer: Observer | None = None,
) -> Submitted:
    """Move the tasks' results and checkpoints to `set_aside/`, and run the tasks from the start."""
    require_posix("Running tasks")
    opened = open_sweep(sweep, find_root(root), submitted=True)
    with _resume_options(opened, where, site, local, workers) as options:
        tasks = _tasks_to_redo(opened, options, tasks_named(opened, identifiers))
        check_weights(opened, tasks, ())
        target = set_aside(opened, tasks)
        options = replace(options, mode="redo", numbers=[task.number for task in tasks])
        return replace(_submit(options, wait, observer), set_aside=target)


def reproduce(
    sweep: str | Path,
    task: str | int,
    *,
    root: str | Path | None = None,
    tolerance: float = 0,
    ignore: Sequence[str] = (),
    scratch: str | Path | None = None,
    site: str | Path | None = None,
    local: bool = False,
    workers: int | None = None,
    observer: Observer | None = None,
) -> Reproduction:
    """Run a task and its earlier stages again from the code that they ran with, and compare.

    The sweep's own files are not changed. Timings, and the metrics in `ignore`, do not count.
    """
    require_posix("Running tasks")
    if not tolerance >= 0:
        raise InputError(f"--tolerance is {tolerance}, and must be 0 or more")
    try:  # Today's code lets the study fetch its inputs, but the task runs without it too.
        opened = open_sweep(sweep, find_root(root), submitted=True)
    except InputError:
        opened = open_sweep(sweep, find_root(root), submitted=True, study="optional")
    on_slurm = is_available() and not local
    if site and not (on_slurm or local):
        raise InputError(f"a site was given, but {NO_SBATCH}")
    profile = _load_profile(read_journal(opened.folder), site, local=not on_slurm)
    place = rerun.Place(
        profile=profile._replace(site=with_limits(profile.site)) if on_slurm else profile,
        on_slurm=on_slurm,
        workers=workers,
        scratch=Path(scratch).expanduser().resolve() if scratch else None,
    )
    chosen, ignored = one_task(opened, task), split_names(ignore)
    return rerun.reproduce(opened, chosen, place, observer or Observer(), tolerance, ignored)


def cancel(
    sweep: str | Path,
    identifiers: Sequence[str | int] = (),
    *,
    root: str | Path | None = None,
    where: Sequence[str] = (),
) -> Cancelled:
    """Cancel the given tasks, or all tasks. Checkpoints are kept, so `resume` can continue."""
    opened = open_sweep(sweep, find_root(root), submitted=True, study="unused")
    named = tasks_named(opened, identifiers)
    return cancel_tasks(opened, select_tasks(opened, where, named or opened.all_tasks))


def _on_stale(*, redo: bool, keep: bool) -> Literal["refuse", "redo", "keep"]:
    if redo and keep:
        raise InputError(
            "give either --redo or --keep, not both; to redo some tasks and keep others, run the "
            "command twice with --where"
        )
    if redo:
        return "redo"
    return "keep" if keep else "refuse"


def _load_profile(journal: Journal, site: str | Path | None, *, local: bool) -> Profile:
    if local:
        return Profile(Site(), None)
    return load_profile(journal.folder.root, site, journal.last_slurm_request)


@contextmanager
def _resume_options(
    sweep: Sweep, where: Sequence[str], site: str | Path | None, local: bool, workers: int | None
) -> Iterator[SubmitOptions]:
    """Yield the options for resuming a sweep, and enter the sweep's working directory meanwhile.

    By default, a sweep that last ran on SLURM resumes on SLURM, and any other resumes locally.
    """
    journal = read_journal(sweep.folder)
    last = journal.last_request
    ran_on_slurm = last.site is not None if last else is_available()
    on_slurm = not local and (ran_on_slurm or site is not None)
    if on_slurm and not is_available():
        raise InputError(f"this sweep runs on SLURM, but {NO_SBATCH}")
    profile = _load_profile(journal, site, local=not on_slurm)
    with chdir(choose_workdir(sweep.folder, sweep)):
        options = SubmitOptions(
            folder=sweep.folder,
            mode="resume",
            snapshot=take_snapshot(sweep.spec, sweep.folder, is_resumed=True),
            where=where,
            profile=profile,
            on_slurm=on_slurm,
            workers=workers,
        )
        yield with_metrics_applied(options, selectable_class(sweep))


def _tasks_to_redo(sweep: Sweep, options: SubmitOptions, named: Sequence[Task]) -> list[Task]:
    if dropped := [task for task in named if not task.in_spec]:
        raise InputError(
            f"the spec no longer has {task_list(dropped)}; put those values back into the spec, "
            "submit it, and then run `redo`"
        )
    numbers = {task.number for task in named or sweep.tasks}
    selected = survey(sweep, [task for task in read_scope(options).tasks if task.number in numbers])
    if selected.scheduler_error:
        raise LengenError(
            f"{selected.scheduler_error}. So we cannot tell which tasks are running, and `redo` "
            "has changed nothing. Try again later"
        )
    if alive := [status.task for status in selected.statuses if status.is_alive]:
        warn(f"Skipped the queued or running {task_list(alive)}. Cancel a task before you redo it.")
    idle = [status.task for status in selected.statuses if not status.is_alive]
    tasks = [task for task in idle if sweep.path_of(task).exists()]
    if not tasks:
        raise InputError(
            f'there is nothing to redo: no selected task of "{sweep.name}" has files from an '
            "earlier run"
        )
    return tasks


def _preview(options: SubmitOptions, *, with_script: bool) -> Submitted:
    """Return what a submission would do, without writing or submitting anything."""
    plan = make_plan(_with_limits(options), read_scope(options))
    # A real submit first records its request in the journal, so the jobs get the number after that.
    journal = replace(plan.survey.journal, next_number=plan.survey.journal.next_number + 1)
    to_slurm = replace(plan, pool=None, survey=replace(plan.survey, journal=journal))
    submitter = SlurmSubmitter(to_slurm, with_finisher=False)
    return Submitted(plan, plan.survey, submitter.preview() if with_script else None)


def _submit(options: SubmitOptions, wait: bool, observer: Observer | None) -> Submitted:
    require_posix("Running tasks")
    wait = wait or not options.on_slurm
    if options.on_stale == "redo":
        planned = make_plan(options, read_scope(options))
        stop_tasks(planned.sweep, list(planned.decision.redone.values()))
    plan, latest = submit_tasks(_with_limits(options), observer or Observer(), wait=wait)
    latest = with_stale(latest) if wait else latest
    # If any job is left, the finishing job will aggregate.
    if not wait and (plan.to_submit or latest.has_finisher or plan.survey.live_arrays()):
        return Submitted(plan, latest)
    # Another submit may have changed the spec during the wait.
    return Submitted(plan, latest, analysis=analyse(read_sweep(options.folder) or plan.sweep))


def _with_limits(options: SubmitOptions) -> SubmitOptions:
    """Complete the site profile with the limits that the cluster reports."""
    if not options.on_slurm:
        return options
    site = with_limits(options.profile.site)
    return replace(options, profile=options.profile._replace(site=site))
