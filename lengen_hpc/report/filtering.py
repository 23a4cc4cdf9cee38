"""Applying `--where` to finished runs.

A condition on the length or the step selects single scores, not whole runs. `points.py` applies
those conditions.
"""

from collections.abc import Iterable
from dataclasses import replace

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.formatting import count, first_few, format_value
from lengen_hpc.report.runs import Runs
from lengen_hpc.spec.conditions import ORDERINGS, Condition
from lengen_hpc.store.selection import task_test


def filtered(runs: Runs, where: Iterable[str]) -> Runs:
    """Return the runs that meet all `--where` conditions, or raise an InputError if none does.

    Each condition adds a remark for the caption.
    """
    for condition in map(Condition.read, where):
        kept, remark = matching(runs, condition), f"Only {condition}."
        if not kept.rows:
            raise InputError(f"--where {condition} matches no run; {_hint(runs, condition)}")
        if condition.key in runs.metrics:
            of_all = count(len(runs.rows), "run")
            remark = f"Only the runs with {condition} count: {len(kept.rows)} of {of_all}."
        runs = replace(kept, remarks=[*runs.remarks, remark])
    return runs


def matching(runs: Runs, condition: Condition) -> Runs:
    """Return the runs that meet one condition. The result may be empty."""
    return replace(runs.take(_meets(runs, condition)), where=[*runs.where, condition])


def _meets(runs: Runs, condition: Condition) -> list[bool]:
    key = condition.key
    if key in (runs.length, runs.step):
        return [True] * len(runs.rows)
    if key == runs.sweep_column and condition.sign not in ORDERINGS:
        names = [name.strip() for name in condition.value.split(",")]
        return [(name in names) == (condition.sign == "=") for name in runs.table[key]]
    if key in runs.metrics:
        return list(map(condition.on_numbers(), runs.table[key].tolist()))
    tests = {sweep.name: test for sweep in runs.sweeps if (test := task_test(sweep, condition))}
    if not tests:
        valid = [*runs.metrics, *runs.parameters, runs.length, runs.step, "reach"]
        raise InputError(
            f"--where {condition}: {key} is neither a parameter nor a metric of these runs; "
            f"{suggestion(key, dict.fromkeys(valid))}"
        )
    return [sweep.name in tests and tests[sweep.name](task) for sweep, task, _ in runs.rows]


def _hint(runs: Runs, condition: Condition) -> str:
    """Say which values the runs do have, for a condition that matches no run."""
    key = condition.key
    if (values := runs.table.reindex(columns=[key])[key].dropna()).empty:
        return f"no run has a value of {key}"
    if key in runs.metrics:
        return f"{key} goes from {values.min():.4g} to {values.max():.4g}"
    return f"the values of {key} are {first_few(map(format_value, values.unique().tolist()))}"
