"""An order is what one command wants of a sweep. Held against a survey, it gives a plan."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from lengen_hpc.cluster.local import local_pool
from lengen_hpc.cluster.plan import Plan
from lengen_hpc.cluster.retry import terms_if_asked, terms_unasked
from lengen_hpc.cluster.site import Profile
from lengen_hpc.cluster.status import TaskStatus, survey
from lengen_hpc.errors import InputError, LengenError, warn
from lengen_hpc.formatting import task_list
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.journal import Terms
from lengen_hpc.store.snapshot import Snapshot
from lengen_hpc.store.sweep import Sweep, Task, amended, assumed_defaults, read_sweep, revise_sweep
from lengen_hpc.store.task_files import RESULT, saved_states
from lengen_hpc.sweep.params import Role, role_of
from lengen_hpc.sweep.spec import LoadedSpec, Spec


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


def without_idle_assumptions(sweep: Sweep) -> Sweep:
    """Nothing is assumed of a task that has made nothing yet: it will run with what is stored."""
    older = [task for task in sweep.all_tasks if task.assumed]
    if not older:
        return sweep
    idle = {
        each.task.number
        for each in survey(sweep, older).statuses
        if not (each.is_alive or each.result or saved_states(sweep.path_of(each.task)))
    }
    tasks = [replace(task, assumed={}) if task.number in idle else task for task in sweep.all_tasks]
    return replace(sweep, all_tasks=tasks, is_amended=sweep.is_amended or bool(idle))


def check_assumptions(stored: Sweep, spec: Spec) -> None:
    """Say what such tasks are taken to have had. Refuse to guess at a parameter that is swept."""
    refusals = []
    for (name, value), tasks in assumed_defaults(stored.all_tasks).items():
        fact = f"{name} is new: the study had no such parameter for {task_list(tasks)}."
        flag = f"`submit --assume {name}=VALUE`"
        if name in spec.swept():
            refusals.append(
                f"{fact} The spec sweeps it, so say which value gives what the code did then, "
                f"with {flag}. Its default, {value}, may never have been run."
            )
        elif role_of(stored.study.params_class, name) is Role.EVALUATION:
            warn(f"{fact} Their scores are taken to be those of its default, {value}.")
        else:
            warn(
                f"{fact} They are taken to have had its default, {value}. Confirm or correct that "
                f"with {flag}."
            )
    if refusals:
        raise InputError("\n".join(refusals))
