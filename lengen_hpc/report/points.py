"""A metric's scores along the length or the step, as the columns `run`, `at` and `value`."""

import numpy as np
import pandas as pd

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.formatting import count, format_value, listed
from lengen_hpc.report.runs import Run, Runs
from lengen_hpc.store.metrics_log import unaligned_metrics
from lengen_hpc.store.task_files import METRICS
from lengen_hpc.sweep.params import FURTHER_TESTS


def scores_by_length(runs: Runs, metric: str) -> pd.DataFrame:
    scores = runs.by_length[runs.by_length["metric"] == metric]
    points = scores[["run", "length", "value"]].rename(columns={"length": "at"})
    return _kept(runs, points, runs.length)


def scores_by_step(
    runs: Runs, metric: str | None, cells: "pd.Series[int]"
) -> tuple[str, pd.DataFrame, list[str]]:
    """Return a logged metric, its scores, and remarks. None is the loss, or else the first.

    The runs that have the same number in `cells` are brought to the same steps.
    """
    if not (names := list(dict.fromkeys(name for log in runs.logs for name in log.columns))):
        raise InputError(f"none of these runs has logged anything in {METRICS}")
    metric = metric or next((name for name in names if "loss" in name), names[0])
    if metric not in names:
        raise InputError(f"these runs do not log {metric}; {suggestion(metric, names)}")
    logged = {run: log[metric].dropna() for run, log in enumerate(runs.logs) if metric in log}
    curves = {run: curve for run, curve in logged.items() if is_aligned(runs.rows[run], metric)}
    if not curves:
        raise InputError(
            f"every curve of {metric} is of a resumed run, and has no steps; give its pattern "
            r"a group (?P<step>\d+), or its log a `step`"
        )
    points = pd.concat(curves, names=["run", "at"]).reset_index(name="value")
    points["at"] = points["at"].astype(int if (points["at"] % 1 == 0).all() else float)
    parts = [(it, at_common_steps(it)) for _, it in points.groupby(points["run"].map(cells))]
    remarks = _earlier_test_remarks(runs, metric)
    if any(common is not None for _, common in parts):
        points = pd.concat(own if common is None else common for own, common in parts)
        remarks.append("Runs that logged at different steps are interpolated to common ones.")
    if unaligned := len(logged) - len(curves):
        remarks.append(
            f"In {count(unaligned, 'resumed run')}, points may be repeated, with no step to tell "
            "by, so the curve is left out of the mean."
        )
    return metric, _kept(runs, points, runs.step), remarks


def is_aligned(run: Run, metric: str) -> bool:
    """Whether the run's curve is sure to have no repeated points."""
    return metric not in unaligned_metrics(run.folder / METRICS)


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


def _kept(runs: Runs, points: pd.DataFrame, axis: str) -> pd.DataFrame:
    """Apply the conditions of `--where` that are on this axis."""
    for condition in runs.where:
        if condition.key == axis and not points.empty:
            present, holds = points["at"].unique().tolist(), condition.on_numbers()
            if not (wanted := list(filter(holds, present))):
                hint = f"{axis} goes from {min(present):g} to {max(present):g}"
                raise InputError(f"no score is left by --where {condition}; {hint}")
            points = points[points["at"].isin(wanted)]
    return points


def _earlier_test_remarks(runs: Runs, metric: str) -> list[str]:
    """Say if this curve was logged with other evaluation settings than the tables have."""
    rescored = [each for _, each in runs.finished if each.log_evaluation is not None]
    if not rescored or any(metric in sweep.study.training_curves for sweep in runs.sweeps):
        return []
    settings = dict.fromkeys(
        f"{name} = {format_value(value)}"
        for each in rescored
        for name, value in (each.log_evaluation or {}).items()
        if value != each.evaluation.get(name) and (name != FURTHER_TESTS or "." in metric)
    )
    if not settings and any(
        it.evaluation.get(FURTHER_TESTS) != it.logged_with.get(FURTHER_TESTS) for it in rescored
    ):
        return []  # Only other tests have changed.
    test = f", with {listed(settings)}" if settings else ""
    return [
        f"In {count(len(rescored), 'run')}, the curve is of the old test{test}; scoring again has "
        "changed only the final scores."
    ]
