"""The sorting problem: K numbers, a separator, then the same numbers in ascending order."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from lengen_hpc.training.batches import SAMPLES_PER_POSITION_DRAW, Batch, Problem, one_of
from lengen_hpc.training.fast.folded.gradient import backpropagate
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Transformer

TEST_BATCH_SIZE = 500


@dataclass(frozen=True)
class Sorting(Problem):
    """Each batch has one length. It is drawn on its generator's device, without waiting for it."""

    vocab_n: int
    """The numbers are below this, which is also the separator's token."""
    allow_duplicates: bool = False
    random_positions_below: int | None = None
    test_seed: int = 0

    def choose_lengths(self, allowed: range, rngs: Mapping[str, Generator]) -> range:
        return one_of(allowed, rngs["lengths"])

    def batch(self, lengths: range, size: int, rngs: Mapping[str, Generator]) -> Batch:
        (length,) = lengths
        return self.draw(length, size, rngs["samples"])

    def test_batches(self, length: int, samples: int) -> Iterator[Batch]:
        # A generator for each length, on the CPU, so that the samples depend on neither the step,
        # the device nor the other lengths.
        rng = stream(self.test_seed, f"evaluation at {length}")
        size = SAMPLES_PER_POSITION_DRAW if self.random_positions_below else TEST_BATCH_SIZE
        for done in range(0, samples, size):
            yield self.draw(length, min(size, samples - done), rng)

    def draw(self, length: int, size: int, rng: Generator) -> Batch:
        numbers = self._numbers(length, size, rng).T.contiguous()
        answers = numbers.sort().values
        separator = numbers.new_full((size, 1), self.vocab_n)
        tokens = torch.cat([numbers, separator, answers[:, :-1]], dim=1)
        return Batch(
            tokens, answers, random_positions(2 * length, self.random_positions_below, rng)
        )

    def _numbers(self, length: int, size: int, rng: Generator) -> Tensor:
        """Draw the unsorted numbers, in the shape (length, size)."""
        numbers = torch.empty(length, size, dtype=torch.long, device=rng.device)
        if self.allow_duplicates:
            return numbers.random_(self.vocab_n, generator=rng)
        # A Lehmer code: each number is an index into those that the earlier ones have left.
        for index in reversed(range(length)):
            numbers[index].random_(self.vocab_n - index, generator=rng)
            later = numbers[index + 1 :]
            later += later >= numbers[index]
        return numbers


def fast_gradient(model: Transformer, batch: Batch, micro_batch_size: int | None) -> Tensor:
    """The fast path's `AddGradient` for sorting batches."""
    # Every token after the numbers and the separator repeats one of them.
    keys = batch.targets.shape[1] + 1
    return backpropagate(model, batch.tokens, batch.targets, keys=keys, max_chunk=micro_batch_size)
