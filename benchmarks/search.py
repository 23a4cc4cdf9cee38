"""Replay the search on drawn runs, beside a full grid of three seeds drawn the same way.

    python benchmarks/search.py [SUMMARY.CSV]

A run is drawn from a normal distribution with its cell's mean and std, and cut to [0, 1]. The
cells are those of a sorting `summary.csv`, such as the published one, and of made-up curves. An
answer is right if it is the smallest K whose true mean reaches 0.95.
"""

import argparse
import csv
import math
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean

from lengen_hpc.policies.bisection import falls, search, smallest_passing
from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD

LENGTHS = range(4, 17, 2)
CONFIGURATIONS = 24
GRID_SEEDS = 3
SEARCH_SEEDS = (3, 6)

Curve = dict[float, tuple[float, float]]
"""A mean and a std for each K."""


def read_curves(path: Path) -> list[Curve]:
    curves: dict[tuple[str, ...], Curve] = {}
    with path.open() as file:
        for row in csv.DictReader(file):
            length, _ = int(row.pop("train_max_k")), row.pop("n_runs")
            cell = float(row.pop("mean_gen_em")), float(row.pop("std_gen_em"))
            curves.setdefault(tuple(row.values()), {})[length] = cell
    return list(curves.values())


def rising(rng: random.Random, width: float = 1, noise: float = 0.15, top: float = 1) -> Curve:
    """A logistic curve, which may turn before, within or beyond the lengths."""
    middle, width = rng.uniform(0, 16), width * rng.uniform(0.5, 1.5)
    means = {k: top / (1 + math.exp((middle - k) / width)) for k in LENGTHS}
    return {k: (mean, noise * math.sqrt(mean * (1 - mean))) for k, mean in means.items()}


def peaked(rng: random.Random, last: float) -> Curve:
    """It rises early, and then falls to about `last`."""
    peak, end = rng.uniform(6, 12), last * rng.uniform(0.8, 1.2)
    fall = {k: (1 - end) * (max(0, k - peak) / (16 - peak)) ** 2 for k in LENGTHS}
    means = {k: (1 - fall[k]) / (1 + math.exp(peak - 5 - k)) for k in LENGTHS}
    return {k: (mean, 0.15 * math.sqrt(mean * (1 - mean))) for k, mean in means.items()}


MADE_UP: dict[str, Callable[[random.Random], Curve]] = {
    "steep": rising,
    "shallow": lambda rng: rising(rng, width=3),
    "noisy": lambda rng: rising(rng, noise=0.4),
    "levelling off near 0.95": lambda rng: rising(rng, top=rng.uniform(0.9, 1)),
    "falling again, to 0.7": lambda rng: peaked(rng, 0.7),
    "falling again, to 0.2": lambda rng: peaked(rng, 0.2),
}


def replay(curve: Curve, rng: random.Random) -> Iterator[float]:
    """Whether the grid is right; then of each search: right, runs, rounds, and flagged."""
    truth = smallest_passing({k: [mean] for k, (mean, _) in curve.items()}, DEFAULT_THRESHOLD)
    runs = {
        k: [min(max(rng.gauss(*cell), 0), 1) for _ in range(max(SEARCH_SEEDS))]
        for k, cell in curve.items()
    }
    yield smallest_passing({k: runs[k][:GRID_SEEDS] for k in runs}, DEFAULT_THRESHOLD) == truth
    for seeds in SEARCH_SEEDS:
        found = search({k: runs[k][:seeds] for k in runs}, DEFAULT_THRESHOLD)
        yield smallest_passing(found.scores, DEFAULT_THRESHOLD) == truth
        yield sum(map(len, found.scores.values()))
        yield found.rounds
        yield any(falls(found.scores))


def row(name: str, sweeps: list[list[Curve]], rng: random.Random) -> str:
    outcomes = [[list(replay(curve, rng)) for curve in curves] for curves in sweeps]
    means = [fmean(column) for column in zip(*(o for each in outcomes for o in each), strict=True)]
    size = fmean(map(len, sweeps))
    cells = [name, f"{means[0]:.1%}"]
    for index in range(1, len(means), 4):
        rounds = fmean(max(outcome[index + 2] for outcome in each) for each in outcomes)
        right, runs, _, flagged = means[index : index + 4]
        cells.append(
            f"{right:.1%}, {runs * size:.1f} runs, {rounds:.1f} rounds, {flagged:.0%} flagged"
        )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("summary", type=Path, nargs="?")
    parser.add_argument("--replays", type=int, default=1000)
    arguments, rng = parser.parse_args(), random.Random(0)
    searches = " | ".join(f"search, up to {seeds} seeds" for seeds in SEARCH_SEEDS)
    print(f"| curves | grid | {searches} |")
    if arguments.summary:
        curves = read_curves(arguments.summary)
        print(row(arguments.summary.name, [curves] * arguments.replays, rng), flush=True)
    for name, draw in MADE_UP.items():
        sweeps = [[draw(rng) for _ in range(CONFIGURATIONS)] for _ in range(arguments.replays)]
        print(row(name, sweeps, rng), flush=True)


if __name__ == "__main__":
    main()
