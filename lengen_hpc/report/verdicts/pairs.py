"""The outcome of comparing two methods: better, worse, unclear, or not comparable."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

from lengen_hpc.report.verdicts.improvement import SIGNIFICANCE, Evidence

Decision = Literal["better", "worse", "unclear"]


class Named(NamedTuple):
    """The names of a method or a problem: a `key` for JSON and CSV, and a `label` for people."""

    key: str
    """The parameters' values as a spec writes them, with commas between several."""
    label: str


class Obstacle(NamedTuple):
    """Why two methods cannot be compared, however many seeds they have."""

    kind: Literal["no value", "measured differently", "unequal candidates"]
    reason: str
    """A clause that can follow "There is no verdict, since"."""
    aspects: Sequence[str] = ()
    """The test settings in which the two methods' runs differ, if that is the obstacle."""


class Pair(NamedTuple):
    """The comparison of method `a` with method `b`."""

    a: Named
    b: Named
    evidence: Evidence | None
    """None if the two cannot be compared."""
    obstacle: Obstacle | None = None
    p: float = math.nan
    """The p-value after Holm's correction."""

    @property
    def improvement(self) -> float:
        """The probability that a run of `a` beats a run of `b`, averaged over the problems."""
        return self.evidence.left_out.improvement if self.evidence else math.nan

    @property
    def by_problem(self) -> dict[Named, float]:
        """For each problem, the probability that a run of `a` beats a run of `b`."""
        return cast(dict[Named, float], self.evidence.left_out.by_problem if self.evidence else {})

    @property
    def p_uncorrected(self) -> float:
        return max(self.evidence.p_values) if self.evidence else math.nan

    @property
    def verdict(self) -> Decision:
        """Whether `a` is significantly better than `b`, significantly worse, or neither."""
        if not (self.evidence and self.evidence.has_enough_seeds and self.p < SIGNIFICANCE):
            return "unclear"
        return "better" if self.improvement > 1 / 2 else "worse"
