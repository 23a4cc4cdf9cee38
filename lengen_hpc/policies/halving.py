"""Successive halving (Jamieson and Talwalkar, arXiv 1502.07943), as a pure function of the scores.

It is replayed from its start, so the order in which runs finish changes nothing.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

Scores = Sequence[float | None]
"""A candidate's score with each seed, of which less is better. None is a run that has none."""


class Rung(NamedTuple):
    """One round of the halving."""

    budget: float
    candidates: list[int]
    """Those that run at this budget; the best first, once all have finished."""
    is_complete: bool


def halve(offered: Mapping[float, Mapping[int, Scores | None]], factor: int) -> list[Rung]:
    """Return the rounds so far, of which only the last may be incomplete.

    `offered` has each budget's candidates, with None for one whose runs have not all finished.
    """
    rounds: list[Rung] = []
    dropped: set[int] = set()
    reserve: list[int] = []  # The dropped candidates that have not diverged, the best first.
    for budget, scores in sorted(offered.items()):
        if not (candidates := [each for each in scores if each not in dropped]):
            continue
        candidates = _with_stand_ins(candidates, scores, reserve)
        finished = {each: own for each in candidates if (own := scores[each]) is not None}
        if len(finished) < len(candidates):
            return [*rounds, Rung(budget, candidates, is_complete=False)]
        ranked = sorted(candidates, key=lambda each: _rank(finished[each]))
        rounds.append(Rung(budget, ranked, is_complete=True))
        losers = ranked[math.ceil(len(ranked) / factor) :]
        dropped = dropped.difference(candidates).union(losers)
        sound = [loser for loser in losers if None not in finished[loser]]
        reserve = [*sound, *(loser for loser in reserve if loser not in candidates)]
    return rounds


def _with_stand_ins(
    candidates: list[int], scores: Mapping[int, Scores | None], reserve: Sequence[int]
) -> list[int]:
    """Add the next best candidate, for as long as all those so far have diverged."""
    running = list(candidates)
    for stand_in in (candidate for candidate in reserve if candidate in scores):
        if not all(None in (scores[candidate] or ()) for candidate in running):
            break
        running.append(stand_in)
    return running


def _rank(scores: Scores) -> tuple[float, float]:
    """A mean without its diverged runs would look too good, so their share comes first."""
    given = [score for score in scores if score is not None]
    return 1 - len(given) / len(scores), fmean(given) if given else 0
