"""What a sorting task costs: the work in its steps, times the measured seconds for each kind."""

from functools import lru_cache
from operator import mul
from typing import NamedTuple

from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.training.architecture import MLP_EXPANSION


class Work(NamedTuple):
    """An amount of each kind of work, or the seconds for one unit of each."""

    steps: float
    sublayers: float
    multiplications: float
    """In products of large matrices."""
    terms: float
    """Multiplications in attention, where the matrices are small."""
    pairs: float
    """Of a query and a key."""
    elements: float
    """Of the tensors that are read and written whole."""
    spilled: float
    """Those of them that are too large for the cache."""


# `benchmarks/cost_model.py` fits these two.
PLAIN_SECONDS = Work(0.0011, 0.00045, 7.5e-11, 0, 1.1e-08, 6.9e-09, 6.1e-09)
FAST_SECONDS = Work(0.0015, 0.0019, 8.9e-11, 3e-10, 2.2e-08, 4.7e-09, 0)
# No GPU has been measured. This supposes 1 ms to launch a sublayer's kernels, forward and back,
# and 60 TFLOP/s and 1 TB/s once they run.
GPU_SECONDS = Work(1e-3, 1e-3, 1e-13, 1e-12, 1e-11, 5e-11, 0)

CACHE_ELEMENTS = 2**20
SCORING_SHARE_OF_A_STEP = 1 / 3
SECONDS_TO_BUILD_AND_SAVE = 0.3
BYTES_A_WEIGHT = 4
BYTES_A_ROW = 300
BYTES_A_SCORED_LENGTH = 35


class Shape(NamedTuple):
    vocab_size: int
    width: int
    heads: int
    layers: int
    has_mlp: bool

    @classmethod
    def of(cls, params: SortingParams) -> "Shape":
        return cls(
            params.vocab_n + 1, params.n_embd, params.n_heads, params.n_layers, params.use_mlp
        )

    @property
    def hidden(self) -> int:
        return MLP_EXPANSION * self.width * self.has_mlp

    @property
    def block_weights(self) -> int:
        return (4 * self.width + 2 * self.hidden) * self.width

    @property
    def weights(self) -> int:
        return self.layers * self.block_weights + self.vocab_size * self.width


def seconds(params: SortingParams, *, training: bool, on_gpu: bool) -> float:
    shape, scored = Shape.of(params), params.scored_lengths
    typical = sum(scored) / len(scored)
    one_length = _step_seconds(shape, params.eval_samples, typical, False, on_gpu)
    scoring = len(scored) * one_length * SCORING_SHARE_OF_A_STEP
    if not training:
        return SECONDS_TO_BUILD_AND_SAVE + scoring
    thirds = [params.lengths_at(params.max_iters * sixth // 6) for sixth in (1, 3, 5)]
    typical = sum(each[0] + each[-1] for each in thirds) / 6
    is_fast = params.takes_fast_path(on_gpu=on_gpu)
    step = _step_seconds(shape, params.batch_size, typical, is_fast, on_gpu)
    return SECONDS_TO_BUILD_AND_SAVE + params.max_iters * step + _evaluations(params) * scoring


def disk_bytes(params: SortingParams) -> int:
    positions = params.max_positions * params.n_embd if params.position == "learned" else 0
    checkpoints = 1 + (params.max_iters // params.keep_every if params.keep_every else 0)
    row = BYTES_A_ROW + BYTES_A_SCORED_LENGTH * len(params.scored_lengths)
    weights = Shape.of(params).weights + positions
    return checkpoints * weights * BYTES_A_WEIGHT + _evaluations(params) * row


def plain_work(shape: Shape, samples: int, length: float) -> Work:
    vocab_size, width, heads, layers, has_mlp = shape
    scored, positions = samples * length, 2 * samples * length
    elements = layers * positions * (4 * width + 2 * shape.hidden) + scored * vocab_size
    return Work(
        steps=1,
        sublayers=layers * (1 + has_mlp),
        multiplications=layers * positions * shape.block_weights + scored * vocab_size * width,
        terms=layers * positions * 2 * length * width,
        pairs=layers * positions * heads * 2 * length,
        elements=elements + shape.weights,
        spilled=elements if positions * width > CACHE_ELEMENTS else 0,
    )


def fast_work(shape: Shape, samples: int, length: float) -> Work:
    vocab_size, width, heads, layers, has_mlp = shape
    scored = samples * length
    # Positions in the first layer, and in all later ones together.
    first, later = (2 * scored, (2 * layers - 3) * scored) if layers > 1 else (scored, 0)
    is_all_tables = layers == 1 and not has_mlp
    table_width = vocab_size if is_all_tables else width + shape.hidden
    table_rows = (heads + 1) * vocab_size
    keys = heads * (length + 1)
    return Work(
        steps=1,
        sublayers=layers * (1 + has_mlp),
        multiplications=(
            table_rows * width * (table_width + 2 * width + (1 + is_all_tables) * vocab_size)
            + layers * (1 + has_mlp) * width**3
            + first * shape.hidden * width
            + later * 2 * (heads * width + shape.hidden) * width
            + (0 if is_all_tables else scored * vocab_size * width)
        ),
        terms=first * keys * table_width + later * heads * 2 * length * width,
        pairs=first * keys * (1 + is_all_tables) + later * heads * 2 * length,
        elements=first * table_width + later * (4 * width + shape.hidden) + scored * vocab_size,
        spilled=0,
    )


@lru_cache(maxsize=4096)
def _step_seconds(shape: Shape, samples: int, length: float, is_fast: bool, on_gpu: bool) -> float:
    work = (fast_work if is_fast else plain_work)(shape, samples, length)
    rates = GPU_SECONDS if on_gpu else FAST_SECONDS if is_fast else PLAIN_SECONDS
    return float(sum(map(mul, work, rates)))


def _evaluations(params: SortingParams) -> int:
    return 1 + (params.max_iters - 1) // (params.eval_every or params.max_iters)
