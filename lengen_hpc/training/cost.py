"""Estimating a task's time: the work in its passes, times the measured seconds for each kind."""

from functools import lru_cache
from operator import mul
from typing import NamedTuple

from lengen_hpc.training.architecture import Architecture

CACHE_ELEMENTS = 2**20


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
    uncached_elements: float
    """Elements of those tensors that are too large for the cache."""


# `benchmarks/cost_model.py` fits these two.
PLAIN_SECONDS = Work(0.0011, 0.00045, 7.5e-11, 0, 1.1e-08, 6.9e-09, 6.1e-09)
FAST_SECONDS = Work(0.0015, 0.0019, 8.9e-11, 3e-10, 2.2e-08, 4.7e-09, 0)
# No GPU has been measured. This assumes 1 ms to launch a sublayer's kernels, forward and back,
# and 60 TFLOP/s and 1 TB/s once they run.
GPU_SECONDS = Work(1e-3, 1e-3, 1e-13, 1e-12, 1e-11, 5e-11, 0)


class BatchShape(NamedTuple):
    samples: int
    tokens: float
    """The tokens that the model reads of each sample."""
    scored: float
    """How many of those have a target."""


@lru_cache(maxsize=4096)
def step_seconds(model: Architecture, batch: BatchShape, on_gpu: bool, is_fast: bool) -> float:
    """Estimate the seconds for one forward and backward pass."""
    work = (fast_work if is_fast else plain_work)(model, batch)
    rates = GPU_SECONDS if on_gpu else FAST_SECONDS if is_fast else PLAIN_SECONDS
    return float(sum(map(mul, work, rates)))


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
        uncached_elements=elements if positions * width > CACHE_ELEMENTS else 0,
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
        uncached_elements=0,
    )
