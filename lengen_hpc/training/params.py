"""The parameters of the studies that train a model from scratch. Each sets its own defaults."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from lengen_hpc.sweep.components import component_fields, component_of
from lengen_hpc.sweep.overriding import (
    GIVING_WAY,
    neutral_values,
    our_field_name,
    overridden_additions,
)
from lengen_hpc.sweep.params import (
    INHERITED_LENGTHS,
    MODEL_PARTS,
    Conflict,
    Count,
    Params,
    Role,
)
from lengen_hpc.sweep.reserved_names import fallback_name
from lengen_hpc.training.architecture import (
    Architecture,
    AttentionGate,
    AttentionScaling,
    BlockStyle,
    Norm,
    QkNorm,
    TransformerOptions,
)
from lengen_hpc.training.encodings import (
    FREQUENCY_BASE,
    PUBLISHED_FIRE_THRESHOLD,
    RESCORING_ENCODINGS,
    TABLE_ENCODINGS,
    Encoding,
)
from lengen_hpc.training.loop_params import LoopParams
from lengen_hpc.training.parts import (
    NAMES_ENCODING,
    NAMES_MODEL,
    NAMES_OBJECTIVE,
)

PositionName = Annotated[Encoding, NAMES_ENCODING]
FasterPath = Literal["folded", "packed", "grouped"]
FastPathSetting = Annotated[Literal["auto", "on", "off"], Role.OPERATION]

OPTIONS = [option.name for option in fields(TransformerOptions)]
TRANSFORMER_FIELDS = {
    *("n_layers", "n_embd", "n_heads", "block", "mlp_ratio", *OPTIONS),
    *("position", "randomize_positions", "random_offset", "max_positions", "fire_threshold"),
}
# These parameters, and their dotted arguments, do not change the model's structure.
TRAINING_FIELDS = {
    *("max_iters", "batch_size", "regime", "curriculum_iters", "objective", "optimizer"),
    *("schedule", "lr", "min_lr", "warmup_iters", "weight_decay", "clip_norm", "precision"),
    *("dropout", "stop_every", "stop_samples", "self_train", "true_max_length", "init_sha256"),
}
# An offset changes nothing for an encoding that sees only distances.
ABSOLUTE_ENCODINGS = (*TABLE_ENCODINGS, "sinusoidal")
# Randomized positions do not affect these: they see only the order, or the problem's positions.
NEVER_RANDOMIZED = ("none", "hard_alibi", "stick_breaking", *RESCORING_ENCODINGS, "coupled")


class _ModelFields(Params):
    """The fields that describe the model. As a base class, they come first in tables."""

    model: Annotated[Literal["transformer", "lstm", "deltanet"], NAMES_MODEL] = "transformer"
    n_layers: Count = 2
    n_embd: Count = 64
    n_heads: Count = 4
    block: BlockStyle = "gelu"
    mlp_ratio: Count = 4
    dropout: float = Field(default=0, ge=0, lt=1)
    norm_type: Norm | None = None
    qk_norm: QkNorm = "none"
    attention_scaling: AttentionScaling = "none"
    log_n_from: int | None = Field(default=None, ge=2)
    attention_gate: AttentionGate = "none"

    position: PositionName = "none"
    randomize_positions: bool = False
    random_offset: bool = False
    rope_base: float = Field(default=FREQUENCY_BASE, gt=1)
    fire_threshold: Count = PUBLISHED_FIRE_THRESHOLD
    hard_alibi_heads: Count | None = None
    if TYPE_CHECKING:
        # A study declares this after the fields from which it takes its default.
        max_positions: int

    init_from: Annotated[str | None, Role.SOURCE] = None
    init_sha256: str | None = None
    """The hash of the `init_from` file. `Study.pin` fills it in when the sweep is submitted."""


class TrainedParams(LoopParams, _ModelFields):
    """The parameters of a model that is trained from scratch, and of its training and scoring."""

    __added__: ClassVar[tuple[str, ...]] = (
        *("model", *OPTIONS, "random_offset", "precision"),
        *("optimizer", "schedule", "objective", "init_from", "init_sha256"),
    )
    has_problem_positions: ClassVar[bool] = False
    """Whether the study's problems can give the positions that `position: coupled` needs."""

    fast_path: FastPathSetting = "auto"

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # Pydantic would take a subclass's own property or method for the default of our field.
        inherited: Any = super(cls, cls)
        for name in inherited.__pydantic_fields__:
            if hasattr(vars(cls).get(name), "__get__"):
                cls.__annotations__[name] = ClassVar[Any]
        if "__added__" in vars(cls):  # Only built-in classes define `__added__`.
            return
        for name in GIVING_WAY:
            fallback, declared = fallback_name(name), inherited.__pydantic_fields__
            ours = declared.get(fallback) or declared.get(name)
            if ours and name in cls.__annotations__:
                cls.__annotations__[fallback] = ours.rebuild_annotation()
                setattr(cls, fallback, ours.default)

    @classmethod
    def our_name(cls, name: str) -> str:
        """Return the name of the field that holds the built-in parameter `name`.

        That is normally `name` itself. It is `run_NAME` if a user's subclass has taken the name for
        a parameter of its own.
        """
        return our_field_name(cls, name)

    # The model.

    @property
    def trains_transformer(self) -> bool:
        return not NAMES_MODEL.names(self.model)

    @property
    def has_own_encoding(self) -> bool:
        return NAMES_ENCODING.names(self.position)

    @property
    def has_other_model(self) -> bool:
        """Whether the spec names a model other than our transformer, or a user's own encoding."""
        return self.has_own_encoding or not self.trains_transformer

    @property
    def encoding(self) -> Encoding:
        """The position encoding that the transformer is built with."""
        return "none" if self.has_own_encoding else self.position

    def architecture_for(self, vocab_size: int) -> Architecture:
        unused = self._unused_options()
        options = {name: getattr(self, name) for name in OPTIONS if name not in unused}
        # A user's encoding may extend `Learned`.
        has_table = self.encoding in TABLE_ENCODINGS or self.has_own_encoding
        return Architecture(
            vocab_size=vocab_size,
            n_embd=self.n_embd,
            n_heads=self.n_heads,
            n_layers=self.n_layers,
            block=self.block,
            mlp_ratio=self.mlp_ratio,
            position=self.encoding,
            learned_positions=self.max_positions if has_table else 0,
            fire_threshold=self.fire_threshold,
            options=TransformerOptions(**options),
        )

    # Positions.

    @property
    def takes_positions(self) -> bool:
        """Whether the encoding gets the problem's own positions, in place of 0, 1, 2, ...

        For a user's encoding that was not imported, the answer is False. So a task's identity must
        not depend on it.
        """
        own = component_of(self, "position") if self.has_own_encoding else None
        takes = getattr(own.target, "takes_positions", False) if own else self.position == "coupled"
        return bool(takes) and self.trains_transformer

    @property
    def overrules_batch_positions(self) -> bool:
        """Whether positions that a study put in a training batch would not reach the model."""
        return self.has_random_positions or self.has_random_offsets or not self.trains_transformer

    @property
    def has_random_positions(self) -> bool:
        is_encoded = self.position not in NEVER_RANDOMIZED
        return self.randomize_positions and is_encoded and self.trains_transformer

    @property
    def random_positions_below(self) -> int | None:
        """The exclusive upper limit of random positions, or None if positions are not random."""
        return self.max_positions if self.has_random_positions else None

    @property
    def takes_offsets(self) -> bool:
        """Whether setting `random_offset` would have an effect on this model."""
        is_absolute = self.position in ABSOLUTE_ENCODINGS or self.has_own_encoding
        return is_absolute and self.trains_transformer and not self.has_random_positions

    @property
    def has_random_offsets(self) -> bool:
        """Whether training numbers each sample's tokens from a random offset on."""
        return self.random_offset and self.takes_offsets and not self.takes_positions

    @property
    def first_offset_position(self) -> int | None:
        """The lowest position to which training adds a random offset, or None without offsets."""
        if self.takes_positions:  # The position 0 means "none", and is never shifted.
            return 1 if self.random_offset and not self.has_own_encoding else None
        return 0 if self.has_random_offsets else None

    @property
    def has_last_position(self) -> bool:
        """Whether `max_positions` limits the length of a sequence."""
        return (self.encoding == "learned" and self.trains_transformer) or self.has_random_positions

    # Training.

    @property
    def starting_checkpoint(self) -> str | None:
        source: str | None = getattr(self, self.our_name("init_from"))
        return source

    def with_weights_seed(self, seed: int) -> Self:
        return self.model_copy(update={self.field_names.weights_seed: seed})

    def as_earlier(self, identity: Mapping[str, Any]) -> Self:
        """Return a copy of these parameters that rebuilds an earlier run's untrained model.

        `identity` holds the earlier run's stored parameters. The copy takes the model settings and
        the seed from there. If the earlier run used another position encoding or problem, the copy
        keeps the current encoding or problem, with the current arguments.
        """
        params_class = type(self)
        stored = neutral_values(params_class) | dict(identity)
        replaced = {
            name
            for name in component_fields(params_class)
            if stored.get(name) not in (None, vars(self)[name])
        }
        kept = {*replaced, *TRAINING_FIELDS, *self.sample_fields, *self.unused()}
        kept |= {self.our_name("init_from"), INHERITED_LENGTHS}
        earlier = {}
        for name in stored.keys() & vars(self).keys():
            is_kept = name in kept or name.partition(".")[0] in kept
            if not is_kept and stored[name] != to_jsonable_python(vars(self)[name]):
                adapter: TypeAdapter[Any] = TypeAdapter(
                    params_class.model_fields[name].rebuild_annotation()
                )
                with suppress(ValidationError):  # Another program may use the name differently.
                    earlier[name] = adapter.validate_python(stored[name])
        return self.model_copy(update=earlier)

    @property
    def has_unmodified_gradient(self) -> bool:
        """Whether the task trains our transformer, with a built-in encoding and cross-entropy."""
        return not (self.has_other_model or NAMES_OBJECTIVE.names(self.objective))

    def faster_path(self, *, on_gpu: bool) -> FasterPath | None:
        """Return which faster gradient computation in `fast/` to use, or None for plain autograd.

        The answer assumes that a user's code, if there is any, passes the check for that path.
        """
        if self.fast_path == "off" or (on_gpu and self.fast_path != "on"):
            return None
        if self.trains_transformer:
            return "packed"
        return None if on_gpu else "grouped"

    # Scoring.

    def model_test_arguments(self) -> dict[str, Any]:
        """Return the arguments of the model and of the encoding that apply only in tests.

        A user marks such an argument with `Role.EVALUATION`.
        """
        return {name: getattr(self, name) for name in self._model_test_defaults()}

    def for_training(self) -> Self:
        """Return a copy in which the model's test-only arguments have their defaults."""
        defaults = self._model_test_defaults()
        return self.model_copy(update=defaults) if defaults else self

    def _model_test_defaults(self) -> dict[str, Any]:
        parts = (component_of(self, name) for name in MODEL_PARTS)
        return {
            name: field.get_default(call_default_factory=True)
            for part in filter(None, parts)
            for name, field in part.parameters.model_fields.items()
            if Role.EVALUATION in field.metadata and name in type(self).model_fields
        }

    # Which values matter, and which go together.

    def unused(self) -> set[str]:
        is_own = self.has_own_encoding
        has_table = is_own or self.encoding in TABLE_ENCODINGS
        unused = super().unused() | self._unused_options()
        unused |= self.unused_of(
            randomize_positions=self.position in NEVER_RANDOMIZED,
            random_offset=not self.takes_offsets,
            max_positions=not (has_table or self.has_last_position or self.has_random_offsets),
            fire_threshold=not (is_own or self.position == "fire"),
        )
        unused |= set() if self.starting_checkpoint else {self.our_name("init_from")}
        unused |= set() if self.init_sha256 else {"init_sha256"}
        unused |= set() if self.trains_transformer else TRANSFORMER_FIELDS
        return unused.difference(overridden_additions(type(self)))

    def room_for(self, name: str, length: int, positions: int, *also: str) -> Iterator[Conflict]:
        """Yield a conflict if a sample needs more positions than `max_positions` allows.

        The parameter `name` has the value `length`, and a sample of that length needs `positions`
        positions. `also` names other parameters that contribute to the conflict.
        """
        if self.has_last_position and positions > self.max_positions:
            yield Conflict(
                (name, "max_positions", *also),
                f"{name} ({length}) needs {positions} positions, "
                f"and max_positions is {self.max_positions}",
            )

    def _unused_options(self) -> set[str]:
        is_used = {
            "rope_base": self.position == "rope" or self.has_own_encoding,
            "hard_alibi_heads": self.position == "hard_alibi" or self.has_own_encoding,
            "log_n_from": self.attention_scaling == "log_n",
        }
        return {name for name, used in is_used.items() if not used}

    def _shared_conflicts(self) -> Iterator[Conflict]:
        if self.n_embd % self.n_heads:
            message = f"n_heads ({self.n_heads}) must divide n_embd ({self.n_embd})"
            yield Conflict(("n_heads", "n_embd"), message)
        elif self.position == "rope" and (width := self.n_embd // self.n_heads) % 2:
            message = f"rope rotates pairs of dimensions, and n_embd / n_heads ({width}) is odd"
            yield Conflict(("position", "n_heads", "n_embd"), message)
        if self.takes_positions and not self.has_problem_positions:
            message = (
                f"{self.position} needs a problem that gives positions, which only the algorithmic "
                "study has; choose another encoding, or use `study: algorithmic`"
            )
            yield Conflict(("position",), message)
        elif self.takes_positions and self.has_random_positions:
            message = f"{self.position} takes the problem's positions, so they cannot be randomized"
            yield Conflict(("randomize_positions", "position"), message)
        if self.model == "deltanet":
            hidden, heads = (vars(self).get(f"model.{name}") for name in ("hidden", "heads"))
            if hidden and heads and hidden % heads:
                message = f"model.heads ({heads}) must divide model.hidden ({hidden})"
                yield Conflict(("model.heads", "model.hidden"), message)
        if self.position == "hard_alibi" and self.hard_alibi_heads:
            yield from self.at_most("hard_alibi_heads", "n_heads")
        yield from super()._shared_conflicts()
