"""The curves that runs have logged: bringing seeds to common steps, and what a caption must say."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from lengen_hpc.formatting import count, format_value, listed
from lengen_hpc.store.task_files import Result

# What training logs of itself, whatever the evaluation settings are.
OF_TRAINING = ("loss", "lr")


def at_common_steps(points: pd.DataFrame) -> pd.DataFrame | None:
    """Interpolate runs to the steps of the one that got furthest. Return None if they have those.

    `points` has the columns `run`, `at` and `value`. A run gets no value beyond its own ends.
    """
    curves = {
        run: rows.groupby("at")["value"].mean() for run, rows in points.groupby("run", sort=False)
    }
    steps = max((it.index for it in curves.values()), key=lambda it: (it[-1], len(it))).to_numpy()
    if all(np.array_equal(it.index, steps[: len(it)]) for it in curves.values()):
        return None
    if len(steps) > 1:
        # Runs that begin or end between the same two steps all count in the first and last mean.
        first = max(it.index[0] for it in curves.values() if it.index[0] < steps[1])
        last = min(it.index[-1] for it in curves.values() if it.index[-1] >= steps[-2])
        steps = np.unique([first, *steps[1:-1], last])
    parts = []
    for run, curve in curves.items():
        own = steps[(curve.index[0] <= steps) & (steps <= curve.index[-1])]
        values = np.interp(own, curve.index, curve.to_numpy(dtype=float))
        parts.append(pd.DataFrame({"run": run, "at": own, "value": values}))
    return pd.concat(parts, ignore_index=True)


def earlier_test_remarks(results: Iterable[Result], metrics: Sequence[str]) -> list[str]:
    """Say if these curves were logged with other evaluation settings than the tables have."""
    rescored = [each for each in results if each.log_evaluation is not None]
    if not rescored or set(metrics) <= set(OF_TRAINING):
        return []
    settings = dict.fromkeys(
        f"{name} = {format_value(value)}"
        for each in rescored
        for name, value in (each.log_evaluation or {}).items()
        if value != each.evaluation.get(name)
    )
    test = f", with {listed(settings)}" if settings else ""
    return [
        f"In {count(len(rescored), 'run')}, the curve is of the old test{test}; scoring again has "
        "changed only the final scores."
    ]


def unaligned_remark(runs: int, consequence: str) -> str:
    return (
        f"In {count(runs, 'resumed run')}, points may be repeated, with no step to tell by, so "
        f"{consequence}."
    )
