"""`--best-over`: keeping only the runs at the best value of a parameter, such as a learning rate.

A cell is one combination of the parameters that the table or plot shows, and each cell gets its own
best value. A candidate is one of the competing values in a cell, with the runs of all its seeds.
"""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.formatting import count, listed
from lengen_hpc.report.choices import choices_text, edge_remarks
from lengen_hpc.report.columns import cell_numbers
from lengen_hpc.report.goals import Goal
from lengen_hpc.report.measurements import describe_rivals, measurement_differences, measurements
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.single_run import Selection

# Means that agree in this many digits are tied, so that rounding errors do not pick the winner.
TIE_DIGITS = 10


def choose_best(
    runs: Runs,
    shown: Sequence[str],
    over: Sequence[str],
    best_by: str | None,
    *,
    forgives_failures: bool,
) -> tuple[Runs, list[str]]:
    """Keep only the runs at the best values of the parameters `over`, such as a learning rate.

    The best values have the best mean over seeds, and are chosen separately for each combination of
    the parameters `shown`. Return the kept runs, and sentences that say what was chosen.

    A value ranks last if one of its runs diverged or failed. With `forgives_failures`, a failed run
    is left out of the mean instead.
    """
    goal, table = _goal(runs, best_by), runs.table
    if table[goal.metric].isna().all():
        raise InputError(f"none of these runs has a value of {goal.metric} to choose by")
    cell, candidate = cell_numbers(table, shown), cell_numbers(table, [*shown, *over], sort=True)
    scores = (table[goal.metric] * (goal.sign or 1)).groupby(candidate)
    is_finished = pd.Series([run.is_finished for run in runs.rows], table.index)
    has_value = table[goal.metric].notna() & is_finished
    _check_comparable(runs, goal.metric, over, cell[has_value], candidate[has_value])
    has_diverged = pd.Series([run.mishap == "diverged" for run in runs.rows], table.index)
    # A mean without its diverged or failed runs would look too good.
    if forgives_failures:
        is_complete = has_value.groupby(candidate).any() & ~has_diverged.groupby(candidate).any()
    else:
        is_complete = has_value.groupby(candidate).all()
    ranking = pd.DataFrame(
        {
            "cell": cell.groupby(candidate).first(),
            "is_complete": is_complete,
            "score": scores.mean().map(lambda mean: float(f"{mean:.{TIE_DIGITS}g}")),
        }
    )
    best = ranking.sort_values(["is_complete", "score"], ascending=False, kind="stable")
    best = best.drop_duplicates("cell")
    tried = candidate.where(has_value | has_diverged).groupby(cell).transform("nunique").tolist()
    chosen = runs.with_choices([Selection(goal.metric, number) for number in tried])
    chosen = chosen.take(candidate.isin(best.index).tolist())

    labels, metric = runs.labels, runs.labels.name(goal.metric)
    opening = f"For each {labels.names(shown)}, the" if shown else "The"
    remarks = [
        f"{opening} {labels.names(over)} is chosen by the {goal.superlative} mean "
        f"{metric}: {choices_text(chosen.table, shown, over, labels)}."
    ]
    remarks += edge_remarks(chosen.table, table, shown, over, labels)
    if ties := int((ranking.merge(best).groupby("cell").size() > 1).sum()):
        remarks.append(f"In {count(ties, 'tie')}, the lowest or alphabetically first value wins.")
    if not is_complete.all():
        if forgives_failures:
            remarks.append("A value ranks last if any of its runs diverged, or if all failed.")
        else:
            remarks.append(f"A value ranks last if any of its runs has no {metric}.")
    return chosen, remarks


def _check_comparable(
    runs: Runs, metric: str, over: Sequence[str], cell: pd.Series[int], candidate: pd.Series[int]
) -> None:
    """Raise an InputError if the values to choose between were not all tested in the same way."""
    measured = measurements(runs, metric)
    for _, candidates in candidate.groupby(cell):
        groups = [list(rows.index) for _, rows in candidates.groupby(candidates)]
        rivals = [frozenset(measured[run] for run in group) for group in groups]
        if aspects := measurement_differences(runs, rivals, over):
            names = runs.labels.rows(runs.table.loc[[group[0] for group in groups]], over)
            details = describe_rivals(zip(names, rivals, strict=True), aspects)
            raise InputError(
                f"{metric} cannot choose the best {listed(over)}, because it measures something "
                f"else for each candidate: they differ in {listed(aspects)} ({details}). Name "
                "another metric with --best-by, or keep one candidate with --where"
            )


def _goal(runs: Runs, best_by: str | None) -> Goal:
    """Return the metric to choose by: `--best-by`, or else the score at the training lengths."""
    if not (text := best_by or runs.trained_metric):
        raise InputError(
            "--best-over needs --best-by min:METRIC or max:METRIC, since these runs have no "
            f"default metric to choose by; their metrics are {', '.join(runs.metrics)}"
        )
    metric, sign = goal = Goal.read(text, runs)
    if metric not in runs.metrics:
        hint = suggestion(metric, runs.metrics)
        raise InputError(f"these runs have no metric {metric} to choose by; {hint}")
    if sign is None:
        raise InputError(
            f"say whether a lower or a higher {metric} is better: --best-by min:{metric}, or "
            f"max:{metric}"
        )
    return goal
