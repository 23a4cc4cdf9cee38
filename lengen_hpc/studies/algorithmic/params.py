"""The algorithmic study's parameters. The defaults are the recipe of Huang et al."""

import math
from typing import Annotated, ClassVar

from pydantic import Field

from lengen_hpc.problems.catalog import NAMES_PROBLEM, ProblemName
from lengen_hpc.sweep.checkpoint_names import NameGrammar
from lengen_hpc.sweep.params import Count, Natural, Role
from lengen_hpc.training.architecture import BlockStyle
from lengen_hpc.training.params import (
    FasterPath,
    FastPathSetting,
    NotNegative,
    OptimizerName,
    PositionName,
    Positive,
    ScheduleName,
    TrainedParams,
)
from lengen_hpc.training.parts import names_optimizer

# The default test length, and the length that the default positions cover, over the training one.
TEST_FACTOR = 3
TEST_BATCH_SIZE = 50


class AlgorithmicParams(TrainedParams):
    __added__: ClassVar[tuple[str, ...]] = tuple(
        name for name in TrainedParams.__added__ if name != "random_offset"
    )

    problem: Annotated[ProblemName, NAMES_PROBLEM]

    block: BlockStyle = "gpt2"

    train_min_length: Natural = 0
    """`Study.pin` raises it to the next length that the problem has."""
    train_max_length: Count = 50

    position: PositionName = "learned"
    random_offset: bool = True
    max_positions: Natural = 0
    """`Study.pin` replaces 0 with what TEST_FACTOR times the training length needs."""

    seed: Natural = 0
    max_iters: Count = 30_000
    optimizer: Annotated[OptimizerName, names_optimizer(betas=(0.9, 0.999))] = "adamw"
    schedule: ScheduleName = "linear"
    min_lr: NotNegative = 0
    warmup_iters: Natural = 0
    weight_decay: NotNegative = 0.01
    clip_norm: Positive | None = 1.0
    stop_every: Natural = 3000
    stop_samples: Natural = 2000

    test_max_length: Annotated[Count, Role.EVALUATION] = Field(
        default_factory=lambda values: TEST_FACTOR * values["train_max_length"]
    )
    eval_samples: Annotated[Count, Role.EVALUATION] = 200
    curve_samples: Annotated[Count, Role.EVALUATION] = 16
    eval_every: Annotated[Natural, Role.EVALUATION] = 1000
    fast_path: FastPathSetting = "auto"

    @property
    def samples_during_training(self) -> int:
        return self.curve_samples

    @property
    def stops_early(self) -> bool:
        return bool(self.stop_every and self.stop_samples)

    def multiple_of(self, length: int) -> int:
        """Return the least multiple of the longest training length that covers this length."""
        return max(1, math.ceil(length / self.train_max_length))

    def faster_path(self, *, on_gpu: bool) -> FasterPath | None:
        return self.packed_path(self.fast_path, on_gpu=on_gpu)

    def unused(self) -> set[str]:
        return super().unused() | (set() if self.stops_early else {"stop_every", "stop_samples"})


def bin_name(multiple: int) -> str:
    """Name the exact match at the lengths that this multiple is the least to cover."""
    return f"em_{multiple}x"


NAMES = NameGrammar(
    "algorithmic",
    AlgorithmicParams,
    {
        "problem": "",
        "model": "model",
        "n_embd": "d",
        "n_heads": "H",
        "n_layers": "L",
        "position": "pos",
        "train_max_length": "to",
        "seed": "seed",
    },
)
