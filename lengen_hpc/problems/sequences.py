"""The base classes of algorithmic problems. They draw examples with numpy, and need no torch.

Every array has one row per example. Examples differ in length, so rows are padded with ABSENT.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lengen_hpc.errors import InputError

Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

ABSENT = -1
SPECIAL_TOKENS = ("BOS", "SEP", "EOS", "PAD")
"""The tokens that follow a problem's own symbols in a model's vocabulary."""
SAMPLES_TO_MEASURE = 256
# An invalid prompt is redrawn as many candidates at once, since valid ones may be rare.
CANDIDATES, MAX_REDRAWS = 16, 200


class Examples(NamedTuple):
    """A batch of examples, as two arrays of the shape (examples, tokens)."""

    tokens: Ints
    """What the model reads. A shorter row ends in ABSENT."""
    targets: Ints
    """What the model should predict after reading each token, or ABSENT if that is not scored."""


class Problem:
    """What problems of tokens and problems of text share: the lengths that they have."""

    min_length: int = 1
    step: int = 1
    """The lengths that exist are `min_length`, `min_length + step`, and so on."""
    max_length: int | None = None

    def lengths(self, shortest: int, longest: int) -> range:
        """Return the problem's valid lengths from `shortest` to `longest`, inclusive."""
        skipped = max(0, -((self.min_length - shortest) // self.step))
        return range(self.min_length + skipped * self.step, longest + 1, self.step)

    def describe_lengths(self) -> str:
        first = ", ".join(str(self.min_length + index * self.step) for index in range(3))
        last = self.lengths(0, self.max_length)[-1:] if self.max_length else ()
        return ", ".join([first, "...", *map(str, last)])

    def draw_lengths(self, shortest: int, longest: int, count: int, rng: Generator) -> Ints:
        """Draw a valid length from `shortest` to `longest` for each of `count` examples."""
        lengths = self.lengths(shortest, longest)
        return lengths.start + lengths.step * rng.integers(len(lengths), size=count)


class SequenceProblem(Problem, ABC):
    """The base class of token problems. A subclass sets `vocab_size` and implements `draw`.

    `draw` returns token sequences with their targets, and may put a target after any token.
    """

    vocab_size: int
    """The number of symbols, which are the tokens from 0 on. BOS, SEP, EOS and PAD follow them."""
    symbols: Sequence[str] | None = None
    """A name for each symbol, without spaces. By default, a symbol's name is its number."""

    @abstractmethod
    def draw(self, lengths: Ints, rng: Generator) -> Examples:
        """Draw one example for each entry of `lengths`. All randomness must come from `rng`."""

    def max_tokens(self, length: int) -> int:
        """Return the maximum number of tokens in an example of `length`, counting the last target.

        The default is an estimate from random examples: the largest token count, plus a safety
        margin of (largest count - smallest count).
        """
        examples = self.draw(np.full(SAMPLES_TO_MEASURE, length), np.random.default_rng(0))
        sizes = 1 + (examples.tokens != ABSENT).sum(axis=1)
        return int(sizes.max() + np.ptp(sizes))

    def token(self, name: str) -> int:
        """Return the token number for a symbol's name, or for "BOS", "SEP", "EOS" or "PAD"."""
        if name in SPECIAL_TOKENS:
            return self.vocab_size + SPECIAL_TOKENS.index(name)
        return self.token_names().index(name)

    def token_names(self) -> list[str]:
        return [*map(str, self.symbols or range(self.vocab_size)), *SPECIAL_TOKENS]


class AnswerProblem(SequenceProblem):
    """A problem whose sequences are `BOS prompt SEP answer EOS`. The answer and EOS are scored.

    A subclass may define `check(prompt, output)`, which then decides whether an output is right. It
    may also define `inputs(prompt)`, which gives the model more than the tokens.
    """

    has_separator: bool = True

    def check_symbols(self, role: str, tokens: Ints) -> None:
        """Raise an InputError unless all the tokens are from 0 to `vocab_size - 1`.

        A larger token would be taken for BOS, SEP or EOS. `role` is "prompt" or "answer".
        """
        out_of_range = tokens[(tokens < 0) | (tokens >= self.vocab_size)]
        if len(out_of_range):
            raise InputError(
                f"the problem's {role} has the token {out_of_range[0]}, but with "
                f"vocab_size={self.vocab_size} the tokens must be 0 to {self.vocab_size - 1}"
            )

    def lay_out(self, prompts: Ints, answers: Ints) -> Examples:
        """Build the examples `BOS prompt SEP answer EOS`, with the answer and EOS as targets.

        ABSENT entries are dropped, wherever they are in a prompt or an answer.
        """
        count = len(prompts)
        for role, rows in (("prompt", prompts), ("answer", answers)):
            if np.ndim(rows) != 2 or len(rows) != count:
                raise InputError(
                    f"the problem's {role}s have the shape {np.shape(rows)}, but must be a 2D "
                    "array with one row for each example"
                )
            self.check_symbols(role, rows[rows != ABSENT])
        bos, sep, eos = (np.full((count, 1), self.token(name)) for name in ("BOS", "SEP", "EOS"))
        inputs = np.hstack([bos, prompts, sep] if self.has_separator else [bos, prompts])
        sequences = packed(np.hstack([inputs, answers, eos]))
        is_answer = np.arange(sequences.shape[1]) >= (inputs != ABSENT).sum(axis=1, keepdims=True)
        tokens = np.where(sequences[:, 1:] == ABSENT, ABSENT, sequences[:, :-1])
        return Examples(tokens, np.where(is_answer, sequences, ABSENT)[:, 1:])


class PromptProblem(AnswerProblem):
    """A problem defined by two methods: `prompts` draws prompts, and `answers` answers them."""

    @abstractmethod
    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        """Draw one prompt for each entry of `lengths`. Pad the shorter rows with ABSENT."""

    @abstractmethod
    def answers(self, prompts: Ints) -> Ints:
        """Return the answer to each prompt, one per row. Any ABSENT in a row is later dropped."""

    def has_answer(self, prompts: Ints) -> Bools:
        """Return a mask that is true for each prompt that has a well-defined answer.

        For example, a tie has no answer in a majority problem. `draw` replaces the prompts that
        have no answer, and `lengen predict` refuses them.
        """
        return np.ones(len(prompts), dtype=bool)

    def draw(self, lengths: Ints, rng: Generator) -> Examples:
        prompts = self.prompts(lengths, rng)
        is_valid = self.has_answer(prompts)
        for _ in range(MAX_REDRAWS):
            if is_valid.all():
                return self.lay_out(prompts, self.answers(prompts))
            rows = np.flatnonzero(~is_valid).repeat(CANDIDATES)
            candidates = self.prompts(lengths[rows], rng)
            is_kept = self.has_answer(candidates)
            width = max(prompts.shape[1], candidates.shape[1])
            prompts = widened(prompts, width)
            prompts[rows[is_kept]] = widened(candidates[is_kept], width)
            is_valid[rows[is_kept]] = True
        raise InputError(
            f"the problem's has_answer refused {MAX_REDRAWS * CANDIDATES} prompts in a row; make "
            "its method `prompts` draw valid prompts more often"
        )


def packed(rows: Ints) -> Ints:
    """Move each row's tokens to the left, closing the gaps that ABSENT entries leave.

    The result is as wide as the longest row, and shorter rows are padded with ABSENT.
    """
    is_present = rows != ABSENT
    is_filled = within(is_present.sum(axis=1))
    moved = np.full(is_filled.shape, ABSENT, dtype=rows.dtype)
    moved[is_filled] = rows[is_present]
    return moved


def stacked(batches: Sequence[Examples]) -> Examples:
    """Join batches of examples into one batch, padding the shorter rows with ABSENT."""
    if len(batches) == 1:
        return batches[0]
    width = max(batch.tokens.shape[1] for batch in batches)
    tokens = np.vstack([widened(batch.tokens, width) for batch in batches])
    targets = np.vstack([widened(batch.targets, width) for batch in batches])
    return Examples(tokens, targets)


def widened(rows: Ints, width: int) -> Ints:
    return np.hstack([rows, np.full((len(rows), width - rows.shape[1]), ABSENT)])


def within(lengths: Ints) -> Bools:
    """Return a mask whose row i is true in its first `lengths[i]` columns."""
    return np.arange(lengths.max()) < lengths[:, None]
