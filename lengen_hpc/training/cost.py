"""Estimates of how long a task takes to train and to score its model.

We count the operations of each kind in a training step, such as multiplications. Each count is then
multiplied by the measured time for one operation.

The counts depend on how the gradient is computed: by ordinary autograd ("plain"), without the
padding ("packed"), or from premultiplied weights ("folded"). The last two are in `fast/`.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import mul
from statistics import fmean
from typing import NamedTuple

from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.params import FasterPath, TrainedParams

SCORING_SHARE_OF_A_STEP = 1 / 3
SECONDS_TO_BUILD_AND_SAVE = 0.3
BYTES_PER_WEIGHT = 4


class Work(NamedTuple):
    """The work in a training step, with a count for each kind of operation.

    The constants such as `PLAIN_SECONDS` use the same fields for the seconds that one operation
    takes.
    """

    steps: float
    sublayers: float
    multiplications: float
    """Multiplications in products of large matrices."""
    attention_multiplications: float
    """Multiplications in attention, where the matrices are small."""
    pairs: float
    """Pairs of a query and a key."""
    elements: float
    """Elements of the tensors that are read and written whole."""


# Seconds per unit of work on a CPU, as fitted by `benchmarks/cost_model.py`.
PLAIN_SECONDS = Work(0.00057, 0.00029, 6.6e-11, 0, 1.6e-08, 4.5e-09)
FAST_SECONDS = Work(0.0024, 0.002, 2.4e-11, 2.2e-10, 9.8e-09, 2e-09)
PACKED_SECONDS = Work(0.0039, 0.0011, 2.9e-11, 0, 1.6e-08, 6.5e-09)
# No GPU has been measured. The published sorting models were counted on a CPU in bf16: a step has
# 26 operations and 40 more for each sublayer, and moves 32 bytes for each element. These prices
# take an operation to cost the host 13.5 microseconds, and the GPU to be an H100 that sustains
# 2 TB/s, 1,000 TFLOP/s in large products and 100 in attention.
GPU_HOST_SECONDS = Work(3.5e-4, 5.4e-4, 0, 0, 0, 0)
GPU_DEVICE_SECONDS = Work(0, 0, 6e-15, 1.2e-13, 1e-11, 1.6e-11)
SECONDS_TO_START_A_GPU = 3
# On the packed path: the time for a pair of tokens, as a multiple of the compiled attention's.
PACKED_PAIR_FACTORS = {"alibi": 2, "hard_alibi": 2, "t5": 3, "kerple": 3, "fire": 3}
PACKED_PAIR_FACTORS |= {"forgetting": 3, "stick_breaking": 4, "cope": 8}


class BatchShape(NamedTuple):
    samples: int
    tokens: float
    """The number of input tokens in a sample."""
    scored: float
    """The number of tokens in a sample that have a target."""


class Workload(NamedTuple):
    """A study's description of one task's model and batches, for estimating time and disk use."""

    architecture: Architecture
    training_batch: Callable[[int, float], BatchShape]
    """The shape of a typical batch, given the shortest and the longest length that is allowed."""
    test_batches: Callable[[int], Iterable[tuple[float, BatchShape]]]
    """Takes the number of test samples per length, and gives (number of batches, shape) pairs."""
    log_bytes: int
    """The combined size of the task's metrics log and result file."""

    @property
    def checkpoint_bytes(self) -> int:
        return self.architecture.weights * BYTES_PER_WEIGHT


def task_seconds(params: TrainedParams, work: Workload, *, training: bool, on_gpu: bool) -> float:
    """Estimate the seconds of a whole task, or only of its final scoring."""
    model, path = work.architecture, params.faster_path(on_gpu=on_gpu)
    scoring_path = path if path == "packed" and not on_gpu else None

    def scoring_seconds(samples: int) -> float:
        as_training = sum(
            count * step_seconds(model, shape, on_gpu, scoring_path)
            for count, shape in work.test_batches(samples)
        )
        return as_training * SCORING_SHARE_OF_A_STEP * (1 + len(params.further_tests or ()))

    seconds = SECONDS_TO_BUILD_AND_SAVE + scoring_seconds(params.eval_samples)
    if on_gpu:
        seconds += SECONDS_TO_START_A_GPU
    if not training:
        return seconds
    # A curriculum is approximated by its lengths in the middle of each third of the training.
    thirds = [params.lengths_at(params.max_iters * sixth // 6) for sixth in (1, 3, 5)]
    batch = work.training_batch(thirds[0][0], fmean(lengths[-1] for lengths in thirds))
    step = step_seconds(model, batch, on_gpu, path)
    curves = (params.evaluations - 1) * scoring_seconds(params.samples_during_training)
    return seconds + params.max_iters * step + curves


@lru_cache(maxsize=4096)
def step_seconds(
    model: Architecture, batch: BatchShape, on_gpu: bool, path: FasterPath | None
) -> float:
    """Estimate the seconds for one forward and backward pass."""
    count_work, seconds = PATHS[path]
    work = count_work(model, batch)
    # The host queues operations while the GPU runs earlier ones, so the slower decides.
    price_lists = (GPU_HOST_SECONDS, GPU_DEVICE_SECONDS) if on_gpu else (seconds,)
    return max(float(sum(map(mul, work, prices))) for prices in price_lists)


def plain_work(model: Architecture, batch: BatchShape) -> Work:
    """Count the operations in one training step that goes through the model's `forward`."""
    width, layers = model.n_embd, model.n_layers
    positions = batch.samples * batch.tokens
    logits = batch.samples * batch.scored * model.vocab_size
    elements = layers * positions * (4 * width + 2 * model.mlp_width) + logits
    return Work(
        steps=1,
        sublayers=model.sublayers,
        multiplications=layers * positions * model.block_weights + logits * width,
        attention_multiplications=layers * positions * batch.tokens * width,
        pairs=layers * positions * model.n_heads * batch.tokens,
        elements=elements + model.weights,
    )


def packed_work(model: Architecture, batch: BatchShape) -> Work:
    """Count the operations in one training step that skips the padding, as `fast/packed/` does.

    The count is lower than for `forward`, since the last layer skips tokens that have no target.
    """
    plain, width = plain_work(model, batch), model.n_embd
    skipped = batch.samples * (batch.tokens - batch.scored)
    queries = 1 - (1 - batch.scored / batch.tokens) / model.n_layers
    return plain._replace(
        multiplications=plain.multiplications - skipped * (model.block_weights - 2 * width**2),
        attention_multiplications=plain.attention_multiplications * queries,
        pairs=plain.pairs * queries * PACKED_PAIR_FACTORS.get(model.position, 1),
        elements=plain.elements - skipped * 2 * (width + model.mlp_width),
    )


def fast_work(model: Architecture, batch: BatchShape) -> Work:
    """Count the operations in one training step that uses the lookup tables of `fast/folded/`.

    The count assumes that only the second half of each sample has targets, as in sorting.
    """
    vocab_size, width, heads, layers = model.vocab_size, model.n_embd, model.n_heads, model.n_layers
    length = batch.scored
    scored = batch.samples * length
    # Positions in the first layer, and in all later ones together.
    first, later = (2 * scored, (2 * layers - 3) * scored) if layers > 1 else (scored, 0)
    # With a single attention layer, the tables of tokens give the logits directly.
    if model.is_one_attention:
        table_width, table_passes, head_work = vocab_size, 2, 0.0
    else:
        table_width, table_passes = width + model.mlp_width, 1
        head_work = scored * vocab_size * width
    table_rows = (heads + 1) * vocab_size
    keys = heads * (length + 1)
    return Work(
        steps=1,
        sublayers=model.sublayers,
        multiplications=(
            table_rows * width * (table_width + 2 * width + table_passes * vocab_size)
            + model.sublayers * width**3
            + first * model.mlp_width * width
            + later * 2 * (heads * width + model.mlp_width) * width
            + head_work
        ),
        attention_multiplications=first * keys * table_width + later * heads * 2 * length * width,
        pairs=first * keys * table_passes + later * heads * 2 * length,
        elements=first * table_width + later * (4 * width + model.mlp_width) + scored * vocab_size,
    )


PATHS = {
    None: (plain_work, PLAIN_SECONDS),
    "folded": (fast_work, FAST_SECONDS),
    "packed": (packed_work, PACKED_SECONDS),
    "grouped": (plain_work, PLAIN_SECONDS),  # For other models, whose estimates only rank tasks.
}
