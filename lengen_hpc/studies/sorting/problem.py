"""The sorting problem: K numbers, a separator, then the same numbers in ascending order."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from lengen_hpc.training.batches import Batch


@dataclass(frozen=True)
class Sorting:
    vocab_n: int
    """The numbers to sort are 0 to `vocab_n - 1`. The token `vocab_n` is the separator."""
    allow_duplicates: bool = False

    @property
    def token_names(self) -> list[str]:
        return [*map(str, range(self.vocab_n)), "SEP"]

    def draw(self, length: int, size: int, rng: Generator) -> Batch:
        """Draw `size` lists of `length` numbers on the generator's device, with no GPU sync."""
        numbers = self._numbers(length, size, rng).T.contiguous()
        answers = numbers.sort().values
        separator = numbers.new_full((size, 1), self.vocab_n)
        return Batch(torch.cat([numbers, separator, answers[:, :-1]], dim=1), answers)

    def _numbers(self, length: int, size: int, rng: Generator) -> Tensor:
        """Draw the unsorted numbers, in the shape (length, size)."""
        numbers = torch.empty(length, size, dtype=torch.long, device=rng.device)
        if self.allow_duplicates:
            return numbers.random_(self.vocab_n, generator=rng)
        # A Lehmer code: each draw is an index into the numbers that are not yet taken.
        for index in reversed(range(length)):
            numbers[index].random_(self.vocab_n - index, generator=rng)
            later = numbers[index + 1 :]
            later += later >= numbers[index]
        return numbers
