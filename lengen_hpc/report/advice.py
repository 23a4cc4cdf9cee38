"""A report's advice, and the command that adds seeds to a sweep."""

import json
import shlex
from collections.abc import Mapping, Sequence

from pydantic_core import to_jsonable_python

from lengen_hpc.formatting import command_line, format_value
from lengen_hpc.report.seeds import origin_parameter
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.sweep.params import is_seed
from lengen_hpc.sweep.study import Finding

MORE_SEEDS = 3


class Advice(Finding):
    """A finding that says what to do next."""


def command_for_more_seeds(
    sweep: Sweep, name: str, count: int = MORE_SEEDS, examples: Sequence[Task] = ()
) -> str:
    """Return a `lengen submit` command that adds `count` unused values of the seed `name`.

    If `examples` has tasks, only their configurations get the new seeds. Otherwise the whole grid
    gets the new seeds.
    """
    used = (getattr(task.params, name, 0) for task in sweep.all_tasks)
    first = 1 + max((seed for seed in used if isinstance(seed, int)), default=0)
    new_seeds = list(range(first, first + count))
    if examples:
        overrides = [_include_override(sweep, task, {name: new_seeds}) for task in examples]
    else:
        old_seeds = sweep.spec.grid.get(name) or [vars(sweep.tasks[0].params)[name]]
        overrides = [f"{name}={','.join(map(format_value, [*old_seeds, *new_seeds]))}"]
    words = [f"--set {shlex.quote(override)}" for override in overrides]
    if sweep.name.startswith("-"):  # The name would be taken for a flag.
        words.append(f"-- {shlex.quote(sweep.name)}")
    else:
        words.insert(0, shlex.quote(sweep.name))
    return "lengen submit " + " \\\n  ".join(words)


def command_for_enough_seeds(sweep: Sweep, needed: int) -> str | None:
    """Return a command after which every configuration has at least `needed` seeds.

    Return None if the runs' initial weights do not come from a seed parameter.
    """
    tasks = [task for task in sweep.tasks if not task.parent]
    name = origin_parameter(sweep, tasks[0].params)
    if not (name and is_seed(name)):
        return None
    no_seeds = dict.fromkeys(filter(is_seed, sweep.study.params_class.model_fields))
    by_configuration: dict[str, list[Task]] = {}
    for task in tasks:
        by_configuration.setdefault(_include_override(sweep, task, no_seeds), []).append(task)
    groups = by_configuration.values()
    fewest = min(len({getattr(task.params, name) for task in group}) for group in groups)
    if fewest >= needed:  # The spec has enough seeds, and they have not run yet.
        return command_line("submit", sweep.name)
    # A configuration from `include` may have its own seeds, which the grid's would not extend.
    examples = [group[0] for group in groups] if sweep.spec.include else []
    return command_for_more_seeds(sweep, name, needed - fewest, examples)


def _include_override(sweep: Sweep, task: Task, seeds: Mapping[str, object]) -> str:
    """Return a `--set` value, `include={...}`, that runs a task's configuration with new seeds."""
    values = to_jsonable_python(task.params.description())
    entry = {
        name: values[name]
        for name in sweep.spec.swept()
        if name in values and name not in sweep.study.replicates
    }
    entry |= {name: axis for name, axis in sweep.spec.grid.items() if is_seed(name)} | dict(seeds)
    pairs = (f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in entry.items())
    return f"include={{{', '.join(pairs)}}}"
