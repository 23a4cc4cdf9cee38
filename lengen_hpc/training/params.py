"""The parameters that every trained study has. Each study gives them its recipe's defaults."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, cast

from pydantic import Field

from lengen_hpc.sweep.params import Conflict, Count, Natural, Params, Role
from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.encodings import PUBLISHED_FIRE_THRESHOLD, Encoding

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Regime = Literal["mix", "curriculum", "fixed"]

# Marks a field that the built-in loop reads. A user's subclass of an earlier release may have a
# field of the same name and another meaning, and that one lacks the mark.
BUILT_IN = object()
RegimeField = Annotated[Regime, BUILT_IN]
StepsField = Annotated[Natural, BUILT_IN]
LengthField = Annotated[Count, BUILT_IN]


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


class ProblemParams(TrainedParams):
    """Adds the lengths to train and to score at, and the regime that schedules the former."""

    if TYPE_CHECKING:
        # A study adds these, since the order of its fields is that of its table's columns.
        regime: Regime
        curriculum_iters: int
        eval_samples: int

    default_regime: ClassVar[Regime] = "mix"
    added_fields: ClassVar[tuple[str, ...]] = ()
    """The regime's fields, if the study was first released without them."""

    @property
    @abstractmethod
    def length_limits(self) -> tuple[int, int]:
        """The shortest and the longest training length. The fixed regime uses only the latter."""

    @property
    @abstractmethod
    def scored_lengths(self) -> Sequence[int]: ...

    @property
    def samples_during_training(self) -> int:
        """The samples at each length in every scoring but the final one."""
        return self.eval_samples

    @property
    def active_regime(self) -> Regime:
        """`regime`, unless a subclass has given the regime's fields a meaning of its own."""
        return self.default_regime if redefined_fields(type(self)) else self.regime

    @property
    def train_lengths(self) -> range:
        shortest, longest = self.length_limits
        return range(longest if self.active_regime == "fixed" else shortest, longest + 1)

    def lengths_at(self, step: int) -> range:
        """Return the lengths that the regime allows at this step."""
        lengths = self.train_lengths
        if self.active_regime != "curriculum" or step >= self.curriculum_iters:
            return lengths
        return lengths[: 1 + round((len(lengths) - 1) * step / self.curriculum_iters)]

    def unused_by_regime(self, shortest: str) -> set[str]:
        """Return the fields that the regime ignores; `shortest` names the shortest length's."""
        regime, unused = self.active_regime, set()
        if regime == "fixed":
            unused.add(shortest)
        if regime != "curriculum" or len(self.train_lengths) == 1:
            unused.add("curriculum_iters")
        return unused.difference(redefined_fields(type(self)))

    def regime_conflicts(self, shortest: str, longest: str) -> Iterator[Conflict]:
        """Yield what makes the regime impossible, given the names of the two length fields."""
        if self.active_regime != "fixed":
            yield from self.at_most(shortest, longest, "regime")
        redefined = redefined_fields(type(self))
        if self.regime != self.active_regime and "regime" not in redefined:
            cause = f"{type(self).__name__} defines its own {', '.join(redefined)}"
            yield Conflict(("regime",), f"regime must stay {self.default_regime}, since {cause}")

    def identity(self) -> dict[str, Any]:
        values = super().identity()
        # So that a task has the identity that it had before its study took a regime.
        is_added = "regime" in self.added_fields and "regime" not in redefined_fields(type(self))
        if is_added and self.regime == self.default_regime:
            del values["regime"]
        return values


@cache
def redefined_fields(params_class: type[ProblemParams]) -> tuple[str, ...]:
    """Return the added fields that a subclass has declared again, without the BUILT_IN mark."""
    fields = params_class.model_fields
    return tuple(n for n in params_class.added_fields if BUILT_IN not in fields[n].metadata)
