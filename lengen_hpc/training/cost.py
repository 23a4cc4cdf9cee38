"""Estimating a task's time: the work in its passes, times the measured seconds for each kind."""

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
    """An amount of each kind of work, or the seconds for one unit of each."""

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


# `benchmarks/cost_model.py` fits these three.
PLAIN_SECONDS = Work(0.00068, 0.0002, 7.9e-11, 0, 1.3e-08, 4.4e-09)
FAST_SECONDS = Work(0.0021, 0.0019, 2.9e-11, 2.2e-10, 1.2e-08, 2e-09)
PACKED_SECONDS = Work(0.0033, 0.0012, 2.2e-11, 0, 0, 8.8e-09)
# No GPU has been measured. The published sorting models were counted on a CPU in bf16: a step has
# 26 operations and 40 more for each sublayer, and moves 32 bytes for each element. These prices
# take an operation to cost the host 13.5 microseconds, and the GPU to be an H100 that sustains
# 2 TB/s, 1,000 TFLOP/s in large products and 100 in attention.
GPU_HOST_SECONDS = Work(3.5e-4, 5.4e-4, 0, 0, 0, 0)
GPU_DEVICE_SECONDS = Work(0, 0, 6e-15, 1.2e-13, 1e-11, 1.6e-11)
SECONDS_TO_START_A_GPU = 3


class BatchShape(NamedTuple):
    samples: int
    tokens: float
    """The tokens that the model reads of each sample."""
    scored: float
    """How many of those have a target."""


class Workload(NamedTuple):
    """What a study says of one task's work."""

    architecture: Architecture
    training_batch: Callable[[int, float], BatchShape]
    """The shape of a typical batch, given the shortest and the longest length that is allowed."""
    test_batches: Callable[[int], Iterable[tuple[float, BatchShape]]]
    """The batches that score so many samples at every length: how many of each shape."""
    log_bytes: int
    """The size of its metrics log and result."""

    @property
    def checkpoint_bytes(self) -> int:
        return self.architecture.weights * BYTES_PER_WEIGHT


def task_seconds(params: TrainedParams, work: Workload, *, training: bool, on_gpu: bool) -> float:
    """Estimate the seconds of a whole task, or only of its final scoring."""
    model, path = work.architecture, params.faster_path(on_gpu=on_gpu)
    scoring_path = path if path == "packed" and not on_gpu else None

    def scoring_seconds(samples: int) -> float:
        batches = work.test_batches(samples)
        steps = sum(n * step_seconds(model, shape, on_gpu, scoring_path) for n, shape in batches)
        return steps * SCORING_SHARE_OF_A_STEP * (1 + len(params.further_tests or ()))

    seconds = SECONDS_TO_BUILD_AND_SAVE + scoring_seconds(params.eval_samples)
    if on_gpu:
        seconds += SECONDS_TO_START_A_GPU
    if not training:
        return seconds
    # The middle of each third of the training stands for a curriculum.
    thirds = [params.lengths_at(params.max_iters * sixth // 6) for sixth in (1, 3, 5)]
    batch = work.training_batch(thirds[0][0], fmean(each[-1] for each in thirds))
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
    """Count the work of one step of the plain transformer."""
    width, layers = model.n_embd, model.n_layers
    positions = batch.samples * batch.tokens
    logits = batch.samples * batch.scored * model.vocab_size
    elements = layers * positions * (4 * width + 2 * model.mlp_width) + logits
    return Work(
        steps=1,
        sublayers=layers * (1 + model.use_mlp),
        multiplications=layers * positions * model.block_weights + logits * width,
        attention_multiplications=layers * positions * batch.tokens * width,
        pairs=layers * positions * model.n_heads * batch.tokens,
        elements=elements + model.weights,
    )


def packed_work(model: Architecture, batch: BatchShape) -> Work:
    """Count the work of one step on the packed path, whose last layer skips unscored tokens."""
    whole, width = plain_work(model, batch), model.n_embd
    skipped = batch.samples * (batch.tokens - batch.scored)
    queries = 1 - (1 - batch.scored / batch.tokens) / model.n_layers
    return whole._replace(
        multiplications=whole.multiplications - skipped * (model.block_weights - 2 * width**2),
        attention_multiplications=whole.attention_multiplications * queries,
        pairs=whole.pairs * queries,
        elements=whole.elements - skipped * 2 * (width + model.mlp_width),
    )


def fast_work(model: Architecture, batch: BatchShape) -> Work:
    """Count the work of one step on the fast path, where the second half of a sample is scored."""
    vocab_size, width, heads, layers = model.vocab_size, model.n_embd, model.n_heads, model.n_layers
    has_mlp, length = model.use_mlp, batch.scored
    scored = batch.samples * length
    # Positions in the first layer, and in all later ones together.
    first, later = (2 * scored, (2 * layers - 3) * scored) if layers > 1 else (scored, 0)
    is_all_tables = model.is_one_attention
    table_width = vocab_size if is_all_tables else width + model.mlp_width
    table_rows = (heads + 1) * vocab_size
    keys = heads * (length + 1)
    return Work(
        steps=1,
        sublayers=layers * (1 + has_mlp),
        multiplications=(
            table_rows * width * (table_width + 2 * width + (1 + is_all_tables) * vocab_size)
            + layers * (1 + has_mlp) * width**3
            + first * model.mlp_width * width
            + later * 2 * (heads * width + model.mlp_width) * width
            + (0 if is_all_tables else scored * vocab_size * width)
        ),
        attention_multiplications=first * keys * table_width + later * heads * 2 * length * width,
        pairs=first * keys * (1 + is_all_tables) + later * heads * 2 * length,
        elements=first * table_width + later * (4 * width + model.mlp_width) + scored * vocab_size,
    )


PATHS = {
    None: (plain_work, PLAIN_SECONDS),
    "folded": (fast_work, FAST_SECONDS),
    "packed": (packed_work, PACKED_SECONDS),
}
