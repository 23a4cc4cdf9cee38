"""Problems that a finite automaton or one with a stack solves.

All but modular addition, the scratchpad and flip-flop are from Delétang et al., arXiv 2207.02098.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.random import Generator
from pydantic import Field

from lengen_hpc.problems.arrays import latest, total, uniform
from lengen_hpc.problems.sequences import (
    ABSENT,
    Bools,
    Examples,
    Ints,
    PromptProblem,
    SequenceProblem,
    within,
)
from lengen_hpc.sweep.params import Role

Probability = Annotated[float, Field(ge=0, le=1)]


@dataclass
class ModularAddition(PromptProblem):
    """The sum of n numbers, modulo `modulus`."""

    modulus: Annotated[int, Field(ge=2)] = 5

    def __post_init__(self) -> None:
        self.vocab_size = self.modulus

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return uniform(self.modulus, lengths, rng)

    def answers(self, prompts: Ints) -> Ints:
        return total(prompts) % self.modulus


class ParityScratchpad(PromptProblem):
    """After each of n bits, the parity so far. Only the last is judged."""

    vocab_size = 2

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return uniform(2, lengths, rng)

    def answers(self, prompts: Ints) -> Ints:
        return np.where(prompts == ABSENT, ABSENT, prompts.cumsum(axis=1) % 2)

    def check(self, prompt: list[int], output: list[int]) -> bool:
        return output[-1:] == [sum(prompt) % 2]


class CycleNavigation(PromptProblem):
    """Where n moves end, on a cycle of five states."""

    vocab_size, symbols = 8, ("left", "stay", "right", *"01234")

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return uniform(3, lengths, rng)

    def has_answer(self, prompts: Ints) -> Bools:
        return np.asarray((prompts < 3).all(axis=1))

    def answers(self, prompts: Ints) -> Ints:
        moves = np.where(prompts == ABSENT, 0, prompts - self.token("stay"))
        return np.asarray(self.token("0") + moves.sum(axis=1, keepdims=True) % 5)


class EvenPairs(PromptProblem):
    """The number of unequal neighbours among n bits, modulo 2."""

    vocab_size = 2

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return uniform(2, lengths, rng)

    def answers(self, prompts: Ints) -> Ints:
        return prompts[:, :1] ^ latest(prompts, prompts != ABSENT)[:, -1:]


class Reverse(PromptProblem):
    """n bits, the last first."""

    vocab_size = 2

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return uniform(2, lengths, rng)

    def answers(self, prompts: Ints) -> Ints:
        return prompts[:, ::-1]


class StackManipulation(PromptProblem):
    """A stack of bits, top first, after some actions. The prompt gives it bottom first."""

    vocab_size, symbols = 5, ("0", "1", "PUSH0", "PUSH1", "POP")

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        bits, actions = uniform(2, lengths, rng), uniform(3, lengths, rng) + self.token("PUSH0")
        height = rng.integers(1, np.maximum(lengths, 2))
        is_action = within(lengths) & (np.arange(bits.shape[1]) >= height[:, None])
        return np.where(is_action, actions, bits)

    def has_answer(self, prompts: Ints) -> Bools:
        is_action = prompts >= self.token("PUSH0")
        is_bit = ~is_action & (prompts != ABSENT)
        return np.asarray(~(is_action[:, :-1] & is_bit[:, 1:]).any(axis=1))

    def answers(self, prompts: Ints) -> Ints:
        is_pop = prompts == self.token("POP")
        is_push = ~is_pop & (prompts != ABSENT)
        height = is_push.cumsum(axis=1) - is_pop.cumsum(axis=1)
        # A bit stays unless the stack is later lower than it was with that bit on top.
        lowest_later = np.minimum.accumulate(height[:, ::-1], axis=1)[:, ::-1]
        return np.where(is_push & (lowest_later == height), prompts % 2, ABSENT)[:, ::-1]

    def max_tokens(self, length: int) -> int:
        return 2 * length + 3


@dataclass
class FlipFlop(SequenceProblem):
    """After each read, the bit of the latest write (Liu et al., arXiv 2306.00946)."""

    p_ignore: Probability = 0.8
    test_p_ignore: Annotated[Probability | None, Role.EVALUATION] = None

    vocab_size, symbols, min_length, step = 5, tuple("01wri"), 4, 2
    WRITE, READ, IGNORE = 2, 3, 4

    def draw(self, lengths: Ints, rng: Generator) -> Examples:
        p = self.p_ignore if self.test_p_ignore is None else self.test_p_ignore
        bits, rows = uniform(2, lengths // 2, rng), np.arange(len(lengths))
        kinds, shares = [self.WRITE, self.READ, self.IGNORE], [(1 - p) / 2, (1 - p) / 2, p]
        actions = np.where(bits == ABSENT, ABSENT, rng.choice(kinds, bits.shape, p=shares))
        actions[:, 0], actions[rows, lengths // 2 - 1] = self.WRITE, self.READ
        is_read = actions == self.READ
        bits = np.where(is_read, latest(bits, actions == self.WRITE), bits)
        tokens = np.stack([actions, bits], axis=-1).reshape(len(lengths), -1)
        targets = np.full_like(tokens, ABSENT)
        targets[:, ::2] = np.where(is_read, bits, ABSENT)
        return Examples(tokens, targets)
