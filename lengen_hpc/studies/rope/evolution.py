"""LongRoPE's evolutionary search for RoPE scaling factors (Ding et al., arXiv 2402.13753).

A candidate is a tuple with one factor for each rotary frequency. The factors are sorted in
ascending order, and lie between 1 and an upper limit, `highest`.
"""

import math
import random
from collections.abc import Callable, Iterable, Sequence

Factors = tuple[float, ...]

PARENTS = 4
CROSSOVER_SHARE = 0.3
MUTATED_SHARE = 0.3
MUTATION_STD = 0.4
DECIMALS = 3
# Where few candidates exist, the search ends rather than wait for a new one.
MAX_DRAWS_PER_CANDIDATE = 100


def search(
    loss_of: Callable[[Factors], float],
    starts: Sequence[Sequence[float]],
    *,
    highest: float,
    budget: int,
    seed: int,
) -> dict[Factors, float]:
    """Try up to `budget` candidates, and return each candidate's loss, in the order tried.

    The `starts` are tried first. Each later candidate is bred from the best candidates so far.
    """
    rng = random.Random(seed)
    losses: dict[Factors, float] = {}
    for draw in range(budget * MAX_DRAWS_PER_CANDIDATE):
        if len(losses) == budget:
            break
        parents = sorted(losses, key=losses.__getitem__)[:PARENTS]
        raw = starts[draw] if draw < len(starts) else _child(parents, rng)
        factors = tuple(sorted(round(min(max(factor, 1), highest), DECIMALS) for factor in raw))
        if factors not in losses:
            loss = loss_of(factors)
            losses[factors] = math.inf if math.isnan(loss) else loss
    return losses


def _child(parents: Sequence[Factors], rng: random.Random) -> Iterable[float]:
    """Breed a candidate, by crossing two parents or by mutating one.

    `parents` is sorted best first. Each parent is half as likely to be chosen as the one before.
    """
    first, second = rng.choices(parents, [0.5**rank for rank in range(len(parents))], k=2)
    if rng.random() < CROSSOVER_SHARE:
        return [rng.choice(pair) for pair in zip(first, second, strict=True)]
    return [
        factor * rng.lognormvariate(0, MUTATION_STD) if rng.random() < MUTATED_SHARE else factor
        for factor in first
    ]
