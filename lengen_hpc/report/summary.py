"""Means over seeds, and over nothing else that the user has not asked for.

A swept parameter that is not shown must be fixed, follow from those shown, be chosen by
`--best-over`, or be averaged by `--mean-over`.
"""

from __future__ import annotations

import math
import shlex
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.formatting import count, format_value, lengths_text, listed
from lengen_hpc.report.choices import choices_text, edge_remarks
from lengen_hpc.report.columns import cell_numbers, not_following
from lengen_hpc.report.goals import Goal
from lengen_hpc.report.measurements import Rival, each_own, is_lower_bound, measurements, unlike_in
from lengen_hpc.report.points import scores_by_length, scores_by_step
from lengen_hpc.report.runs import Runs, Selection
from lengen_hpc.sweep.comparability import Measurement

# Means that differ by less are tied, since the order of a sum is no reason to choose.
TIE_DIGITS = 10


@dataclass(frozen=True, kw_only=True)
class Reduction:
    """What to do with the swept parameters that are not shown."""

    best_over: Sequence[str] = ()
    best_by: str | None = None
    mean_over: Sequence[str] = ()
    pooling_flag: str = "--mean-over"
    """What the command offers for taking all of a parameter's values together."""
    overlooks_failures: bool = False
    """Whether `best_over` holds only diverged runs against a value, and not failed ones."""

    @property
    def names(self) -> list[str]:
        return [*self.best_over, *self.mean_over]


class Summary(NamedTuple):
    metric: str
    points: pd.DataFrame
    """A row for each run and point: the shown and the chosen columns. Indexed by run."""
    values: pd.Series
    """The metric's value in each row of `points`."""
    shown: list[str]
    runs: Runs
    """The runs that are left after the choice."""
    remarks: list[str]
    """The sentences with which a caption says what was chosen or averaged."""
    measurements: pd.Series
    """What each run's value measures. Indexed by run."""

    def rivals(self) -> list[Rival]:
        """Return the measurements in each row of `cells`, of the runs that have a value."""
        cell = cell_numbers(self.points.reset_index(drop=True), self.shown).to_numpy()
        codes, distinct = pd.factorize(self.measurements)
        pairs = pd.DataFrame({"cell": cell, "code": codes[self.points.index]})
        found: list[set[Measurement]] = [set() for _ in range(cell.max() + 1)]
        for number, code in pairs[self.values.notna().to_numpy()].drop_duplicates().to_numpy():
            found[number].add(distinct[code])
        return list(map(frozenset, found))

    def are_lower_bounds(self) -> list[bool]:
        """Return for each row of `cells` whether its mean holds a reach that may be longer."""
        cell = cell_numbers(self.points.reset_index(drop=True), self.shown)
        is_open = is_lower_bound(self.runs, self.metric).loc[self.points.index]
        return is_open.reset_index(drop=True).groupby(cell).any().tolist()

    def cells(self) -> pd.DataFrame:
        """Return a row for each point: its columns, and `mean`, `std`, `n` and `n_runs`."""
        points, values = self.points.reset_index(drop=True), self.values.reset_index(drop=True)
        cell = cell_numbers(points, self.shown)
        groups = values.groupby(cell)
        numbers = {"mean": groups.mean(), "std": groups.std(), "n": groups.count()}
        named = {statistic_name(key, points): it for key, it in numbers.items()}
        named[statistic_name("n_runs", points)] = groups.size()
        first = points.set_axis(cell)[~cell.duplicated().to_numpy()].sort_index()
        return first.assign(**named).reset_index(drop=True)


def all_cells(summaries: Sequence[Summary]) -> pd.DataFrame:
    """Return the cells of each summary, with their `metric` first if there are several."""
    cells = {each.metric: each.cells() for each in summaries}
    if not summaries[1:]:
        return cells[summaries[0].metric]
    name = statistic_name("metric", summaries[0].points)
    return pd.concat(cells, names=[name]).reset_index(name).reset_index(drop=True)


def statistic_name(name: str, points: pd.DataFrame) -> str:
    """Return the name of one of our columns, which gives way to a parameter's."""
    return f"run_{name}" if name in points else name


def summarize(
    runs: Runs, metric: str | None, shown: Sequence[str], reduction: Reduction
) -> Summary:
    """Return the values of a metric for each mix of `shown`, which may have the length or step."""
    _check_names(runs, shown, reduction)
    axes = [runs.length, runs.step]
    of_runs = [name for name in shown if name not in axes]
    if runs.length in (*shown, *reduction.mean_over):
        # Where a run has one length, that is a parameter.
        of_runs += [name for name in [runs.axis.test_length] if name]
    _refuse_hidden(runs, [*of_runs, *(n for n in reduction.names if n not in axes)], reduction)
    remarks: list[str] = []
    if reduction.best_over:
        runs, remarks = _best(runs, list(dict.fromkeys(of_runs)), reduction)

    cells = cell_numbers(runs.table, list(dict.fromkeys(of_runs)))
    metric, axis, scores, of_scores = _scores(runs, metric, [*shown, *reduction.mean_over], cells)
    if axis:
        scores = _with_absent_runs(scores, runs, cells, axis)
    if axis and axis not in (*shown, *reduction.mean_over) and scores["at"].nunique() > 1:
        raise InputError(
            _hidden_message([axis], {axis: scores["at"].max()}, reduction, can_choose=False)
        )
    # A run counts once at a point, however many of its scores are averaged there.
    values = scores.groupby(["run", "at"] if axis in shown else ["run"])["value"].mean()
    if values.isna().all():
        raise InputError(f"none of these runs has a value of {metric}")
    rows = values.index.get_level_values("run")
    points = runs.table.loc[rows, [n for n in (*shown, *reduction.best_over) if n != axis]]
    if axis and axis in shown:
        points.insert(list(shown).index(axis), axis, values.index.get_level_values("at"))
    measured = measurements(runs, metric)
    if axis == runs.length:  # Then the scores themselves say which lengths a value is over.
        lengths = {} if axis in shown else _lengths_by_run(scores)
        measured = [old._replace(lengths=lengths.get(run, ())) for run, old in enumerate(measured)]
    if reduction.mean_over:
        remarks.append(_mean_over_remark(runs, reduction.mean_over, measured))
    return Summary(
        metric,
        points,
        values.set_axis(rows),
        list(shown),
        runs,
        remarks + of_scores,
        pd.Series(measured, dtype=object),
    )


def _lengths_by_run(scores: pd.DataFrame) -> dict[Hashable, tuple[int, ...]]:
    return {run: tuple(sorted(lengths.tolist())) for run, lengths in scores.groupby("run")["at"]}


def _mean_over_remark(runs: Runs, names: Sequence[str], measured: Sequence[Measurement]) -> str:
    labels = dict(zip(names, map(runs.labels.name, names), strict=True))
    lengths = {measurement.lengths for measurement in measured} - {()}
    if runs.length in names and len(lengths) == 1:
        labels[runs.length] += f" {lengths_text(lengths.pop())}"
    return f"The means are also over {listed(labels.values())}."


def _scores(
    runs: Runs, metric: str | None, named: Sequence[str], cells: pd.Series[int]
) -> tuple[str, str | None, pd.DataFrame, list[str]]:
    """Return the metric, the axis that it goes along if any, its scores, and remarks on them."""
    length, step = runs.length, runs.step
    named = [*named, *(condition.key for condition in runs.where)]
    if length in named and step in named:
        raise InputError(f"choose either {length} or {step}, since a logged score has no length")
    if step in named:
        metric, scores, remarks = scores_by_step(runs, metric, cells)
        return metric, step, scores, remarks
    if length not in named and (metric is None or metric in runs.metrics):
        if not runs.metrics:
            raise InputError("these runs have no metric")
        metric = metric or next(
            n for n in (*runs.main_metrics, runs.axis.score, *runs.metrics) if n in runs.table
        )
        values = runs.table[metric]
        return metric, None, pd.DataFrame({"run": values.index, "value": values}), []
    known = runs.length_metrics
    if length in named and not known:
        raise InputError(f"these runs have no scores by {length}; see `by_length` in the docs")
    metric = metric or (runs.axis.metric if runs.axis.metric in known else known[0])
    if metric not in known:
        kind = f"metric {metric}" + f" by {length}" * (length in named)
        names = known if length in named else dict.fromkeys([*runs.metrics, *known])
        raise InputError(f"these runs have no {kind}; {suggestion(metric, names)}")
    return metric, length, scores_by_length(runs, metric), []


def _with_absent_runs(
    scores: pd.DataFrame, runs: Runs, cells: pd.Series[int], axis: str
) -> pd.DataFrame:
    """Give a run that lacks its whole curve an empty value wherever others of its cell have one."""
    # A finished run may just not be of this length, or not have this metric.
    is_expected = [axis == runs.step or not it.is_finished for it in runs.rows]
    absent = cells[~cells.index.isin(scores["run"]) & is_expected]
    if absent.empty:
        return scores
    places = pd.DataFrame({"cell": scores["run"].map(cells), "at": scores["at"]}).drop_duplicates()
    empty = pd.DataFrame({"run": absent.index, "cell": absent.to_numpy()}).merge(places)
    return pd.concat([scores, empty[["run", "at"]].assign(value=math.nan)], ignore_index=True)


def _check_names(runs: Runs, shown: Sequence[str], reduction: Reduction) -> None:
    names = [*shown, *reduction.names]
    # The swept ones first, since with no near name all are listed.
    known = [*runs.differing, runs.length, runs.step, *runs.parameters]
    for name in names:
        if name not in known:
            what = "a metric, and not a parameter" if name in runs.metrics else "no parameter"
            raise InputError(
                f"{name} is {what} of these runs; {suggestion(name, dict.fromkeys(known))}"
            )
        if names.count(name) > 1:
            raise InputError(f"{name} is named twice; it can be shown, chosen or averaged, once")
    for name in reduction.best_over:
        if name in (runs.length, runs.step, *runs.seeds):
            raise InputError(
                f"the best {name} would flatter the result; use --mean-over or --where"
            )


def _refuse_hidden(runs: Runs, accounted: Sequence[str], reduction: Reduction) -> None:
    if hidden := not_following(runs.table, runs.differing, accounted):
        examples = {name: runs.table[name].dropna().tolist()[0] for name in hidden}
        raise InputError(_hidden_message(hidden, examples, reduction, can_choose=True))


def _hidden_message(
    names: Sequence[str], examples: dict[str, object], reduction: Reduction, *, can_choose: bool
) -> str:
    fixed = (shlex.quote(f"{name}={format_value(examples[name])}") for name in names)
    joined = shlex.quote(",".join(names))
    is_mean = reduction.pooling_flag == "--mean-over"
    pooling = "average on purpose" if is_mean else "compare within each value"
    offers = [
        "show it beside the others" if is_mean else "compare its values too: add it to --by",
        f"fix it: {' '.join(f'--where {each}' for each in fixed)}",
        *[f"take its best value: --best-over {joined}"] * can_choose,
        f"{pooling}: {reduction.pooling_flag} {joined}",
    ]
    return "\n  - ".join(
        [f"These scores differ in {listed(names)}, which a mean would hide. For each:", *offers]
    )


def _best(runs: Runs, shown: list[str], reduction: Reduction) -> tuple[Runs, list[str]]:
    """Keep the runs of the best values in each cell, and say which those are."""
    goal, over, table = _goal(runs, reduction.best_by), reduction.best_over, runs.table
    if table[goal.metric].isna().all():
        raise InputError(f"none of these runs has a value of {goal.metric} to choose by")
    cell, candidate = cell_numbers(table, shown), cell_numbers(table, [*shown, *over], sort=True)
    scores = (table[goal.metric] * (goal.sign or 1)).groupby(candidate)
    is_finished = pd.Series([each.is_finished for each in runs.rows], table.index)
    has_value = table[goal.metric].notna() & is_finished
    _refuse_unlike_candidates(runs, goal.metric, over, cell[has_value], candidate[has_value])
    has_diverged = pd.Series([run.mishap == "diverged" for run in runs.rows], table.index)
    # A mean without its diverged or failed runs would look too good.
    is_whole = has_value.groupby(candidate).all()
    if reduction.overlooks_failures:
        is_whole = has_value.groupby(candidate).any() & ~has_diverged.groupby(candidate).any()
    ranking = pd.DataFrame(
        {
            "cell": cell.groupby(candidate).first(),
            "is_whole": is_whole,
            "score": scores.mean().map(lambda mean: float(f"{mean:.{TIE_DIGITS}g}")),
        }
    )
    best = ranking.sort_values(["is_whole", "score"], ascending=False, kind="stable")
    best = best.drop_duplicates("cell")
    tried = candidate.where(has_value | has_diverged).groupby(cell).transform("nunique").tolist()
    chosen = runs.with_choices([Selection(goal.metric, number) for number in tried])
    chosen = chosen.take(candidate.isin(best.index).tolist())

    labels = runs.labels
    each = f"For each {labels.names(shown)}, the" if shown else "The"
    remarks = [
        f"{each} {labels.names(over)} is chosen by the {goal.superlative} mean "
        f"{labels.name(goal.metric)}{choices_text(chosen.table, shown, over, labels)}."
    ]
    remarks += edge_remarks(chosen.table, table, shown, over, labels)
    if ties := int((ranking.merge(best).groupby("cell").size() > 1).sum()):
        remarks.append(f"In {count(ties, 'tie')}, the least or alphabetically first value wins.")
    if not ranking["is_whole"].all():
        lacking = f"runs that lack {labels.name(goal.metric)}"
        if reduction.overlooks_failures:
            lacking = "a diverged run, or with only failed ones,"
        remarks.append(f"A value with {lacking} ranks last.")
    return chosen, remarks


def _refuse_unlike_candidates(
    runs: Runs, metric: str, over: Sequence[str], cell: pd.Series[int], candidate: pd.Series[int]
) -> None:
    measured = measurements(runs, metric)
    for _, candidates in candidate.groupby(cell):
        groups = [list(rows.index) for _, rows in candidates.groupby(candidates)]
        rivals = [frozenset(measured[run] for run in group) for group in groups]
        if aspects := unlike_in(runs, rivals, over):
            names = runs.labels.rows(runs.table.loc[[group[0] for group in groups]], over)
            raise InputError(
                f"{metric} cannot choose the best {listed(over)}, since the values differ in "
                f"{listed(aspects)} ({each_own(zip(names, rivals, strict=True), aspects)}); "
                "name another metric with --best-by, or fix a value with --where"
            )


def _goal(runs: Runs, best_by: str | None) -> Goal:
    if not (text := best_by or runs.trained_metric):
        raise InputError(
            "--best-over needs --best-by min:METRIC or max:METRIC, since no one metric is known to "
            f"be of these runs' training lengths; they have {', '.join(runs.metrics)}"
        )
    metric, sign = goal = Goal.read(text, runs)
    if metric not in runs.metrics:
        hint = suggestion(metric, runs.metrics)
        raise InputError(f"these runs have no metric {metric} to choose by; {hint}")
    if sign is None:
        ways = f"--best-by min:{metric}, or max:{metric}"
        raise InputError(f"say which way {metric} is better: {ways}")
    return goal
