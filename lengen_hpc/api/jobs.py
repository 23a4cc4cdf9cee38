"""Starting and stopping tasks."""

from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lengen_hpc.cluster.cancel import Cancelled, cancel_tasks
from lengen_hpc.cluster.clean import set_aside
from lengen_hpc.cluster.local import require_posix
from lengen_hpc.cluster.order import Order, make_plan, scope_of
from lengen_hpc.cluster.plan import Plan
from lengen_hpc.cluster.sender import Sender
from lengen_hpc.cluster.site import Profile, Site, load_profile
from lengen_hpc.cluster.slurm.commands import is_available
from lengen_hpc.cluster.slurm.limits import with_limits
from lengen_hpc.cluster.status import Survey, survey
from lengen_hpc.cluster.submit import Observer, dispatch
from lengen_hpc.errors import InputError, LengenError, warn
from lengen_hpc.formatting import task_list
from lengen_hpc.report.analysis import Analysis, analyse
from lengen_hpc.store.folder import SweepFolder, find_root
from lengen_hpc.store.imports import adopt_tree
from lengen_hpc.store.journal import Journal, read_journal
from lengen_hpc.store.manifest import read_header
from lengen_hpc.store.references import choose_workdir, open_spec, open_sweep
from lengen_hpc.store.snapshot import take_snapshot
from lengen_hpc.store.sweep import Sweep, Task, read_sweep
from lengen_hpc.sweep.spec import LoadedSpec, checked_name


@dataclass(frozen=True)
class Submitted:
    plan: Plan
    survey: Survey
    """The tasks' states on return; for a dry run, the plan's own."""
    script: str | None = None
    """A dry run's first batch script."""
    analysis: Analysis | None = None
    """Made if there is nothing left to wait for."""
    set_aside: Path | None = None
    """Where `redo` has put the earlier results."""
    skipped: Sequence[Path] = ()
    """The files that `import_runs` could not adopt."""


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
) -> Submitted:
    """Send the spec's missing tasks: to SLURM if sbatch is on the PATH, else to the local cores."""
    root, chosen = find_root(root), Path(workdir).expanduser().resolve() if workdir else None
    if chosen and not chosen.is_dir():
        raise InputError(f"--workdir is {workdir}, which is not a folder")
    if isinstance(spec, LoadedSpec):
        folder = SweepFolder(root, (loaded := spec).name)
        workdir = chosen or choose_workdir(folder, read_header(folder))
    else:
        loaded, workdir = open_spec(spec, root, overrides, name, chosen)
        folder = SweepFolder(root, loaded.name)
    on_slurm = is_available() and not local
    profile = _profile(read_journal(folder), site, local=local)
    if site and not (on_slurm or local or dry_run):
        raise InputError("a site was given, but sbatch is not on the PATH; load SLURM, or --local")
    with chdir(workdir):
        order = Order(
            folder=folder,
            verb="submit",
            loaded=loaded,
            assume=assume,
            snapshot=take_snapshot(loaded.spec, folder),
            where=where,
            profile=profile,
            on_slurm=on_slurm,
            workers=workers,
        )
        if dry_run:
            return _preview(order, with_script=not local)
        return _carry_out(order, wait, observer)


def import_runs(
    source: str | Path,
    *,
    root: str | Path | None = None,
    name: str = "imported",
    overrides: Sequence[str] = (),
    **sending: Any,
) -> Submitted:
    """Adopt a tree of the original's checkpoints as a sweep, and submit that to score them.

    `sending` are the other keywords of `submit`.
    """
    require_posix("Running tasks")
    folder = SweepFolder(find_root(root), checked_name(name))
    adoption = adopt_tree(Path(source).expanduser(), folder, overrides)
    return replace(submit(adoption.loaded, root=root, **sending), skipped=adoption.skipped)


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
) -> Submitted:
    """Send failed, cancelled and held-back tasks, with today's code and each cause's remedy."""
    opened = open_sweep(sweep, find_root(root), submitted=True)
    with _repeat_order(opened, where, site, local, workers) as order:
        if dry_run:
            return _preview(order, with_script=order.on_slurm)
        return _carry_out(order, wait, observer)


def redo(
    sweep: str | Path,
    *,
    root: str | Path | None = None,
    where: Sequence[str] = (),
    site: str | Path | None = None,
    local: bool = False,
    workers: int | None = None,
    wait: bool = False,
    observer: Observer | None = None,
) -> Submitted:
    """Set aside what tasks have made so far, and run them from their first step."""
    require_posix("Running tasks")
    opened = open_sweep(sweep, find_root(root), submitted=True)
    with _repeat_order(opened, where, site, local, workers) as order:
        tasks = _tasks_to_redo(opened, order)
        place = set_aside(opened, tasks)
        order = replace(order, verb="redo", numbers=[task.number for task in tasks])
        return replace(_carry_out(order, wait, observer), set_aside=place)


def cancel(
    sweep: str | Path, *, root: str | Path | None = None, where: Sequence[str] = ()
) -> Cancelled:
    """Stop the sweep's tasks, which keep their resume checkpoints."""
    opened = open_sweep(sweep, find_root(root), submitted=True, study="unused")
    return cancel_tasks(opened, opened.select(where, among=opened.all_tasks))


def _profile(journal: Journal, site: str | Path | None, *, local: bool) -> Profile:
    if local:
        return Profile(Site(), None)
    return load_profile(journal.folder.root, site, journal.last_slurm_request)


@contextmanager
def _repeat_order(
    sweep: Sweep, where: Sequence[str], site: str | Path | None, local: bool, workers: int | None
) -> Iterator[Order]:
    """An order to resume where the sweep last ran, unless the flags say otherwise.

    The block runs in the sweep's working directory.
    """
    journal = read_journal(sweep.folder)
    last = journal.last_request
    ran_on_slurm = last.site is not None if last else is_available()
    on_slurm = not local and (ran_on_slurm or site is not None)
    if on_slurm and not is_available():
        raise InputError(
            "this goes to SLURM, but sbatch is not on the PATH; load SLURM, or --local"
        )
    profile = _profile(journal, site, local=not on_slurm)
    with chdir(choose_workdir(sweep.folder, sweep)):
        yield Order(
            folder=sweep.folder,
            verb="resume",
            snapshot=take_snapshot(sweep.spec, sweep.folder),
            where=where,
            profile=profile,
            on_slurm=on_slurm,
            workers=workers,
        )


def _tasks_to_redo(sweep: Sweep, order: Order) -> list[Task]:
    found = survey(sweep, scope_of(order).tasks)
    if found.doubt:
        raise LengenError(f"{found.doubt}, so nothing was set aside")
    if alive := [each.task for each in found.statuses if each.is_alive]:
        warn(f"Left as they are, being queued or running (cancel them first): {task_list(alive)}")
    begun = (each.task for each in found.statuses if not each.is_alive)
    tasks = [task for task in begun if sweep.path_of(task).exists()]
    if not tasks:
        raise InputError(f'none of these tasks of "{sweep.name}" has anything to set aside')
    return tasks


def _with_limits(order: Order) -> Order:
    if not order.on_slurm:
        return order
    return replace(order, profile=order.profile._replace(site=with_limits(order.profile.site)))


def _preview(order: Order, *, with_script: bool) -> Submitted:
    plan = make_plan(_with_limits(order), scope_of(order))
    # The request itself would take the next number, and the script names the one after.
    journal = replace(plan.survey.journal, next_number=plan.survey.journal.next_number + 1)
    to_slurm = replace(plan, pool=None, survey=replace(plan.survey, journal=journal))
    sender = Sender(to_slurm, with_finisher=False)
    return Submitted(plan, plan.survey, sender.preview() if with_script else None)


def _carry_out(order: Order, wait: bool, observer: Observer | None) -> Submitted:
    require_posix("Running tasks")
    wait = wait or not order.on_slurm
    plan, latest = dispatch(_with_limits(order), observer or Observer(), wait=wait)
    # With no job left, no finishing job will make the tables.
    if not wait and (plan.terms or latest.has_finisher or plan.survey.live_arrays()):
        return Submitted(plan, latest)
    # Another submit may have changed the spec during the wait.
    return Submitted(plan, latest, analysis=analyse(read_sweep(order.folder) or plan.sweep))
