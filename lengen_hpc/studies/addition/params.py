"""The addition study's parameters. The defaults follow Zhou et al., arXiv 2402.09371."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from lengen_hpc.studies.addition.tokens import BY_DIGIT, FIRST_HINT
from lengen_hpc.sweep.checkpoint_names import NameGrammar
from lengen_hpc.sweep.params import Conflict, Count, Natural, Role
from lengen_hpc.training.architecture import Architecture, BlockStyle
from lengen_hpc.training.encodings import Encoding
from lengen_hpc.training.loop_params import FieldNames, NotNegative, Positive
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.parts import NAMES_ENCODING

DEFAULT_POSITIONS = {"abacus": 121, "coupling": 204}


class AdditionParams(TrainedParams):
    __added__: ClassVar[tuple[str, ...]] = (
        *TrainedParams.__added__,
        *("regime", "curriculum_iters", "end_offsets"),
    )
    field_names: ClassVar = FieldNames(
        "train_min_digits", "train_max_digits", "test_max_digits", "init_seed", "data_seed"
    )

    n_layers: Count = 6
    n_embd: Count = 512
    n_heads: Count = 8
    block: BlockStyle = "geglu"

    train_min_digits: Count = 1
    train_max_digits: Count = 40
    equal_lengths: bool = Field(default_factory=lambda values: values["position"] not in BY_DIGIT)
    format: Literal["standard", "reversed"] = "reversed"
    index_hints: bool = True
    hint_symbols: int = Field(default=102, ge=2)
    random_spaces: float = Field(default=0, ge=0, le=1)

    position: Annotated[Literal[Encoding, "abacus", "coupling"], NAMES_ENCODING] = "fire"  # type: ignore[assignment]
    randomize_positions: bool = True
    max_positions: Count = Field(
        default_factory=lambda values: DEFAULT_POSITIONS.get(values["position"], 1024)
    )
    end_offsets: float = Field(default=0, ge=0, lt=1)

    init_seed: Natural = 0
    data_seed: Natural = 0
    max_iters: Count = 50_000
    batch_size: Count = 128
    lr: Positive = 3e-4
    weight_decay: NotNegative = 0.1

    test_max_digits: Annotated[Count, Role.EVALUATION] = 100
    eval_samples: Annotated[Count, Role.EVALUATION] = 1000
    curve_samples: Annotated[Count, Role.EVALUATION] = 32
    eval_every: Annotated[Natural, Role.EVALUATION] = 2500

    @property
    def encoding(self) -> Encoding:
        return "learned" if self.position in BY_DIGIT else super().encoding

    @property
    def has_random_positions(self) -> bool:
        return self.position not in BY_DIGIT and super().has_random_positions

    @property
    def first_offset_position(self) -> int | None:
        is_by_digit = self.position in BY_DIGIT and self.trains_transformer
        # Position 0 marks the tokens that belong to no column.
        return 1 if is_by_digit else super().first_offset_position

    @property
    def has_hints(self) -> bool:
        return self.index_hints and self.position not in BY_DIGIT

    @property
    def samples_during_training(self) -> int:
        return self.curve_samples

    @property
    def architecture(self) -> Architecture:
        return self.architecture_for(FIRST_HINT + (self.hint_symbols if self.has_hints else 0))

    def tokens_at(self, digits: int, *, in_training: bool = False) -> int:
        """Return the maximum number of tokens in an addition of two numbers of `digits` digits.

        The count includes both operands, the result, and the signs `$`, `+` and `=`.
        """
        tokens_a_digit = 2 if self.has_hints else 1
        written = (3 * digits + 1) * tokens_a_digit + 3
        may_have_spaces = in_training and self.random_spaces > 0
        return 2 * written if may_have_spaces else written

    def unused(self) -> set[str]:
        unused = super().unused()
        if not self.has_hints:
            unused.add("hint_symbols")
        if self.position not in BY_DIGIT:
            unused |= self.unused_of(end_offsets=True)
        else:
            unused |= {"format", "index_hints", "randomize_positions"}
            unused.discard("position")  # It decides the format, whatever the model.
        return unused

    def conflicts(self) -> Iterator[Conflict]:
        if self.position == "coupled" and self.trains_transformer:
            yield Conflict(("position",), "addition's coupled positions are called coupling")
            return
        yield from super().conflicts()
        for name in ("train_max_digits", "test_max_digits"):
            digits = getattr(self, name)
            positions = {"abacus": digits + 2, "coupling": digits + 3}.get(
                self.position, self.tokens_at(digits, in_training=name == "train_max_digits")
            )
            yield from self.room_for(name, digits, positions)
            if self.has_hints and digits >= self.hint_symbols:
                yield Conflict(
                    (name, "hint_symbols", "index_hints"),
                    f"{name} ({digits}) needs {digits + 1} index hints, "
                    f"and hint_symbols is {self.hint_symbols}",
                )


NAMES = NameGrammar(
    "addition",
    AdditionParams,
    {
        "n_embd": "d",
        "n_heads": "H",
        "n_layers": "L",
        "position": "pos",
        "randomize_positions": "rand",
        "format": "fmt",
        "index_hints": "hints",
        "random_spaces": "spaces",
        "train_min_digits": "from",
        "train_max_digits": "to",
        "init_seed": "init",
        "data_seed": "data",
    },
)
