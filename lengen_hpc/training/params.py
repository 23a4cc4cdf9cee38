"""The parameters that every trained study has. Each study gives them its recipe's defaults."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from pydantic import Field

from lengen_hpc.sweep.added_fields import BUILT_IN
from lengen_hpc.sweep.params import Conflict, Count, Natural, Params, Role
from lengen_hpc.training.architecture import Architecture, BlockStyle, Precision
from lengen_hpc.training.encodings import PUBLISHED_FIRE_THRESHOLD, Encoding

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Regime = Literal["mix", "curriculum", "fixed"]

RegimeField = Annotated[Regime, BUILT_IN]
StepsField = Annotated[Natural, BUILT_IN]
LengthField = Annotated[Count, BUILT_IN]
BlockField = Annotated[BlockStyle, BUILT_IN]


def lr_over(divisor: int) -> Callable[[dict[str, Any]], float]:
    """Return a default factory for `min_lr`, which gives `lr` over this divisor."""
    # In floats 1e-4 / 100 is not 1e-6, and writing the default out would make another task.
    return lambda values: float(Decimal(repr(values["lr"])) / divisor)


def half_of_training(values: dict[str, Any]) -> int:
    """The default factory for `curriculum_iters`."""
    return int(values["max_iters"] // 2)


class TrainedParams(Params):
    """The model, the optimizer and the schedule."""

    n_layers: Count
    n_embd: Count
    n_heads: Count

    position: str
    randomize_positions: bool = False
    fire_threshold: Count = PUBLISHED_FIRE_THRESHOLD
    if TYPE_CHECKING:
        # A study adds this after the fields from which it takes its default.
        max_positions: int

    max_iters: Count
    batch_size: Count
    lr: Positive
    min_lr: NotNegative
    warmup_iters: Natural = Field(default_factory=lambda values: values["max_iters"] // 100)
    weight_decay: NotNegative = 0
    clip_norm: Positive | None = None

    eval_every: Annotated[Natural, Role.EVALUATION] = 250
    keep_every: Annotated[Natural | None, Role.OPERATION] = None
    micro_batch_size: Annotated[Count | None, Role.OPERATION] = None

    @property
    def encoding(self) -> Encoding:
        """The position encoding that the transformer is built with."""
        return cast(Encoding, self.position)

    @property
    def training_precision(self) -> Precision:
        return "auto"

    @property
    def has_random_places(self) -> bool:
        """Whether positions are randomized."""
        return self.randomize_positions and self.position != "none"

    @property
    def random_positions_below(self) -> int | None:
        """The limit below which positions are drawn, or None if they are not randomized."""
        return self.max_positions if self.has_random_places else None

    @property
    def has_last_position(self) -> bool:
        """Whether `max_positions` limits the length of a sequence."""
        return self.encoding == "learned" or self.has_random_places

    @property
    def evaluations(self) -> int:
        """How often a run is scored, the final scoring included."""
        return 1 + (self.max_iters - 1) // (self.eval_every or self.max_iters)

    def transformer(self, **rest: Any) -> Architecture:
        """Return the architecture. `rest` has the vocabulary size and the block's options."""
        return Architecture(
            n_embd=self.n_embd,
            n_heads=self.n_heads,
            n_layers=self.n_layers,
            position=self.encoding,
            learned_positions=self.max_positions if self.encoding == "learned" else 0,
            fire_threshold=self.fire_threshold,
            **rest,
        )

    def unused(self) -> set[str]:
        is_unused = {
            "randomize_positions": self.position == "none",
            "max_positions": not self.has_last_position,
            "fire_threshold": self.position != "fire",
        }
        return {name for name, unused in is_unused.items() if unused}

    def conflicts(self) -> Iterator[Conflict]:
        if self.n_embd % self.n_heads:
            message = f"n_heads ({self.n_heads}) must divide n_embd ({self.n_embd})"
            yield Conflict(("n_heads", "n_embd"), message)
        elif self.position == "rope" and (width := self.n_embd // self.n_heads) % 2:
            message = f"rope rotates pairs of dimensions, and n_embd / n_heads ({width}) is odd"
            yield Conflict(("position", "n_heads", "n_embd"), message)
        yield from self.at_most("min_lr", "lr")
        yield from self.at_most("warmup_iters", "max_iters")

    def room_for(self, name: str, length: int, positions: int, *also: str) -> Iterator[Conflict]:
        """Yield a conflict if the length in the field `name` needs too many positions."""
        if self.has_last_position and positions > self.max_positions:
            yield Conflict(
                (name, "max_positions", *also),
                f"{name} ({length}) needs {positions} positions, "
                f"and max_positions is {self.max_positions}",
            )
