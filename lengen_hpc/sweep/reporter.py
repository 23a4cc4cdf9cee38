"""The half of a study that reports on its runs: all that tables, figures and verdicts call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from lengen_hpc.errors import warn
from lengen_hpc.sweep.metrics import LengthAxis, Metric
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.scores import BY_LENGTH, Score, own_scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

P = TypeVar("P", bound=Params)


class Finding(NamedTuple):
    """A sentence or two that follow from a sweep's numbers."""

    text: str
    command: str | None = None
    """What to type to act on it."""


class FinishedRuns(Protocol):
    """What a study's tables and figures are made from. `report.runs.Runs` documents it."""

    @property
    def table(self) -> DataFrame: ...

    @property
    def by_length(self) -> DataFrame: ...

    @property
    def metrics(self) -> list[str]: ...

    @property
    def varying(self) -> list[str]: ...

    @property
    def settings(self) -> list[str]: ...

    @property
    def distinguishing(self) -> list[str]: ...

    @property
    def details(self) -> list[dict[str, Any]]: ...

    @property
    def threshold(self) -> float: ...

    def log(self, run: int) -> DataFrame: ...


class Report(Protocol):
    """The tables, findings and figures of some runs, which share most of their work."""

    @property
    def runs(self) -> FinishedRuns: ...

    def tables(self) -> dict[str, DataFrame]: ...

    def findings(self) -> Iterable[Finding]: ...

    def readable_figures(self) -> Iterable[tuple[str, Figure]]: ...

    def markdown(self) -> str | None: ...


class Reporter(Generic[P]):
    """What a study declares of its parameters and metrics, and its own tables and figures."""

    method_parameters: ClassVar[tuple[str, ...]] = ()
    """The parameters that name a method. Figures compare their values within one panel."""
    problem_parameters: ClassVar[tuple[str, ...]] = ()
    """The parameters that name a benchmark. Methods are ranked within each of their values."""
    rate_parameters: ClassVar[tuple[str, ...]] = ()
    """The learning rates. The report's verdict takes each method at its best rate."""
    method_fallbacks: ClassVar[Mapping[str, str]] = {}
    """For a method parameter, the parameter that names the method where the first has no effect.

    With `{"position": "model"}`, a verdict by `position` calls a run of an LSTM "lstm".
    """
    self_explaining_parameters: ClassVar[tuple[str, ...]] = ()
    """The parameters, besides methods and problems, whose values a legend shows with no name."""
    weight_seeds: ClassVar[tuple[str, ...]] = ()
    """The seeds that decide a run's initial weights in place of `seed`, if a run has them."""
    training_curves: ClassVar[tuple[str, ...]] = ()
    """The logged numbers that no evaluation setting can change, such as the training loss."""
    replicates: ClassVar[tuple[str, ...]] = ()
    """Parameters that, like seeds, tell apart the runs of one configuration."""
    parameter_labels: ClassVar[Mapping[str, str]] = {}
    """What tables and figures call the parameters, spelled as within a sentence."""
    search_defaults: ClassVar[Mapping[str, str]] = {}
    """The default `axis` and `metric` of a search."""
    length_axis: LengthAxis = LengthAxis()

    _last_report: Report | None = None

    def score_caveats(self, params: P) -> Iterable[str]:
        """Return warnings about this task's scores, as lines for `notes.txt`."""
        return ()

    def train_lengths(self, params: P) -> range | None:
        """Return the lengths that the task itself trains on, if it has any."""
        return None

    def seen_ranges(self, params: P) -> list[range]:
        """Return those, and then any longer ones that its starting weights were trained on."""
        return [lengths] if (lengths := self.train_lengths(params)) else []

    def longest_trained(self, params: P) -> int | None:
        return max((lengths[-1] for lengths in self.seen_ranges(params)), default=None)

    def origin_parameter(self, params: P) -> str | None:
        """Return the parameter that decides a run's first weights, if the study knows of one."""
        return None

    def params_of_test(self, params: P, test: str, details: Mapping[str, Any]) -> P:
        """Return the parameters that describe a further test, or a mixture's part."""
        return params

    def test_settings(self, params: P, metric: str) -> Mapping[str, object]:
        """Return the evaluation settings that change what a metric measures, beside its lengths."""
        return params.evaluation()

    def problem_settings(self, params: P) -> Mapping[str, object]:
        """Return the training parameters that also decide which samples are tested."""
        return {}

    def scores_by_length(
        self, params: P, metrics: Mapping[str, float | None], details: Mapping[str, Any]
    ) -> Iterable[Score]:
        """Return a finished task's scores at each length, from its `Outcome`'s two parts.

        By default those are in the details, as `{"by_length": {"em": {20: 1.0, 40: 0.3}}}`.
        """
        try:
            return list(own_scores(details.get(BY_LENGTH, {})))
        except ValueError as error:
            warn(
                f"Warning: a run's {BY_LENGTH} is left out of {BY_LENGTH}.csv, since {error}. It "
                'should be like {"em": {20: 1.0, 40: 0.3}}.'
            )
            return ()

    def declared_metrics(self, params: P) -> Iterable[Metric]:
        """Return what tables and figures should know of this task's metrics."""
        return ()

    def tuning_metric(self, params: P) -> str | None:
        """Return what `tune` chooses by if the spec does not say: nothing of the test lengths."""
        return next(
            (it.name for it in self.declared_metrics(params) if it.on_training_lengths), None
        )

    def withheld_metrics(self, metrics: Mapping[str, float | None]) -> Mapping[str, str]:
        """Return the metrics of a run that only the CSV files may show, each with a reason."""
        return {}

    def report_class(self) -> Callable[[Any], Report] | None:
        """Import and return the class that makes all of the following, if the study has one."""
        return None

    def tables(self, runs: FinishedRuns) -> dict[str, DataFrame] | None:
        """Return tables by file stem, or None for the default summary over seeds."""
        return report.tables() if (report := self._report_of(runs)) else None

    def figures(self, runs: FinishedRuns) -> Iterable[tuple[str, Figure]] | None:
        """Return figures with their file stems, or None for the default ones.

        Figures that a generator yields are drawn in the report's style.
        """
        return report.readable_figures() if (report := self._report_of(runs)) else None

    def findings(self, runs: FinishedRuns) -> Iterable[Finding] | None:
        """Return the findings for `report.html`, or None for the range of each metric."""
        return report.findings() if (report := self._report_of(runs)) else None

    def report(self, runs: FinishedRuns) -> str | None:
        """Return the text of `report.md`, if the study writes one."""
        return report.markdown() if (report := self._report_of(runs)) else None

    def _report_of(self, runs: FinishedRuns) -> Report | None:
        if self._last_report is None or self._last_report.runs is not runs:
            make = self.report_class()
            self._last_report = make(runs) if make else None
        return self._last_report
