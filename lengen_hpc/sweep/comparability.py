"""Deciding whether runs were tested in the same way, so that ranking their scores is fair.

Tables, plots, verdicts, `--best-over`, `tune` and `search` all call `differences` for this. A
"rival" is a group of runs to be ranked, such as the runs of one method. An "aspect" is something in
which two tests may differ: the lengths, the version of the code, or a parameter.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from lengen_hpc.formatting import format_value, lengths_text, listed
from lengen_hpc.sweep.metrics import Metric
from lengen_hpc.sweep.params import FURTHER_TESTS, Params
from lengen_hpc.sweep.reporter import Reporter

# The aspects that are not parameters. No parameter's name has a space, so none can clash.
LENGTHS, VERSION = "the lengths that are scored", "the version of the code"

Settings = tuple[tuple[str, str], ...]
"""Parameters, each with its value as text."""


class Measurement(NamedTuple):
    """How a run's value of a metric was measured: its lengths, settings and code version."""

    lengths: tuple[int, ...] = ()
    test: Settings = ()
    """The evaluation settings that change what is measured."""
    problem: Settings = ()
    """The parameters that choose the problem, which the user may compare on purpose."""
    version: Hashable = None
    deciding: range | None = None
    """For a reach (the longest passing length), the lengths below the first failure.

    No other length affects the reach.
    """

    def text(self, aspect: str) -> str | None:
        """Describe the lengths, the code version or one parameter, whichever `aspect` names.

        For example, the lengths may give `at 5 to 24`. Return None if the aspect has no value.
        """
        if aspect == LENGTHS:
            return f"at {lengths_text(self.lengths)}" if self.lengths else None
        if aspect == VERSION:
            return None if self.version is None else f"code {self.version}"
        value = dict(self.test + self.problem).get(aspect)
        return None if value is None else f"{aspect} = {value}"


def measurement_of(
    study: Reporter[Any], params: Params, metric: str, details: Mapping[str, Any] | None = None
) -> Measurement:
    """Return the lengths and settings with which a task measures a metric.

    The code version is left unset. Pass the `details` of the run's result if the metric belongs to
    one problem in a mixture of problems.
    """
    tested, declared = declared_metric(study, params, metric, details)
    lengths = declared.lengths
    if name := study.length_axis.test_length:
        lengths = [getattr(params, name)]
    return Measurement(
        tuple(lengths),
        _as_text(study.test_settings(tested, declared.name)),
        _as_text(study.problem_settings(tested)),
    )


def declared_metric(
    study: Reporter[Any], params: Params, metric: str, details: Mapping[str, Any] | None = None
) -> tuple[Params, Metric]:
    """Return the task's parameters as they apply to a metric, and the study's `Metric` for it.

    For a metric named `TEST.METRIC`, the settings of the extra test TEST replace the task's own.
    """
    if "." in metric and FURTHER_TESTS in type(params).model_fields:
        test, _, metric = metric.rpartition(".")
        params = study.params_of_test(params, test, details or {})
    matches = (declared for declared in study.declared_metrics(params) if declared.name == metric)
    return params, next(matches, Metric(metric, metric))


def differences(
    rivals: Iterable[Collection[Measurement]], on_purpose: Collection[str] = ()
) -> list[str]:
    """Return the ways in which groups of runs were tested differently, such as in their lengths.

    An empty list means that the groups can be ranked. Each item of `rivals` has the measurements of
    one group, such as one method. `on_purpose` names the differences to ignore because the user
    wants to compare them: parameters of the problem, or VERSION.
    """
    distinct = {frozenset(rival) for rival in rivals if rival}
    if len(distinct) < 2:
        return []
    measurements = frozenset().union(*distinct)
    scored = {length for measurement in measurements for length in measurement.lengths}
    problem = {name for measurement in measurements for name, _ in measurement.problem}
    test = {name for measurement in measurements for name, _ in measurement.test}
    unasked = {name for name in problem if {name, name.partition(".")[0]}.isdisjoint(on_purpose)}
    aspects = [LENGTHS, *sorted(test | unasked)]
    if VERSION not in on_purpose:
        aspects.append(VERSION)

    def value(measurement: Measurement, aspect: str) -> Hashable:
        if aspect != LENGTHS:
            return measurement.text(aspect)
        if (deciding := measurement.deciding) is not None:
            untested = scored.difference(measurement.lengths)
            if not any(length in deciding for length in untested):
                return "as if all were tested"
        return measurement.lengths or None

    def differ_in(aspect: str) -> bool:
        values = {frozenset(value(run, aspect) for run in rival) for rival in distinct}
        # A rival that lacks a setting, as one of another study may, contradicts no other.
        return len(values - {frozenset([None])}) > 1

    return list(filter(differ_in, aspects))


def describe(rival: Iterable[Measurement], aspects: Iterable[str]) -> str:
    """Describe how a group of runs was tested, as in `at 5 to 24`. Mention only `aspects`."""
    runs = sorted(set(rival), key=lambda run: (run.lengths, run.test, run.problem))
    parts = []
    for aspect in aspects:
        if texts := dict.fromkeys(filter(None, (run.text(aspect) for run in runs))):
            parts.append(listed(texts))
    return ", ".join(parts)


def _as_text(settings: Mapping[str, object]) -> Settings:
    return tuple((name, format_value(value)) for name, value in settings.items())
