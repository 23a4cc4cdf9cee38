"""Finding the parameters that are constant within each sweep, but differ between the sweeps."""

from collections.abc import Collection, Iterable, Iterator

from lengen_hpc.formatting import format_value
from lengen_hpc.report.runs import Runs
from lengen_hpc.store.sweep import Task


def fixed_differently(parts: Iterable[Runs], shown: Collection[str] = ()) -> Iterator[str]:
    """Describe each parameter that is constant within each sweep but differs between sweeps.

    A description looks like `steps (base: 100, ours: 900)`. The parameters in `shown` are skipped.
    """
    by_sweep: dict[str, list[Task]] = {}
    for run in (run for runs in parts for run in runs.rows):
        by_sweep.setdefault(run.sweep.name, []).append(run.task)
    if len(by_sweep) < 2:
        return
    fixed: dict[str, dict[str, str]] = {}
    for sweep, tasks in by_sweep.items():
        for name, value in _fixed_values(tasks).items():
            fixed.setdefault(name, {})[sweep] = format_value(value)
    for name, values in fixed.items():
        if name not in shown and len(set(values.values())) > 1:
            yield f"{name} ({', '.join(f'{sweep}: {value}' for sweep, value in values.items())})"


def _fixed_values(tasks: Iterable[Task]) -> dict[str, object]:
    """Return the parameters that are constant across the tasks, with their values.

    A task that does not use a parameter is ignored for that parameter.
    """
    values: dict[str, object] = {}
    varying = set()
    for task in tasks:
        unused = task.params.unused()
        for name, value in (task.description() | task.params.evaluation()).items():
            if name not in unused and values.setdefault(name, value) != value:
                varying.add(name)
    return {name: value for name, value in values.items() if name not in varying}
