"""The sorting study's parameters. The defaults are the published recipe."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import Field, model_validator

from lengen_hpc.formatting import format_value
from lengen_hpc.studies.texts import Sha256
from lengen_hpc.sweep.params import Conflict, Count, Natural, Role
from lengen_hpc.training.architecture import Architecture, suits_fast_path
from lengen_hpc.training.loop_params import FieldNames, NotNegative, Positive, lr_over
from lengen_hpc.training.params import FasterPath, TrainedParams

# Below this, Python's overhead decides a step's time, and the fast path has more of it.
FEWEST_ELEMENTS_FOR_FAST_PATH = 2**15
# Above this, an attention's merged maps are larger than those that they replace.
MOST_HEADS_FOR_FAST_PATH = 4
# A checkpoint's name lists the choices, and a file system takes names of at most 255 bytes.
_MOST_CHARACTERS_OF_CHOICES = 90
_MOST_GAP_LENGTHS = 64


class SortingParams(TrainedParams):
    __added__: ClassVar[tuple[str, ...]] = (
        *TrainedParams.__added__,
        *("block", "mlp_ratio", "train_k_choices", "use_xavier_init"),
    )
    field_names: ClassVar = FieldNames("train_min_k", "train_max_k", "test_max_k")
    sample_fields: ClassVar = ("allow_duplicates",)
    vocabulary_fields: ClassVar = ("vocab_n",)

    n_layers: Count = 2
    n_embd: Count = 128
    n_heads: Count = 1
    use_mlp: bool = True
    use_layernorm: bool = True
    mlp_ratio: Count = 3

    train_min_k: Count = 2
    train_max_k: Count = 16
    train_k_choices: tuple[Count, ...] | None = None
    """The only lengths that the regime `mix` draws, ascending. The last is `train_max_k`."""
    vocab_n: int = Field(default=128, ge=2)
    allow_duplicates: bool = False

    max_positions: int = Field(default_factory=lambda values: 2 * values["vocab_n"], ge=2)

    seed: Natural = 1337
    imported: Sha256 | None = None
    """The hash of the weights, if `lengen import` made the task, which is then only scored."""
    use_xavier_init: bool = False
    """Whether the original script started an imported run from Xavier's initialization."""
    max_iters: Count = 40_000
    batch_size: Count = 4096
    lr: Positive = 1e-4
    min_lr: NotNegative = Field(default_factory=lr_over(100))

    test_min_k: Annotated[Count, Role.EVALUATION] = 17
    test_max_k: Annotated[Count, Role.EVALUATION] = 32
    cuda_graphs: Annotated[bool, Role.OPERATION] = False

    @model_validator(mode="before")
    @classmethod
    def _default_to_the_last_choice(cls, values: Any) -> Any:
        # Not a default factory, since the choices come after it.
        choices = values.get("train_k_choices") if isinstance(values, dict) else None
        if choices and isinstance(choices, list | tuple):
            return {"train_max_k": choices[-1]} | values
        return values

    @property
    def length_limits(self) -> tuple[int, int]:
        return (self.train_k_choices or [self.train_min_k])[0], self.train_max_k

    @property
    def train_lengths(self) -> Sequence[int]:
        return self.train_k_choices or super().train_lengths

    @property
    def test_lengths(self) -> range:
        return range(self.test_min_k, self.test_max_k + 1)

    @property
    def scored_lengths(self) -> list[int]:
        return sorted({*self.seen_lengths, *self.test_lengths})

    @property
    def finally_scored_lengths(self) -> list[int]:
        """The lengths that are scored after training ends.

        These are `scored_lengths`, plus up to 64 evenly spaced lengths in the gap between the
        longest training length and the shortest test length.
        """
        gap = range(self.longest_seen + 1, self.test_min_k)
        return sorted({*self.scored_lengths, *gap[:: 1 + len(gap) // (_MOST_GAP_LENGTHS + 1)]})

    @property
    def tests_on_trained_lengths(self) -> bool:
        return any(self.test_min_k <= length <= self.test_max_k for length in self.seen_lengths)

    @property
    def architecture(self) -> Architecture:
        return self.architecture_for(self.vocab_n + 1)

    def architecture_for(self, vocab_size: int) -> Architecture:
        usual = super().architecture_for(vocab_size)
        return replace(usual, use_mlp=self.use_mlp, use_layernorm=self.use_layernorm)

    def faster_path(self, *, on_gpu: bool) -> FasterPath | None:
        usual = super().faster_path(on_gpu=on_gpu)
        # Folding turns a single attention's products into tables, which are not in bf16.
        loses_bf16 = self.precision == "bf16" and self.architecture.is_one_attention
        can_fold = self.has_unmodified_gradient and suits_fast_path(self.architecture)
        if usual and can_fold and not loses_bf16 and (self.fast_path == "on" or self._folding_pays):
            return "folded"
        return None if on_gpu else usual  # A GPU draws the samples, so they cannot be packed.

    @property
    def _folding_pays(self) -> bool:
        """Whether the folded path gains time on a CPU, which needs a large batch and few heads."""
        length = (self.train_lengths[0] + self.train_max_k) / 2
        elements = self.batch_size * length * self.n_embd
        table_rows = (self.n_heads + 1) * (self.vocab_n + 1)
        return (
            elements >= max(FEWEST_ELEMENTS_FOR_FAST_PATH, table_rows**2 / 3)
            and self.n_heads <= MOST_HEADS_FOR_FAST_PATH
            and 2 * self.n_heads * length <= self.n_embd
        )

    def unused(self) -> set[str]:
        return super().unused() | self.unused_of(
            use_mlp=not self.trains_transformer,
            use_layernorm=not self.trains_transformer,
            mlp_ratio=not self.use_mlp,
            norm_type=not self.use_layernorm,
            train_min_k=bool(self.train_k_choices),
            imported=not self.imported,
            use_xavier_init=not self.imported,
        )

    def conflicts(self) -> Iterator[Conflict]:
        yield from super().conflicts()
        yield from self.at_most("test_min_k", "test_max_k")
        if conflict := self._conflict_of_choices():
            yield conflict
        if self.use_xavier_init and not self.imported:
            yield Conflict(
                ("use_xavier_init",),
                "use_xavier_init records how an imported run was initialized, and only "
                "`lengen import` sets it; leave it out",
            )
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

    def _conflict_of_choices(self) -> Conflict | None:
        if (choices := self.train_k_choices) is None:
            return None
        name, also = "train_k_choices", []
        if list(choices) != sorted(set(choices)):
            fault = f"must ascend, with no length twice, as in {format_value(sorted(set(choices)))}"
        elif len(choices) < 2:
            fault = (
                "needs two lengths or more; to train on a single length, set regime to fixed and "
                "train_max_k to that length"
            )
        elif len("-".join(map(str, choices))) > _MOST_CHARACTERS_OF_CHOICES:
            fault = "has too many lengths for a checkpoint's name; list fewer"
        elif self.regime != "mix":
            fault, also = f"needs the regime mix, but regime is {self.regime}", ["regime"]
        elif self.train_max_k != choices[-1]:
            fault = f"must end at train_max_k ({self.train_max_k}); leave train_max_k out"
            also = ["train_max_k"]
        else:
            return None
        return Conflict((name, *also), f"{name} ({format_value(choices)}) {fault}")
