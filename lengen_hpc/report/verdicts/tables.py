"""A verdict's three tables: the ranking, the test of each pair, and the means on each problem."""

import math
from collections.abc import Iterator
from itertools import chain

import pandas as pd

from lengen_hpc.formatting import count
from lengen_hpc.report.lower_bounds import LowerBounds, capped_reaches
from lengen_hpc.report.measurements import measurement_differences
from lengen_hpc.report.tables.decimals import format_of_means, printed
from lengen_hpc.report.tables.means import Mean, pivot
from lengen_hpc.report.tables.rendering import LOWER_BOUND_NOTE, NO_VALUE, Cell, ShownTable
from lengen_hpc.report.verdicts.improvement import FEWEST_SEEDS, RANDOM_PERMUTATIONS, SIGNIFICANCE
from lengen_hpc.report.verdicts.pairs import Pair
from lengen_hpc.report.verdicts.ranking import MethodRanking
from lengen_hpc.report.verdicts.sentences import remarks, scope
from lengen_hpc.sweep.comparability import LENGTHS, describe

SMALLEST_P = 0.001


def verdict_tables(verdict: MethodRanking) -> list[ShownTable]:
    return [_ranking_table(verdict), _pair_table(verdict), _problem_table(verdict)]


def _ranking_table(verdict: MethodRanking) -> ShownTable:
    labels, improvements = verdict.runs.labels, list(verdict.ranking.values())
    header = ["Rank", ", ".join(map(labels.title, verdict.by)), "P(beats another)"]
    rows, sentences = [], remarks(verdict)
    for method, improvement in verdict.ranking.items():
        rank = NO_VALUE if math.isnan(improvement) else str(1 + improvements.index(improvement))
        rows.append([rank, method.label, printed(improvement, ".2f") or NO_VALUE])
    if criterion := verdict.criterion:
        header.append("Seeds that pass")
        for row, method in zip(rows, verdict.ranking, strict=True):
            row.append("{} of {}".format(*verdict.passing(method)))
        side = "under" if criterion.is_ratio else "at"
        sentences.insert(0, f"A seed passes {side} {criterion.threshold}.")
    return ShownTable(
        header=header,
        rows=rows,
        keys=2,
        caption=f"The methods by {scope(verdict)}.",
        remarks=sentences,
        math=labels.math,
    )


def _pair_table(verdict: MethodRanking) -> ShownTable:
    header = ["A", "B", "P(A beats B)", "p", "A is"]
    rows, within = list(map(_pair_row, verdict.pairs)), ""
    if verdict.across:
        within = f" within each {verdict.runs.labels.names(verdict.across)}"
        header.append("Won / tied / lost")
        for row, pair in zip(rows, verdict.pairs, strict=True):
            row.append(NO_VALUE if pair.obstacle else _won_tied_lost(pair))
    if all(test.is_exact for evidence in verdict.tests for test in evidence):
        test = "an exact permutation test over seeds"
    else:
        test = f"{RANDOM_PERMUTATIONS:,} random permutations of the seeds"
    return ShownTable(
        header=header,
        rows=rows,
        keys=2,
        caption=f"The probability that a run of A beats one of B{within}. p is from {test}, with "
        f"Holm's correction for {count(len(verdict.tests), 'pair')}. A verdict needs p below "
        f"{SIGNIFICANCE}, and {FEWEST_SEEDS} seeds of each method.",
        math=verdict.runs.labels.math,
    )


def _pair_row(pair: Pair) -> list[str]:
    if pair.obstacle:
        return [pair.a.label, pair.b.label, NO_VALUE, NO_VALUE, "not comparable"]
    p = f"{pair.p:.3f}" if pair.p >= SMALLEST_P else f"< {SMALLEST_P}"
    return [pair.a.label, pair.b.label, f"{pair.improvement:.2f}", p, pair.verdict]


def _won_tied_lost(pair: Pair) -> str:
    """Count the problems that the pair's first method wins, ties and loses, as in `3 / 0 / 1`."""
    leads = pd.Series(pair.by_problem.values(), dtype=float).round(12) - 1 / 2
    return f"{(leads > 0).sum()} / {(leads == 0).sum()} / {(leads < 0).sum()}"


def _problem_table(verdict: MethodRanking) -> ShownTable:
    labels, methods = verdict.runs.labels, list(verdict.ranking)
    means = list(_problem_means(verdict))
    cells = pivot(means, len(verdict.problems), len(methods))
    rows = [[problem.label, *row] for problem, row in zip(verdict.problems, cells, strict=True)]
    header = [", ".join(map(labels.title, verdict.across)) or "Runs"]
    header += [method.label for method in methods]
    if verdict.criterion:
        header.append("Seeds that pass")
        for row, problem in zip(rows, verdict.problems, strict=True):
            counts = (verdict.passing(method, problem) for method in methods)
            row.append(", ".join(f"{passing}/{judged}" for passing, judged in counts))
    sizes = {int(moments.n) for moments in verdict.means.values()}
    runs = count(sizes.pop(), "run") if len(sizes) == 1 else "n runs"
    has_best = any(isinstance(cell, Cell) and cell.is_best for cell in chain(*cells))
    return ShownTable(
        header=header,
        rows=rows,
        caption=f"{labels.title(verdict.goal.metric)}: mean ± standard deviation of {runs}.",
        best=f"{verdict.goal.superlative} of each row" if has_best else "",
        remarks=[LOWER_BOUND_NOTE] if any(mean.is_lower_bound for mean in means) else [],
        math=labels.math,
    )


def _problem_means(verdict: MethodRanking) -> Iterator[Mean]:
    """Yield each method's mean on each problem, with the problems as rows."""
    sign = verdict.goal.sign or 1
    all_means = [moments.mean for moments in verdict.means.values()]
    form = format_of_means(all_means, small_ones_matter=sign != 1)
    key_of_run = {
        run: key for key, values in verdict.values.items() for run in values.dropna().index
    }
    capped = capped_reaches(verdict.runs, verdict.goal.metric)
    bounds = LowerBounds(capped.loc[list(key_of_run)], key_of_run.values())
    # Problems may differ in their lengths too, which the metric's label then cannot name.
    overall = measurement_differences(verdict.runs, verdict.rivals.values(), [])
    always_shown = [LENGTHS] if LENGTHS in overall else []
    for row, problem in enumerate(verdict.problems):
        keys = [(method, problem) for method in verdict.ranking]
        by_column = {
            column: verdict.means[key] for column, key in enumerate(keys) if key in verdict.means
        }
        aspects = verdict.differences(verdict.ranking, problem)
        complete = sum(moments.n == moments.n_runs for moments in by_column.values())
        for column, moments in by_column.items():
            yield Mean(
                row=row,
                column=column,
                moments=moments._replace(std=round(moments.std, 12)),
                form=form,
                sign=sign,
                contest=row if complete > 1 and not aspects else None,
                is_lower_bound=bounds.marks_mean(keys[column]),
                measured=describe(verdict.rivals[keys[column]], aspects or always_shown),
            )
