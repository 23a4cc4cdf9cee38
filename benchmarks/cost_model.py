"""Fit the cost model's prices to this machine, and report the error of the shipped prices.

    python benchmarks/cost_model.py [--sizes 60] [--rounds 5]

The cost model predicts the time of a training step as a sum: the amount of each kind of work, times
a price in seconds. This script times a step on one core, for models and batches of random sizes on
the plain, folded and packed paths. It then fits the prices by least relative error.
"""

import argparse
import random
import time
from collections.abc import Iterator
from itertools import islice
from statistics import median, quantiles
from typing import Any, cast

import torch
from harness.recipe_step import recipe_step
from scipy.optimize import nnls
from torch import Tensor

from lengen_hpc.sweep.loader import load_study
from lengen_hpc.training.cost import PATHS, Work
from lengen_hpc.training.devices import keep_freed_memory
from lengen_hpc.training.params import FasterPath, TrainedParams
from lengen_hpc.training.study import TrainedStudy

SECONDS_PER_TIMING = 0.1
MAX_MULTIPLICATIONS = 1e10
MODELS: dict[str, Any] = {
    "n_layers": [1, 1, 2, 3],
    "n_embd": [16, 32, 64, 128, 128],
    "n_heads": [1, 1, 2],
}
SORTING = MODELS | {
    "use_mlp": [False, True],
    "use_layernorm": [False, True],
    "vocab_n": [32, 64, 128, 128],
    "batch_size": [16, 32, 64, 64, 256, 1024, 4096],
    "train_max_k": [2, 4, 8, 12, 16],
    "regime": ["fixed"],
}
ALGORITHMIC = MODELS | {
    "n_heads": [1, 2, 4],
    "n_embd": [16, 32, 64, 128, 256, 512],
    "problem": ["majority", "sort", "reverse"],
    "position": ["learned", "none", "rope", "alibi", "fire", "forgetting", "cope"],
    "batch_size": [16, 32, 64, 64, 128],
    "train_max_length": [8, 16, 30, 50],
}
CHOICES: dict[FasterPath | None, tuple[str, dict[str, Any]]] = {
    None: ("sorting", SORTING | {"fast_path": ["off"]}),
    "folded": ("sorting", SORTING),
    "packed": ("algorithmic", ALGORITHMIC),
}


def draw_sizes(path: FasterPath | None) -> Iterator[tuple[TrainedStudy[Any], TrainedParams, Work]]:
    """Yield random tasks that train on `path`, each with its study and the work of one step."""
    study_name, choices = CHOICES[path]
    rng = random.Random(0)
    study = cast(TrainedStudy[Any], load_study(study_name))
    while True:
        values = {name: rng.choice(options) for name, options in choices.items()}
        params = study.pin(study.params_class(**values, device="cpu"))
        workload, lengths = cast(Any, study.workload(params)), params.train_lengths
        shape = workload.training_batch(lengths[0], lengths[-1])
        work = PATHS[path][0](workload.architecture, shape)
        if params.faster_path(on_gpu=False) == path and work.multiplications < MAX_MULTIPLICATIONS:
            yield study, params, work


def step_seconds(study: TrainedStudy[Any], params: TrainedParams) -> float:
    step = recipe_step(study, params)
    step()  # The first step warms up.
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS_PER_TIMING:
        step()
        steps += 1
    return (time.perf_counter() - started) / steps


def fit_prices(work_per_second: Tensor) -> Tensor:
    """Return the non-negative prices that predict the measured times with least relative error.

    `work_per_second` has a row for each task and a column for each kind of work. So a row times the
    prices is the task's predicted time divided by its measured time, which should be 1.
    """
    scale = work_per_second.amax(dim=0).clamp(min=1)
    scaled_prices, _ = nnls((work_per_second / scale).numpy(), [1.0] * len(work_per_second))
    prices = torch.from_numpy(scaled_prices) / scale
    is_significant = (work_per_second * prices).amax(dim=0) > 1e-3
    return prices.where(is_significant, 0)


def describe_errors(work_per_second: Tensor, prices: Tensor) -> str:
    errors = (work_per_second @ prices - 1).abs().tolist()
    return f"half within {median(errors):.0%}, nine tenths within {quantiles(errors, n=10)[-1]:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, default=60, help="tasks on each path, at least 4")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    for path in CHOICES:
        studies, tasks, works = zip(*islice(draw_sizes(path), arguments.sizes), strict=True)
        rounds = [list(map(step_seconds, studies, tasks)) for _ in range(arguments.rounds)]
        seconds = torch.tensor(rounds).median(dim=0).values
        work_per_second = torch.tensor(works, dtype=torch.float64) / seconds[:, None]
        prices = ", ".join(f"{price:.2g}" for price in fit_prices(work_per_second))
        print(f"{path or 'plain'}: Work({prices})")

        fitted, held_out = torch.split(work_per_second, 2 * arguments.sizes // 3)
        errors = describe_errors(held_out, fit_prices(fitted))
        print(f"  error on a third of the tasks, fitted to the others: {errors}")
        errors = describe_errors(work_per_second, work_per_second.new_tensor(PATHS[path][1]))
        print(f"  error of the shipped prices: {errors}", flush=True)


if __name__ == "__main__":
    main()
