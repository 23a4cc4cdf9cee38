"""The base classes of algorithmic problems. They draw examples with numpy, and need no torch.

An array has a row for each example. Rows differ in length, so ABSENT fills the rest of each.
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
# An invalid prompt is drawn again many times at once, since few of some lengths may be valid.
CANDIDATES, MAX_REDRAWS = 16, 200


class Examples(NamedTuple):
    """A batch of examples, as two arrays of the shape (examples, tokens)."""

    tokens: Ints
    """What the model reads. A shorter row ends in ABSENT."""
    targets: Ints
    """What it should predict after reading each token, or ABSENT where that is not scored."""


class SequenceProblem(ABC):
    """A problem that may score any tokens of its sequences."""

    vocab_size: int
    """Its symbols are the tokens from 0 up to this one, which is BOS."""
    symbols: Sequence[str] | None = None
    """A name for each symbol, without spaces. By default, that is its number."""
    min_length: int = 1
    step: int = 1
    """The lengths that exist are `min_length`, `min_length + step`, and so on."""
    max_length: int | None = None

    @abstractmethod
    def draw(self, lengths: Ints, rng: Generator) -> Examples:
        """Draw one example for each of these lengths, with no randomness but that of `rng`."""

    def lengths(self, shortest: int, longest: int) -> range:
        """Return the lengths that exist between these two, which both count."""
        skipped = max(0, -((self.min_length - shortest) // self.step))
        return range(self.min_length + skipped * self.step, longest + 1, self.step)

    def describe_lengths(self) -> str:
        first = ", ".join(str(self.min_length + n * self.step) for n in range(3))
        last = self.lengths(0, self.max_length)[-1:] if self.max_length else ()
        return ", ".join([first, "...", *map(str, last)])

    def draw_lengths(self, shortest: int, longest: int, count: int, rng: Generator) -> Ints:
        """Draw the lengths of a training batch."""
        lengths = self.lengths(shortest, longest)
        return lengths.start + lengths.step * rng.integers(len(lengths), size=count)

    def max_tokens(self, length: int) -> int:
        """Return the most tokens that a sequence of this length has, with its last target.

        By default this is measured on a sample. If the sizes in that vary, it adds their range.
        """
        examples = self.draw(np.full(SAMPLES_TO_MEASURE, length), np.random.default_rng(0))
        sizes = 1 + (examples.tokens != ABSENT).sum(axis=1)
        return int(sizes.max() + np.ptp(sizes))

    def token(self, name: str) -> int:
        """Return the token of a symbol, or of BOS, SEP, EOS or PAD."""
        if name in SPECIAL_TOKENS:
            return self.vocab_size + SPECIAL_TOKENS.index(name)
        return self.token_names().index(name)

    def token_names(self) -> list[str]:
        return [*map(str, self.symbols or range(self.vocab_size)), *SPECIAL_TOKENS]


class AnswerProblem(SequenceProblem):
    """A problem whose sequences are `BOS prompt SEP answer EOS`. The answer and EOS are scored.

    If it has a method `check(prompt, output)`, every output that this accepts is right.
    """

    has_separator: bool = True

    def check_symbols(self, role: str, tokens: Ints) -> None:
        """Raise an InputError for a token that is no symbol: it could pass for BOS, SEP or EOS."""
        if len(strays := tokens[(tokens < 0) | (tokens >= self.vocab_size)]):
            raise InputError(
                f"its {role} has the token {strays[0]}, and with vocab_size={self.vocab_size} "
                f"the tokens are 0 to {self.vocab_size - 1}"
            )

    def lay_out(self, prompts: Ints, answers: Ints) -> Examples:
        """Join each prompt and its answer. Both may have ABSENT anywhere, which is left out."""
        count = len(prompts)
        for role, rows in (("prompt", prompts), ("answer", answers)):
            if np.ndim(rows) != 2 or len(rows) != count:
                shape = np.shape(rows)
                raise InputError(f"its {role}s have the shape {shape}, and need a row an example")
            self.check_symbols(role, rows[rows != ABSENT])
        bos, sep, eos = (np.full((count, 1), self.token(name)) for name in ("BOS", "SEP", "EOS"))
        given = np.hstack([bos, prompts, sep] if self.has_separator else [bos, prompts])
        sequences = packed(np.hstack([given, answers, eos]))
        is_answer = np.arange(sequences.shape[1]) >= (given != ABSENT).sum(axis=1, keepdims=True)
        tokens = np.where(sequences[:, 1:] == ABSENT, ABSENT, sequences[:, :-1])
        return Examples(tokens, np.where(is_answer, sequences, ABSENT)[:, 1:])


class PromptProblem(AnswerProblem):
    """A problem that draws a batch of prompts at once, and works out their answers from them."""

    @abstractmethod
    def prompts(self, lengths: Ints, rng: Generator) -> Ints:
        """Draw one prompt for each of these lengths. A shorter row ends in ABSENT."""

    @abstractmethod
    def answers(self, prompts: Ints) -> Ints:
        """Return the answer to each prompt. ABSENT may be anywhere in a row, and is left out."""

    def has_answer(self, prompts: Ints) -> Bools:
        """Return which prompts are valid. `draw` replaces the rest, and `predict` refuses them."""
        return np.ones(len(prompts), dtype=bool)

    def draw(self, lengths: Ints, rng: Generator) -> Examples:
        prompts = self.prompts(lengths, rng)
        is_valid = self.has_answer(prompts)
        for _ in range(MAX_REDRAWS):
            if is_valid.all():
                return self.lay_out(prompts, self.answers(prompts))
            rows = np.flatnonzero(~is_valid).repeat(CANDIDATES)
            again = self.prompts(lengths[rows], rng)
            is_kept, width = self.has_answer(again), max(prompts.shape[1], again.shape[1])
            prompts = widened(prompts, width)
            prompts[rows[is_kept]], is_valid[rows[is_kept]] = widened(again[is_kept], width), True
        raise InputError(f"has_answer refused {MAX_REDRAWS * CANDIDATES} prompts in a row")


def packed(rows: Ints) -> Ints:
    """Move the tokens of each row to its start, and cut off the columns that are then empty."""
    is_present = rows != ABSENT
    is_filled = within(is_present.sum(axis=1))
    moved = np.full(is_filled.shape, ABSENT, dtype=rows.dtype)
    moved[is_filled] = rows[is_present]
    return moved


def widened(rows: Ints, width: int) -> Ints:
    return np.hstack([rows, np.full((len(rows), width - rows.shape[1]), ABSENT)])


def within(lengths: Ints) -> Bools:
    """Return a mask with a row for each length, in which that many first entries are true."""
    return np.arange(lengths.max()) < lengths[:, None]
