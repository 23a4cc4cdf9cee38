"""The parameters of a study that trains on a problem: its lengths, and their regime."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, ClassVar

from lengen_hpc.sweep.added_fields import redefined_fields
from lengen_hpc.sweep.params import Conflict
from lengen_hpc.training.model_params import ModelParams
from lengen_hpc.training.params import Regime

REGIME_FIELDS = ("regime", "train_min_length", "curriculum_iters")


class ProblemParams(ModelParams):
    """Adds the lengths to train and to score at, and the regime that schedules the former."""

    if TYPE_CHECKING:
        # A study adds these, since the order of its fields is that of its table's columns.
        regime: Regime
        curriculum_iters: int
        eval_samples: int
        seed: int

    default_regime: ClassVar[Regime] = "mix"

    @property
    @abstractmethod
    def length_limits(self) -> tuple[int, int]:
        """The shortest and the longest training length. The fixed regime uses only the latter."""

    @property
    @abstractmethod
    def scored_lengths(self) -> Sequence[int]: ...

    @property
    def weights_and_data_seeds(self) -> tuple[int, int]:
        return self.seed, self.seed

    @property
    def samples_during_training(self) -> int:
        """The samples at each length in every scoring but the final one."""
        return self.eval_samples

    @property
    def active_regime(self) -> Regime:
        """`regime`, unless a subclass has given the regime's fields a meaning of its own."""
        return self.default_regime if redefined_regime_fields(type(self)) else self.regime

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
        return unused.difference(redefined_regime_fields(type(self)))

    def regime_conflicts(self, shortest: str, longest: str) -> Iterator[Conflict]:
        """Yield what makes the regime impossible, given the names of the two length fields."""
        if self.active_regime != "fixed":
            yield from self.at_most(shortest, longest, "regime")
        redefined = redefined_regime_fields(type(self))
        if self.regime != self.active_regime and "regime" not in redefined:
            cause = f"{type(self).__name__} defines its own {', '.join(redefined)}"
            yield Conflict(("regime",), f"regime must stay {self.default_regime}, since {cause}")


@cache
def redefined_regime_fields(kind: type[ProblemParams]) -> list[str]:
    """Return the regime's fields to which a subclass has given a meaning of its own."""
    return [name for name in REGIME_FIELDS if name in redefined_fields(kind)]
