"""Samples: K numbers, a separator, then the same numbers in ascending order."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lengen_hpc.training.transformer import Transformer


class Batch(NamedTuple):
    tokens: Tensor
    """Shape (samples, 2K): the sequence without its last token, which is never an input."""
    answers: Tensor
    """Shape (samples, K)."""

    def logits(self, model: Transformer) -> Tensor:
        """The model's teacher-forced logits for the answers, from the separator on."""
        logits: Tensor = model(self.tokens, start=self.answers.shape[1])
        return logits

    def split(self, size: int | None) -> list["Batch"]:
        """Micro-batches of at most this many samples."""
        if size is None:
            return [self]
        return list(map(Batch, torch.split(self.tokens, size), torch.split(self.answers, size)))


@dataclass(frozen=True)
class Sampler:
    """It draws on the generator's device, and never waits for it."""

    generator: torch.Generator
    vocab_n: int
    allow_duplicates: bool = False

    def draw(self, count: int, length: int) -> Batch:
        numbers = self._numbers(count, length).T.contiguous()
        answers = numbers.sort().values
        separator = numbers.new_full((count, 1), self.vocab_n)
        return Batch(torch.cat([numbers, separator, answers[:, :-1]], dim=1), answers)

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
