"""What the training loop and the evaluator need from a problem.

The login node may import this module, so loading it does not import torch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from lengen_hpc.problems.sequences import ABSENT, Examples

if TYPE_CHECKING:
    import torch
    from torch import Generator, Tensor

# Randomized positions are drawn once a batch, so such test batches are small: no single draw
# should decide a score.
SAMPLES_PER_POSITION_DRAW = 10
NO_GROUP = -1


@dataclass(frozen=True)
class Batch:
    """The tokens that a model reads, and the next tokens that it should predict."""

    tokens: Tensor
    """Shape (samples, length)."""
    targets: Tensor
    """Shape (samples, n): the token that follows each of the last n in `tokens`."""
    positions: Tensor | None = None
    """Shape (length) or (samples, length). None stands for 0, 1, 2, ..."""
    is_scored: Tensor | None = None
    """Which targets count, if not all do. With this mask, every token has a target."""
    groups: Tensor | None = None
    """A number from 0, or NO_GROUP, for each target. The evaluator counts errors by group."""

    @classmethod
    def of_examples(cls, examples: Examples, padding: int) -> Batch:
        """Return a problem's examples, with the token `padding` where they have none."""
        import torch

        tokens, targets = (np.where(rows == ABSENT, padding, rows) for rows in examples)
        is_scored = torch.from_numpy(examples.targets != ABSENT)
        return cls(torch.from_numpy(tokens), torch.from_numpy(targets), is_scored=is_scored)

    def __len__(self) -> int:
        return len(self.tokens)

    def scored(self, values: Tensor) -> Tensor:
        """Select the entries that belong to scored targets, from a tensor shaped like `targets`."""
        return values if self.is_scored is None else values[self.is_scored]

    def lengths(self) -> Tensor:
        """Return how many tokens each sample has, up to its last scored one."""
        if self.is_scored is None:
            return self.tokens.new_full((len(self),), self.tokens.shape[1])
        return 1 + self.is_scored.cumsum(dim=1).argmax(dim=1)

    def split(self, size: int | None) -> Iterator[Batch]:
        """Yield micro-batches of at most `size` samples; None sets no limit.

        Samples with a mask are grouped by length, and the padding that a group shares is cut off.
        """
        size = size or len(self)
        if self.is_scored is None:
            for start in range(0, len(self), size):
                yield self.select(slice(start, start + size))
            return
        ends = self.lengths()
        for rows in ends.argsort(stable=True).tensor_split(tuple(range(size, len(self), size))):
            yield self.select(rows, int(ends[rows[-1]]))

    def to(self, device: torch.device | str) -> Batch:
        return replace(self, **{name: each.to(device) for name, each in self._tensors().items()})

    def select(self, rows: slice | Tensor, end: int | None = None) -> Batch:
        """Return some of the samples, with no more than `end` tokens."""
        parts = {
            name: each[:end] if each.dim() == 1 else each[rows, :end]
            for name, each in self._tensors().items()
        }
        return replace(self, **parts)

    def _tensors(self) -> dict[str, Tensor]:
        return {name: each for name, each in vars(self).items() if each is not None}


class Problem(ABC):
    """A source of batches by length. It knows nothing of models, folders or plots.

    `rngs` are the run's random generators by name, which are saved and restored with it.
    """

    def choose_lengths(self, allowed: range, rngs: Mapping[str, Generator]) -> range:
        """Return the lengths for the next training batch. By default, a batch mixes them all."""
        return allowed

    @abstractmethod
    def batch(self, lengths: range, size: int, rngs: Mapping[str, Generator]) -> Batch:
        """Draw a training batch of `size` samples of these lengths."""

    @abstractmethod
    def test_batches(self, length: int, samples: int) -> Iterator[Batch]:
        """Yield the test samples of one length, which are the same at every call."""


def one_of(lengths: range, rng: Generator) -> range:
    """Draw one of these lengths uniformly, and return it as a range."""
    import torch

    length = lengths[int(torch.randint(len(lengths), (), generator=rng))]
    return range(length, length + 1)
