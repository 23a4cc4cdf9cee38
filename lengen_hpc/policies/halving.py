"""Successive halving (Jamieson and Talwalkar, arXiv 1502.07943), as a pure function of the scores.

All candidates run at the smallest budget, and the best go on to the next larger one. The rounds are
replayed from the start, so the order in which runs finish changes nothing.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

Scores = Sequence[float | None]
"""A candidate's score with each seed. Lower is better, and None stands for a diverged run."""


class Rung(NamedTuple):
    """One round of successive halving: a budget, and the candidates that run at it."""

    budget: float
    candidates: list[int]
    """The candidates that run at this budget. Once the round is complete, the best is first."""
    is_complete: bool


def halve(offered: Mapping[float, Mapping[int, Scores | None]], factor: int) -> list[Rung]:
    """Replay successive halving, and return the rounds so far. Only the last may be incomplete.

    `offered[budget][candidate]` has the candidate's score for each seed, or is None until all those
    runs have finished. Each round keeps the best `1 / factor` of its candidates.
    """
    rounds: list[Rung] = []
    dropped: set[int] = set()
    reserve: list[int] = []  # The dropped candidates that have not diverged, the best first.
    for budget, scores in sorted(offered.items()):
        candidates = [candidate for candidate in scores if candidate not in dropped]
        if not candidates:
            continue
        candidates = _with_stand_ins(candidates, scores, reserve)
        ranks = {}
        for candidate in candidates:
            by_seed = scores[candidate]
            if by_seed is None:
                return [*rounds, Rung(budget, candidates, is_complete=False)]
            ranks[candidate] = _rank(by_seed)
        ranked = sorted(candidates, key=ranks.__getitem__)
        rounds.append(Rung(budget, ranked, is_complete=True))
        losers = ranked[math.ceil(len(ranked) / factor) :]
        dropped = dropped.difference(candidates).union(losers)
        usable = [loser for loser in losers if not _has_diverged(scores[loser])]
        reserve = [*usable, *(loser for loser in reserve if loser not in candidates)]
    return rounds


def _with_stand_ins(
    candidates: list[int], scores: Mapping[int, Scores | None], reserve: Sequence[int]
) -> list[int]:
    """Return the candidates, with replacements added if all of them have diverged.

    The replacements come from `reserve`, the candidates that earlier rounds dropped. They are added
    one at a time, up to the first that has not diverged.
    """
    running = list(candidates)
    for stand_in in (candidate for candidate in reserve if candidate in scores):
        if not all(_has_diverged(scores[candidate]) for candidate in running):
            break
        running.append(stand_in)
    return running


def _has_diverged(scores: Scores | None) -> bool:
    return scores is not None and None in scores


def _rank(scores: Scores) -> tuple[float, float]:
    """Return a candidate's sort key: its share of diverged runs, and then its mean score.

    The share comes first because a mean without the diverged runs would look too good.
    """
    numbers = [score for score in scores if score is not None]
    return 1 - len(numbers) / len(scores), fmean(numbers) if numbers else 0
