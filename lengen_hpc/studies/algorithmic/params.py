"""The algorithmic study's parameters. The defaults are the recipe of Huang et al."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from lengen_hpc.problems.catalog import NAMES_PROBLEM, ProblemName
from lengen_hpc.problems.sequences import SPECIAL_TOKENS
from lengen_hpc.sweep.checkpoint_names import NameGrammar
from lengen_hpc.sweep.params import Conflict, Count, Natural, Role
from lengen_hpc.training.architecture import Architecture, BlockStyle
from lengen_hpc.training.model_params import PositionField
from lengen_hpc.training.params import NotNegative, Positive, Regime, half_of_training
from lengen_hpc.training.problem_params import ProblemParams

# The default test length, and the length that the default positions cover, over the training one.
TEST_FACTOR = 3
TEST_BATCH_SIZE = 50


class AlgorithmicParams(ProblemParams):
    problem: Annotated[ProblemName, NAMES_PROBLEM]

    n_layers: Count = 2
    n_embd: Count = 64
    n_heads: Count = 4
    block: BlockStyle = "gpt2"
    mlp_ratio: Count = 4

    regime: Regime = "mix"
    train_min_length: Natural = 0
    """`Study.pin` raises it to the next length that the problem has."""
    train_max_length: Count = 50

    position: PositionField = "learned"
    random_offset: bool = True
    max_positions: Natural = 0
    """`Study.pin` replaces 0 with what TEST_FACTOR times the training length needs."""

    seed: Natural = 0
    max_iters: Count = 30_000
    batch_size: Count = 64
    lr: Positive = 1e-3
    min_lr: NotNegative = 0
    warmup_iters: Natural = 0
    weight_decay: NotNegative = 0.01
    clip_norm: Positive | None = 1.0
    curriculum_iters: Natural = Field(default_factory=half_of_training)
    stop_every: Natural = 3000
    stop_samples: Natural = 2000

    test_max_length: Annotated[Count, Role.EVALUATION] = Field(
        default_factory=lambda values: TEST_FACTOR * values["train_max_length"]
    )
    eval_samples: Annotated[Count, Role.EVALUATION] = 200
    curve_samples: Annotated[Count, Role.EVALUATION] = 16
    eval_every: Annotated[Natural, Role.EVALUATION] = 1000
    fast_path: Annotated[Literal["auto", "on", "off"], Role.OPERATION] = "auto"

    @property
    def length_limits(self) -> tuple[int, int]:
        return self.train_min_length, self.train_max_length

    @property
    def scored_lengths(self) -> range:
        """The problem is scored at those of these lengths that it has."""
        longest = max(self.train_max_length, self.test_max_length)
        return range(self.train_lengths.start, longest + 1)

    @property
    def samples_during_training(self) -> int:
        return self.curve_samples

    @property
    def stops_early(self) -> bool:
        return bool(self.stop_every and self.stop_samples)

    def takes_fast_path(self, *, on_gpu: bool) -> bool:
        """Whether a step works on packed tokens, if the recipe leaves the model as it is."""
        is_wanted = self.fast_path == "on" or (self.fast_path == "auto" and not on_gpu)
        return is_wanted and not self.has_components

    def architecture(self, symbols: int) -> Architecture:
        return self.transformer(vocab_size=symbols + len(SPECIAL_TOKENS))

    def unused(self) -> set[str]:
        unused = super().unused() | self.unused_by_regime("train_min_length")
        return unused if self.stops_early else unused | {"stop_every", "stop_samples"}

    def conflicts(self) -> Iterator[Conflict]:
        yield from super().conflicts()
        yield from self.regime_conflicts("train_min_length", "train_max_length")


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
