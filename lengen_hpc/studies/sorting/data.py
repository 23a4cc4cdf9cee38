"""Samples: K numbers, a separator, then the same numbers in ascending order."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import torch
from torch import Tensor

from lengen_hpc.training.positions import random_places
from lengen_hpc.training.transformer import Transformer

if TYPE_CHECKING:
    from lengen_hpc.studies.sorting.params import SortingParams


class Batch(NamedTuple):
    tokens: Tensor
    """Shape (samples, 2K): the sequence without its last token, which is never an input."""
    answers: Tensor
    """Shape (samples, K)."""
    places: Tensor | None = None
    """Shape (2K), if the positions are randomized."""

    def logits(self, model: Transformer) -> Tensor:
        """The model's teacher-forced logits for the answers, from the separator on."""
        logits: Tensor = model(self.tokens, start=self.answers.shape[1], places=self.places)
        return logits

    def split(self, size: int | None) -> list["Batch"]:
        """Micro-batches of at most this many samples."""
        if size is None:
            return [self]
        parts = zip(torch.split(self.tokens, size), torch.split(self.answers, size), strict=True)
        return [Batch(tokens, answers, self.places) for tokens, answers in parts]

    def to(self, device: torch.device | str) -> "Batch":
        places = None if self.places is None else self.places.to(device)
        return Batch(self.tokens.to(device), self.answers.to(device), places)


@dataclass(frozen=True)
class Sampler:
    """It draws on the generator's device, and never waits for it."""

    generator: torch.Generator
    vocab_n: int
    allow_duplicates: bool = False
    random_places_below: int | None = None

    @classmethod
    def of(cls, params: "SortingParams", generator: torch.Generator) -> Self:
        below = params.max_positions if params.has_random_places else None
        return cls(generator, params.vocab_n, params.allow_duplicates, below)

    def draw(self, count: int, length: int) -> Batch:
        numbers = self._numbers(count, length).T.contiguous()
        answers = numbers.sort().values
        separator = numbers.new_full((count, 1), self.vocab_n)
        tokens = torch.cat([numbers, separator, answers[:, :-1]], dim=1)
        if self.random_places_below is None:
            return Batch(tokens, answers)
        places = random_places(2 * length, self.random_places_below, self.generator)
        return Batch(tokens, answers, places)

    def _numbers(self, count: int, length: int) -> Tensor:
        """Shape (length, count)."""
        device = self.generator.device
        numbers = torch.empty(length, count, dtype=torch.long, device=device)
        if self.allow_duplicates:
            return numbers.random_(self.vocab_n, generator=self.generator)
        # A Lehmer code: each number is a place among those that the earlier ones have left.
        for place in reversed(range(length)):
            numbers[place].random_(self.vocab_n - place, generator=self.generator)
            later = numbers[place + 1 :]
            later += later >= numbers[place]
        return numbers
