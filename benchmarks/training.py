"""Time a training step of the sorting study: the fast path, the plain model, and torch.compile.

    python benchmarks/training.py [--device cuda] [--rounds N] [--rows 1,no,4 ...]

A step draws 4,096 samples, computes their gradient and runs the optimizer. `harness/racing.py` says
how steps are timed. Only torch is needed, and a C++ compiler for torch.compile.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness.racing import Contender, Timing, print_table, race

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
PUBLISHED_SCHEDULE = Schedule(lr=1e-4, min_lr=1e-6, warmup_iters=400, max_iters=40_000)


def training_step(
    row: str,
    device_name: str,
    batch_size: int,
    *,
    compiled: bool = False,
    fast_path: bool = False,
    cuda_graphs: bool = False,
    precision: Precision = "auto",
) -> Callable[[], object]:
    """Return a function that takes one training step. `row` is "LAYERS,MLP,K", as in "2,yes,4"."""
    device = choose_device(device_name)
    layers, mlp, length = row.split(",")
    architecture = Architecture(
        vocab_size=VOCAB_N + 1, n_embd=128, n_heads=1, n_layers=int(layers), use_mlp=mlp == "yes"
    )
    model = Transformer(architecture, stream(0, "weights")).to(device)
    if compiled:
        model.compile()
    problem, rng = Sorting(VOCAB_N), stream(0, "samples", device)
    backpropagate = backpropagator(
        model,
        lambda lengths: problem.draw(lengths[0], batch_size, rng),
        folded_gradient if fast_path else plain_gradient,
        graph_rngs=[rng] if cuda_graphs else [],
    )
    lengths = range(int(length), int(length) + 1)
    trainer = Trainer(model, PUBLISHED_SCHEDULE)

    def step() -> object:
        with training_in(precision, device):
            return trainer.advance(partial(backpropagate, lengths))

    return step


def contenders(row: str, device: str, batch_size: int = BATCH_SIZE) -> dict[str, Contender]:
    """Return the implementations of a step that suit the device. "eager" is the baseline."""

    def contender(**settings: object) -> Contender:
        shared = {"row": row, "device_name": device, "batch_size": batch_size}
        return Contender(training_step, shared | settings)

    fast = contender(fast_path=True)
    plain = {"eager": contender(), "compiled": contender(compiled=True)}
    if device == "cuda":
        graphs = contender(fast_path=True, cuda_graphs=True)
        return plain | {
            "plain, graphs": contender(cuda_graphs=True),
            "fast": fast,
            "fast, graphs": graphs,
            "fast, graphs, 4 tasks": graphs._replace(processes=4),
        }
    faster = {"fast, no compiler": fast._replace(environment={"CC": "false"}), "fast": fast}
    if has_bf16("cpu"):
        faster["fast, bf16"] = contender(fast_path=True, precision="bf16")
    return plain | faster


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--rows", nargs="+", default=ROWS, metavar="LAYERS,MLP,K")
    parser.add_argument("--batch-size", type=int, default=BATCH_SIZE)
    parser.add_argument("--paths", nargs="+", help="time only these, such as: eager fast")
    arguments = parser.parse_args()

    def race_of(row: str) -> dict[str, Timing]:
        available = contenders(row, arguments.device, arguments.batch_size)
        chosen = {name: available[name] for name in arguments.paths or available}
        return race(chosen, arguments.rounds)

    print_table("layers, MLP, K", ((row, race_of(row)) for row in arguments.rows))


if __name__ == "__main__":
    main()
