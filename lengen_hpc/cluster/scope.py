"""The scope of one `submit`, `resume` or `redo`: which sweep and tasks the command acts on.

A scope holds the sweep, with any changes that the command makes, and the selected tasks.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from lengen_hpc.cluster.site import Profile
from lengen_hpc.errors import InputError, LengenError
from lengen_hpc.policies.where import matching, select_tasks
from lengen_hpc.snapshot.frozen import Snapshot
from lengen_hpc.spec.conditions import Condition
from lengen_hpc.spec.spec import LoadedSpec
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.manifest import newest_revision
from lengen_hpc.store.sweep import Sweep, Task, amended, read_sweep, revise_sweep
from lengen_hpc.store.task_files import RESULT
from lengen_hpc.sweep.params import Params


@dataclass(frozen=True, kw_only=True)
class SubmitOptions:
    folder: SweepFolder
    mode: Literal["submit", "resume", "redo", "continue"]
    """The command. `continue` is a later round, which submits only what was requested before."""
    loaded: LoadedSpec | None = None
    """The new spec. None keeps the stored one."""
    fixed: Sweep | None = None
    """A sweep to run exactly as given. It is not read again, and its inputs are not prepared."""
    assume: Sequence[str] = ()
    """The `KEY=VALUE` arguments of `--assume`."""
    snapshot: Snapshot | None = None
    """The code to run. None keeps the code that each task was submitted with."""
    on_stale: Literal["refuse", "redo", "keep"] = "refuse"
    where: Sequence[str] = ()
    numbers: Sequence[int] | None = None
    """If given, only the tasks with these numbers are covered."""
    profile: Profile
    on_slurm: bool
    workers: int | None = None

    def continued(self) -> Self:
        """Return the options for later rounds, which submit retries and change nothing else."""
        return replace(self, mode="continue", loaded=None, assume=(), snapshot=None)


@dataclass(frozen=True)
class Scope:
    stored: Sweep | None
    """The sweep as it is on disk, or None before its first submit."""
    sweep: Sweep
    """The sweep as this command will store it."""
    tasks: list[Task]
    """The tasks that the command selects."""

    @property
    def stored_revision(self) -> int:
        return self.stored.version.revision if self.stored else 0

    def is_outdated(self) -> bool:
        """Return whether the manifest has been revised since this scope was read."""
        return newest_revision(self.sweep.folder) > self.stored_revision


def read_scope(options: SubmitOptions) -> Scope:
    """Read the manifest, apply the options and check them, without writing anything.

    The current directory must be the sweep's working directory.
    """
    _check_root(options)
    stored = options.fixed or read_sweep(options.folder, assume=options.assume, workdir=Path.cwd())
    if options.loaded:
        sweep = revise_sweep(options.folder, stored, options.loaded)
    elif stored:
        sweep = amended(stored)
    else:
        raise LengenError(f"the sweep's manifest, {options.folder.manifest}, no longer exists")
    select = matching if options.mode == "continue" else select_tasks
    tasks = select(sweep, options.where)
    if options.numbers is not None:
        numbers = set(options.numbers)
        tasks = [task for task in tasks if task.number in numbers]
    if options.mode in ("submit", "resume") and len(tasks) < len(sweep.tasks):
        tasks = _with_unfinished_parents(sweep, tasks)
    if options.on_slurm:
        options.profile.site.check(sweep.spec.resources)
    if options.workers is not None and options.workers < 1:
        raise InputError(f"--workers is {options.workers}, and must be at least 1")
    return Scope(stored, sweep, tasks)


def with_metrics_applied(options: SubmitOptions, params_class: type[Params]) -> SubmitOptions:
    """If `--where` tests a metric, return options that list the matching tasks by number.

    This fixes the selection now. Metrics change as tasks run, so the same conditions would select
    other tasks later.
    """
    if all(Condition.read(text).is_on_parameter(params_class) for text in options.where):
        return options
    return replace(options, where=(), numbers=[task.number for task in read_scope(options).tasks])


def _with_unfinished_parents(sweep: Sweep, tasks: list[Task]) -> list[Task]:
    """Return the tasks, together with any unfinished earlier stages that they build on."""
    numbers = {task.number for task in tasks}
    for task in reversed(sweep.tasks):
        parent = task.parent if task.number in numbers else None
        if parent and not (sweep.folder.path / parent.folder / RESULT).exists():
            numbers.add(parent.number)
    return [task for task in sweep.tasks if task.number in numbers]


def _check_root(options: SubmitOptions) -> None:
    # SLURM and submitit both expand patterns in log paths, and no escape works for both.
    special = r"[%\\\n\r]" if options.on_slurm else r"%[jtaA]"
    if match := re.search(special, str(options.folder.root)):
        raise InputError(
            f"the root {options.folder.root} has {match[0]!r} in its path, which has a special "
            "meaning in the paths of job logs; choose another --root"
        )
