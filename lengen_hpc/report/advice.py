"""Commands that add seeds to a sweep, ready to paste into a shell in its root."""

import json
import shlex
from collections.abc import Mapping, Sequence

from pydantic_core import to_jsonable_python

from lengen_hpc.formatting import command_line, format_value
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.seeds import origin_parameter
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.sweep.params import is_seed
from lengen_hpc.sweep.study import Finding

MORE_SEEDS = 3


class Advice(Finding):
    """A finding that says what to do next."""


def command_for_enough_seeds(sweep: Sweep, needed: int) -> str | None:
    """Return a command that gives each configuration so many seeds, or None if there is no seed."""
    spec, tasks = sweep.spec, [task for task in sweep.tasks if not task.parent]
    name = origin_parameter(sweep, tasks[0].params)
    if not (name and is_seed(name)):
        return None
    seeds = dict.fromkeys(filter(is_seed, sweep.study.params_class.model_fields))
    cells: dict[str, list[Task]] = {}
    for task in tasks:
        cells.setdefault(_entry(sweep, task, seeds), []).append(task)
    fewest = min(len({getattr(task.params, name) for task in cell}) for cell in cells.values())
    lacking = needed - fewest
    if not (fresh := more_seeds(sweep, name, lacking)):  # They are there, and have not run yet.
        return command_line("submit", sweep.name)
    if not spec.include:
        own = spec.grid.get(name) or [vars(tasks[0].params)[name]]
        return _submit(sweep, [f"{name}={','.join(map(format_value, [*own, *fresh]))}"])
    return _submit(sweep, [_entry(sweep, each[0], {name: fresh}) for each in cells.values()])


def more_seeds(sweep: Sweep, name: str = "seed", count: int = MORE_SEEDS) -> list[int]:
    """Return values of the seed `name` that no task of the sweep has had."""
    used = (getattr(task.params, name, 0) for task in sweep.all_tasks)
    first = 1 + max((each for each in used if isinstance(each, int)), default=0)
    return list(range(first, first + count))


def command_for_seeds(runs: Runs, seeds: Sequence[int]) -> str | None:
    """Return a command that replaces the grid's `seed` axis, or None if it has none."""
    if "seed" not in runs.sweep.spec.grid:
        return None
    return _submit(runs.sweep, [f"seed={','.join(map(str, seeds))}"])


def command_for_cells(runs: Runs, examples: Sequence[int], seed_name: str) -> str:
    """Return a command that adds seeds to the cells of these runs, and to no other cell."""
    seeds = {seed_name: more_seeds(runs.sweep, seed_name)}
    return _submit(
        runs.sweep, [_entry(runs.sweep, runs.finished[row][0], seeds) for row in examples]
    )


def _entry(sweep: Sweep, task: Task, seeds: Mapping[str, object]) -> str:
    """Return the `--set` that adds a task's configuration with these seeds."""
    values = to_jsonable_python(task.params.description())
    names = (it for it in sweep.spec.swept() if it in values and it not in sweep.study.replicates)
    entry = {name: values[name] for name in names}
    entry |= {name: axis for name, axis in sweep.spec.grid.items() if is_seed(name)} | dict(seeds)
    pairs = (f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in entry.items())
    return f"include={{{', '.join(pairs)}}}"


def _submit(sweep: Sweep, overrides: Sequence[str]) -> str:
    name = sweep.name
    flags = [f"--set {shlex.quote(override)}" for override in overrides]
    # A name that starts with a dash would be taken for a flag.
    words = [*flags, f"-- {shlex.quote(name)}"] if name[0] == "-" else [shlex.quote(name), *flags]
    return "lengen submit " + " \\\n  ".join(words)
