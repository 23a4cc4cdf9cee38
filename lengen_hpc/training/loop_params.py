"""The parameters of the training loop, whatever the model: its steps, lengths and tests."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field

from lengen_hpc.formatting import consecutive
from lengen_hpc.sweep.components import foreign_arguments
from lengen_hpc.sweep.overriding import (
    neutral_values,
    overridden_additions,
)
from lengen_hpc.sweep.params import (
    FURTHER_TESTS,
    INHERITED_LENGTHS,
    Conflict,
    Count,
    Natural,
    Params,
    Role,
)
from lengen_hpc.training.architecture import (
    Precision,
)
from lengen_hpc.training.parts import (
    NAMES_OBJECTIVE,
    NAMES_SCHEDULE,
    names_optimizer,
)

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Regime = Literal["mix", "curriculum", "fixed"]
OptimizerName = Literal["adamw", "sgd"]
ScheduleName = Annotated[Literal["cosine", "linear", "constant", "wsd"], NAMES_SCHEDULE]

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


class LoopParams(Params):
    """The parameters that say how a model is trained and scored, but not which model it is."""

    field_names: ClassVar[FieldNames] = FieldNames()
    sample_fields: ClassVar[tuple[str, ...]] = ()
    """The training parameters that affect only the data, so that a test may change them."""
    vocabulary_fields: ClassVar[tuple[str, ...]] = ()
    """The training parameters that affect both the data and the model's vocabulary."""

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

    # Training.

    @property
    def weights_and_data_seeds(self) -> tuple[int, int]:
        names = self.field_names
        return getattr(self, names.weights_seed), getattr(self, names.data_seed)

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

    def after(self, earlier: Iterable["LoopParams"]) -> Self:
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

    def bins(self, lengths: Iterable[int]) -> dict[int, list[int]]:
        """Group lengths into bins, by multiples of the longest training length L.

        Bin 1 holds the lengths that were trained on. Bin 2 holds the lengths from L + 1 to 2L, and
        so on. A length below L that no stage trained on is in no bin.
        """
        longest, bins = self.longest_seen, dict[int, list[int]]()
        for length in lengths:
            if length > longest:
                bins.setdefault(math.ceil(length / longest), []).append(length)
            elif self.has_seen(length):
                bins.setdefault(1, []).append(length)
        return bins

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
        return 1 + (max(self.max_iters - 1, 0) // self.eval_every if self.eval_every else 0)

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
        regime = self.regime
        return super().unused() | self.unused_of(
            curriculum_iters=regime != "curriculum" or len(self.train_lengths) == 1,
            min_lr=self.schedule not in DECAYING_SCHEDULES,
            **{self.field_names.shortest: regime == "fixed"},
        )

    def unused_of(self, **is_unused: bool) -> set[str]:
        """Return the names of the unused parameters, given as in `unused_of(min_lr=True)`.

        A parameter that a user's subclass overrides is left out, since the user's code may read it.
        """
        overridden = overridden_additions(type(self))
        return {name for name, unused in is_unused.items() if unused and name not in overridden}

    def conflicts(self) -> Iterator[Conflict]:
        unused = self.unused()
        conflicts = chain(super().conflicts(), self._shared_conflicts())
        return (conflict for conflict in conflicts if conflict.fields[0] not in unused)

    def _shared_conflicts(self) -> Iterator[Conflict]:
        yield from self.at_most("min_lr", "lr")
        yield from self.at_most("warmup_iters", "max_iters")
        yield from self.at_most(self.field_names.shortest, self.field_names.longest, "regime")
