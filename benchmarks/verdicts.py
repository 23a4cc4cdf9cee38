"""How often `lengen compare` gives a verdict, in simulated sweeps whose seeds pass or fail.

    python benchmarks/verdicts.py [--sweeps N] [--problems N]

Each problem has a pass rate of its own, from 0.1 to 0.6. In the first table all methods share it,
so any verdict is false. In the second, one method's is 0.3 higher, and a sweep counts if that
method is called better than at least one other, or than all of them.
"""

import argparse
from functools import cache
from itertools import combinations

import numpy as np

from lengen_hpc.report.verdicts.improvement import SIGNIFICANCE, holm, mean_improvement, p_value

SEEDS, METHODS, ADVANTAGE = (3, 5, 10), (2, 3, 4, 5, 6), 0.3


@cache
def scores(passing: int, seeds: int) -> np.ndarray:
    return (np.arange(seeds) < passing).astype(float)


def wins(passing: np.ndarray, seeds: int) -> list[tuple[int, int]]:
    """Return each verdict as its winner and loser, given each method's passes on each problem."""
    pairs = list(combinations(range(len(passing)), 2))
    runs = [[scores(n, seeds) for n in row] for row in passing.tolist()]
    problems = [list(zip(runs[a], runs[b], strict=True)) for a, b in pairs]
    return [
        pair if mean_improvement(each) > 1 / 2 else pair[::-1]
        for pair, each, p in zip(pairs, problems, holm(list(map(p_value, problems))), strict=True)
        if p < SIGNIFICANCE
    ]


def cell(seeds: int, methods: int, advantage: float, sweeps: int, problems: int) -> str:
    rng, found = np.random.default_rng([seeds, methods]), []
    for _ in range(sweeps):
        rates = np.tile(rng.uniform(0.1, 0.6, problems), (methods, 1))
        rates[0] += advantage
        found.append(wins(rng.binomial(seeds, rates), seeds))
    if not advantage:
        return f"{100 * np.mean(list(map(bool, found))):.1f} %"
    beaten = np.array([sum(winner == 0 for winner, _ in each) for each in found])
    return f"{100 * (beaten > 0).mean():.0f} / {100 * (beaten == methods - 1).mean():.0f} %"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=2000)
    parser.add_argument("--problems", type=int, default=4)
    arguments = parser.parse_args()
    for title, advantage in (("false verdicts", 0), ("power", ADVANTAGE)):
        print(f"\n| {title} | {' | '.join(f'{n} methods' for n in METHODS)} |")
        print("|---" * (1 + len(METHODS)) + "|")
        for seeds in SEEDS:
            cells = (
                cell(seeds, n, advantage, arguments.sweeps, arguments.problems) for n in METHODS
            )
            print(f"| {seeds} seeds | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
