"""`Runs`: the finished runs of one or several sweeps, from which all tables and figures are made.

A setting is a swept parameter other than a seed. A configuration is one combination of the
settings' values. An extra test is an additional evaluation, whose metrics are named `TEST.METRIC`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from lengen_hpc.report.columns import independent_columns
from lengen_hpc.report.declarations import (
    declared_labels,
    metric_on_training_lengths,
    metrics_by_name,
    passing_threshold,
)
from lengen_hpc.report.labels import ONLY_CONFIGURATION, Labels
from lengen_hpc.report.logs import LogReader
from lengen_hpc.report.run_table import run_table
from lengen_hpc.report.single_run import Run, Selection
from lengen_hpc.spec.conditions import Condition
from lengen_hpc.store.stages import blocked_stages
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import ATTEMPTS, Result
from lengen_hpc.sweep.comparability import declared_metric
from lengen_hpc.sweep.metrics import LengthAxis, Metric
from lengen_hpc.sweep.params import FURTHER_TESTS, is_seed
from lengen_hpc.sweep.reserved_names import our_name
from lengen_hpc.sweep.second_axes import SecondAxis, name_in_spec, second_axes

SWEEP = "sweep"
"""The column that holds the name of each run's sweep, once sweeps are joined."""
SCORE_COLUMNS = [
    ("run", int),
    ("length", int),
    ("metric", object),
    ("value", float),
    ("samples", int),
]


@dataclass(frozen=True, kw_only=True)
class Runs:
    """The runs of one or several sweeps. Run i is row i of `table`, and item i of each list."""

    table: pd.DataFrame
    """The table of `runs.csv`. A parameter is empty in the runs on which it has no effect."""
    parameters: list[str]
    """The columns of `table` that hold parameters."""
    metrics: list[str]
    """The columns of `table` that hold metrics."""
    rows: Sequence[Run]
    sweeps: Sequence[Sweep]
    missing: Sequence[tuple[Task, str]]
    """The first sweep's tasks that the table lacks, each with the reason."""
    asked_threshold: float | None = None
    """`--threshold`, if it was given."""
    asked_labels: Mapping[str, str] = field(default_factory=dict)
    """The labels given with `--label`."""
    sweep_column: str | None = None
    """The parameter that holds each run's sweep, once sweeps are joined."""
    where: Sequence[Condition] = ()
    """The conditions by which runs or scores have been filtered."""
    left_out: int = 0
    """How many runs have been filtered out."""
    remarks: Sequence[str] = ()
    """What a caption must say about how the runs were selected."""
    known_scores: Callable[[], pd.DataFrame] | None = None
    """A function that returns `by_length` without reading the result files again."""
    before_tuning: "Runs | None" = None
    """For a tuned sweep, all its runs, including those at the values that were not chosen."""
    choices: Mapping[tuple[str, int], Sequence[Selection]] = field(default_factory=dict)
    """By `Run.key`, each selection by `--best-over` or `tune` in which the run was chosen."""
    are_chains: bool = False
    """Whether each run's log begins with the logs of its earlier stages."""
    unfolded: str | None = None
    """The second axis of a test, if each run has a row for each value of that parameter."""

    # The runs.

    @property
    def sweep(self) -> Sweep:
        """The first sweep. In the `Runs` that a study's report methods get, there is only one."""
        return self.sweeps[0]

    @cached_property
    def finished(self) -> list[tuple[Task, Result]]:
        return [(task, result) for _, task, result in self.rows if result]

    @property
    def tasks(self) -> int:
        """The number of tasks, finished or missing."""
        return len(self.finished) + len(self.missing)

    @cached_property
    def lost(self) -> list[Task]:
        """The tasks that have no result although they, or an earlier stage, were started.

        A task counts if it was started itself, or if an earlier stage diverged or stopped
        unfinished. Leaving these tasks out may make a mean look too good.
        """
        missing = [task for task, _ in self.missing]
        started = {
            task.number for task in missing if (self.sweep.path_of(task) / ATTEMPTS).exists()
        }
        diverged = {task.number for task, result in self.finished if result.diverged}
        lost = started | blocked_stages(missing, started | diverged)
        return [task for task in missing if task.number in lost]

    def take(self, is_kept: Sequence[bool]) -> Self:
        """Return the runs for which `is_kept` is true, numbered from 0 again."""
        mask, rows = np.array(is_kept, dtype=bool), list(compress(self.rows, is_kept))

        def scores() -> pd.DataFrame:
            kept = self.by_length[mask[self.by_length["run"]]].reset_index(drop=True)
            return kept.assign(run=(mask.cumsum() - 1)[kept["run"]])

        names = {run.sweep.name for run in rows}
        return replace(
            self,
            table=self.table[mask].reset_index(drop=True),
            rows=rows,
            sweeps=[sweep for sweep in self.sweeps if sweep.name in names],
            left_out=self.left_out + len(mask) - len(rows),
            known_scores=scores,
        )

    def with_choices(self, selections: Sequence[Selection | None]) -> Self:
        """Return a copy that records how `--best-over` or `tune` chose each run.

        `selections` has one item for each run. An item of None records nothing.
        """
        choices = dict(self.choices)
        for run, selection in zip(self.rows, selections, strict=True):
            if selection:
                choices[run.key] = [*choices.get(run.key, ()), selection]
        return replace(self, choices=choices)

    def as_chains(self) -> Self:
        """Keep only the last stage of each multi-stage run, with a log that covers all stages."""
        parents = {(sweep.name, task.parent.number) for sweep, task, _ in self.rows if task.parent}
        if not parents:
            return self
        last = self.take([run.key not in parents for run in self.rows])
        return replace(last, left_out=self.left_out, are_chains=True)

    # Their parameters.

    @cached_property
    def varying(self) -> list[str]:
        """The parameters in which the sweep's tasks differ."""
        return self.sweep.varying()

    @cached_property
    def settings(self) -> list[str]:
        """The varying parameters except seeds. Runs that agree in these are one configuration."""
        return self.sweep.settings()

    @cached_property
    def distinguishing(self) -> list[str]:
        """The fewest varying parameters that tell the configurations apart, for use in labels."""
        return independent_columns(self.table, self.settings)

    @cached_property
    def stage_columns(self) -> list[str]:
        """For each sweep that has stages, the column that holds a run's stage number."""
        return [name for sweep in self.sweeps for name in sweep.stage_columns[:1]]

    @cached_property
    def seeds(self) -> list[str]:
        """The parameters that are seeds, or that a study declares as `replicates`."""
        replicates = {name for sweep in self.sweeps for name in sweep.study.replicates}
        return [name for name in self.parameters if is_seed(name) or name in replicates]

    @cached_property
    def differing(self) -> list[str]:
        """The swept parameters, except seeds, that still have several values after filtering."""
        of_sweeps = (name for sweep in self.sweeps for name in sweep.swept())
        swept = [self.sweep_column, *of_sweeps, self.unfolded]
        return [
            name
            for name in dict.fromkeys(swept)
            if name in self.parameters
            and name not in self.seeds
            and self.table[name].nunique(dropna=False) > 1
        ]

    def our_name(self, column: str) -> str:
        """Return `column`, or `run_COLUMN` if one of the runs' parameters has that name."""
        return our_name(column, self.parameters)

    @property
    def length(self) -> str:
        """The name by which flags and tables refer to the test length."""
        return self.our_name("length")

    @property
    def step(self) -> str:
        """The name by which flags and tables refer to the training step."""
        return self.our_name("step")

    # What their studies declare.

    @property
    def axis(self) -> LengthAxis:
        return self.sweep.study.length_axis

    @cached_property
    def method_parameters(self) -> list[str]:
        """The parameters that select the method, plus the column `sweep` of joined sweeps."""
        return [SWEEP, *(name for sweep in self.sweeps for name in sweep.study.method_parameters)]

    @cached_property
    def problem_parameters(self) -> list[str]:
        """The parameters that select the benchmark."""
        return [name for sweep in self.sweeps for name in sweep.study.problem_parameters]

    @cached_property
    def trained_metric(self) -> str | None:
        """The metric that scores a run on its training lengths. None if the sweeps disagree."""
        return metric_on_training_lengths(self.rows)

    @property
    def threshold(self) -> float:
        """The score that counts as generalizing."""
        return self.asked_threshold or passing_threshold(self.sweep)

    def metric(self, name: str) -> Metric:
        """Return a metric's declaration, with its label. An undeclared metric has only a name."""
        test, _, plain_name = name.rpartition(".")
        declared = self._declared.get(name)
        if not declared and test in self.tests:
            declared = self._declared.get(plain_name)
        return (declared or Metric(name, name))._replace(name=name, label=self.labels.name(name))

    @cached_property
    def labels(self) -> Labels:
        """The labels from `--label`, the specs and the studies, in that order of priority."""
        declared = declared_labels(self.sweeps, self._declared, self.parameters)
        return replace(
            declared,
            own={**declared.own, **self.asked_labels},
            tests=self.tests,
            with_lengths=cache(self._label_with_lengths),
        )

    @cached_property
    def parameter_headings(self) -> set[str]:
        """The parameters' names and labels."""
        return {*self.parameters, *map(self.labels.name, self.parameters)}

    @cached_property
    def tests(self) -> list[str]:
        """Each `TEST` among the metrics named `TEST.METRIC`.

        A `TEST` is an extra evaluation, or one of several problems that a run trains on together.
        """
        if not any(FURTHER_TESTS in sweep.study.params_class.model_fields for sweep in self.sweeps):
            return []
        prefixes = dict.fromkeys(name.rpartition(".")[0] for name in self.metrics)
        return [prefix for prefix in prefixes if prefix]

    def of_each_test(self, metric: str) -> list[str]:
        """Return `metric`, followed by `TEST.metric` for each extra test without a second axis."""
        plain = (test for test in self.tests if test == name_in_spec(test))
        return [metric, *(f"{test}.{metric}" for test in plain)]

    @cached_property
    def second_axes(self) -> list[SecondAxis]:
        """The tests that have a second axis beside the length, with every value that a run has."""
        tests: dict[str, Mapping[str, Any]] = {}
        for run in self.rows if self.tests else ():
            tests |= getattr(run.task.params, FURTHER_TESTS, None) or {}
        return second_axes(tests)

    @cached_property
    def main_metrics(self) -> list[str]:
        """The main metric of the standard test and of each extra test.

        The main metric is the score on unseen lengths. If no run has that score, it is the score on
        the training lengths.
        """
        with_values = {name for name in self.metrics if self.table[name].notna().any()}
        on_unseen = self.of_each_test(self.axis.score)
        on_trained = self.of_each_test(self.trained_metric or "")
        preferred = [
            unseen if unseen in with_values else trained
            for unseen, trained in zip(on_unseen, on_trained, strict=True)
        ]
        return [name for name in preferred if name in with_values]

    def train_lengths(self, metric: str) -> list[tuple[range, ...]]:
        """Return the lengths that each run trained on, for the problem that `metric` scores."""
        test = metric.rpartition(".")[0]
        pairs = zip(self.rows, self.details_for(metric), strict=True)
        return [run.train_lengths(test, details) for run, details in pairs]

    @cached_property
    def _declared(self) -> dict[str, Metric]:
        return metrics_by_name(self.rows, self.sweeps)

    def _label_with_lengths(self, metric: str) -> str | None:
        """Return a label such as `exact match at 5 to 24`, if every run has the same lengths."""
        declared = self._declared.get(metric.rpartition(".")[2] if self.tests else metric)
        if not (declared and declared.label_with_lengths) or metric in self.parameters:
            return None
        texts = set()
        for run, details in zip(self.rows, self.details_for(metric), strict=True):
            _, of_run = declared_metric(run.sweep.study, run.task.params, metric, details)
            texts.add(of_run.label_with_lengths)
        texts.discard("")
        return texts.pop() if len(texts) == 1 else None

    # Their scores.

    @cached_property
    def details(self) -> list[dict[str, Any]]:
        """For each run, the dict `details` that the study returned beside the metrics."""
        return [run.read_details() for run in self.rows]

    def details_for(self, metric: str) -> Sequence[Mapping[str, Any]]:
        """Return each run's `details` if `metric` is named `TEST.METRIC`, and else empty dicts.

        Other metrics do not need the details, which are slow to read.
        """
        return self.details if metric.rpartition(".")[0] in self.tests else [{} for _ in self.rows]

    @cached_property
    def by_length(self) -> pd.DataFrame:
        """A row for each run, length and metric: `run`, `length`, `metric`, `value`, `samples`."""
        if self.known_scores:
            return self.known_scores()
        rows = (
            (number, *score)
            for number, run in enumerate(self.rows)
            if run.result
            for score in run.sweep.study.scores_by_length(
                run.task.params, run.result.metrics, run.read_details()
            )
        )
        # Through an array, since a large sweep has millions of rows.
        return pd.DataFrame(np.fromiter(rows, SCORE_COLUMNS)).astype({"metric": "category"})

    @cached_property
    def length_metrics(self) -> list[str]:
        """The metrics that the runs have at each length."""
        return list(self.by_length["metric"].unique())

    def log(self, run: int) -> pd.DataFrame:
        """Return the numbers in one run's `metrics.jsonl`, indexed by step.

        The steps of a later stage continue from the last step of the stage before it.
        """
        return self._log_reader.log_of(self.rows[run], with_earlier_stages=self.are_chains)

    @cached_property
    def logs(self) -> list[pd.DataFrame]:
        return list(map(self.log, range(len(self.rows))))

    @cached_property
    def _log_reader(self) -> LogReader:
        return LogReader()

    @cached_property
    def withheld(self) -> dict[str, str]:
        """The metrics that the study hides from reports for some runs, each with the reason."""
        return {name: reason for of_run in self._withheld for name, reason in of_run.items()}

    @cached_property
    def reportable(self) -> Self:
        """These runs, without the metric values that the study hides from reports.

        The hidden values still go into the CSV files.
        """
        if not self.withheld:
            return self
        rows = []
        for (task, result), withheld in zip(self.finished, self._withheld, strict=True):
            metrics = result.metrics | dict.fromkeys(withheld)
            rows.append(Run(self.sweep, task, result.model_copy(update={"metrics": metrics})))
        masked = {
            name: self.table[name].mask(np.array([name in of_run for of_run in self._withheld]))
            for name in self.withheld
        }
        return replace(self, table=self.table.assign(**masked), rows=rows)

    @cached_property
    def _withheld(self) -> list[Mapping[str, str]]:
        return [self.sweep.study.withheld_metrics(result.metrics) for _, result in self.finished]


def collect_runs(
    sweep: Sweep,
    finished: Sequence[tuple[Task, Result]],
    missing: Sequence[tuple[Task, str]] = (),
    threshold: float | None = None,
) -> Runs:
    """Return the `Runs` of one sweep, from its finished tasks and their results."""
    table, parameters, metrics = run_table(sweep, finished)
    return Runs(
        table=table,
        parameters=parameters,
        metrics=metrics,
        rows=[Run(sweep, task, result) for task, result in finished],
        sweeps=[sweep],
        missing=missing,
        asked_threshold=threshold,
    )


def labels(
    table: pd.DataFrame, names: Sequence[str], if_none: str = ONLY_CONFIGURATION
) -> list[str]:
    """Return a label for each row, such as `position = rope, lr = 0.001`."""
    return Labels().rows(table, names, if_none)
