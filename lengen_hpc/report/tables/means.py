"""Laying out means in rows and columns, with the best ones marked.

Both `lengen table` and the last table of `lengen compare --by` use this module.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from lengen_hpc.report.statistics import Moments
from lengen_hpc.report.tables.decimals import printed
from lengen_hpc.report.tables.rendering import Cell

ROUNDING_ERROR = 1e-12


class Mean(NamedTuple):
    """One mean over seeds, with its row and column in a table, and its formatting."""

    row: int
    column: int
    moments: Moments
    form: str
    """The format of the mean and the standard deviation, such as `.3f`."""
    sign: int | None
    """1 if higher is better, -1 if lower is better, and None if that is not known."""
    contest: Hashable | None
    """The means with the same value here compete to be the best. None does not compete."""
    is_lower_bound: bool
    measured: str
    """How the runs were measured, such as `at 5 to 24`. Empty if the cell need not say."""


def are_best(means: Sequence[Mean]) -> list[bool]:
    """Return for each mean whether it is the best among the means with the same `contest`.

    The means are rounded as printed before they are compared. A mean is never the best if it has no
    competitor, or if one of its runs has no value.
    """
    sizes = Counter(mean.contest for mean in means)
    scores = [_score(mean) if sizes[mean.contest] > 1 else None for mean in means]
    best: dict[Hashable, float] = {}
    for mean, score in zip(means, scores, strict=True):
        if score is not None:
            best[mean.contest] = max(score, best.get(mean.contest, score))
    return [
        score is not None and score == best[mean.contest]
        for mean, score in zip(means, scores, strict=True)
    ]


def pivot(means: Sequence[Mean], rows: int, columns: int) -> list[list[str | Cell]]:
    """Return the rows of printed cells. A place that has no mean gets an empty text."""
    table: list[list[str | Cell]] = [["" for _ in range(columns)] for _ in range(rows)]
    for mean, is_best in zip(means, are_best(means), strict=True):
        value, std, n, n_runs = mean.moments
        if std < abs(value) * ROUNDING_ERROR:
            std = 0.0
        table[mean.row][mean.column] = Cell(
            mean=printed(value, mean.form),
            std=printed(std, mean.form),
            n=int(n),
            n_runs=int(n_runs),
            is_best=is_best,
            is_lower_bound=mean.is_lower_bound,
            measured=mean.measured,
        )
    return table


def _score(mean: Mean) -> float | None:
    """Return the rounded mean, negated if lower is better, or None if the mean is not ranked."""
    value, _, n, n_runs = mean.moments
    if mean.contest is None or mean.sign is None or n < n_runs or math.isnan(value):
        return None
    return mean.sign * float(printed(value, mean.form))
