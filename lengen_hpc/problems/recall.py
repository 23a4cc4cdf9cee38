"""Two lookup problems: recalling the value of a key, and counting from one number to another."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.random import Generator
from pydantic import Field

from lengen_hpc.problems.arrays import distinct, uniform
from lengen_hpc.problems.sequences import (
    ABSENT,
    Bools,
    Examples,
    Ints,
    PromptProblem,
    SequenceProblem,
    within,
)
from lengen_hpc.sweep.params import Count


@dataclass
class MultiQueryAssociativeRecall(SequenceProblem):
    """Recall the value that was paired with each queried key (Arora et al., arXiv 2312.04927).

    A sequence starts with key-value pairs. Each key then appears again among random tokens.
    """

    pairs: Count = 4
    vocab_size: Annotated[int, Field(ge=6)] = 8192

    step = 2
    SLOT_EXPONENT = -0.99

    def __post_init__(self) -> None:
        self.min_length, self.max_length = 4 * self.pairs, self.vocab_size - 1

    def draw(self, lengths: Ints, rng: Generator) -> Examples:
        half, pairs = self.vocab_size // 2, np.full(len(lengths), self.pairs)
        keys = 1 + distinct(half - 1, pairs, rng)
        values = half + distinct(self.vocab_size - half, pairs, rng)
        tokens, start = uniform(self.vocab_size, lengths, rng), 2 * self.pairs
        tokens[:, 0:start:2], tokens[:, 1:start:2] = keys, values
        targets = np.full_like(tokens, ABSENT)
        queries = start + 2 * self._slots(lengths // 2 - self.pairs, rng)
        np.put_along_axis(tokens, queries, keys, axis=1)
        np.put_along_axis(targets, queries, values, axis=1)
        return Examples(tokens, targets)

    def _slots(self, available: Ints, rng: Generator) -> Ints:
        """Draw the slot in which each key is queried. Example i has `available[i]` slots.

        Slots are drawn without replacement, by the Gumbel top-k trick. Earlier slots are likelier.
        """
        exists = within(available)
        log_weights = self.SLOT_EXPONENT * np.log1p(np.arange(exists.shape[1]))
        scores = np.where(exists, log_weights + rng.gumbel(size=exists.shape), -np.inf)
        return (-scores).argsort(axis=1)[:, : self.pairs]


@dataclass
class Counting(PromptProblem):
    """Given two numbers, count from the first to the second (Zhou et al., arXiv 2310.16028)."""

    vocab_size: Count = 155

    has_separator = False

    def __post_init__(self) -> None:
        self.max_length = self.vocab_size

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        first = rng.integers(self.vocab_size - lengths + 1)
        return np.stack([first, first + lengths - 1], axis=1)

    def has_answer(self, prompts: Ints) -> Bools:
        return np.asarray((prompts.shape[1] == 2) & (prompts[:, 0] <= prompts[:, -1]))

    def answers(self, prompts: Ints) -> Ints:
        is_filled = within(prompts[:, 1] - prompts[:, 0] + 1)
        return np.where(is_filled, prompts[:, :1] + np.arange(is_filled.shape[1]), ABSENT)

    def max_tokens(self, length: int) -> int:
        return length + 4
