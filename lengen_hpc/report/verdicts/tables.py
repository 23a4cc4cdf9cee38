"""A verdict in words, as three tables, and as plain data."""

import math
from collections.abc import Iterator
from itertools import chain, product
from typing import Any

import pandas as pd

from lengen_hpc.formatting import MAX_NAMED, count, listed
from lengen_hpc.report.measurements import is_lower_bound, unlike_in
from lengen_hpc.report.tables.decimals import format_of_means, printed
from lengen_hpc.report.tables.rendering import LOWER_BOUND_NOTE, NO_VALUE, Cell, ShownTable
from lengen_hpc.report.verdicts.improvement import FEWEST_SEEDS, RANDOM_DEALS, SIGNIFICANCE
from lengen_hpc.report.verdicts.verdict import MethodRanking, Named, Pair
from lengen_hpc.sweep.comparability import LENGTHS, describe

SMALLEST_P = 0.001
UNCLEAR = "not clearly different from"
UNLIKE = "not comparable with"


def headline(verdict: MethodRanking) -> str:
    """Say in one sentence how the best method, or else the baseline, stands against the others."""
    scope = f"By {verdict.runs.labels.name(verdict.goal.metric)}{_over(verdict)}"
    if not verdict.tests and (obstacle := verdict.pairs[0].obstacle):
        return f"{scope}, there is no verdict, since {obstacle.reason}."
    if needed := verdict.seeds_needed:
        return f"{scope}, no verdict is possible with so few seeds: it takes at least {needed}."
    first = next(iter(verdict.ranking))
    subject, others = verdict.baseline or first, dict[str, list[str]]()
    for pair in (pair for pair in verdict.pairs if subject in (pair.a, pair.b)):
        is_first = pair.a == subject
        way = "better than" if (pair.verdict == "better") == is_first else "worse than"
        if pair.verdict == "unclear":
            way = UNLIKE if pair.obstacle else UNCLEAR
        others.setdefault(way, []).append(_in_sentence(pair.b if is_first else pair.a))
    if list(others) == [UNCLEAR] and not verdict.baseline:
        best, second, *_ = verdict.ranking.values()
        place = "shares the first rank, and" if math.isclose(best, second) else "ranks first, but"
        return f"{scope}, {_in_sentence(first)} {place} is not clearly better than any other."
    ways = sorted(others, key=lambda way: (way == UNLIKE, way == UNCLEAR))
    clauses = (f"{way} {listed(others[way])}" for way in ways)
    return f"{scope}, {_in_sentence(subject)} is {', and '.join(clauses)}."


def remarks(verdict: MethodRanking) -> list[str]:
    """Return what a caption must say of how the runs were selected and counted."""
    found = [*verdict.runs.remarks, *verdict.summary.remarks]
    scores = verdict.scores.values()
    if diverged := sum(score == -math.inf for score in scores):
        found.append(f"Runs that diverged count as the worst: {diverged}.")
    if failed := sum(map(math.isnan, scores)):
        found.append(
            f"Runs that failed or gave no value are left out: {failed}. A verdict must also hold "
            "with those as the worst."
        )
    absent = (
        key for key in product(verdict.methods, verdict.problems) if key not in verdict.values
    )
    if lacking := listed(sorted({method.label for method, _ in absent})):
        found.append(
            f"Some problems have no run of {lacking}; a pair is compared where both have runs."
        )
    cells = (
        runs
        for seeds in verdict.seeds.values()
        for seed in seeds.values()
        for runs in seed.values()
    )
    if any(len(runs) > 1 for runs in cells):
        found.append("Runs that began with the same seed or checkpoint count as one seed.")
    if copied := [method.label for method, copies in verdict.copies.items() if copies]:
        found.append(f"Seeds of {listed(copied)} agree in every metric, and count once.")
    first_pairs: dict[str, Pair] = {}
    for pair in verdict.pairs:
        if pair.obstacle:
            first_pairs.setdefault(pair.obstacle.reason, pair)
    # If no pair can be compared, the headline has the first reason.
    for reason, pair in list(first_pairs.items())[0 if verdict.tests else 1 : MAX_NAMED]:
        found.append(f"{pair.a.label} and {pair.b.label} get no verdict, since {reason}.")
    return found


def _in_sentence(method: Named) -> str:
    """Quote a name that would read as a part of the sentence, as in: none is better."""
    is_word = method.label.lower().split(" ")[0] in ("none", "no", "with", "without")
    return f'"{method.label}"' if is_word else method.label


def verdict_tables(verdict: MethodRanking) -> list[ShownTable]:
    return [_ranking(verdict), _pairs(verdict), _problems(verdict)]


def as_data(verdict: MethodRanking) -> dict[str, Any]:
    """Return what `--json` prints."""
    return {
        "metric": verdict.goal.metric,
        "by": verdict.by,
        "across": verdict.across,
        "summary": headline(verdict),
        "ranking": [
            {
                "method": it.key,
                "label": it.label,
                "improvement": _or_null(mean),
                **_seeds(verdict, it),
            }
            for it, mean in verdict.ranking.items()
        ],
        "pairs": [
            row
            | {"by_problem": {name.key: share for name, share in pair.by_problem.items()}}
            | {"obstacle": pair.obstacle and pair.obstacle.reason}
            for pair, row in zip(verdict.pairs, pair_rows(verdict), strict=True)
        ],
        "problems": [
            {
                "problem": problem.key,
                "method": method.key,
                "mean": float(values.mean()) if values.count() else None,
                "std": float(values.std()) if values.count() > 1 else None,
                "n": int(values.count()),
                **_seeds(verdict, method, problem),
            }
            for (method, problem), values in verdict.values.items()
        ],
        "seeds_needed": verdict.seeds_needed,
        "remarks": remarks(verdict),
    }


def pair_rows(verdict: MethodRanking) -> Iterator[dict[str, Any]]:
    for pair in verdict.pairs:
        names = ("improvement", "p", "p_uncorrected")
        numbers = {name: _or_null(getattr(pair, name)) for name in names}
        yield {"a": pair.a.key, "b": pair.b.key, **numbers, "verdict": pair.verdict}


def _or_null(number: float) -> float | None:
    return None if math.isnan(number) else number


def _seeds(verdict: MethodRanking, method: Named, problem: Named | None = None) -> dict[str, Any]:
    passing, judged = verdict.passing(method, problem)
    share = passing / judged if passing is not None and judged else None
    return {"n_runs": len(verdict.runs_of(method, problem)), "share_passing": share}


def _over(verdict: MethodRanking) -> str:
    if not verdict.across:
        return ""
    if len(verdict.across) == 1 and verdict.across[0] in verdict.runs.problem_parameters:
        return f" on {count(len(verdict.problems), 'problem')}"
    return f" in {count(len(verdict.problems), 'setting')}"


def _method_heading(verdict: MethodRanking) -> str:
    return ", ".join(map(verdict.runs.labels.title, verdict.by))


def _ranking(verdict: MethodRanking) -> ShownTable:
    means, criterion = list(verdict.ranking.values()), verdict.criterion
    rows = []
    for method, mean in verdict.ranking.items():
        rank = NO_VALUE if math.isnan(mean) else str(1 + means.index(mean))
        rows.append([rank, method.label, printed(mean, ".2f") or NO_VALUE])
        if criterion:
            rows[-1].append("{} of {}".format(*verdict.passing(method)))
    passing = (
        criterion
        and f"A seed passes {'under' if criterion.is_ratio else 'at'} {criterion.threshold}."
    )
    return ShownTable(
        header=[
            "Rank",
            _method_heading(verdict),
            "P(beats another)",
            *["Seeds that pass"] * bool(criterion),
        ],
        rows=rows,
        keys=2,
        caption=f"The methods by {verdict.runs.labels.name(verdict.goal.metric)}{_over(verdict)}.",
        remarks=[passing or "", *remarks(verdict)],
        math=verdict.runs.labels.math,
    )


def _pairs(verdict: MethodRanking) -> ShownTable:
    def row(pair: Pair) -> list[str]:
        signs = pd.Series(pair.by_problem.values(), dtype=float).round(12) - 1 / 2
        record = f"{(signs > 0).sum()} / {(signs == 0).sum()} / {(signs < 0).sum()}"
        p = f"{pair.p:.3f}" if pair.p >= SMALLEST_P else f"< {SMALLEST_P}"
        cells = [f"{pair.improvement:.2f}", p, pair.verdict, record]
        if pair.obstacle:
            cells = [NO_VALUE, NO_VALUE, "not comparable", NO_VALUE]
        return [pair.a.label, pair.b.label, *(cells if verdict.across else cells[:-1])]

    test = "an exact permutation test of whole seeds"
    if not all(test.is_exact for evidence in verdict.tests for test in evidence):
        test = f"a test that deals out whole seeds in {RANDOM_DEALS:,} random ways"
    within = f" within each {verdict.runs.labels.names(verdict.across)}" * bool(verdict.across)
    return ShownTable(
        header=[
            "A",
            "B",
            "P(A beats B)",
            "p",
            "A is",
            *["Won / tied / lost"] * bool(verdict.across),
        ],
        rows=list(map(row, verdict.pairs)),
        keys=2,
        caption=f"The probability that a run of A beats one of B{within}. p is from {test}, with "
        f"Holm's correction for {count(len(verdict.tests), 'pair')}. A verdict needs it below "
        f"{SIGNIFICANCE}, and {FEWEST_SEEDS} seeds of each method.",
        math=verdict.runs.labels.math,
    )


def _problems(verdict: MethodRanking) -> ShownTable:
    labels, sign = verdict.runs.labels, verdict.goal.sign or 1
    means = [values.mean() for values in verdict.values.values()]
    form = format_of_means(means, small_ones_matter=sign != 1)
    is_open = is_lower_bound(verdict.runs, verdict.goal.metric)
    # Problems may differ in their lengths too, which the metric's label then cannot name.
    overall = unlike_in(verdict.runs, verdict.rivals.values(), [])
    always_shown = [aspect for aspect in overall if aspect == LENGTHS]

    def row(problem: Named) -> Iterator[str | Cell]:
        runs = {method: verdict.runs_of(method, problem) for method in verdict.ranking}
        whole = [
            sign * float(printed(values.mean(), form))
            for values in runs.values()
            if values.notna().all() and not values.empty
        ]
        aspects = verdict.unlike_in(runs, problem)
        yield problem.label
        for method, values in runs.items():
            if values.empty:
                yield ""
                continue
            mean, n = printed(values.mean(), form), values.count()
            competes = n == len(values) and len(whole) > 1 and not aspects
            yield Cell(
                mean,
                printed(round(values.std(), 12), form),
                f"{n}" if n == len(values) else f"{n} of {len(values)}",
                is_best=competes and sign * float(mean) == max(whole),
                is_lower_bound=bool(is_open[values.dropna().index].any()),
                measured=describe(verdict.rivals[method, problem], aspects or always_shown),
            )
        if verdict.criterion:
            yield ", ".join("{}/{}".format(*verdict.passing(it, problem)) for it in verdict.ranking)

    heading = ", ".join(map(labels.title, verdict.across)) or "Runs"
    size, *others = {int(each.count()) for each in verdict.values.values()}
    runs = "n runs" if others else count(size, "run")
    methods = [each.label for each in verdict.ranking]
    rows = [list(row(problem)) for problem in verdict.problems]
    has_best = any(isinstance(cell, Cell) and cell.is_best for cell in chain(*rows))
    return ShownTable(
        header=[heading, *methods, *["Seeds that pass"] * bool(verdict.criterion)],
        rows=rows,
        caption=f"{labels.title(verdict.goal.metric)}: mean ± standard deviation of {runs}.",
        best=f"{verdict.goal.superlative} of each row" if has_best else "",
        remarks=[LOWER_BOUND_NOTE] if is_open.any() else [],
        math=labels.math,
    )
