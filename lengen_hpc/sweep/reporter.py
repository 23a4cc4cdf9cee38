"""`Reporter`: the methods of a study that are called to make tables, figures and verdicts."""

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
    """A conclusion from a sweep's results, in a sentence or two, for its report."""

    text: str
    command: str | None = None
    """A shell command that follows up on the finding, such as one that runs more seeds."""
    edit: str | None = None
    """What to change in the spec's file before running the command."""


class FinishedRuns(Protocol):
    """The finished runs that a study's tables and figures are made from; see `report.runs.Runs`."""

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
    """An object that makes a study's tables, findings and figures for one set of finished runs."""

    @property
    def runs(self) -> FinishedRuns: ...

    def tables(self) -> dict[str, DataFrame]: ...

    def findings(self) -> Iterable[Finding]: ...

    def readable_figures(self) -> Iterable[tuple[str, Figure]]: ...

    def markdown(self) -> str | None: ...


class Reporter(Generic[P]):
    """The part of a study that says how its results are reported.

    A subclass describes its metrics, and says which parameters name a method, a problem or a
    learning rate. It may also make its own tables and figures.
    """

    method_parameters: ClassVar[tuple[str, ...]] = ()
    """The parameters that name a method. Figures compare their values within one panel."""
    problem_parameters: ClassVar[tuple[str, ...]] = ()
    """The parameters that name a benchmark. Methods are ranked within each of their values."""
    rate_parameters: ClassVar[tuple[str, ...]] = ()
    """The learning rates. The report's verdict takes each method at its best rate."""
    method_fallbacks: ClassVar[Mapping[str, str]] = {}
    """Maps a method parameter to a substitute, used in runs where the parameter has no effect.

    An LSTM has no position encoding. With `{"position": "model"}`, a verdict by `position`
    therefore calls its runs "lstm".
    """
    self_explaining_parameters: ClassVar[tuple[str, ...]] = ()
    """The parameters that a legend shows by value alone, as it does methods and problems."""
    weight_seeds: ClassVar[tuple[str, ...]] = ()
    """The seeds that decide a run's initial weights in place of `seed`, if a run has them."""
    training_curves: ClassVar[tuple[str, ...]] = ()
    """The logged numbers that no evaluation setting can change, such as the training loss."""
    replicates: ClassVar[tuple[str, ...]] = ()
    """Parameters that, like seeds, tell apart the runs of one configuration."""
    parameter_labels: ClassVar[Mapping[str, str]] = {}
    """What tables and figures call the parameters, spelled as within a sentence."""
    search_defaults: ClassVar[Mapping[str, str]] = {}
    """The `axis` and `metric` that a spec's `search` block gets if it names none."""
    length_axis: LengthAxis = LengthAxis()

    _last_report: Report | None = None

    def score_caveats(self, params: P) -> Iterable[str]:
        """Return warnings about this task's scores, as lines for `notes.txt`."""
        return ()

    def train_lengths(self, params: P) -> range | None:
        """Return the lengths that a task itself trains on, ignoring earlier stages, or None."""
        return None

    def seen_ranges(self, params: P) -> list[range]:
        """Return the ranges of lengths that a task's model has been trained on.

        The task's own training range comes first. If the task starts from weights that were trained
        on longer lengths, those ranges follow.
        """
        return [lengths] if (lengths := self.train_lengths(params)) else []

    def longest_trained(self, params: P) -> int | None:
        return max((lengths[-1] for lengths in self.seen_ranges(params)), default=None)

    def origin_parameter(self, params: P) -> str | None:
        """Return the name of the parameter that decides a run's initial weights, or None.

        The parameter is a seed, or a checkpoint to start from.
        """
        return None

    def params_of_test(self, params: P, test: str, details: Mapping[str, Any]) -> P:
        """Return a task's parameters, with the settings of one named test applied.

        `test` is the name of an entry in the spec's `tests`, or of one problem in a mixture. The
        metrics of that test are called `TEST.METRIC`.
        """
        return params

    def test_settings(self, params: P, metric: str) -> Mapping[str, object]:
        """Return the evaluation settings that change what a metric measures, apart from lengths."""
        return params.evaluation()

    def problem_settings(self, params: P) -> Mapping[str, object]:
        """Return the training parameters that also decide which samples are tested."""
        return {}

    def scores_by_length(
        self, params: P, metrics: Mapping[str, float | None], details: Mapping[str, Any]
    ) -> Iterable[Score]:
        """Return a finished task's scores at each length, given its metrics and its details.

        By default the scores are in the details, as `{"by_length": {"em": {20: 1.0, 40: 0.3}}}`.
        """
        try:
            return list(own_scores(details.get(BY_LENGTH, {})))
        except ValueError as error:
            warn(
                f"Warning: a run's {BY_LENGTH} is left out of {BY_LENGTH}.csv, since {error}. "
                'The scores should look like {"em": {20: 1.0, 40: 0.3}}.'
            )
            return ()

    def declared_metrics(self, params: P) -> Iterable[Metric]:
        """Return each of a task's metrics with its label, its direction and its lengths."""
        return ()

    def tuning_metric(self, params: P) -> str | None:
        """Return the default for `tune.by`: the first metric that uses only training lengths."""
        declared = self.declared_metrics(params)
        return next((metric.name for metric in declared if metric.on_training_lengths), None)

    def withheld_metrics(self, metrics: Mapping[str, float | None]) -> Mapping[str, str]:
        """Return `{metric: reason}` for each metric of a run that reports and figures must hide.

        The CSV files still have the hidden values.
        """
        return {}

    def report_class(self) -> Callable[[Any], Report] | None:
        """Return the class that makes the study's tables, figures and findings, or None."""
        return None

    def tables(self, runs: FinishedRuns) -> dict[str, DataFrame] | None:
        """Return the tables by file stem, or None to get the default summary over seeds."""
        return report.tables() if (report := self._report_of(runs)) else None

    def figures(self, runs: FinishedRuns) -> Iterable[tuple[str, Figure]] | None:
        """Return (file stem, figure) pairs, or None to get the default figures.

        Write this method as a generator to have the figures drawn in the report's style.
        """
        return report.readable_figures() if (report := self._report_of(runs)) else None

    def findings(self, runs: FinishedRuns) -> Iterable[Finding] | None:
        """Return the findings for `report.html`, or None to only report each metric's range."""
        return report.findings() if (report := self._report_of(runs)) else None

    def report(self, runs: FinishedRuns) -> str | None:
        """Return the text of `report.md`, if the study writes one."""
        return report.markdown() if (report := self._report_of(runs)) else None

    def _report_of(self, runs: FinishedRuns) -> Report | None:
        if self._last_report is None or self._last_report.runs is not runs:
            report_class = self.report_class()
            self._last_report = report_class(runs) if report_class else None
        return self._last_report
