"""Collecting the metrics, labels and passing threshold that studies and specs declare."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain

from lengen_hpc.report.labels import Labels
from lengen_hpc.report.single_run import Run
from lengen_hpc.spec.labels import normal_key
from lengen_hpc.store.sweep import Sweep
from lengen_hpc.sweep.metrics import EXACT_MATCH, REACH, Metric
from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD


def metrics_by_name(runs: Iterable[Run], sweeps: Iterable[Sweep]) -> dict[str, Metric]:
    """Return the metrics that the runs' studies declare, plus each metric named in `tune.by`."""
    of_studies = (
        metric for run in runs for metric in run.sweep.study.declared_metrics(run.task.params)
    )
    tuned_by = (Metric.of_goal(sweep.spec.tune.by) for sweep in sweeps if sweep.spec.tune)
    declared: dict[str, Metric] = {}
    for metric in chain(tuned_by, [EXACT_MATCH, REACH], of_studies):
        # A run that has no lengths for a metric must not hide the lengths of the other runs.
        if metric.lengths or not declared.get(metric.name, metric).lengths:
            declared[metric.name] = metric
    return declared


def metric_on_training_lengths(runs: Iterable[Run]) -> str | None:
    """Return the metric that scores a run on its training lengths. None if the sweeps disagree."""
    names = set()
    for run in {run.sweep.name: run for run in runs}.values():
        declared = run.sweep.study.declared_metrics(run.task.params)
        names.add(next((metric.name for metric in declared if metric.on_training_lengths), None))
    return names.pop() if len(names) == 1 else None


def declared_labels(
    sweeps: Sequence[Sweep], metrics: Mapping[str, Metric], parameters: Collection[str]
) -> Labels:
    """Return the labels from the sweeps' specs and studies. The first sweep's spec has priority."""
    of_specs = {
        normal_key(key): label
        for sweep in reversed(sweeps)
        for key, label in sweep.spec.labels.items()
    }
    defaults = {
        name: metric.label
        for name, metric in metrics.items()
        if name not in parameters and (metric.label != name or metric is REACH)
    }
    self_explaining: set[str] = set()
    for study in (sweep.study for sweep in sweeps):
        defaults |= study.parameter_labels
        self_explaining.update(
            study.method_parameters, study.problem_parameters, study.self_explaining_parameters
        )
    return Labels(of_specs, defaults, unnamed=self_explaining & defaults.keys())


def passing_threshold(sweep: Sweep) -> float:
    """Return the score that counts as generalizing in a sweep.

    If the sweep has a `search` on the study's main metric, use the search's threshold. Otherwise
    use the default threshold.
    """
    search = sweep.spec.search
    if search and search.metric == sweep.study.search_defaults.get("metric", search.metric):
        return search.threshold
    return DEFAULT_THRESHOLD
