"""How often the report's intervals hold the truth, in simulated sweeps.

    python benchmarks/intervals.py

A cell's seeds are drawn in three ways. A smallest K is sought on seeded logistic curves, whose
seeds are normal; "sure" counts the answers that were given a confidence of 0.95 or more.
"""

import random
from collections.abc import Callable
from statistics import fmean

import numpy as np
from search import rising

from lengen_hpc.policies.bisection import smallest_passing
from lengen_hpc.report.statistics import Floats, mean_interval, share_interval
from lengen_hpc.report.tables.thresholds import Criterion, shortest_passing
from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD

SEEDS = (3, 5, 10)
CELLS = 20_000
CURVES = 1000

Draw = Callable[[np.random.Generator, tuple[int, int]], Floats]
DRAWS: dict[str, Draw] = {
    "normal, 0.93 ± 0.02": lambda rng, shape: rng.normal(0.93, 0.02, shape),
    "piled up near 1, with a mean of 0.96": lambda rng, shape: rng.beta(12, 0.5, shape),
    "0.98, but one seed in five gets 0.3": lambda rng, shape: (
        rng.normal(0.98, 0.005, shape) - 0.68 * (rng.random(shape) < 0.2)
    ),
}


def cell_coverage(draw: Draw, seeds: int) -> str:
    scores = draw(np.random.default_rng(0), (CELLS, seeds))
    passes = scores >= DEFAULT_THRESHOLD
    # So many cells together give the true values closely enough.
    low, high = mean_interval(scores.mean(axis=1), scores.std(axis=1), seeds)
    of_mean = np.mean((low <= scores.mean()) & (scores.mean() <= high))
    low, high = share_interval(passes.sum(axis=1), seeds)
    of_share = np.mean((low <= passes.mean()) & (passes.mean() <= high))
    return f"mean {of_mean:.1%}, share {of_share:.1%}"


def min_k_coverage(seeds: int) -> str:
    rng, covered, right_if_sure = random.Random(0), [], []
    for _ in range(CURVES):
        curve = rising(rng)
        truth = smallest_passing({k: [mean] for k, (mean, _) in curve.items()}, DEFAULT_THRESHOLD)
        scores = {k: [min(rng.gauss(*curve[k]), 1) for _ in range(seeds)] for k in curve}
        found = shortest_passing(scores, Criterion("exact match", DEFAULT_THRESHOLD))
        covered.append(found.low <= (truth or np.inf) <= found.high)
        if found.confidence and found.confidence >= 0.95:
            right_if_sure.append(found.length == (truth or np.inf))
    return f"range {fmean(covered):.1%}, right if sure {fmean(right_if_sure):.1%}"


def main() -> None:
    print(f"| | {' | '.join(f'{seeds} seeds' for seeds in SEEDS)} |")
    for name, draw in DRAWS.items():
        print(f"| {name} | {' | '.join(cell_coverage(draw, seeds) for seeds in SEEDS)} |")
    print(f"| smallest K | {' | '.join(map(min_k_coverage, SEEDS))} |")


if __name__ == "__main__":
    main()
