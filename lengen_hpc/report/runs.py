"""The finished runs, from which all tables and figures come."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain, compress
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from lengen_hpc.formatting import consecutive
from lengen_hpc.report.columns import NULL, not_following, table_of
from lengen_hpc.report.labels import ONLY_CONFIGURATION, Labels
from lengen_hpc.spec.conditions import Condition
from lengen_hpc.spec.labels import normal_key
from lengen_hpc.store.metrics_log import logged_numbers
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import (
    ATTEMPTS,
    METRICS,
    RESULT,
    FullResult,
    Result,
    read_attempts,
    read_result,
)
from lengen_hpc.sweep.comparability import declared_metric
from lengen_hpc.sweep.metrics import EXACT_MATCH, REACH, LengthAxis, Metric
from lengen_hpc.sweep.params import FURTHER_TESTS, Params, Role, fields_with, is_seed
from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD, TRAIN_LENGTHS

SWEEP = "sweep"
UNFINISHED = 0
"""The `submission` of a stand-in for a result, which has what its task has logged so far."""
SCORE_COLUMNS = [
    ("run", int),
    ("length", int),
    ("metric", object),
    ("value", float),
    ("samples", int),
]

Mishap = Literal["diverged", "failed"]


class Selection(NamedTuple):
    """How `--best-over` or a tuning has chosen a run's setting."""

    metric: str
    candidates: int


class Run(NamedTuple):
    sweep: Sweep
    task: Task
    result: Result | None
    """None for a task that was tried, and has none."""

    @property
    def is_finished(self) -> bool:
        return self.result is not None and self.result.submission != UNFINISHED

    @property
    def folder(self) -> Path:
        return self.sweep.path_of(self.task)

    @property
    def key(self) -> tuple[str, int]:
        return self.sweep.name, self.task.number

    @property
    def chain(self) -> list[Task]:
        """Its task, and then each one that it builds on."""
        return [self.task, *self.sweep.earlier_stages(self.task)]

    @property
    def mishap(self) -> Mishap | None:
        """Whether it, or a stage before it, has diverged or has ended in an error."""
        if self.result:
            return "diverged" if self.result.diverged else None
        return next(filter(None, map(_mishap, map(self.sweep.path_of, self.chain))), None)


@dataclass(frozen=True, kw_only=True)
class Runs:
    """The runs of one or several sweeps. Run i is row i of `table`, and item i of each list."""

    table: pd.DataFrame
    """`runs.csv`: a row a run. A parameter is empty in the runs on which it has no effect."""
    parameters: list[str]
    metrics: list[str]
    """The columns of `table` of those two kinds."""
    rows: Sequence[Run]
    sweeps: Sequence[Sweep]
    missing: Sequence[tuple[Task, str]]
    """The first sweep's tasks that the table lacks, each with the reason."""
    asked_threshold: float | None = None
    """`--threshold`, if it was given."""
    asked_labels: Mapping[str, str] = field(default_factory=dict)
    """Those of `--label`."""
    sweep_column: str | None = None
    """The parameter that holds each run's sweep, once sweeps are joined."""
    where: Sequence[Condition] = ()
    left_out: int = 0
    """The conditions by which runs or scores have been left out, and how many runs were."""
    remarks: Sequence[str] = ()
    """What a caption must say about how the runs were selected."""
    known_scores: Callable[[], pd.DataFrame] | None = None
    """Gives `by_length` without reading the results again."""
    before_tuning: "Runs | None" = None
    """For a tuned sweep, its runs with those of the values that were not chosen."""
    choices: Mapping[tuple[str, int], Sequence[Selection]] = field(default_factory=dict)
    """The choices that each run has won, by its `key`."""
    are_chains: bool = False
    """Whether a run's log begins with those of its earlier stages."""

    # The runs.

    @property
    def sweep(self) -> Sweep:
        """The first sweep. A study's own tables and figures get no other."""
        return self.sweeps[0]

    @cached_property
    def finished(self) -> list[tuple[Task, Result]]:
        return [(task, result) for _, task, result in self.rows if result]

    @property
    def tasks(self) -> int:
        """How many runs there would be with none missing."""
        return len(self.finished) + len(self.missing)

    @cached_property
    def lost(self) -> list[Task]:
        """The missing tasks that were tried, or whose earlier stage was, in vain.

        A mean without them may look too good.
        """
        failed = {task.number for task, result in self.finished if result.diverged}
        lost = []
        for task, _ in self.missing:
            is_blocked = task.parent and task.parent.number in failed
            if is_blocked or (self.sweep.path_of(task) / ATTEMPTS).exists():
                failed.add(task.number)
                lost.append(task)
        return lost

    def take(self, is_kept: Sequence[bool]) -> Self:
        """Return some of the runs, numbered anew."""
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

    def with_choices(self, won: Sequence[Selection | None]) -> Self:
        """Return the runs with a further choice that each has won."""
        choices = dict(self.choices)
        for run, choice in zip(self.rows, won, strict=True):
            if choice:
                choices[run.key] = [*choices.get(run.key, ()), choice]
        return replace(self, choices=choices)

    def as_chains(self) -> Self:
        """Return the last stage of each chain, whose log then goes back to the first."""
        parents = {(it.sweep.name, it.task.parent.number) for it in self.rows if it.task.parent}
        if not parents:
            return self
        last = self.take([(it.sweep.name, it.task.number) not in parents for it in self.rows])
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
        """The settings without those that follow from earlier ones, for short labels."""
        return not_following(self.table, self.settings)

    @cached_property
    def stage_columns(self) -> list[str]:
        """The parameter that holds the stage, of each sweep that has stages."""
        return [name for sweep in self.sweeps for name in sweep.stage_columns[:1]]

    @cached_property
    def seeds(self) -> list[str]:
        replicates = {name for sweep in self.sweeps for name in sweep.study.replicates}
        return [name for name in self.parameters if is_seed(name) or name in replicates]

    @cached_property
    def differing(self) -> list[str]:
        """The swept parameters of any sweep, but for seeds, in which these very runs differ."""
        swept = [self.sweep_column, *(name for sweep in self.sweeps for name in sweep.swept())]
        names = (n for n in dict.fromkeys(swept) if n in self.parameters and n not in self.seeds)
        return [name for name in names if self.table[name].nunique(dropna=False) > 1]

    def our_name(self, column: str) -> str:
        """Return the name of one of our columns, which gives way to a parameter's."""
        return f"run_{column}" if column in self.parameters else column

    @property
    def length(self) -> str:
        return self.our_name("length")

    @property
    def step(self) -> str:
        return self.our_name("step")

    # What their studies declare.

    @property
    def axis(self) -> LengthAxis:
        return self.sweep.study.length_axis

    @cached_property
    def method_parameters(self) -> list[str]:
        """The parameters that name a method. Where sweeps are joined, so does the sweep's name."""
        return [SWEEP, *(name for sweep in self.sweeps for name in sweep.study.method_parameters)]

    @cached_property
    def problem_parameters(self) -> list[str]:
        """The parameters that name a benchmark."""
        return [name for sweep in self.sweeps for name in sweep.study.problem_parameters]

    def metric(self, name: str) -> Metric:
        """Return what is declared of a metric, which may be no more than its name."""
        test, _, usual = name.rpartition(".")
        of_usual = self._declared.get(usual) if test in self.tests else None
        declared = self._declared.get(name) or of_usual or Metric(name, name)
        return declared._replace(name=name, label=self.labels.name(name))

    @cached_property
    def labels(self) -> Labels:
        own = {
            normal_key(k): it for each in self.sweeps[::-1] for k, it in each.spec.labels.items()
        }
        declared = (it for it in self._declared.values() if it.name not in self.parameters)
        defaults = {it.name: it.label for it in declared if it.label != it.name or it is REACH}
        for sweep in self.sweeps:
            defaults |= sweep.study.parameter_labels
        labelled_by_value = [
            name
            for study in (sweep.study for sweep in self.sweeps)
            for name in (
                *study.method_parameters,
                *study.problem_parameters,
                *study.self_explaining_parameters,
            )
            if name in defaults
        ]
        own |= self.asked_labels
        return Labels(own, defaults, self.tests, self._label_with_lengths, labelled_by_value)

    def _label_with_lengths(self, metric: str) -> str | None:
        """Return the label that names a metric's lengths, if all its runs have the same."""
        if metric not in self._labels_with_lengths:
            usual = self._declared.get(metric.rpartition(".")[2] if self.tests else metric)
            found = set()
            if usual and usual.label_with_lengths and metric not in self.parameters:
                for run, details in zip(self.rows, self.details_for(metric), strict=True):
                    declared = declared_metric(run.sweep.study, run.task.params, metric, details)[1]
                    found.add(declared.label_with_lengths)
            found.discard("")
            self._labels_with_lengths[metric] = found.pop() if len(found) == 1 else None
        return self._labels_with_lengths[metric]

    @cached_property
    def _labels_with_lengths(self) -> dict[str, str | None]:
        return {}

    @cached_property
    def parameter_headings(self) -> set[str]:
        """The parameters' names and labels."""
        return {*self.parameters, *map(self.labels.name, self.parameters)}

    @cached_property
    def tests(self) -> list[str]:
        """The names of the further tests and of a mixture's other parts."""
        has_tests = any(FURTHER_TESTS in it.study.params_class.model_fields for it in self.sweeps)
        dotted = dict.fromkeys(name.rpartition(".")[0] for name in self.metrics if has_tests)
        return [name for name in dotted if name]

    def of_each_test(self, metric: str) -> list[str]:
        """Return a metric's name in the usual test, and in each further one."""
        return [metric, *(f"{test}.{metric}" for test in self.tests)]

    @cached_property
    def main_metrics(self) -> list[str]:
        """For each test, its score beyond the training lengths, or at them if it has no other."""
        known = [name for name in self.metrics if self.table[name].notna().any()]
        choices = zip(
            *map(self.of_each_test, [self.axis.score, self.trained_metric or ""]), strict=True
        )
        return [name for each in choices for name in [it for it in each if it in known][:1]]

    def train_lengths(self, metric: str) -> list[tuple[range, ...]]:
        """Return the lengths that each run's chain has trained on. A mixture's part has its own."""
        test, found = metric.rpartition(".")[0], []
        for run, details in zip(self.rows, self.details_for(metric), strict=True):
            study = run.sweep.study
            ranges = {lengths for task in run.chain for lengths in study.seen_ranges(task.params)}
            ends = details.get(f"{test}.{TRAIN_LENGTHS}")
            if ends and ends[1] != study.longest_trained(run.task.params):
                ranges = {range(ends[0], ends[1] + 1)}
            found.append(_merged(frozenset(ranges)))
        return found

    @cached_property
    def trained_metric(self) -> str | None:
        """The metric that sums up a run at its training lengths, if all sweeps have the same."""
        examples = {sweep.name: (sweep.study, task) for sweep, task, _ in self.rows}.values()
        declared = (study.declared_metrics(task.params) for study, task in examples)
        names = {next((m.name for m in it if m.on_training_lengths), None) for it in declared}
        return names.pop() if len(names) == 1 else None

    @property
    def threshold(self) -> float:
        """The score that counts as generalizing."""
        return self.asked_threshold or _threshold(self.sweep)

    # Their scores.

    @cached_property
    def details(self) -> list[dict[str, Any]]:
        """The `details` of each run's outcome."""
        return list(self._read_details())

    def details_for(self, metric: str) -> Sequence[Mapping[str, Any]]:
        """Return `details` if the metric is of a further test or part. Reading them is slow."""
        return self.details if metric.rpartition(".")[0] in self.tests else [{}] * len(self.rows)

    @cached_property
    def by_length(self) -> pd.DataFrame:
        """A row for each run, length and metric: `run`, `length`, `metric`, `value`, `samples`."""
        if self.known_scores:
            return self.known_scores()
        results = enumerate(zip(self.rows, self._read_details(), strict=True))
        rows = (
            (run, *score)
            for run, ((sweep, task, result), details) in results
            if result
            for score in sweep.study.scores_by_length(task.params, result.metrics, details)
        )
        # Through an array, since a large sweep has millions of rows.
        return pd.DataFrame(np.fromiter(rows, SCORE_COLUMNS)).astype({"metric": "category"})

    @cached_property
    def length_metrics(self) -> list[str]:
        """The metrics that the runs have at each length."""
        return list(self.by_length["metric"].unique())

    def log(self, run: int) -> pd.DataFrame:
        """Return the numbers in one run's `metrics.jsonl` by step. A stage's steps count on."""
        sweep, task, _ = self.rows[run]
        logs, steps = [], 0.0
        for stage in [*reversed(list(sweep.earlier_stages(task))), task]:
            log = self._read_log(sweep.path_of(stage))
            logs.append(log.set_axis(log.index + steps) if steps else log)
            steps += max(log.index, default=0)
        if not (self.are_chains and logs[1:]):
            return logs[-1]
        # A stage that took no step has logged at its parent's last.
        return pd.concat(logs).groupby("step").last()

    @cached_property
    def logs(self) -> list[pd.DataFrame]:
        return list(map(self.log, range(len(self.rows))))

    @cached_property
    def withheld(self) -> dict[str, str]:
        """The metrics that reports must not show of some runs, each with the reason."""
        return {name: reason for each in self._withheld for name, reason in each.items()}

    @cached_property
    def reportable(self) -> Self:
        """These runs, without the values that only the CSV files may show."""
        if not self.withheld:
            return self
        rows = [
            Run(self.sweep, task, it.model_copy(update={"metrics": it.metrics | dict.fromkeys(n)}))
            for (task, it), n in zip(self.finished, self._withheld, strict=True)
        ]
        masked = {
            name: self.table[name].mask(np.array([name in each for each in self._withheld]))
            for name in self.withheld
        }
        return replace(self, table=self.table.assign(**masked), rows=rows)

    @cached_property
    def _withheld(self) -> list[Mapping[str, str]]:
        return [self.sweep.study.withheld_metrics(result.metrics) for _, result in self.finished]

    @cached_property
    def _declared(self) -> dict[str, Metric]:
        own = (it for run in self.rows for it in run.sweep.study.declared_metrics(run.task.params))
        tuned_by = (Metric.of_goal(it.spec.tune.by) for it in self.sweeps if it.spec.tune)
        declared: dict[str, Metric] = {}
        for metric in chain(tuned_by, [EXACT_MATCH, REACH], own):
            # A run that has no such length must not hide that the others name theirs.
            if metric.lengths or not declared.get(metric.name, metric).lengths:
                declared[metric.name] = metric
        return declared

    @cached_property
    def _read_log(self) -> Callable[[Path], pd.DataFrame]:
        """Reads a task's log once, however many stages follow it."""
        return cache(_read_log)

    def _read_details(self) -> Iterator[dict[str, Any]]:
        for run in self.rows:
            result = FullResult.read(run.folder / RESULT)
            yield result.details if result else {}


def collect_runs(
    sweep: Sweep,
    finished: Sequence[tuple[Task, Result]],
    missing: Sequence[tuple[Task, str]] = (),
    threshold: float | None = None,
) -> Runs:
    """Tabulate finished tasks. If names clash, a parameter keeps its name, and then a metric."""
    params = parameter_table(sweep, [task for task, _ in finished], sweep.swept())
    metrics = table_of([result.metrics for _, result in finished])
    metrics = metrics.rename(columns={name: f"metric_{name}" for name in params.columns})
    parent = sweep.folder.relative(sweep.folder.path)
    facts = table_of([_facts(parent, task, result) for task, result in finished])
    facts = facts.drop(columns=["code"] if sweep.version_axis else [])
    facts = facts.rename(columns={n: f"run_{n}" for n in (*params.columns, *metrics.columns)})
    return Runs(
        table=pd.concat([facts.iloc[:, :1], params, metrics, facts.iloc[:, 1:]], axis="columns"),
        metrics=list(metrics.columns),
        rows=[Run(sweep, *each) for each in finished],
        sweeps=[sweep],
        missing=missing,
        asked_threshold=threshold,
        parameters=list(params.columns),
    )


def parameter_table(sweep: Sweep, tasks: Sequence[Task], compared: Sequence[str]) -> pd.DataFrame:
    """Return a row for each task. In the columns that are `compared`, a null is not left empty."""
    params_class: type[Params] = sweep.study.params_class
    empty = dict.fromkeys(fields_with(params_class, Role.TRAINING, Role.SOURCE))
    described = [task.params.description() for task in tasks]
    for values in described:
        values |= {name: NULL for name in compared if values.get(name, NULL) is None}
    rows = zip(tasks, described, strict=True)
    return table_of([empty | values | task.params.evaluation() for task, values in rows])


@cache
def _merged(ranges: frozenset[range]) -> tuple[range, ...]:
    return tuple(consecutive(chain(*ranges)))


def _mishap(folder: Path) -> Mishap | None:
    if result := read_result(folder):
        return "diverged" if result.diverged else None
    attempts = read_attempts(folder)
    return "failed" if attempts and attempts[-1].ending == "failed" else None


def _read_log(folder: Path) -> pd.DataFrame:
    rows = list(logged_numbers(folder / METRICS))
    return pd.DataFrame(rows or {"step": []}, dtype=float).set_index("step")


def _threshold(sweep: Sweep) -> float:
    """Return the search's threshold if that is for the study's main metric, else the default."""
    search = sweep.spec.search
    if search and search.metric == sweep.study.search_defaults.get("metric", search.metric):
        return search.threshold
    return DEFAULT_THRESHOLD


def labels(
    table: pd.DataFrame, names: Sequence[str], if_none: str = ONLY_CONFIGURATION
) -> list[str]:
    """Return a label for each row, such as `position = rope, lr = 0.001`."""
    return Labels().rows(table, names, if_none)


def _facts(sweep_folder: str, task: Task, result: Result) -> dict[str, object]:
    return {
        "task": task.id,
        "diverged": result.diverged,
        "seconds": result.seconds,
        "code": " ".join(result.code),
        "dir": f"{sweep_folder}/{task.folder}",
    }
