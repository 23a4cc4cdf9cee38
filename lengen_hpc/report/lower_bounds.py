"""Which numbers get the mark ≥, because the true reach may be longer than the measured one.

A run's reach is the longest length up to which it passes. If the run passes at the longest length
that was tested, its reach is capped: the number is only a lower bound.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable

import pandas as pd

from lengen_hpc.report.measurements import lengths_of_reach
from lengen_hpc.report.runs import Runs


def capped_reaches(runs: Runs, metric: str) -> pd.Series[float]:
    """Return the reach of each run that passes at every tested length, and NaN for other runs.

    The reach is the longest length up to which a run passes, so these reaches are only lower
    bounds. If `metric` is not a reach, every run gets NaN.
    """
    lengths = lengths_of_reach(runs, metric)
    if not lengths:
        return pd.Series(math.nan, runs.table.index)
    longest = pd.Series({run: scored[-1] for run, scored in lengths.items()}, dtype=float)
    reaches = runs.table[metric].astype(float)
    return reaches.where(reaches == longest.reindex(runs.table.index))


class LowerBounds:
    """Decides which means, medians and extremes of the reach get the mark ≥, by group of runs.

    The reach is the longest length up to which a run passes. It is only a lower bound if the run
    passes at every tested length.
    """

    def __init__(self, capped: Iterable[float], groups: Iterable[Hashable]) -> None:
        """Take two items for each run: the result of `capped_reaches`, and the run's group."""
        self._least: dict[Hashable, float] = {}
        for reach, group in zip(capped, groups, strict=True):
            if not math.isnan(reach):
                self._least[group] = min(reach, self._least.get(group, reach))

    def marks_mean(self, group: Hashable) -> bool:
        """Return whether a group's mean gets the mark ≥, since a run passed at every length."""
        return group in self._least

    def marks_quantile(self, group: Hashable, reach: float) -> bool:
        """Return whether `reach`, a group's minimum, median or maximum, gets the mark ≥.

        A run that passes at every tested length might also pass at longer ones. Its reach (the
        longest passing length) could then grow, and so could each statistic that is at least as
        large.
        """
        return group in self._least and reach >= self._least[group]
