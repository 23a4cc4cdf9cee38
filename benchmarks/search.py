"""Simulate the search for the smallest passing training length K, and compare it with a full grid.

    python benchmarks/search.py [SUMMARY.CSV] [--replays N]

A run's score is drawn from a normal distribution and clipped to [0, 1]. The mean and the standard
deviation for each K come from made-up curves, and from a sorting `summary.csv` if one is given. An
answer is right if it is the smallest K whose true mean reaches 0.95. The grid has three seeds.
"""

import argparse
import csv
import random
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from harness.curves import Curve, peaked, rising, true_smallest_k

from lengen_hpc.policies.bisection import falls, search, smallest_passing
from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD

CONFIGURATIONS = 24
GRID_SEEDS = 3
SEARCH_SEEDS = (3, 6)
MADE_UP: dict[str, Callable[[random.Random], Curve]] = {
    "steep": rising,
    "shallow": lambda rng: rising(rng, width=3),
    "noisy": lambda rng: rising(rng, noise=0.4),
    "levelling off near 0.95": lambda rng: rising(rng, top=rng.uniform(0.9, 1)),
    "falling again, to 0.7": lambda rng: peaked(rng, 0.7),
    "falling again, to 0.2": lambda rng: peaked(rng, 0.2),
}


class SearchOutcome(NamedTuple):
    is_right: bool
    runs: int
    rounds: int
    is_flagged: bool
    """Whether the search noticed that the score falls again at a larger K."""


class Replay(NamedTuple):
    """How the grid and the searches did on one configuration's simulated runs."""

    is_grid_right: bool
    searches: dict[int, SearchOutcome]
    """The outcome of the search for each limit on the number of seeds."""


def read_curves(path: Path) -> list[Curve]:
    """Read a sorting sweep's `summary.csv`, and return a curve over K for each configuration."""
    curves: dict[tuple[str, ...], Curve] = {}
    with path.open() as file:
        for row in csv.DictReader(file):
            del row["n_runs"]
            length = int(row.pop("train_max_k"))
            mean_and_std = float(row.pop("mean_gen_em")), float(row.pop("std_gen_em"))
            curves.setdefault(tuple(row.values()), {})[length] = mean_and_std
    return list(curves.values())


def replay(curve: Curve, rng: random.Random) -> Replay:
    """Draw runs from a curve, and have the grid and the search find the smallest passing K."""
    truth = true_smallest_k(curve)
    scores = {
        k: [min(max(rng.gauss(mean, std), 0), 1) for _ in range(max(SEARCH_SEEDS))]
        for k, (mean, std) in curve.items()
    }
    grid_answer = smallest_passing({k: scores[k][:GRID_SEEDS] for k in scores}, DEFAULT_THRESHOLD)
    searches = {}
    for seeds in SEARCH_SEEDS:
        searched = search({k: scores[k][:seeds] for k in scores}, DEFAULT_THRESHOLD)
        searches[seeds] = SearchOutcome(
            is_right=smallest_passing(searched.scores, DEFAULT_THRESHOLD) == truth,
            runs=sum(map(len, searched.scores.values())),
            rounds=searched.rounds,
            is_flagged=any(falls(searched.scores)),
        )
    return Replay(grid_answer == truth, searches)


def describe_searches(sweeps: list[list[SearchOutcome]]) -> str:
    """Return the searches' share of right answers, and their mean runs and rounds for a sweep."""
    outcomes = [outcome for sweep in sweeps for outcome in sweep]
    right = fmean(outcome.is_right for outcome in outcomes)
    runs = sum(outcome.runs for outcome in outcomes) / len(sweeps)
    rounds = fmean(max(outcome.rounds for outcome in sweep) for sweep in sweeps)
    flagged = fmean(outcome.is_flagged for outcome in outcomes)
    return f"{right:.1%}, {runs:.1f} runs, {rounds:.1f} rounds, {flagged:.0%} flagged"


def table_row(name: str, sweeps: list[list[Curve]], rng: random.Random) -> str:
    """Simulate the sweeps, which have a curve for each configuration, and return a Markdown row."""
    replayed = [[replay(curve, rng) for curve in curves] for curves in sweeps]
    grid_right = fmean(result.is_grid_right for sweep in replayed for result in sweep)
    cells = [name, f"{grid_right:.1%}"]
    for seeds in SEARCH_SEEDS:
        outcomes = [[result.searches[seeds] for result in sweep] for sweep in replayed]
        cells.append(describe_searches(outcomes))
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
        print(table_row(arguments.summary.name, [curves] * arguments.replays, rng), flush=True)
    for name, draw in MADE_UP.items():
        sweeps = [[draw(rng) for _ in range(CONFIGURATIONS)] for _ in range(arguments.replays)]
        print(table_row(name, sweeps, rng), flush=True)


if __name__ == "__main__":
    main()
