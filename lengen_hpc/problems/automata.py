"""Problems that a finite automaton or a pushdown automaton can solve. n is an example's length.

They are from Delétang et al., arXiv 2207.02098, except for modular addition, the parity scratchpad
and flip-flop.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.random import Generator
from pydantic import Field

from lengen_hpc.problems.arrays import in_step_with_prompt, latest, total, uniform
from lengen_hpc.problems.inputs import POSITIONS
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
    """Add n numbers, modulo `modulus`."""

    modulus: Annotated[int, Field(ge=2)] = 5

    def __post_init__(self) -> None:
        self.vocab_size = self.modulus

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return uniform(self.modulus, lengths, rng)

    def answers(self, prompts: Ints) -> Ints:
        return total(prompts) % self.modulus


class ParityScratchpad(PromptProblem):
    """Write the running parity of n bits. An output is right if its final parity is right."""

    vocab_size = 2

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return uniform(2, lengths, rng)

    def answers(self, prompts: Ints) -> Ints:
        return np.where(prompts == ABSENT, ABSENT, prompts.cumsum(axis=1) % 2)

    def check(self, prompt: list[int], output: list[int]) -> bool:
        return output[-1:] == [sum(prompt) % 2]

    def inputs(self, prompt: list[int]) -> dict[str, list[int]]:
        return in_step_with_prompt(len(prompt))


class CycleNavigation(PromptProblem):
    """Give the final state after n moves (left, stay or right) on a cycle of five states."""

    vocab_size, symbols = 8, ("left", "stay", "right", *"01234")

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return uniform(3, lengths, rng)

    def has_answer(self, prompts: Ints) -> Bools:
        return np.asarray((prompts < 3).all(axis=1))

    def answers(self, prompts: Ints) -> Ints:
        moves = np.where(prompts == ABSENT, 0, prompts - self.token("stay"))
        return np.asarray(self.token("0") + moves.sum(axis=1, keepdims=True) % 5)


class EvenPairs(PromptProblem):
    """Count the pairs 01 and 10 in a string of n bits, modulo 2."""

    vocab_size = 2

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return uniform(2, lengths, rng)

    def answers(self, prompts: Ints) -> Ints:
        return prompts[:, :1] ^ latest(prompts, prompts != ABSENT)[:, -1:]


class Reverse(PromptProblem):
    """Reverse a string of n bits."""

    vocab_size = 2

    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        return uniform(2, lengths, rng)

    def answers(self, prompts: Ints) -> Ints:
        return prompts[:, ::-1]

    def inputs(self, prompt: list[int]) -> dict[str, list[int]]:
        """Give each bit of the answer the position of its source. SEP follows the last source."""
        return {POSITIONS: [*range(len(prompt) + 2), *range(len(prompt), 0, -1)]}


class StackManipulation(PromptProblem):
    """Apply pushes and pops to a stack of bits, and write the resulting stack from top to bottom.

    The prompt lists the initial stack from bottom to top, and then the actions.
    """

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
    """At each read, recall the bit that was last written (Liu et al., arXiv 2306.00946).

    A sequence alternates instructions (write, read or ignore) and bits.
    """

    p_ignore: Probability = 0.8
    test_p_ignore: Annotated[Probability | None, Role.EVALUATION] = None

    vocab_size, symbols, min_length, step = 5, tuple("01wri"), 4, 2
    WRITE, READ, IGNORE = 2, 3, 4

    def draw(self, lengths: Ints, rng: Generator) -> Examples:
        p_ignore = self.p_ignore if self.test_p_ignore is None else self.test_p_ignore
        bits, rows = uniform(2, lengths // 2, rng), np.arange(len(lengths))
        choices = [self.WRITE, self.READ, self.IGNORE]
        shares = [(1 - p_ignore) / 2, (1 - p_ignore) / 2, p_ignore]
        actions = np.where(bits == ABSENT, ABSENT, rng.choice(choices, bits.shape, p=shares))
        actions[:, 0], actions[rows, lengths // 2 - 1] = self.WRITE, self.READ
        is_read = actions == self.READ
        bits = np.where(is_read, latest(bits, actions == self.WRITE), bits)
        tokens = np.stack([actions, bits], axis=-1).reshape(len(lengths), -1)
        targets = np.full_like(tokens, ABSENT)
        targets[:, ::2] = np.where(is_read, bits, ABSENT)
        return Examples(tokens, targets)
