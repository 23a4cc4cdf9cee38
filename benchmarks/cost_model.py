"""Fit the sorting study's cost model to this machine, and say how far the shipped one is off.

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
from torch import Tensor

from lengen_hpc.studies.sorting import cost
from lengen_hpc.studies.sorting.data import Sampler
from lengen_hpc.studies.sorting.gradients import backpropagator
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.cost import PLAIN_SECONDS, Work
from lengen_hpc.training.devices import choose_device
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
    "PLAIN_SECONDS": (False, cost.plain_work, PLAIN_SECONDS),
    "FAST_SECONDS": (True, cost.fast_work, cost.FAST_SECONDS),
}
CountWork = Callable[[Architecture, int, float], Work]


def draw_sizes(count_work: CountWork, is_fast: bool) -> dict[SortingParams, Work]:
    """The fast path only where it would be chosen; the plain one anywhere, as scoring uses it."""
    chance, sizes = random.Random(0), dict[SortingParams, Work]()
    while len(sizes) < SIZES:
        values = {name: chance.choice(choices) for name, choices in CHOICES.items()}
        params = SortingParams.model_validate(values | {"regime": "fixed"})
        work = count_work(params.architecture, params.batch_size, params.train_max_k)
        is_apt = params.takes_fast_path(on_gpu=False) or not is_fast
        if is_apt and work.multiplications < MAX_MULTIPLICATIONS:
            sizes[params] = work
    return sizes


def step_seconds(params: SortingParams, is_fast: bool) -> float:
    model = Transformer(params.architecture, stream(0, "weights"))
    sampler = Sampler(stream(0, "samples"), params.vocab_n)
    backpropagate = backpropagator(model, sampler, batch_size=params.batch_size, fast_path=is_fast)
    trainer = Trainer(model, Schedule(lr=1e-4, min_lr=0, warmup_iters=0, max_iters=10**6))
    step = partial(trainer.advance, partial(backpropagate, params.train_max_k))
    step()
    started = time.perf_counter()
    while time.perf_counter() - started < 0.1:
        step()
    return (time.perf_counter() - started) / (trainer.step - 1)


def fit(shares: Tensor) -> Tensor:
    """Rates, none below zero, that bring each row's sum near 1. The updates are Lee and Seung's."""
    rates = 1 / shares.sum(dim=0).clamp(min=1)
    for _ in range(20_000):
        rates *= shares.sum(dim=0) / (shares.T @ (shares @ rates)).clamp(min=1e-30)
    return rates.where((shares * rates).amax(dim=0) > 1e-3, 0)


def errors(shares: Tensor, rates: Tensor) -> str:
    off = (shares @ rates - 1).abs().tolist()
    return f"half within {median(off):.0%}, nine tenths within {quantiles(off, n=10)[-1]:.0%}"


def main() -> None:
    torch.set_num_threads(1)
    choose_device("cpu")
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
