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
    """Return each run's reach if that equals the run's longest tested length, and else NaN.

    If the metric is not a reach, every run gets NaN.
    """
    lengths = lengths_of_reach(runs, metric)
    if not lengths:
        return pd.Series(math.nan, runs.table.index)
    longest = pd.Series({run: scored[-1] for run, scored in lengths.items()}, dtype=float)
    reaches = runs.table[metric].astype(float)
    return reaches.where(reaches == longest.reindex(runs.table.index))


class LowerBounds:
    """Decides, for groups of runs, which statistics of their reaches are only lower bounds."""

    def __init__(self, capped: Iterable[float], groups: Iterable[Hashable]) -> None:
        """Take each run's value from `capped_reaches`, and the group that each run belongs to."""
        self._least: dict[Hashable, float] = {}
        for reach, group in zip(capped, groups, strict=True):
            if not math.isnan(reach):
                self._least[group] = min(reach, self._least.get(group, reach))

    def marks_mean(self, group: Hashable) -> bool:
        """Return whether the group's mean is a lower bound: true if any of its reaches is one."""
        return group in self._least

    def marks_quantile(self, group: Hashable, reach: float) -> bool:
        """Return whether the group's minimum, median or maximum reach is only a lower bound.

        A longer test could raise any value that is at or above a capped reach.
        """
        return group in self._least and reach >= self._least[group]
