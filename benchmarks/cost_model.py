"""Fit the cost model to this machine, and say how far the shipped one is off.

    python benchmarks/cost_model.py

It times a training step, on one core, at 60 seeded random sizes on each path. The seconds for each
kind of work are fitted by least relative error.
"""

import random
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median, quantiles
from typing import Any, cast

import torch
from scipy.optimize import nnls
from torch import Tensor

from lengen_hpc.sweep.loader import load_study
from lengen_hpc.training.cost import PATHS, Work
from lengen_hpc.training.devices import keep_freed_memory
from lengen_hpc.training.params import FasterPath, TrainedParams
from lengen_hpc.training.study import LoadingWorkspace, TrainedStudy

SIZES = 60
ROUNDS = 5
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
    "n_embd": [16, 32, 64, 128, 256, 512],
    "problem": ["majority", "sort", "reverse"],
    "position": ["learned", "none", "rope", "alibi"],
    "batch_size": [16, 32, 64, 64, 128],
    "train_max_length": [8, 16, 30, 50],
}
CHOICES: dict[FasterPath | None, tuple[str, dict[str, Any]]] = {
    None: ("sorting", SORTING | {"fast_path": ["off"]}),
    "folded": ("sorting", SORTING),
    "packed": ("algorithmic", ALGORITHMIC),
}


def draw_sizes(path: FasterPath | None) -> Iterator[tuple[TrainedStudy[Any], TrainedParams, Work]]:
    """Draw tasks that take this path, each with the work of one step."""
    (name, choices), rng = CHOICES[path], random.Random(0)
    study = cast(TrainedStudy[Any], load_study(name))
    while True:
        values = {name: rng.choice(each) for name, each in choices.items()}
        params = study.pin(study.params_class(**values, device="cpu"))
        workload, lengths = cast(Any, study.workload(params)), params.train_lengths
        shape = workload.training_batch(lengths[0], lengths[-1])
        work = PATHS[path][0](workload.architecture, shape)
        if params.faster_path(on_gpu=False) == path and work.multiplications < MAX_MULTIPLICATIONS:
            yield study, params, work


def step_seconds(study: TrainedStudy[Any], params: TrainedParams) -> float:
    trainer, _, backpropagate = study.recipe(params, LoadingWorkspace(Path())).set_up()
    step = partial(trainer.advance, partial(backpropagate, params.train_lengths))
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
    for path in CHOICES:
        studies, tasks, works = zip(*islice(draw_sizes(path), SIZES), strict=True)
        rounds = [list(map(step_seconds, studies, tasks)) for _ in range(ROUNDS)]
        seconds = torch.tensor(rounds).median(dim=0).values
        shares = torch.tensor(works, dtype=torch.float64) / seconds[:, None]
        fitted, held_out = torch.split(shares, 2 * SIZES // 3)
        print(f"{path or 'plain'}: Work({', '.join(f'{rate:.2g}' for rate in fit(shares))})")
        print(f"  fitted to two thirds, on the rest: {errors(held_out, fit(fitted))}")
        print(f"  shipped, on all: {errors(shares, shares.new_tensor(PATHS[path][1]))}", flush=True)


if __name__ == "__main__":
    main()
