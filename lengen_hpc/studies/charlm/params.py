"""The character model's parameters. The defaults are the published recipe."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

from pydantic import Field

from lengen_hpc.studies.texts import Sha256
from lengen_hpc.sweep.checkpoint_names import NameGrammar
from lengen_hpc.sweep.params import Conflict, Count, Natural, Role
from lengen_hpc.training.loop_params import FieldNames, NotNegative, Positive, Regime, lr_over
from lengen_hpc.training.params import PositionName, TrainedParams


class CharlmParams(TrainedParams):
    __added__: ClassVar[tuple[str, ...]] = (
        *TrainedParams.__added__,
        *("block", "regime", "train_min_length", "curriculum_iters"),
    )
    field_names: ClassVar = FieldNames(longest="train_length", longest_test="test_lengths")

    n_layers: Count = 4
    n_embd: Count = 128

    corpus: Annotated[str, Role.SOURCE] = "tinyshakespeare"
    corpus_sha256: Sha256 | None = None
    train_length: Count = 64

    position: PositionName = "learned"
    max_positions: Count = Field(default_factory=lambda values: 2 * values["train_length"])

    seed: Natural = 1337
    max_iters: Count = 300
    batch_size: Count = 32
    lr: Positive = 3e-4
    min_lr: NotNegative = Field(default_factory=lr_over(1))
    warmup_iters: Natural = 0
    weight_decay: NotNegative = 0.1
    clip_norm: Positive | None = 1.0
    regime: Regime = "fixed"
    train_min_length: Count = 1

    test_lengths: Annotated[tuple[Count, ...], Role.EVALUATION] = Field(
        default_factory=lambda values: (2 * values["train_length"],)
    )
    eval_samples: Annotated[Count, Role.EVALUATION] = 1600
    curve_samples: Annotated[Count, Role.EVALUATION] = 64
    eval_every: Annotated[Natural, Role.EVALUATION] = 100

    @property
    def samples_during_training(self) -> int:
        return self.curve_samples

    @property
    def scored_lengths(self) -> list[int]:
        return sorted({self.longest_seen, *self.test_lengths})

    def conflicts(self) -> Iterator[Conflict]:
        yield from super().conflicts()
        if not self.test_lengths:
            yield Conflict(("test_lengths",), "test_lengths is empty; list at least one length")
        longest = self.scored_lengths[-1]
        name = "train_length" if longest == self.train_length else "test_lengths"
        yield from self.room_for(name, longest, longest)


NAMES = NameGrammar(
    "charlm",
    CharlmParams,
    {
        "n_embd": "d",
        "n_heads": "H",
        "n_layers": "L",
        "position": "pos",
        "randomize_positions": "rand",
        "train_length": "train",
        "seed": "seed",
    },
)
