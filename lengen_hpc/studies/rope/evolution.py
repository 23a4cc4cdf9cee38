"""LongRoPE's evolutionary search (Ding et al., arXiv 2402.13753), within a budget.

A candidate is one factor for each frequency. Factors never descend, and lie in [1, highest].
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
    """Return each candidate's loss, in the order tried: the starts, then children of the best."""
    rng, losses = random.Random(seed), dict[Factors, float]()
    for draw in range(budget * MAX_DRAWS_PER_CANDIDATE):
        if len(losses) == budget:
            break
        parents = sorted(losses, key=losses.__getitem__)[:PARENTS]
        raw = starts[draw] if draw < len(starts) else _child(parents, rng)
        factors = tuple(sorted(round(min(max(each, 1), highest), DECIMALS) for each in raw))
        if factors not in losses:
            loss = loss_of(factors)
            losses[factors] = math.inf if math.isnan(loss) else loss
    return losses


def _child(parents: Sequence[Factors], rng: random.Random) -> Iterable[float]:
    """Cross or mutate parents. They come best first, each half as likely as the one before."""
    first, second = rng.choices(parents, [0.5**rank for rank in range(len(parents))], k=2)
    if rng.random() < CROSSOVER_SHARE:
        return [rng.choice(pair) for pair in zip(first, second, strict=True)]
    return [
        each * rng.lognormvariate(0, MUTATION_STD) if rng.random() < MUTATED_SHARE else each
        for each in first
    ]
