"""Seconds a training step: the fast path beside the plain model, eager and compiled.

    python benchmarks/training.py [--device cuda] [--rounds N] [--rows 1,no,4 ...]

A step draws 4,096 samples, finds their gradient and runs the optimizer. Each contender has its own
process with one thread, and they take turns, so that all meet the same load on the machine. A
ratio is the median over the rounds. Only torch is needed, and a C++ compiler for torch.compile.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from lengen_hpc.studies.sorting.problem import Sorting, fast_gradient
from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.devices import choose_device
from lengen_hpc.training.gradients import backpropagator, plain_gradient
from lengen_hpc.training.streams import stream
from lengen_hpc.training.trainer import Schedule, Trainer
from lengen_hpc.training.transformer import Transformer

ROWS = ["1,no,4", "1,no,16", "1,yes,4", "2,no,4", "2,yes,4", "2,yes,16"]
VOCAB_N = 128
BATCH_SIZE = 4096
PUBLISHED = Schedule(lr=1e-4, min_lr=1e-6, warmup_iters=400, max_iters=40_000)
SECONDS_A_TURN = 1


class Contender(NamedTuple):
    name: str
    compiled: bool = False
    fast_path: bool = False
    cuda_graphs: bool = False
    tasks: int = 1
    """How many train at once on the device."""


BASELINES = [Contender("eager"), Contender("compiled", compiled=True)]
FAST = Contender("fast", fast_path=True)
CONTENDERS = {
    "cpu": [*BASELINES, FAST],
    "cuda": [
        *BASELINES,
        FAST,
        Contender("plain, graphs", cuda_graphs=True),
        Contender("fast, graphs", fast_path=True, cuda_graphs=True),
        Contender("fast, graphs, 4 tasks", fast_path=True, cuda_graphs=True, tasks=4),
    ],
}


class Turn(NamedTuple):
    steps_per_second: float
    megabytes: float
    """The peak so far: of resident memory, or of what torch has reserved on a GPU."""


def training_step(row: str, contender: Contender, device: torch.device) -> Callable[[], object]:
    layers, mlp, length = row.split(",")
    architecture = Architecture(
        vocab_size=VOCAB_N + 1,
        n_embd=128,
        n_heads=1,
        n_layers=int(layers),
        use_mlp=mlp == "yes",
        use_layernorm=True,
    )
    model = Transformer(architecture, stream(0, "weights")).to(device)
    if contender.compiled:
        model.compile()
    backpropagate = backpropagator(
        model,
        Sorting(VOCAB_N),
        {"samples": stream(0, "samples", device)},
        batch_size=BATCH_SIZE,
        add_gradient=fast_gradient if contender.fast_path else plain_gradient,
        cuda_graphs=contender.cuda_graphs,
    )
    lengths = range(int(length), int(length) + 1)
    return partial(Trainer(model, PUBLISHED).advance, partial(backpropagate, lengths))


def take_turn(step: Callable[[], object], on_gpu: bool) -> Turn:
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS_A_TURN:
        step()
        steps += 1
    if on_gpu:
        torch.cuda.synchronize()
    pace = steps / (time.perf_counter() - started)
    if on_gpu:
        return Turn(pace, torch.cuda.max_memory_reserved() / 1e6)
    return Turn(pace, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)


def serve(row: str, contender: Contender, device: str, pipe: Connection) -> None:
    torch.set_num_threads(1)
    step = training_step(row, contender, choose_device(device))
    while pipe.recv():
        pipe.send(take_turn(step, on_gpu=device == "cuda"))


@contextmanager
def started(row: str, contender: Contender, device: str) -> Iterator[Connection]:
    pipe, far_end = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=serve, args=(row, contender, device, far_end))
    process.start()
    far_end.close()
    try:
        yield pipe
    finally:
        process.kill()
        process.join()


def together(pipes: Sequence[Connection]) -> Turn:
    for pipe in pipes:
        pipe.send(True)
    return Turn(*map(sum, zip(*(pipe.recv() for pipe in pipes), strict=True)))


def race(row: str, device: str, rounds: int) -> dict[str, list[Turn]]:
    with ExitStack() as stack:
        teams = {
            each.name: [stack.enter_context(started(row, each, device)) for _ in range(each.tasks)]
            for each in CONTENDERS[device]
        }
        turns = [[together(team) for team in teams.values()] for _ in range(1 + rounds)]
    # The first round compiles and warms up.
    return {name: [each[index] for each in turns[1:]] for index, name in enumerate(teams)}


def ratios(turns: list[Turn], baseline: list[Turn]) -> str:
    pairs = zip(turns, baseline, strict=True)
    each = [own.steps_per_second / other.steps_per_second for own, other in pairs]
    return f"{median(each):.1f}x ({min(each):.1f} to {max(each):.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=CONTENDERS, default="cpu")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--rows", nargs="+", default=ROWS, metavar="LAYERS,MLP,K")
    arguments = parser.parse_args()
    print("| layers, MLP, K | path | s a step | against eager | against compiled | peak MB |")
    print("|---|---|---|---|---|---|")
    for row in arguments.rows:
        results = race(row, arguments.device, arguments.rounds)
        for name, turns in results.items():
            seconds = 1 / median(turn.steps_per_second for turn in turns)
            against = " | ".join(ratios(turns, results[each.name]) for each in BASELINES)
            peak = turns[-1].megabytes
            print(f"| {row} | {name} | {seconds:.3g} | {against} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
