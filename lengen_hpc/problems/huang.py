"""The algorithmic problems of Huang et al., arXiv 2410.02140. n is an example's length."""

from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
from numpy.random import Generator

from lengen_hpc.problems.arrays import (
    counts,
    distinct,
    in_step_with_prompt,
    latest,
    shuffled_bits,
    total,
    uniform,
)
from lengen_hpc.problems.sequences import ABSENT, Bools, Ints, PromptProblem
from lengen_hpc.sweep.params import Count


class Majority(PromptProblem):
    """Find the most frequent letter in a string of n letters."""

    vocab_size, symbols = 26, tuple(ascii_lowercase)

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return uniform(self.vocab_size, lengths, rng)

    def has_answer(self, prompts: Ints) -> Bools:
        ranked = np.sort(counts(prompts, self.vocab_size))
        return np.asarray(ranked[:, -1] > ranked[:, -2])

    def answers(self, prompts: Ints) -> Ints:
        return np.asarray(counts(prompts, self.vocab_size).argmax(axis=1, keepdims=True))


class BinaryMajority(Majority):
    """Find the more frequent bit in a string of n bits."""

    vocab_size, symbols = 2, tuple("01")

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return shuffled_bits(lengths, rng)


class InterleavedMajority(PromptProblem):
    """Find the more frequent bit in each of three interleaved bit strings."""

    vocab_size, min_length, step = 2, 3, 3
    majority = BinaryMajority()

    def draw_lengths(self, shortest: int, longest: int, count: int, rng: Generator) -> Ints:
        lengths = self.lengths(shortest, longest)
        drawn = rng.integers(max(shortest, self.min_length), longest + 1, size=count)
        return np.clip((drawn + 1) // 3 * 3, lengths[0], lengths[-1])

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        parts = [self.majority.prompts(lengths // 3, rng) for _ in range(3)]
        return np.stack(parts, axis=-1).reshape(len(lengths), -1)

    def has_answer(self, prompts: Ints) -> Bools:
        is_multiple_of_3 = (prompts != ABSENT).sum(axis=1) % 3 == 0
        first, second, third = (self.majority.has_answer(prompts[:, i::3]) for i in range(3))
        return np.asarray(is_multiple_of_3 & first & second & third)

    def answers(self, prompts: Ints) -> Ints:
        return np.hstack([self.majority.answers(prompts[:, i::3]) for i in range(3)])


@dataclass
class UniqueCopy(PromptProblem):
    """Copy a list of n distinct numbers."""

    vocab_size: Count = 150

    def __post_init__(self) -> None:
        self.max_length = self.vocab_size

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return distinct(self.vocab_size, lengths, rng)

    def answers(self, prompts: Ints) -> Ints:
        return prompts

    def max_tokens(self, length: int) -> int:
        return 2 * length + 3


class Sort(UniqueCopy):
    """Sort a list of n distinct numbers in ascending order."""

    def answers(self, prompts: Ints) -> Ints:
        return np.sort(prompts)


class RepeatCopy(PromptProblem):
    """Copy a string of n letters, each of which is a or b."""

    vocab_size, symbols = 2, tuple("ab")

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return uniform(2, lengths, rng)

    def answers(self, prompts: Ints) -> Ints:
        return prompts

    def inputs(self, prompt: list[int]) -> dict[str, list[int]]:
        return in_step_with_prompt(len(prompt))


class Parity(PromptProblem):
    """Say whether a string of n bits has an even or an odd number of ones."""

    vocab_size, symbols, min_length = 4, tuple("01eo"), 0

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return shuffled_bits(lengths, rng)

    def has_answer(self, prompts: Ints) -> Bools:
        return np.asarray((prompts <= 1).all(axis=1))

    def answers(self, prompts: Ints) -> Ints:
        return self.token("e") + total(prompts) % 2


class BinaryAddition(PromptProblem):
    """Add two binary numbers, written with the highest bit first. The length counts + and = too."""

    vocab_size, symbols, min_length, has_separator = 4, tuple("01+="), 4, False
    PLUS, EQUALS = 2, 3

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        prompts, rows = uniform(2, lengths, rng), np.arange(len(lengths))
        plus = rng.integers(1, lengths - 2)
        # Only an operand of one bit may start with 0.
        prompts[rows, 0] |= plus > 1
        prompts[rows, plus + 1] |= lengths - plus > 3
        prompts[rows, plus], prompts[rows, lengths - 1] = self.PLUS, self.EQUALS
        return prompts

    def has_answer(self, prompts: Ints) -> Bools:
        plus, equals = self._signs(prompts)
        is_in_order = (plus > 0) & (plus + 1 < equals) & (equals + 1 == (prompts >= 0).sum(axis=1))
        return np.asarray(is_in_order & ((prompts > 1).sum(axis=1) == 2))

    def answers(self, prompts: Ints) -> Ints:
        plus, equals = self._signs(prompts)
        ones = _bits(prompts, np.zeros_like(plus), plus) + _bits(prompts, plus + 1, equals)
        # A column with exactly one 1 passes its incoming carry on. Only two 1s start a carry.
        carries = latest(ones // 2, ones != 1)
        bits = ((ones + np.roll(carries, 1, axis=1)) % 2)[:, ::-1]
        is_leading_zero = bits.cumsum(axis=1) == 0
        is_leading_zero[:, -1] = False
        return np.where(is_leading_zero, ABSENT, bits)

    def max_tokens(self, length: int) -> int:
        return 2 * length

    def _signs(self, prompts: Ints) -> tuple[Ints, Ints]:
        return (prompts == self.PLUS).argmax(axis=1), (prompts == self.EQUALS).argmax(axis=1)


def _bits(rows: Ints, start: Ints, stop: Ints) -> Ints:
    """Return `row[start:stop]` of each row, reversed and padded with zeros on the right."""
    columns = stop[:, None] - 1 - np.arange(rows.shape[1])
    return np.where(columns >= start[:, None], np.take_along_axis(rows, columns, axis=1), 0)
