"""What every study gets from its scores by length, whether it has a report by length or not."""

from lengen_hpc.errors import InputError
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.tables.by_length import length_tables
from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD
from lengen_hpc.sweep.study import Study


def check_threshold(runs: Runs) -> None:
    """Raise an InputError if `--threshold` cannot be a score of this study."""
    if (asked := runs.asked_threshold) is None:
        return
    report, study = length_tables(runs), runs.sweep.study
    if report.criterion.is_ratio and asked <= 1:
        raise InputError(
            f"--threshold is {asked}, and must be above 1: a length passes with "
            f"{report.criterion.label} under that many times that at the training length"
        )
    if not report.criterion.is_ratio and study.report_class() and asked > 1:
        raise InputError(f"--threshold is {asked}, and must be above 0 and at most 1")
    if type(study).tables is Study.tables and not study.report_class() and report.points.empty:
        raise InputError(
            f'--threshold decides the reach, and "{runs.sweep.spec.study}" returns no scores to '
            'find that from, as in {"by_length": {"em": {20: 1.0, 40: 0.3}}}'
        )


def add_reach(runs: Runs) -> None:
    """Give `runs` the metric `reach`, if they have the scores by length that decide it."""
    report, name = length_tables(runs), runs.our_name("reach")
    # A study of the user's may mean something else by it. Ours store it for the usual threshold.
    is_ours = runs.sweep.study.report_class() is not None
    if name in runs.metrics and not (is_ours and report.criterion.threshold != DEFAULT_THRESHOLD):
        return
    if report.reaches.empty:
        return
    if name not in runs.metrics:
        runs.table.insert(1 + len(runs.parameters) + len(runs.metrics), name, 0)
        runs.metrics.append(name)
    found, scores = {name: report.reaches}, runs.by_length
    for test in (each for each in runs.tests if f"{each}.reach" in runs.metrics):
        points = scores[scores["metric"] == f"{test}.{runs.axis.metric}"]
        found[f"{test}.reach"] = report.reaches_of(points)
    for column, reaches in found.items():
        runs.table[column] = (
            reaches["reach"].reindex(report.curve_of_run).set_axis(runs.table.index)
        )
