"""The parameters that choose a model: ours or the user's, and the transformer's options."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, cast

from pydantic import Field

from lengen_hpc.errors import InputError
from lengen_hpc.sweep.added_fields import (
    BUILT_IN,
    built_in_value,
    neutral_values,
    redefined_fields,
)
from lengen_hpc.sweep.arguments import Argument, arguments_of
from lengen_hpc.sweep.components import NamesComponent, component_fields
from lengen_hpc.sweep.params import Conflict, Count
from lengen_hpc.training.architecture import (
    Architecture,
    AttentionGate,
    AttentionScaling,
    BlockStyle,
    Norm,
    Precision,
    QkNorm,
    TransformerOptions,
)
from lengen_hpc.training.encodings import FREQUENCY_BASE, Encoding
from lengen_hpc.training.params import TrainedParams

if TYPE_CHECKING:
    from torch import nn

# The arguments that we supply to a user's model and encoding. The others are parameters.
VOCAB_SIZE = "vocab_size"
ENCODING_ARGUMENTS = ("architecture", "generator", "max_positions")

OPTIONS = [option.name for option in fields(TransformerOptions)]
TRANSFORMER_FIELDS = {
    *("n_layers", "n_embd", "n_heads", "block", "mlp_ratio", *OPTIONS),
    *("position", "randomize_positions", "random_offset", "max_positions", "fire_threshold"),
}
# An offset changes nothing for an encoding that sees only distances.
ABSOLUTE_ENCODINGS = ("learned", "sinusoidal")
# These see only the order of the tokens, which random positions keep.
ORDER_ONLY_ENCODINGS = ("hard_alibi", "stick_breaking")


def lstm(vocab_size: int, hidden: Count = 256, layers: Count = 1) -> "nn.Module":
    from lengen_hpc.training.lstm import Lstm

    return Lstm(vocab_size, hidden, layers)


def _model_arguments(build: Any) -> list[Argument]:
    arguments = list(arguments_of(build)) if callable(build) else []
    if VOCAB_SIZE not in (each.name for each in arguments):
        raise InputError(f"it must be a function or class with an argument called {VOCAB_SIZE}")
    return [each for each in arguments if each.name != VOCAB_SIZE]


def _encoding_arguments(encoding: Any) -> list[Argument]:
    from lengen_hpc.training.positions import Positions

    if not (isinstance(encoding, type) and issubclass(encoding, Positions)):
        raise InputError(f"it must be a subclass of {Positions.__module__}.Positions")
    return [each for each in arguments_of(encoding) if each.name not in ENCODING_ARGUMENTS]


NAMES_ENCODING = NamesComponent(_encoding_arguments)
NAMES_MODEL = NamesComponent(_model_arguments, {"lstm": lstm})
PositionField = Annotated[Encoding, NAMES_ENCODING]
ModelField = Annotated[Literal["transformer", "lstm"], NAMES_MODEL, BUILT_IN]


class ModelParams(TrainedParams):
    """Adds the choice of a model, and the options of the transformer."""

    model: ModelField = "transformer"
    if TYPE_CHECKING:
        # A study adds these, since the order of its fields is that of its table's columns.
        block: BlockStyle
        mlp_ratio: int
    dropout: Annotated[float, BUILT_IN] = Field(default=0, ge=0, lt=1)
    norm_type: Annotated[Norm | None, BUILT_IN] = None
    qk_norm: Annotated[QkNorm, BUILT_IN] = "none"
    attention_scaling: Annotated[AttentionScaling, BUILT_IN] = "none"
    log_n_from: Annotated[int | None, BUILT_IN] = Field(default=None, ge=2)
    attention_gate: Annotated[AttentionGate, BUILT_IN] = "none"
    random_offset: Annotated[bool, BUILT_IN] = False
    rope_base: Annotated[float, BUILT_IN] = Field(default=FREQUENCY_BASE, gt=1)
    hard_alibi_heads: Annotated[Count | None, BUILT_IN] = None
    precision: Annotated[Precision, BUILT_IN] = "auto"

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # Pydantic would take a subclass's own property or method for the default of our field.
        inherited: Any = super(cls, cls)
        for name in inherited.__pydantic_fields__:
            if hasattr(vars(cls).get(name), "__get__"):
                cls.__annotations__[name] = ClassVar[Any]

    @property
    def training_precision(self) -> Precision:
        return cast(Precision, built_in_value(self, "precision"))

    @property
    def trains_transformer(self) -> bool:
        return bool(built_in_value(self, "model") == "transformer")

    @property
    def has_own_encoding(self) -> bool:
        """Whether `position` names a class of the user's."""
        return ":" in self.position and "position" in component_fields(type(self))

    @property
    def has_components(self) -> bool:
        """Whether the model is built by more than `Transformer(architecture)`."""
        return self.has_own_encoding or not self.trains_transformer

    @property
    def encoding(self) -> Encoding:
        return "none" if self.has_own_encoding else super().encoding

    @property
    def has_random_places(self) -> bool:
        is_encoded = self.trains_transformer and self.position not in ORDER_ONLY_ENCODINGS
        return is_encoded and super().has_random_places

    @property
    def takes_offsets(self) -> bool:
        """Whether `random_offset` has an effect."""
        is_absolute = self.position in ABSOLUTE_ENCODINGS or self.has_own_encoding
        return is_absolute and self.trains_transformer and not self.has_random_places

    @property
    def has_random_offsets(self) -> bool:
        return bool(built_in_value(self, "random_offset")) and self.takes_offsets

    @property
    def has_last_position(self) -> bool:
        return self.trains_transformer and super().has_last_position

    def transformer(self, **rest: Any) -> Architecture:
        unused = _unused_options(self)
        options = {name: built_in_value(self, name) for name in OPTIONS if name not in unused}
        shared = {name: built_in_value(self, name) for name in ("block", "mlp_ratio")}
        built = super().transformer(**shared | {"options": TransformerOptions(**options)} | rest)
        if self.has_own_encoding:  # It may extend `Learned`.
            return replace(built, learned_positions=self.max_positions)
        return built

    def unused(self) -> set[str]:
        unused = super().unused() | _unused_options(self)
        if not self.trains_transformer:
            unused |= TRANSFORMER_FIELDS
        elif self.has_own_encoding:
            unused -= {"max_positions", "fire_threshold"}
        elif self.has_random_offsets:
            unused.discard("max_positions")
        elif self.position in ORDER_ONLY_ENCODINGS:
            unused.add("randomize_positions")
        if not self.takes_offsets:
            unused.add("random_offset")
        return unused.difference(redefined_fields(type(self)))

    def conflicts(self) -> Iterator[Conflict]:
        unused = () if self.trains_transformer else TRANSFORMER_FIELDS
        yield from (each for each in super().conflicts() if each.fields[0] not in unused)
        if self.position == "hard_alibi" and built_in_value(self, "hard_alibi_heads"):
            yield from self.at_most("hard_alibi_heads", "n_heads")

    def identity(self) -> dict[str, Any]:
        # So that a task has the identity that it had before its study gained these fields.
        values = super().identity()
        for name, neutral in neutral_values(type(self)).items():
            if name in values and values[name] == neutral:
                del values[name]
        return values


def _unused_options(params: ModelParams) -> set[str]:
    """Return the transformer's options that have no effect, given its other settings."""
    is_used = {
        "rope_base": params.position == "rope" or params.has_own_encoding,
        "hard_alibi_heads": params.position == "hard_alibi" or params.has_own_encoding,
        "log_n_from": built_in_value(params, "attention_scaling") == "log_n",
    }
    return {name for name, used in is_used.items() if not used}
