"""Fit the cost model to this machine, and say how far the shipped one is off.

    python benchmarks/cost_model.py

It times a training step, on one core, at 60 seeded random sizes on each path. The seconds for each
kind of work are fitted by least relative error.
"""

import random
import time
from collections.abc import Callable
from functools import partial
from statistics import median, quantiles

import torch
from scipy.optimize import nnls
from torch import Tensor

from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.studies.sorting.problem import Sorting
from lengen_hpc.studies.sorting.study import batch_shape
from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.cost import (
    FAST_SECONDS,
    PLAIN_SECONDS,
    BatchShape,
    Work,
    fast_work,
    plain_work,
)
from lengen_hpc.training.devices import keep_freed_memory
from lengen_hpc.training.fast.folded.gradient import folded_gradient
from lengen_hpc.training.gradients import plain_gradient
from lengen_hpc.training.streams import stream
from lengen_hpc.training.trainer import Schedule, Trainer
from lengen_hpc.training.transformer import Transformer

SIZES = 60
ROUNDS = 3
MAX_MULTIPLICATIONS = 1e10
CHOICES: dict[str, list[object]] = {
    "n_layers": [1, 1, 2, 3],
    "use_mlp": [False, True],
    "use_layernorm": [False, True],
    "n_embd": [16, 32, 64, 128, 128],
    "n_heads": [1, 1, 2],
    "vocab_n": [32, 64, 128, 128],
    "batch_size": [16, 32, 64, 64, 256, 1024, 4096],
    "train_max_k": [2, 4, 8, 12, 16],
}
PATHS = {
    "PLAIN_SECONDS": (False, plain_work, PLAIN_SECONDS),
    "FAST_SECONDS": (True, fast_work, FAST_SECONDS),
}
CountWork = Callable[[Architecture, BatchShape], Work]


def draw_sizes(count_work: CountWork, is_fast: bool) -> dict[SortingParams, Work]:
    """Draw sizes to time: for the fast path, only those at which it would be chosen."""
    rng, sizes = random.Random(0), dict[SortingParams, Work]()
    while len(sizes) < SIZES:
        values = {name: rng.choice(choices) for name, choices in CHOICES.items()}
        params = SortingParams.model_validate(values | {"regime": "fixed"})
        work = count_work(params.architecture, batch_shape(params.batch_size, params.train_max_k))
        is_apt = params.faster_path(on_gpu=False) or not is_fast
        if is_apt and work.multiplications < MAX_MULTIPLICATIONS:
            sizes[params] = work
    return sizes


def step_seconds(params: SortingParams, is_fast: bool) -> float:
    model = Transformer(params.architecture, stream(0, "weights"))
    add_gradient = folded_gradient if is_fast else plain_gradient
    problem, rng = Sorting(params.vocab_n), stream(0, "samples")
    trainer = Trainer(model, Schedule(lr=1e-4, min_lr=0, warmup_iters=0, max_iters=10**6))

    def step() -> None:
        batch = problem.draw(params.train_max_k, params.batch_size, rng)
        trainer.advance(partial(add_gradient, model, batch, None))

    step()
    started = time.perf_counter()
    while time.perf_counter() - started < 0.1:
        step()
    return (time.perf_counter() - started) / (trainer.step - 1)


def fit(shares: Tensor) -> Tensor:
    """Return the non-negative rates that bring each row's weighted sum nearest to 1."""
    scale = shares.amax(dim=0).clamp(min=1)
    rates = torch.from_numpy(nnls((shares / scale).numpy(), [1.0] * len(shares))[0]) / scale
    return rates.where((shares * rates).amax(dim=0) > 1e-3, 0)


def errors(shares: Tensor, rates: Tensor) -> str:
    off = (shares @ rates - 1).abs().tolist()
    return f"half within {median(off):.0%}, nine tenths within {quantiles(off, n=10)[-1]:.0%}"


def main() -> None:
    torch.set_num_threads(1)
    keep_freed_memory()
    for name, (is_fast, count_work, shipped) in PATHS.items():
        sizes = draw_sizes(count_work, is_fast)
        rounds = [[step_seconds(params, is_fast) for params in sizes] for _ in range(ROUNDS)]
        seconds = torch.tensor(rounds).median(dim=0).values
        shares = torch.tensor(list(sizes.values()), dtype=torch.float64) / seconds[:, None]
        fitted, held_out = torch.split(shares, 2 * SIZES // 3)
        print(f"{name} = Work({', '.join(f'{rate:.2g}' for rate in fit(shares))})")
        print(f"  fitted to two thirds, on the rest: {errors(held_out, fit(fitted))}")
        print(f"  shipped, on all: {errors(shares, shares.new_tensor(shipped))}", flush=True)


if __name__ == "__main__":
    main()
