"""Adding the metric `reach` to any study's runs, from their scores by length.

A run's reach is the longest length up to which all its scores pass the threshold.
"""

from lengen_hpc.errors import InputError
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.tables.by_length import length_tables
from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD
from lengen_hpc.sweep.study import Study


def check_threshold(runs: Runs) -> None:
    """Raise an InputError if `--threshold` is out of range for the study, or has no effect."""
    if (asked := runs.asked_threshold) is None:
        return
    report, study = length_tables(runs), runs.sweep.study
    if report.criterion.is_ratio and asked <= 1:
        raise InputError(
            f"--threshold is {asked}, and must be above 1: a length passes if its "
            f"{report.criterion.label} is under the threshold times the value at the training "
            "length"
        )
    if not report.criterion.is_ratio and study.report_class() and asked > 1:
        raise InputError(f"--threshold is {asked}, and must be above 0 and at most 1")
    if type(study).tables is Study.tables and not study.report_class() and report.points.empty:
        raise InputError(
            f'--threshold decides the reach, and "{runs.sweep.spec.study}" returns no scores by '
            "length to compute a reach from; leave the flag out, or return scores as in "
            '{"by_length": {"em": {20: 1.0, 40: 0.3}}}'
        )


def add_reach(runs: Runs) -> None:
    """Add the column `reach`, the longest length up to which a run passes, to `runs.table`.

    Nothing is added if the runs have no scores by length.
    """
    report, name = length_tables(runs), runs.our_name("reach")
    # A stored reach is computed again only for a built-in study, which stores it for the default
    # threshold. A study of the user's may mean something else by that name.
    is_built_in = runs.sweep.study.report_class() is not None
    is_outdated = is_built_in and report.criterion.threshold != DEFAULT_THRESHOLD
    if (name in runs.metrics and not is_outdated) or report.reaches.empty:
        return
    if name not in runs.metrics:
        runs.table.insert(1 + len(runs.parameters) + len(runs.metrics), name, 0)
        runs.metrics.append(name)
    by_column, scores = {name: report.reaches}, runs.by_length
    for test in runs.tests:
        if f"{test}.reach" in runs.metrics:
            points = scores[scores["metric"] == f"{test}.{runs.axis.metric}"]
            by_column[f"{test}.reach"] = report.reaches_of(points)
    for column, reaches in by_column.items():
        by_run = reaches["reach"].reindex(report.curve_of_run)
        runs.table[column] = by_run.set_axis(runs.table.index)
