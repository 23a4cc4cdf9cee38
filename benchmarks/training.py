"""Seconds a step of the sorting study: the fast path beside the plain model, eager and compiled.

    python benchmarks/training.py [--device cuda] [--baseline COMMIT] [--rows 1,no,4 ...]

A step draws 4,096 samples, finds their gradient and runs the optimizer. `racing.py` says how they
are timed. Only torch is needed, and a C++ compiler for torch.compile.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measuring import checkout_of
from racing import Entry, print_table, race

sys.path.insert(0, str(Path(__file__).parents[1]))

from lengen_hpc.studies.sorting.problem import Sorting
from lengen_hpc.training.architecture import Architecture, Precision
from lengen_hpc.training.devices import choose_device
from lengen_hpc.training.fast.folded.gradient import folded_gradient
from lengen_hpc.training.gradients import backpropagator, plain_gradient
from lengen_hpc.training.precision import has_bf16, training_in
from lengen_hpc.training.streams import stream
from lengen_hpc.training.trainer import Schedule, Trainer
from lengen_hpc.training.transformer import Transformer

ROWS = ["1,no,4", "1,no,16", "1,yes,4", "2,no,4", "2,yes,4", "2,yes,16"]
VOCAB_N = 128
BATCH_SIZE = 4096
PUBLISHED = Schedule(lr=1e-4, min_lr=1e-6, warmup_iters=400, max_iters=40_000)


def training_step(
    row: str,
    device_name: str,
    *,
    compiled: bool = False,
    fast_path: bool = False,
    cuda_graphs: bool = False,
    precision: Precision = "auto",
) -> Callable[[], object]:
    device, (layers, mlp, length) = choose_device(device_name), row.split(",")
    architecture = Architecture(
        vocab_size=VOCAB_N + 1, n_embd=128, n_heads=1, n_layers=int(layers), use_mlp=mlp == "yes"
    )
    model = Transformer(architecture, stream(0, "weights")).to(device)
    if compiled:
        model.compile()
    problem, rng = Sorting(VOCAB_N), stream(0, "samples", device)
    backpropagate = backpropagator(
        model,
        lambda lengths: problem.draw(lengths[0], BATCH_SIZE, rng),
        folded_gradient if fast_path else plain_gradient,
        graph_rngs=[rng] * cuda_graphs,
    )
    lengths, trainer = range(int(length), int(length) + 1), Trainer(model, PUBLISHED)

    def step() -> object:
        with training_in(precision, device):
            return trainer.advance(partial(backpropagate, lengths))

    return step


def contenders(row: str, device: str, baseline: Path | None = None) -> dict[str, Entry]:
    """Return the ways to take a step. The others are compared with the first."""

    def way(**settings: object) -> Entry:
        return Entry(__file__, f"training_step({row!r}, {device!r}, **{settings})")

    fast, graphs = way(fast_path=True), way(fast_path=True, cuda_graphs=True)
    entries = {"eager": way(), "compiled": way(compiled=True)}
    if baseline:
        entries = {"baseline": fast.in_checkout(baseline)}
    if device == "cuda":
        return entries | {
            "plain, graphs": way(cuda_graphs=True),
            "fast": fast,
            "fast, graphs": graphs,
            "fast, graphs, 4 tasks": graphs._replace(processes=4),
        }
    entries |= {"fast, no compiler": fast._replace(environment={"CC": "false"}), "fast": fast}
    if has_bf16("cpu"):
        entries["fast, bf16"] = way(fast_path=True, precision="bf16")
    return entries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--rows", nargs="+", default=ROWS, metavar="LAYERS,MLP,K")
    parser.add_argument("--baseline", metavar="COMMIT", help="compare with its fast path")
    arguments = parser.parse_args()
    with checkout_of(arguments.baseline) as baseline:
        ways = {row: contenders(row, arguments.device, baseline) for row in arguments.rows}
        print_table("layers, MLP, K", ((it, race(ways[it], arguments.rounds)) for it in ways))


if __name__ == "__main__":
    main()
