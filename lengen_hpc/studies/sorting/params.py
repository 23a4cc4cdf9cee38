"""The sorting study's parameters. The defaults are the published recipe."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import Field

from lengen_hpc.sweep.params import Conflict, Params, Role
from lengen_hpc.training.encodings import PUBLISHED_FIRE_THRESHOLD, Encoding

Regime = Literal["mix", "curriculum", "fixed"]

# Below this, a step's time goes to Python, of which the fast path has more.
FEWEST_ELEMENTS_FOR_FAST_PATH = 2**15
# Above this, an attention's merged maps are larger than those that they replace.
MOST_HEADS_FOR_FAST_PATH = 4


def _hundredth_of_lr(values: dict[str, Any]) -> float:
    # In floats 1e-4 / 100 is not 1e-6, and writing the default out would make another task.
    return float(Decimal(repr(values["lr"])) / 100)


class SortingParams(Params):
    n_layers: int = Field(default=2, ge=1)
    use_mlp: bool = True
    use_layernorm: bool = True
    n_embd: int = Field(default=128, ge=1)
    n_heads: int = Field(default=1, ge=1)

    regime: Regime = "mix"
    train_min_k: int = Field(default=2, ge=1)
    train_max_k: int = Field(default=16, ge=1)
    vocab_n: int = Field(default=128, ge=2)
    allow_duplicates: bool = False

    position: Encoding = "none"
    randomize_positions: bool = False
    max_positions: int = Field(default_factory=lambda values: 2 * values["vocab_n"], ge=2)
    fire_threshold: int = Field(default=PUBLISHED_FIRE_THRESHOLD, ge=1)

    seed: int = Field(default=1337, ge=0)
    max_iters: int = Field(default=40_000, ge=1)
    batch_size: int = Field(default=4096, ge=1)
    lr: float = Field(default=1e-4, gt=0)
    min_lr: float = Field(default_factory=_hundredth_of_lr, ge=0)
    warmup_iters: int = Field(default_factory=lambda values: values["max_iters"] // 100, ge=0)
    curriculum_iters: int = Field(default_factory=lambda values: values["max_iters"] // 2, ge=0)

    test_min_k: Annotated[int, Role.EVALUATION] = Field(default=17, ge=1)
    test_max_k: Annotated[int, Role.EVALUATION] = Field(default=32, ge=1)
    eval_samples: Annotated[int, Role.EVALUATION] = Field(default=100, ge=1)
    eval_every: Annotated[int, Role.EVALUATION] = Field(default=250, ge=0)
    keep_every: Annotated[Annotated[int, Field(ge=0)] | None, Role.OPERATION] = None
    micro_batch_size: Annotated[Annotated[int, Field(ge=1)] | None, Role.OPERATION] = None
    fast_path: Annotated[Literal["auto", "on", "off"], Role.OPERATION] = "auto"
    cuda_graphs: Annotated[bool, Role.OPERATION] = False

    @property
    def train_lengths(self) -> range:
        shortest = self.train_max_k if self.regime == "fixed" else self.train_min_k
        return range(shortest, self.train_max_k + 1)

    @property
    def test_lengths(self) -> range:
        return range(self.test_min_k, self.test_max_k + 1)

    @property
    def scored_lengths(self) -> list[int]:
        return sorted({*self.train_lengths, *self.test_lengths})

    @property
    def has_random_places(self) -> bool:
        return self.randomize_positions and self.position != "none"

    @property
    def _has_last_position(self) -> bool:
        return self.position == "learned" or self.has_random_places

    def lengths_at(self, step: int) -> range:
        """The lengths from which the batch of this step draws its one."""
        lengths = self.train_lengths
        if self.regime != "curriculum" or step >= self.curriculum_iters:
            return lengths
        return lengths[: 1 + round((len(lengths) - 1) * step / self.curriculum_iters)]

    def takes_fast_path(self, *, on_gpu: bool) -> bool:
        if self.position != "none" or self.fast_path == "off":
            return False
        return self.fast_path == "on" or (not on_gpu and self._fast_path_pays())

    def _fast_path_pays(self) -> bool:
        """On a CPU: if its tables are small beside a batch, and its sums short for the width."""
        length = (self.train_lengths[0] + self.train_max_k) / 2
        elements = self.batch_size * length * self.n_embd
        table_rows = (self.n_heads + 1) * (self.vocab_n + 1)
        return (
            elements >= max(FEWEST_ELEMENTS_FOR_FAST_PATH, table_rows**2 / 3)
            and self.n_heads <= MOST_HEADS_FOR_FAST_PATH
            and 2 * self.n_heads * length <= self.n_embd
        )

    def unused(self) -> set[str]:
        is_unused = {
            "train_min_k": self.regime == "fixed",
            "curriculum_iters": self.regime != "curriculum" or len(self.train_lengths) == 1,
            "randomize_positions": self.position == "none",
            "max_positions": not self._has_last_position,
            "fire_threshold": self.position != "fire",
        }
        return {name for name, unused in is_unused.items() if unused}

    def conflicts(self) -> Iterator[Conflict]:
        if self.n_embd % self.n_heads:
            message = f"n_heads ({self.n_heads}) must divide n_embd ({self.n_embd})"
            yield Conflict(("n_heads", "n_embd"), message)
        elif self.position == "rope" and (width := self.n_embd // self.n_heads) % 2:
            message = f"rope turns pairs of numbers, and n_embd / n_heads ({width}) is odd"
            yield Conflict(("position", "n_heads", "n_embd"), message)
        yield from self._at_most("min_lr", "lr")
        yield from self._at_most("warmup_iters", "max_iters")
        yield from self._at_most("test_min_k", "test_max_k")
        if self.regime != "fixed":
            yield from self._at_most("train_min_k", "train_max_k", "regime")
        for name in ("train_max_k", "test_max_k"):
            length = getattr(self, name)
            if length > self.vocab_n and not self.allow_duplicates:
                yield Conflict(
                    (name, "vocab_n", "allow_duplicates"),
                    f"{name} ({length}) is above vocab_n ({self.vocab_n}), "
                    "so there are not enough distinct numbers",
                )
            elif self._has_last_position and 2 * length > self.max_positions:
                yield Conflict(
                    (name, "max_positions", "vocab_n"),
                    f"{name} ({length}) needs {2 * length} positions, "
                    f"and max_positions is {self.max_positions}",
                )

    def _at_most(self, low: str, high: str, *also: str) -> Iterator[Conflict]:
        if getattr(self, low) > getattr(self, high):
            message = f"{low} ({getattr(self, low)}) is above {high} ({getattr(self, high)})"
            yield Conflict((low, high, *also), message)
