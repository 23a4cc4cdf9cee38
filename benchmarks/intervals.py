"""Simulate sweeps, and count how often the report's intervals contain the true value.

    python benchmarks/intervals.py [--cells N] [--curves N]

The first rows are for the intervals of a cell's mean score and of its share of passing seeds, under
three distributions of the seeds' scores. The last row is for the smallest passing training length
K, on random logistic curves with normal scores. There, "right if sure" is the share of right
answers among those to which the report gives a confidence of 0.95 or more.
"""

import argparse
import random
from collections.abc import Callable
from statistics import fmean

import numpy as np
from harness.curves import rising, true_smallest_k

from lengen_hpc.report.statistics import Floats, mean_interval, share_interval
from lengen_hpc.report.tables.thresholds import Criterion, shortest_passing
from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD

SEEDS = (3, 5, 10)

Draw = Callable[[np.random.Generator, tuple[int, int]], Floats]
DRAWS: dict[str, Draw] = {
    "normal, 0.93 ± 0.02": lambda rng, shape: rng.normal(0.93, 0.02, shape),
    "piled up near 1, with a mean of 0.96": lambda rng, shape: rng.beta(12, 0.5, shape),
    "0.98, but one seed in five gets 0.3": lambda rng, shape: (
        rng.normal(0.98, 0.005, shape) - 0.68 * (rng.random(shape) < 0.2)
    ),
}


def cell_coverage(draw: Draw, seeds: int, cells: int) -> str:
    """Return how often the intervals of the mean and of the pass rate contain the true value."""
    scores = draw(np.random.default_rng(0), (cells, seeds))
    passes = scores >= DEFAULT_THRESHOLD
    # The average over all cells stands in for the true value.
    low, high = mean_interval(scores.mean(axis=1), scores.std(axis=1), seeds)
    of_mean = np.mean((low <= scores.mean()) & (scores.mean() <= high))
    low, high = share_interval(passes.sum(axis=1), seeds)
    of_share = np.mean((low <= passes.mean()) & (passes.mean() <= high))
    return f"mean {of_mean:.1%}, share {of_share:.1%}"


def min_k_coverage(seeds: int, curves: int) -> str:
    """Return how often the reported range of the smallest passing K contains the true K."""
    rng, covered, right_if_sure = random.Random(0), [], []
    for _ in range(curves):
        curve = rising(rng)
        truth = true_smallest_k(curve) or np.inf
        scores = {k: [min(rng.gauss(*curve[k]), 1) for _ in range(seeds)] for k in curve}
        estimate = shortest_passing(scores, Criterion("exact match", DEFAULT_THRESHOLD))
        covered.append(estimate.low <= truth <= estimate.high)
        if estimate.confidence and estimate.confidence >= 0.95:
            right_if_sure.append(estimate.length == truth)
    return f"range {fmean(covered):.1%}, right if sure {fmean(right_if_sure):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=20_000)
    parser.add_argument("--curves", type=int, default=1000)
    arguments = parser.parse_args()
    print(f"| | {' | '.join(f'{seeds} seeds' for seeds in SEEDS)} |")
    for name, draw in DRAWS.items():
        coverages = [cell_coverage(draw, seeds, arguments.cells) for seeds in SEEDS]
        print(f"| {name} | {' | '.join(coverages)} |")
    coverages = [min_k_coverage(seeds, arguments.curves) for seeds in SEEDS]
    print(f"| smallest K | {' | '.join(coverages)} |")


if __name__ == "__main__":
    main()
