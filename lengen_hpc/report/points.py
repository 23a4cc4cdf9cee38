"""Reading a metric's values from runs: the final value, the values by length, or by step.

The values come as a table of points, with the columns `run`, `at` (the length or the step, if there
is one) and `value`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.formatting import count, format_value, listed
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.single_run import Run
from lengen_hpc.store.metrics_log import unaligned_metrics
from lengen_hpc.store.task_files import METRICS
from lengen_hpc.sweep.params import FURTHER_TESTS


class MetricPoints(NamedTuple):
    """The values of one metric in some runs."""

    metric: str
    axis: str | None
    """The name of the length or of the step. None if each run has one value."""
    points: pd.DataFrame
    remarks: list[str]
    """Sentences that a caption must add about these values."""


def scores_of(
    runs: Runs, metric: str | None, named: Sequence[str], cells: pd.Series[int]
) -> MetricPoints:
    """Return a metric's values in these runs: the final values, or the values by step or length.

    The values are by step or by length if `named` or a `--where` condition mentions that axis. If
    `metric` is None, a default is chosen. `cells` gives the same number to runs that the caller
    will average.
    """
    length, step = runs.length, runs.step
    named = [*named, *(condition.key for condition in runs.where)]
    if length in named and step in named:
        raise InputError(
            f"choose either {length} or {step}, since the scores logged at each step are not split "
            "by length"
        )
    if step in named:
        return _logged_scores(runs, metric, cells)
    if length not in named and (metric is None or metric in runs.metrics):
        return _final_scores(runs, metric)
    available = runs.length_metrics
    if length in named and not available:
        raise InputError(
            f"these runs have no scores by {length}; see `by_length` in docs/reports.md"
        )
    metric = metric or (runs.axis.metric if runs.axis.metric in available else available[0])
    if metric not in available:
        if length in named:
            hint = suggestion(metric, available)
            raise InputError(f"these runs have no metric {metric} by {length}; {hint}")
        hint = suggestion(metric, dict.fromkeys([*runs.metrics, *available]))
        raise InputError(f"these runs have no metric {metric}; {hint}")
    scores = runs.by_length[runs.by_length["metric"] == metric]
    points = scores[["run", "length", "value"]].rename(columns={"length": "at"})
    points = _with_absent_runs(_apply_where(runs, points, length), runs, cells, length)
    return MetricPoints(metric, length, points, [])


def is_aligned(run: Run, metric: str) -> bool:
    """Return whether the run's logged values of a metric can be matched to training steps.

    Matching is impossible for a resumed run whose log has no step numbers, since the run may have
    logged some values twice.
    """
    return metric not in unaligned_metrics(run.folder / METRICS)


def _final_scores(runs: Runs, metric: str | None) -> MetricPoints:
    if not runs.metrics:
        raise InputError("these runs have no metric")
    preferred = (*runs.main_metrics, runs.axis.score, *runs.metrics)
    metric = metric or next(name for name in preferred if name in runs.table)
    values = runs.table[metric]
    return MetricPoints(metric, None, pd.DataFrame({"run": values.index, "value": values}), [])


def _logged_scores(runs: Runs, metric: str | None, cells: pd.Series[int]) -> MetricPoints:
    """Return a logged metric's values by step.

    If `metric` is None, use the first metric with "loss" in its name, or else the first of all.
    `cells` has a group number for each run. A group's curves are averaged later, so they are
    interpolated to the same steps.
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
            f"{metric} cannot be drawn by step, since every run was resumed and its log has no "
            r"steps; add a group (?P<step>\d+) to the metric's pattern, or log a `step` with it"
        )
    points = pd.concat(curves, names=["run", "at"]).reset_index(name="value")
    points["at"] = points["at"].astype(int if (points["at"] % 1 == 0).all() else float)
    by_cell = [rows for _, rows in points.groupby(points["run"].map(cells))]
    interpolated = list(map(_at_common_steps, by_cell))
    remarks = _rescored_remarks(runs, metric)
    if any(rows is not None for rows in interpolated):
        pairs = zip(by_cell, interpolated, strict=True)
        points = pd.concat(original if new is None else new for original, new in pairs)
        remarks.append("Runs that logged at different steps are interpolated to common steps.")
    if unaligned := len(logged) - len(curves):
        remarks.append(
            f"The mean leaves out {count(unaligned, 'resumed run')} that logged no steps, since "
            "resuming may have repeated some points."
        )
    points = _with_absent_runs(_apply_where(runs, points, runs.step), runs, cells, runs.step)
    return MetricPoints(metric, runs.step, points, remarks)


def _at_common_steps(points: pd.DataFrame) -> pd.DataFrame | None:
    """Interpolate each run's values to the steps logged by the run that trained longest.

    Return None if all runs have those steps already. No run is extrapolated beyond its own steps.
    """
    curves = {
        run: rows.groupby("at")["value"].mean() for run, rows in points.groupby("run", sort=False)
    }
    logged = [curve.index for curve in curves.values()]
    steps = max(logged, key=lambda of_run: (of_run[-1], len(of_run))).to_numpy()
    if all(np.array_equal(of_run, steps[: len(of_run)]) for of_run in logged):
        return None
    if len(steps) > 1:
        # Runs that begin or end between the same two steps all count in the first and last mean.
        first = max(of_run[0] for of_run in logged if of_run[0] < steps[1])
        last = min(of_run[-1] for of_run in logged if of_run[-1] >= steps[-2])
        steps = np.unique([first, *steps[1:-1], last])
    parts = []
    for run, curve in curves.items():
        covered = steps[(curve.index[0] <= steps) & (steps <= curve.index[-1])]
        values = np.interp(covered, curve.index, curve.to_numpy(dtype=float))
        parts.append(pd.DataFrame({"run": run, "at": covered, "value": values}))
    return pd.concat(parts, ignore_index=True)


def _apply_where(runs: Runs, points: pd.DataFrame, axis: str) -> pd.DataFrame:
    """Keep the points that meet the `--where` conditions on `axis`, the length or the step."""
    for condition in runs.where:
        if condition.key == axis and not points.empty:
            present, holds = points["at"].unique().tolist(), condition.on_numbers()
            if not (wanted := list(filter(holds, present))):
                hint = f"{axis} goes from {min(present):g} to {max(present):g}"
                raise InputError(f"--where {condition} matches no score; {hint}")
            points = points[points["at"].isin(wanted)]
    return points


def _with_absent_runs(
    points: pd.DataFrame, runs: Runs, cells: pd.Series[int], axis: str
) -> pd.DataFrame:
    """Add NaN points for each run that has no points, so that a mean can say `2 of 3 runs`.

    `cells` gives the same number to runs that are averaged together. An absent run gets a NaN at
    each length or step where those other runs have a point.
    """
    # A finished run with no scores by length may just not have this length, or this metric.
    is_expected = [axis == runs.step or not run.is_finished for run in runs.rows]
    absent = cells[~cells.index.isin(points["run"]) & is_expected]
    if absent.empty:
        return points
    present = pd.DataFrame({"cell": points["run"].map(cells), "at": points["at"]}).drop_duplicates()
    empty = pd.DataFrame({"run": absent.index, "cell": absent.to_numpy()}).merge(present)
    return pd.concat([points, empty[["run", "at"]].assign(value=math.nan)], ignore_index=True)


def _rescored_remarks(runs: Runs, metric: str) -> list[str]:
    """Return a warning if runs logged the metric with evaluation settings that changed later."""
    rescored = [result for _, result in runs.finished if result.log_evaluation is not None]
    if not rescored or any(metric in sweep.study.training_curves for sweep in runs.sweeps):
        return []
    settings = dict.fromkeys(
        f"{name} = {format_value(value)}"
        for result in rescored
        for name, value in result.logged_with.items()
        if value != result.evaluation.get(name) and (name != FURTHER_TESTS or "." in metric)
    )
    if not settings and any(
        result.evaluation.get(FURTHER_TESTS) != result.logged_with.get(FURTHER_TESTS)
        for result in rescored
    ):
        return []  # Only other tests have changed.
    test = f", with {listed(settings)}" if settings else ""
    return [
        f"In {count(len(rescored), 'run')}, the curve still shows the old test{test}. Scoring "
        "again changed only the final scores."
    ]
