"""Commands that add seeds to a sweep, ready to paste into a shell in its root."""

import json
import shlex
from collections.abc import Sequence

from pydantic_core import to_jsonable_python

from lengen_hpc.report.runs import Runs
from lengen_hpc.sweep.params import is_seed

MORE_SEEDS = 3


def more_seeds(runs: Runs, name: str = "seed") -> list[int]:
    """Return a few values of the seed `name` that no task of the sweep has had."""
    highest = max(getattr(task.params, name, 0) for task in runs.sweep.all_tasks)
    return list(range(highest + 1, highest + 1 + MORE_SEEDS))


def command_for_seeds(runs: Runs, seeds: Sequence[int]) -> str | None:
    """Return a command that replaces the grid's `seed` axis, or None if it has none."""
    if "seed" not in runs.sweep.spec.grid:
        return None
    return _submit(runs, [f"seed={','.join(map(str, seeds))}"])


def command_for_cells(runs: Runs, examples: Sequence[int], seed_name: str) -> str:
    """Return a command that adds seeds to the cells of these runs, and to no other cell."""
    sweep, seeds, entries = runs.sweep, more_seeds(runs, seed_name), []
    names = [name for name in sweep.spec.swept() if name not in sweep.study.replicates]
    # A new seed is crossed with any other seeds, as the old ones are.
    seed_axes = {name: axis for name, axis in sweep.spec.grid.items() if is_seed(name)}
    for row in examples:
        values = to_jsonable_python(runs.finished[row][0].params.description())
        entry = {name: values[name] for name in names if name in values}
        entry |= seed_axes | {seed_name: seeds}
        pairs = (
            f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in entry.items()
        )
        entries.append(f"include={{{', '.join(pairs)}}}")
    return _submit(runs, entries)


def _submit(runs: Runs, overrides: Sequence[str]) -> str:
    name = runs.sweep.name
    flags = [f"--set {shlex.quote(override)}" for override in overrides]
    # A name that starts with a dash would be taken for a flag.
    words = [*flags, f"-- {shlex.quote(name)}"] if name[0] == "-" else [shlex.quote(name), *flags]
    return "lengen submit " + " \\\n  ".join(words)
