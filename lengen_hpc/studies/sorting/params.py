"""The sorting study's parameters. The defaults are the published recipe."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from lengen_hpc.store.texts import Sha256
from lengen_hpc.sweep.params import Conflict, Count, Natural, Role
from lengen_hpc.training.added_fields import BUILT_IN, redefined_fields
from lengen_hpc.training.architecture import Architecture, suits_fast_path
from lengen_hpc.training.model_params import PositionField
from lengen_hpc.training.params import (
    BlockField,
    NotNegative,
    Positive,
    half_of_training,
    lr_over,
)
from lengen_hpc.training.params import Regime as Regime
from lengen_hpc.training.problem_params import ProblemParams

# Below this, Python's overhead decides a step's time, and the fast path has more of it.
FEWEST_ELEMENTS_FOR_FAST_PATH = 2**15
# Above this, an attention's merged maps are larger than those that they replace.
MOST_HEADS_FOR_FAST_PATH = 4
# Training curves have few colours, which go to the settings that matter most.
COLOURED_FIRST = ("regime", "use_layernorm", "train_max_k")


class SortingParams(ProblemParams):
    n_layers: Count = 2
    n_embd: Count = 128
    n_heads: Count = 1
    use_mlp: bool = True
    use_layernorm: bool = True
    block: BlockField = "gelu"
    mlp_ratio: Annotated[Count, BUILT_IN] = 3

    regime: Regime = "mix"
    train_min_k: Count = 2
    train_max_k: Count = 16
    vocab_n: int = Field(default=128, ge=2)
    allow_duplicates: bool = False

    position: PositionField = "none"
    max_positions: int = Field(default_factory=lambda values: 2 * values["vocab_n"], ge=2)

    seed: Natural = 1337
    imported: Sha256 | None = None
    """The hash of the weights, if `lengen import` made the task. It is scored, not trained."""
    max_iters: Count = 40_000
    batch_size: Count = 4096
    lr: Positive = 1e-4
    min_lr: NotNegative = Field(default_factory=lr_over(100))
    curriculum_iters: Natural = Field(default_factory=half_of_training)

    test_min_k: Annotated[Count, Role.EVALUATION] = 17
    test_max_k: Annotated[Count, Role.EVALUATION] = 32
    eval_samples: Annotated[Count, Role.EVALUATION] = 100
    fast_path: Annotated[Literal["auto", "on", "off"], Role.OPERATION] = "auto"
    cuda_graphs: Annotated[bool, Role.OPERATION] = False

    @property
    def length_limits(self) -> tuple[int, int]:
        return self.train_min_k, self.train_max_k

    @property
    def test_lengths(self) -> range:
        return range(self.test_min_k, self.test_max_k + 1)

    @property
    def scored_lengths(self) -> list[int]:
        return sorted({*self.train_lengths, *self.test_lengths})

    @property
    def tests_on_trained_lengths(self) -> bool:
        return self.test_min_k <= self.train_max_k and self.train_lengths[0] <= self.test_max_k

    @property
    def architecture(self) -> Architecture:
        return self.transformer(
            vocab_size=self.vocab_n + 1, use_mlp=self.use_mlp, use_layernorm=self.use_layernorm
        )

    @property
    def suits_fast_path(self) -> bool:
        return (
            self.position == "none"
            and self.trains_transformer
            and suits_fast_path(self.architecture)
        )

    def takes_fast_path(self, *, on_gpu: bool) -> bool:
        if self.fast_path == "off" or not self.suits_fast_path:
            return False
        return self.fast_path == "on" or (not on_gpu and self._fast_path_pays())

    def _fast_path_pays(self) -> bool:
        """Whether it is faster on a CPU, which takes a large batch and few heads for the width."""
        length = (self.train_lengths[0] + self.train_max_k) / 2
        elements = self.batch_size * length * self.n_embd
        table_rows = (self.n_heads + 1) * (self.vocab_n + 1)
        return (
            elements >= max(FEWEST_ELEMENTS_FOR_FAST_PATH, table_rows**2 / 3)
            and self.n_heads <= MOST_HEADS_FOR_FAST_PATH
            and 2 * self.n_heads * length <= self.n_embd
        )

    def unused(self) -> set[str]:
        unused = super().unused() | self.unused_by_regime("train_min_k")
        if not self.trains_transformer:
            unused |= {"use_mlp", "use_layernorm"}
        idle = {"mlp_ratio": not self.use_mlp, "norm_type": not self.use_layernorm}
        unused |= {name for name in idle if idle[name] and name not in redefined_fields(type(self))}
        return unused if self.imported else unused | {"imported"}

    def conflicts(self) -> Iterator[Conflict]:
        yield from super().conflicts()
        yield from self.at_most("test_min_k", "test_max_k")
        yield from self.regime_conflicts("train_min_k", "train_max_k")
        for name in ("train_max_k", "test_max_k"):
            length = getattr(self, name)
            if length > self.vocab_n and not self.allow_duplicates:
                yield Conflict(
                    (name, "vocab_n", "allow_duplicates"),
                    f"{name} ({length}) is above vocab_n ({self.vocab_n}), "
                    "so there are not enough distinct numbers",
                )
            else:
                yield from self.room_for(name, length, 2 * length, "vocab_n")
