"""Simulate sweeps of four problems, and count the false and the right verdicts of `lengen compare`.

    python benchmarks/verdicts.py [--sweeps N] [traps] [sizes]

The table `traps` compares two methods, in designs that would mislead a test that takes each run as
independent. Each sweep goes through the code of `compare` itself. A score is a sum of normal noise
terms, with a standard deviation of about 1 in all. The better method is ahead by 1.5.

The tables `sizes` vary the numbers of methods and of seeds, and each run passes or fails. Each
problem has a pass rate from 0.1 to 0.6, and the better method's rate is 0.3 higher. The power is
given twice: for beating at least one other method, and for beating all of them.
"""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from lengen_hpc.report.columns import cell_numbers
from lengen_hpc.report.runs import Runs, collect_runs
from lengen_hpc.report.summary import Reduction
from lengen_hpc.report.tables.joined import joined
from lengen_hpc.report.verdicts.improvement import (
    SIGNIFICANCE,
    Evidence,
    Seed,
    corrected_p_values,
)
from lengen_hpc.report.verdicts.verdict import verdict_on
from lengen_hpc.spec.spec import load_content
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.sweep import revise_sweep
from lengen_hpc.store.task_files import Result

PROBLEMS, LEAD = 4, 1.5
SEEDS, METHODS, ADVANTAGE = (4, 6, 10), (2, 3, 4, 5, 6), 0.3
SIX_SEEDS = {"seed": list(range(6))}


class Trap(NamedTuple):
    """A design of a sweep that would mislead a test that takes each run as independent."""

    spec: Mapping[str, Any]
    """The sweep's spec, without the grid axes `method` and `problem`."""
    noise: Mapping[tuple[str, ...], float]
    """The standard deviation of each noise term, keyed by a tuple of columns.

    Runs of one method share a term's draw if they have the same values in those columns.
    """
    across: Sequence[str] = ("problem",)
    best_over: Sequence[str] = ()
    failing: tuple[float, float] = (0, 0)
    """The share of each method's runs that fail."""
    are_worst_failing: bool = False
    cost_of_rate: float = 0
    """How much the score falls with each step away from the best learning rate."""


EACH_RUN = ("seed", "problem")
RATES = {"lr": [1, 2, 3, 4]}
TRAPS = {
    "independent runs": Trap({"grid": SIX_SEEDS}, {EACH_RUN: 1}),
    "a seed is lucky in all problems": Trap({"grid": SIX_SEEDS}, {("seed",): 0.9, EACH_RUN: 0.4}),
    "and in three settings too": Trap(
        {"grid": SIX_SEEDS | {"decay": [0, 1, 2]}},
        {("seed",): 0.9, (*EACH_RUN, "decay"): 0.4},
        across=("problem", "decay"),
    ),
    "six children of one parent": Trap(
        {"stages": [SIX_SEEDS]}, {("problem",): 0.4, (): 0.8, EACH_RUN: 0.4}
    ),
    "three children of each of six parents": Trap(
        {"grid": SIX_SEEDS, "stages": [{"seed": [10, 11, 12]}]},
        {("stage0.seed",): 0.9, ("stage0.seed", *EACH_RUN): 0.4},
    ),
    "one method's runs fail at random, 30 %": Trap(
        {"grid": SIX_SEEDS}, {("seed",): 0.6, EACH_RUN: 0.8}, failing=(0, 0.3)
    ),
    "one method's worst runs fail, 30 %": Trap(
        {"grid": SIX_SEEDS},
        {("seed",): 0.6, EACH_RUN: 0.8},
        failing=(0, 0.3),
        are_worst_failing=True,
    ),
    "the best of four rates each, by the same metric": Trap(
        {"grid": SIX_SEEDS | RATES}, {("seed",): 0.6, (*EACH_RUN, "lr"): 0.8}, best_over=["lr"]
    ),
    "the best of four unequal rates, and one method's runs fail, 10 %": Trap(
        {"grid": SIX_SEEDS | RATES},
        {("seed",): 0.6, (*EACH_RUN, "lr"): 0.8},
        best_over=["lr"],
        failing=(0, 0.1),
        cost_of_rate=2,
    ),
    "the best of four rates against one": Trap(
        {"grid": SIX_SEEDS | RATES, "exclude": [{"method": "b", "lr": [2, 3, 4]}]},
        {("seed",): 0.6, (*EACH_RUN, "lr"): 0.8},
        best_over=["lr"],
    ),
}


def run(method: str, problem: int, seed: int = 0, decay: int = 0, lr: int = 1) -> None:
    """Declare the parameters of the simulated study. This function is never called."""


def runs_of(trap: Trap, root: Path) -> Runs:
    """Plan the trap's sweep under `root`, and return its last stage's runs with dummy results."""
    grid = {"method": ["a", "b"], "problem": list(range(PROBLEMS)), **trap.spec.get("grid", {})}
    content = {"study": f"{Path(__file__).stem}:run", **trap.spec, "grid": grid}
    sweep = revise_sweep(SweepFolder(root, "s"), None, load_content(content, [], "s"))
    last = [task for task in sweep.tasks if task.stage == len(sweep.spec.stages)]
    result = Result(task="", metrics={"x": 0.0}, evaluation={}, submission=1, seconds=0)
    return joined(collect_runs(sweep, [(task, result) for task in last]))


def share_of_verdicts(trap: Trap, lead: float, sweeps: int) -> float:
    """Simulate sweeps in which method "a" is ahead by `lead`, and return the share with a verdict.

    If `lead` is 0, every verdict counts. Otherwise only a verdict for "a" counts.
    """
    with TemporaryDirectory() as root:
        runs, rng, verdicts = runs_of(trap, Path(root)), np.random.default_rng(0), 0
        group_of_run = {
            columns: cell_numbers(runs.table, ["method", *columns]).to_numpy()
            for columns in trap.noise
        }
        is_of_a = (runs.table["method"] == "a").to_numpy()
        costs = trap.cost_of_rate * runs.table["lr"].to_numpy()
        reduction = Reduction(best_over=trap.best_over, best_by="max:x")
        for _ in range(sweeps):
            scores = np.zeros(len(is_of_a))
            for columns, std in trap.noise.items():
                scores += rng.normal(0, std, len(scores))[group_of_run[columns]]
            failure_rate = np.where(is_of_a, *trap.failing)
            fails = rng.random(len(scores)) < failure_rate
            if trap.are_worst_failing:
                fails = (failure_rate > 0) & (scores < np.quantile(scores, failure_rate.max()))
            scores = np.where(fails, np.nan, scores + lead * is_of_a - costs)
            drawn = replace(runs, table=runs.table.assign(x=scores))
            (pair,) = verdict_on(drawn, ["method"], trap.across, "max:x", reduction).pairs
            if pair.verdict != "unclear" and (lead == 0 or pair.a.key == "a"):
                verdicts += 1
    return verdicts / sweeps


def print_traps(sweeps: int) -> None:
    print("\n| design | false verdicts | power |\n|---|---|---|")
    for name, trap in TRAPS.items():
        wrong, power = (share_of_verdicts(trap, lead, sweeps) for lead in (0, LEAD))
        print(f"| {name} | {100 * wrong:.1f} % | {100 * power:.0f} % |", flush=True)


def wins(passes: np.ndarray) -> list[tuple[int, int]]:
    """Test each pair of methods, and return (winner, loser) for the pairs that get a verdict.

    `passes` says whether each run passed, in the shape (methods, seeds, problems).
    """
    methods: list[list[Seed]] = [
        [{problem: [score] for problem, score in enumerate(seed)} for seed in method]
        for method in passes.astype(float).tolist()
    ]
    pairs = list(combinations(range(len(methods)), 2))
    tests = [Evidence.of(methods[a], methods[b]) for a, b in pairs]
    return [
        pair if test.left_out.improvement > 1 / 2 else pair[::-1]
        for pair, test, p in zip(pairs, tests, corrected_p_values(tests), strict=True)
        if p < SIGNIFICANCE and test.has_enough_seeds
    ]


def table_cell(seeds: int, methods: int, advantage: float, sweeps: int) -> str:
    """Simulate sweeps in which the pass rate of method 0 is higher by `advantage`.

    Return the power as text, or the rate of false verdicts if `advantage` is 0.
    """
    rng, wins_by_sweep = np.random.default_rng([seeds, methods]), []
    for _ in range(sweeps):
        rates = np.tile(rng.uniform(0.1, 0.6, PROBLEMS), (methods, seeds, 1))
        rates[0] += advantage
        wins_by_sweep.append(wins(rng.random(rates.shape) < rates))
    if advantage == 0:
        return f"{100 * np.mean([len(pairs) > 0 for pairs in wins_by_sweep]):.1f} %"
    beaten = np.array([sum(winner == 0 for winner, _ in pairs) for pairs in wins_by_sweep])
    return f"{100 * (beaten > 0).mean():.0f} / {100 * (beaten == methods - 1).mean():.0f} %"


def print_sizes(sweeps: int) -> None:
    for title, advantage in (("false verdicts", 0), ("power", ADVANTAGE)):
        print(f"\n| {title} | {' | '.join(f'{count} methods' for count in METHODS)} |")
        print("|---" * (1 + len(METHODS)) + "|")
        for seeds in SEEDS:
            cells = (table_cell(seeds, methods, advantage, sweeps) for methods in METHODS)
            print(f"| {seeds} seeds | {' | '.join(cells)} |", flush=True)


def main() -> None:
    tables = {"traps": print_traps, "sizes": print_sizes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=2000)
    parser.add_argument("tables", nargs="*", help="traps or sizes (default: both)")
    arguments = parser.parse_args()
    for name in arguments.tables or tables:
        tables[name](arguments.sweeps)


if __name__ == "__main__":
    main()
