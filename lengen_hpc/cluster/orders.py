"""An order is what one command wants of a sweep. Held against a survey, it gives a plan."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from lengen_hpc.cluster.assumptions import check_assumptions, without_idle_assumptions
from lengen_hpc.cluster.machine import local_pool
from lengen_hpc.cluster.plan import Plan
from lengen_hpc.cluster.remedies import terms_if_asked, terms_unasked
from lengen_hpc.cluster.site import Profile
from lengen_hpc.cluster.states import TaskStatus
from lengen_hpc.cluster.survey import survey
from lengen_hpc.errors import InputError, LengenError
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.journal import Terms
from lengen_hpc.store.results import RESULT
from lengen_hpc.store.snapshot import Snapshot
from lengen_hpc.store.sweep import Sweep, Task, amended, read_sweep, revise_sweep
from lengen_hpc.sweep.spec import LoadedSpec


@dataclass(frozen=True, kw_only=True)
class Order:
    folder: SweepFolder
    verb: Literal["submit", "resume", "redo", "continue"]
    """`continue` is a finishing job's, or a waiting command's: it keeps to what was asked for."""
    loaded: LoadedSpec | None = None
    assume: Sequence[str] = ()
    """The `KEY=VALUE` of `--assume`."""
    snapshot: Snapshot | None = None
    """None keeps the code of the last request."""
    where: Sequence[str] = ()
    numbers: Sequence[int] | None = None
    """Narrows it further, to these tasks."""
    profile: Profile
    on_slurm: bool
    workers: int | None = None

    def continued(self) -> Self:
        return replace(self, verb="continue", loaded=None, assume=(), snapshot=None)


@dataclass(frozen=True)
class Scope:
    stored: Sweep | None
    sweep: Sweep
    tasks: list[Task]

    @property
    def is_revised(self) -> bool:
        return self.stored is None or self.stored.version != self.sweep.version


def scope_of(order: Order) -> Scope:
    """What an order covers, from the sweep's working directory. This finds all bad input."""
    _check_root(order)
    stored = read_sweep(order.folder, assume=order.assume, workdir=Path.cwd())
    if stored and order.verb != "continue":
        stored = without_idle_assumptions(stored)
        check_assumptions(stored, order.loaded.spec if order.loaded else stored.spec)
    if order.loaded:
        sweep = revise_sweep(order.folder, stored, order.loaded)
    elif stored:
        sweep = amended(stored)
    else:
        raise LengenError(f"{order.folder.manifest} is gone")
    tasks = sweep.select(order.where, may_be_none=order.verb == "continue")
    if order.numbers is not None:
        numbers = set(order.numbers)
        tasks = [task for task in tasks if task.number in numbers]
    if order.on_slurm:
        order.profile.site.check(sweep.spec.resources)
    if order.workers is not None and order.workers < 1:
        raise InputError(f"--workers is {order.workers}, and must be at least 1")
    return Scope(stored, sweep, tasks)


def make_plan(order: Order, scope: Scope) -> Plan:
    sweep = scope.sweep
    # Of every task, since the finishing job and the cap on running jobs are the whole sweep's.
    whole = survey(sweep, sweep.all_tasks)
    found = whole.of(scope.tasks)
    offered = ((each.task.number, _terms(order, sweep, each)) for each in found.statuses)
    terms = {number: each for number, each in offered if each is not None}
    may_share = not any(each.needs_own_gpu for each in terms.values())
    last = found.journal.last_request
    return Plan(
        survey=found,
        finished=[(each.task, each.result) for each in whole.statuses if each.result],
        terms=terms,
        code=order.snapshot.version if order.snapshot else last.code if last else "",
        site=order.profile.site,
        pool=None if order.on_slurm else local_pool(sweep, order.workers, may_share=may_share),
        dropped=[
            task
            for task in (scope.stored.tasks if scope.stored else [])
            if not sweep.all_tasks[task.number].in_spec and (sweep.path_of(task) / RESULT).exists()
        ],
    )


def _terms(order: Order, sweep: Sweep, status: TaskStatus) -> Terms | None:
    site = order.profile.site
    if status.action is None:
        return None
    if order.verb == "redo":
        return Terms()
    if order.verb == "submit" or (
        order.verb == "resume" and status.state in ("failed", "cancelled")
    ):
        return terms_if_asked(status, site, sweep.study)
    return terms_unasked(status, site, sweep.study)


def _check_root(order: Order) -> None:
    # SLURM and submitit each fill in patterns, and there is no escape that both accept.
    rewritten = r"[%\\\n\r]" if order.on_slurm else r"%[jtaA]"
    if match := re.search(rewritten, str(order.folder.root)):
        raise InputError(
            f"the root {order.folder.root} has {match[0]!r} in its path, which would be rewritten "
            "in the paths of job logs; choose another --root"
        )
