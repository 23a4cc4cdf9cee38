"""The algorithmic study's parameters. The defaults are the recipe of Huang et al."""

from typing import Annotated, ClassVar, Self

from pydantic import Field

from lengen_hpc.problems.catalog import NAMES_PROBLEM, ProblemName
from lengen_hpc.problems.parts import Part
from lengen_hpc.sweep.checkpoint_names import NameGrammar
from lengen_hpc.sweep.params import Count, Natural, Role
from lengen_hpc.training.architecture import BlockStyle
from lengen_hpc.training.loop_params import NotNegative, OptimizerName, Positive, ScheduleName
from lengen_hpc.training.params import PositionName, TrainedParams
from lengen_hpc.training.parts import names_optimizer

# By default, the tests and the position table go up to this multiple of the training length.
TEST_FACTOR = 3
TEST_BATCH_SIZE = 50
MAX_OUTPUT_RATIO = 2.0
# For `val_em` and `val_loss`, where no stopping rule has samples of its own.
VALIDATION_SAMPLES = 1000


class AlgorithmicParams(TrainedParams):
    __added__: ClassVar[tuple[str, ...]] = (
        *(name for name in TrainedParams.__added__ if name != "random_offset"),
        *("self_train", "true_max_length", "end_offsets"),
    )

    sample_fields: ClassVar = ("problem",)
    has_problem_positions: ClassVar = True

    problem: Annotated[ProblemName, NAMES_PROBLEM]

    block: BlockStyle = "gpt2"

    train_min_length: Natural = 0
    """`Study.pin` raises it to the next length that the problem has."""
    train_max_length: Count = 50
    self_train: bool = False
    true_max_length: Count | None = None
    """With `self_train`, the longest length with true answers. A stage inherits its parent's."""

    position: PositionName = "learned"
    random_offset: bool = True
    end_offsets: float = Field(default=0.4, ge=0, lt=1)
    """For a problem's own positions, the share of offsets that are the least or the greatest."""
    max_positions: Natural = 0
    """`Study.pin` replaces 0 with what TEST_FACTOR times the training length needs."""

    seed: Natural = 0
    max_iters: Count = 30_000
    optimizer: Annotated[OptimizerName, names_optimizer(betas=(0.9, 0.999))] = "adamw"
    schedule: ScheduleName = "linear"
    min_lr: NotNegative = 0
    warmup_iters: Natural = 0
    weight_decay: NotNegative = 0.01
    clip_norm: Positive | None = 1.0
    stop_every: Natural = 3000
    stop_samples: Natural = 2000

    test_max_length: Annotated[Count, Role.EVALUATION] = Field(
        default_factory=lambda values: TEST_FACTOR * values["train_max_length"]
    )
    eval_samples: Annotated[Count, Role.EVALUATION] = 200
    curve_samples: Annotated[Count, Role.EVALUATION] = 16
    eval_every: Annotated[Natural, Role.EVALUATION] = 1000
    max_output_ratio: Annotated[float, Field(ge=1), Role.EVALUATION] = MAX_OUTPUT_RATIO
    """The most tokens that a judged output may have, as a multiple of the longest answer's."""

    @property
    def samples_during_training(self) -> int:
        return self.curve_samples

    @property
    def stops_early(self) -> bool:
        # A self-trained model would stop at once, since it agrees with its own labels.
        return bool(self.stop_every and self.stop_samples) and not self.is_self_trained

    @property
    def is_self_trained(self) -> bool:
        return bool(getattr(self, self.our_name("self_train")))

    @property
    def longest_true_length(self) -> int:
        return (self.is_self_trained and self.true_max_length) or self.train_max_length

    @property
    def length_limits(self) -> tuple[int, int]:
        """The shortest and the longest length that is trained on with true answers.

        This excludes the longer lengths at which self-training uses the model's own answers.
        """
        return self.train_min_length, self.longest_true_length

    def for_part(self, part: Part) -> Self:
        """Return these parameters, with the lengths that apply to one problem of a mixture."""
        if part.is_first:
            return self
        longest, last = part.train_max_length or self.longest_true_length, part.problem.max_length
        lengths = {
            "train_min_length": min(self.train_min_length, longest),
            "train_max_length": longest,
            "true_max_length": None,
            "inherited_lengths": None if part.train_max_length else self.inherited_lengths,
            "test_max_length": min(self.test_max_length, last or self.test_max_length),
        }
        return self.model_copy(update=lengths)

    def unused(self) -> set[str]:
        may_shift = self.takes_offsets and (self.position == "coupled" or self.has_own_encoding)
        unused = super().unused() | self.unused_of(
            true_max_length=not self.is_self_trained,
            end_offsets=not (may_shift and self.random_offset),
        )
        return unused | (set() if self.stops_early else {"stop_every", "stop_samples"})


NAMES = NameGrammar(
    "algorithmic",
    AlgorithmicParams,
    {
        "problem": "",
        "model": "model",
        "n_embd": "d",
        "n_heads": "H",
        "n_layers": "L",
        "position": "pos",
        "train_max_length": "to",
        "seed": "seed",
    },
)
