"""A verdict in words, as three tables, and as plain data."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from lengen_hpc.formatting import count, decimal, listed
from lengen_hpc.report.tables.cross_table import digits_for
from lengen_hpc.report.tables.rendering import Cell, ShownTable
from lengen_hpc.report.verdicts.improvement import SIGNIFICANCE
from lengen_hpc.report.verdicts.verdict import MethodRanking, Named, Pair

SMALLEST_P = 0.001
UNCLEAR = "not clearly different from"


def headline(verdict: MethodRanking) -> str:
    """Say in one sentence how the best method, or else the baseline, stands against the others."""
    scope = f"By {verdict.runs.labels.name(verdict.goal.metric)}{_over(verdict)}"
    first = next(iter(verdict.ranking))
    if needed := verdict.seeds_needed:
        return f"{scope}, no verdict is possible with so few seeds: it takes at least {needed}."
    subject, others = verdict.baseline or first, dict[str, list[str]]()
    for pair in (each for each in verdict.pairs if subject in (each.a, each.b)):
        is_first = pair.a == subject
        way = "better than" if (pair.verdict == "better") == is_first else "worse than"
        way = UNCLEAR if pair.verdict == "unclear" else way
        others.setdefault(way, []).append(_in_sentence(pair.b if is_first else pair.a))
    if list(others) == [UNCLEAR] and not verdict.baseline:
        best, second, *_ = verdict.ranking.values()
        place = "shares the first rank, and" if math.isclose(best, second) else "ranks first, but"
        return f"{scope}, {_in_sentence(first)} {place} is not clearly better than any other."
    clauses = (f"{way} {listed(others[way])}" for way in sorted(others, key=UNCLEAR.__eq__))
    return f"{scope}, {_in_sentence(subject)} is {', and '.join(clauses)}."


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
            {"method": it.key, "label": it.label, "improvement": mean, **_seeds(verdict, it)}
            for it, mean in verdict.ranking.items()
        ],
        "pairs": [
            row | {"by_problem": {name.key: it for name, it in pair.by_problem.items()}}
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
        "remarks": verdict.remarks,
    }


def pair_rows(verdict: MethodRanking) -> Iterator[dict[str, Any]]:
    for pair in verdict.pairs:
        numbers = {name: getattr(pair, name) for name in ("improvement", "p", "p_uncorrected")}
        yield {"a": pair.a.key, "b": pair.b.key, **numbers, "verdict": pair.verdict}


def _seeds(verdict: MethodRanking, method: Named, problem: Named | None = None) -> dict[str, Any]:
    passing, runs = verdict.passing(method, problem)
    return {"n_runs": runs, "share_passing": None if passing is None else passing / runs}


def _over(verdict: MethodRanking) -> str:
    if not verdict.across:
        return ""
    if list(verdict.across) == ["problem"]:
        return f" on {count(len(verdict.problems), 'problem')}"
    return f" in {count(len(verdict.problems), 'setting')}"


def _method_heading(verdict: MethodRanking) -> str:
    return ", ".join(map(verdict.runs.labels.title, verdict.by))


def _ranking(verdict: MethodRanking) -> ShownTable:
    means, criterion = [round(mean, 12) for mean in verdict.ranking.values()], verdict.criterion
    rows = [
        [str(1 + means.index(mean)), method.label, f"{mean:.2f}"]
        + ["{} of {}".format(*verdict.passing(method))] * bool(criterion)
        for method, mean in zip(verdict.ranking, means, strict=True)
    ]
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
        remarks=[passing or "", *verdict.remarks],
        math=verdict.runs.labels.math,
    )


def _pairs(verdict: MethodRanking) -> ShownTable:
    def row(pair: Pair) -> list[str]:
        signs = pd.Series(pair.by_problem.values()).round(12) - 1 / 2
        record = f"{(signs > 0).sum()} / {(signs == 0).sum()} / {(signs < 0).sum()}"
        p = f"{pair.p:.3f}" if pair.p >= SMALLEST_P else f"< {SMALLEST_P}"
        cells = [pair.a.label, pair.b.label, f"{pair.improvement:.2f}", p, pair.verdict]
        return cells + [record] * bool(verdict.across)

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
        caption=f"The probability that a run of A beats one of B{within}. p is from an exact "
        f"permutation test, with Holm's correction for {count(len(verdict.pairs), 'pair')}, and a "
        f"verdict needs it below {SIGNIFICANCE}.",
        math=verdict.runs.labels.math,
    )


def _problems(verdict: MethodRanking) -> ShownTable:
    labels, sign = verdict.runs.labels, verdict.goal.sign or 1
    digits = digits_for(pd.Series([it.mean() for it in verdict.values.values()]).abs().max())

    def printed(number: float) -> str:
        return "" if pd.isna(number) else decimal(number, digits)

    def row(problem: Named) -> Iterator[str | Cell]:
        runs = [verdict.values.get((method, problem)) for method in verdict.ranking]
        whole = [
            sign * float(printed(it.mean())) for it in runs if it is not None and it.notna().all()
        ]
        yield problem.label
        for values in runs:
            if values is None:
                yield ""
                continue
            mean, n = printed(values.mean()), values.count()
            is_best = n == len(values) and len(whole) > 1 and sign * float(mean) == max(whole)
            size = f"{n}" if n == len(values) else f"{n} of {len(values)}"
            yield Cell(mean, printed(round(values.std(), 12)), size, is_best)
        if verdict.criterion:
            yield ", ".join("{}/{}".format(*verdict.passing(it, problem)) for it in verdict.ranking)

    heading = ", ".join(map(labels.title, verdict.across)) or "Runs"
    size, *others = {int(each.count()) for each in verdict.values.values()}
    runs = "n runs" if others else count(size, "run")
    methods = [each.label for each in verdict.ranking]
    return ShownTable(
        header=[heading, *methods, *["Seeds that pass"] * bool(verdict.criterion)],
        rows=[list(row(problem)) for problem in verdict.problems],
        caption=f"{labels.title(verdict.goal.metric)}: mean ± standard deviation of {runs}.",
        best=f"{verdict.goal.superlative} of each row",
        math=labels.math,
    )
