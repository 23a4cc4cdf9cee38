"""A verdict as plain data, for `compare --json` and for the CSV file beside its figure."""

import math
from collections.abc import Iterator
from typing import Any

from lengen_hpc.report.verdicts.pairs import Named
from lengen_hpc.report.verdicts.ranking import MethodRanking
from lengen_hpc.report.verdicts.sentences import headline, remarks


def as_data(verdict: MethodRanking) -> dict[str, Any]:
    """Return the dict that `compare --json` prints."""
    return {
        "metric": verdict.goal.metric,
        "by": verdict.by,
        "across": verdict.across,
        "summary": headline(verdict),
        "ranking": [
            {
                "method": method.key,
                "label": method.label,
                "improvement": _or_null(improvement),
                **_run_counts(verdict, method),
            }
            for method, improvement in verdict.ranking.items()
        ],
        "pairs": [
            {
                **row,
                "by_problem": {problem.key: share for problem, share in pair.by_problem.items()},
                "obstacle": pair.obstacle.reason if pair.obstacle else None,
            }
            for pair, row in zip(verdict.pairs, pair_rows(verdict), strict=True)
        ],
        "problems": [
            {
                "problem": problem.key,
                "method": method.key,
                "mean": float(mean) if n else None,
                "std": float(std) if n > 1 else None,
                "n": int(n),
                **_run_counts(verdict, method, problem),
            }
            for (method, problem), (mean, std, n, _) in verdict.means.items()
        ],
        "seeds_needed": verdict.seeds_needed,
        "remarks": remarks(verdict),
    }


def pair_rows(verdict: MethodRanking) -> Iterator[dict[str, Any]]:
    """Yield a dict for each pair of methods, with its p-values and its verdict."""
    for pair in verdict.pairs:
        yield {
            "a": pair.a.key,
            "b": pair.b.key,
            "improvement": _or_null(pair.improvement),
            "p": _or_null(pair.p),
            "p_uncorrected": _or_null(pair.p_uncorrected),
            "verdict": pair.verdict,
        }


def _or_null(number: float) -> float | None:
    return None if math.isnan(number) else number


def _run_counts(
    verdict: MethodRanking, method: Named, problem: Named | None = None
) -> dict[str, Any]:
    passing, judged = verdict.passing(method, problem)
    share = passing / judged if passing is not None and judged else None
    return {"n_runs": len(verdict.runs_of(method, problem)), "share_passing": share}
