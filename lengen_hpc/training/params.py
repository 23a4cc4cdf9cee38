"""The parameters shared by all studies that train a model. Each study sets its own defaults."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from lengen_hpc.formatting import consecutive
from lengen_hpc.sweep.components import component_fields, component_of, foreign_arguments
from lengen_hpc.sweep.overriding import (
    GIVING_WAY,
    neutral_values,
    our_field_name,
    overridden_additions,
)
from lengen_hpc.sweep.params import (
    FURTHER_TESTS,
    INHERITED_LENGTHS,
    MODEL_PARTS,
    Conflict,
    Count,
    Natural,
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
    Precision,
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
from lengen_hpc.training.parts import (
    NAMES_ENCODING,
    NAMES_MODEL,
    NAMES_OBJECTIVE,
    NAMES_SCHEDULE,
    names_optimizer,
)

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Regime = Literal["mix", "curriculum", "fixed"]
PositionName = Annotated[Encoding, NAMES_ENCODING]
OptimizerName = Literal["adamw", "sgd"]
ScheduleName = Annotated[Literal["cosine", "linear", "constant", "wsd"], NAMES_SCHEDULE]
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
# These schedules end at `min_lr`.
DECAYING_SCHEDULES = ("cosine", "linear", "wsd")


class FieldNames(NamedTuple):
    """The names that a study gives to its length and seed parameters, such as `train_max_k`."""

    shortest: str = "train_min_length"
    longest: str = "train_max_length"
    longest_test: str = "test_max_length"
    weights_seed: str = "seed"
    data_seed: str = "seed"


def lr_over(divisor: int) -> Callable[[dict[str, Any]], float]:
    """Return a default factory for `min_lr`, which gives `lr / divisor`."""
    # In floats, 1e-4 / 100 is not 1e-6. Stating `min_lr: 1e-6` would then define a different task.
    return lambda values: float(Decimal(repr(values["lr"])) / divisor)


class TrainedParams(Params):
    """The parameters of a task's model, training and scoring."""

    __added__: ClassVar[tuple[str, ...]] = (
        *("model", *OPTIONS, "random_offset", "precision"),
        *("optimizer", "schedule", "objective", "init_from", "init_sha256"),
    )
    field_names: ClassVar[FieldNames] = FieldNames()
    sample_fields: ClassVar[tuple[str, ...]] = ()
    """The training parameters that affect only the data, so that a test may change them."""
    vocabulary_fields: ClassVar[tuple[str, ...]] = ()
    """The training parameters that affect both the data and the model's vocabulary."""
    has_problem_positions: ClassVar[bool] = False
    """Whether the study's problems can give the positions that `position: coupled` needs."""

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
    max_iters: Count = 2000
    batch_size: Count = 64
    regime: Regime = "mix"
    curriculum_iters: Natural = Field(default_factory=lambda values: values["max_iters"] // 2)
    objective: Annotated[Literal["cross_entropy"], NAMES_OBJECTIVE] = "cross_entropy"
    optimizer: Annotated[OptimizerName, names_optimizer()] = "adamw"
    schedule: ScheduleName = "cosine"
    lr: Positive = 1e-3
    min_lr: NotNegative = Field(default_factory=lr_over(10))
    warmup_iters: Natural = Field(default_factory=lambda values: values["max_iters"] // 100)
    weight_decay: NotNegative = 0
    clip_norm: Positive | None = None
    precision: Precision = "auto"

    eval_samples: Annotated[Count, Role.EVALUATION] = 100
    eval_every: Annotated[Natural, Role.EVALUATION] = 250
    further_tests: Annotated[dict[str, dict[str, Any]] | None, Role.EVALUATION] = None
    """The spec's `tests`: for each test, the values that differ from the main test."""
    inherited_lengths: Annotated[tuple[tuple[Natural, Natural], ...] | None, Role.EVALUATION] = (
        Field(default=None, exclude_if=lambda ranges: ranges is None)
    )
    """The longer lengths that the starting weights were trained on, as (first, last) ranges."""
    keep_every: Annotated[Natural | None, Role.OPERATION] = None
    micro_batch_size: Annotated[Count | None, Role.OPERATION] = None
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

    @property
    def weights_and_data_seeds(self) -> tuple[int, int]:
        names = self.field_names
        return getattr(self, names.weights_seed), getattr(self, names.data_seed)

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
    def length_limits(self) -> tuple[int, int]:
        """The shortest and the longest training length. `regime: fixed` uses only the longest."""
        return getattr(self, self.field_names.shortest), getattr(self, self.field_names.longest)

    @property
    def train_lengths(self) -> Sequence[int]:
        shortest, longest = self.length_limits
        return range(longest if self.regime == "fixed" else shortest, longest + 1)

    @property
    def train_range(self) -> range:
        """The range of lengths that figures shade as the training lengths.

        If training uses a list of separate lengths, the range holds only the longest length.
        """
        lengths = self.train_lengths
        return lengths if isinstance(lengths, range) else range(lengths[-1], lengths[-1] + 1)

    @property
    def seen_lengths(self) -> Sequence[int]:
        """The lengths that the weights were trained on, by this task or by its earlier stages."""
        if not self.inherited_lengths:
            return self.train_lengths
        inherited = (n for first, last in self.inherited_lengths for n in range(first, last + 1))
        return sorted({*self.train_lengths, *inherited})

    @property
    def longest_seen(self) -> int:
        """The longest training length of this task and its earlier stages.

        Scores at greater lengths measure generalization.
        """
        return max([self.length_limits[1], *(last for _, last in self.inherited_lengths or ())])

    def has_seen(self, length: int) -> bool:
        """Return whether a score at `length` counts as in-distribution.

        That holds up to this task's longest training length, and at the lengths that earlier stages
        trained on.
        """
        ranges = self.inherited_lengths or ()
        is_inherited = any(first <= length <= last for first, last in ranges)
        return is_inherited or length <= self.length_limits[1]

    def after(self, earlier: Iterable["TrainedParams"]) -> Self:
        """Return a copy that records the lengths that the starting weights were trained on.

        `earlier` has the parameters of the earlier runs, most recent first. Only lengths above this
        task's longest training length are recorded, in `inherited_lengths`. If the spec sets
        `inherited_lengths`, that value is kept.
        """
        longest, longer = self.length_limits[1], set[int]()
        for run in earlier:
            if run.longest_seen > longest:
                longer.update(length for length in run.seen_lengths if length > longest)
            if run.inherited_lengths == ():  # The user says that no earlier lengths count.
                break
        ranges = consecutive(longer)
        if self.inherited_lengths is not None or not ranges:
            return self
        ends = tuple((lengths[0], lengths[-1]) for lengths in ranges)
        return self.model_copy(update={INHERITED_LENGTHS: ends})

    def lengths_at(self, step: int) -> Sequence[int]:
        """Return the lengths that training may use after `step` steps.

        With `regime: curriculum`, longer lengths are added as training goes on.
        """
        lengths = self.train_lengths
        if self.regime != "curriculum" or step >= self.curriculum_iters:
            return lengths
        return lengths[: 1 + round((len(lengths) - 1) * step / self.curriculum_iters)]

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

    @property
    def scored_lengths(self) -> Sequence[int]:
        shortest, longest = self.length_limits
        last = max(self.longest_seen, getattr(self, self.field_names.longest_test))
        return range(longest if self.regime == "fixed" else shortest, last + 1)

    @property
    def unseen_lengths(self) -> Sequence[int]:
        """The scored lengths that are longer than every training length, in any stage."""
        scored = self.scored_lengths
        return scored[bisect_right(scored, self.longest_seen) :]

    @property
    def finally_scored_lengths(self) -> Sequence[int]:
        return self.scored_lengths

    @property
    def samples_during_training(self) -> int:
        """The number of test samples per length in each evaluation before the final one."""
        return self.eval_samples

    @property
    def evaluations(self) -> int:
        """The number of times that a run is scored, including the final scoring."""
        return 1 + (self.max_iters - 1) // (self.eval_every or self.max_iters)

    @property
    def checkpoints(self) -> int:
        """How many checkpoints a run keeps, the final one included."""
        return 1 + (self.max_iters // self.keep_every if self.keep_every else 0)

    def of_further_tests(self) -> Iterator[tuple[str, Self]]:
        """Yield the name and the full parameters of each extra test under `tests` in the spec.

        A test is skipped if it sets an argument that this task's problem, model or encoding does
        not take.
        """
        params_class, main_test = type(self), vars(self) | {FURTHER_TESTS: None}
        for name, changes in (self.further_tests or {}).items():
            foreign = foreign_arguments(params_class, main_test | changes)
            # In a job, the class lacks the arguments that only the sweep's other tasks take.
            if foreign.isdisjoint(changes) and changes.keys() <= params_class.model_fields.keys():
                # If a test names another problem, the main problem's arguments are dropped.
                replaced = tuple(f"{key}." for key in changes if changes[key] != main_test.get(key))
                kept = {
                    key: value
                    for key, value in main_test.items()
                    if not (key in foreign or key.startswith(replaced))
                }
                yield name, params_class.model_validate(kept | changes)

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

    def evaluation(self) -> dict[str, Any]:
        values = super().evaluation()
        if self.inherited_lengths is None:  # Otherwise every table gets an empty column.
            del values[INHERITED_LENGTHS]
        return values

    def identity(self) -> dict[str, Any]:
        # Leaving out these defaults keeps a stored task's identity when its study gains a field.
        values = super().identity()
        for name, neutral in neutral_values(type(self)).items():
            if name in values and values[name] == neutral:
                del values[name]
        return values

    def unused(self) -> set[str]:
        is_own, regime = self.has_own_encoding, self.regime
        has_table = is_own or self.encoding in TABLE_ENCODINGS
        unused = self._unused_options() | self.unused_of(
            randomize_positions=self.position in NEVER_RANDOMIZED,
            random_offset=not self.takes_offsets,
            max_positions=not (has_table or self.has_last_position or self.has_random_offsets),
            fire_threshold=not (is_own or self.position == "fire"),
            curriculum_iters=regime != "curriculum" or len(self.train_lengths) == 1,
            min_lr=self.schedule not in DECAYING_SCHEDULES,
            **{self.field_names.shortest: regime == "fixed"},
        )
        unused |= set() if self.starting_checkpoint else {self.our_name("init_from")}
        unused |= set() if self.init_sha256 else {"init_sha256"}
        unused |= set() if self.trains_transformer else TRANSFORMER_FIELDS
        return unused.difference(overridden_additions(type(self)))

    def unused_of(self, **is_unused: bool) -> set[str]:
        """Return the names of the unused parameters, given as in `unused_of(min_lr=True)`.

        A parameter that a user's subclass overrides is left out, since the user's code may read it.
        """
        overridden = overridden_additions(type(self))
        return {name for name, unused in is_unused.items() if unused and name not in overridden}

    def conflicts(self) -> Iterator[Conflict]:
        unused = self.unused()
        return (
            conflict for conflict in self._shared_conflicts() if conflict.fields[0] not in unused
        )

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
        yield from self.at_most("min_lr", "lr")
        yield from self.at_most("warmup_iters", "max_iters")
        yield from self.at_most(self.field_names.shortest, self.field_names.longest, "regime")
