"""The character model's problem: predict each next character in a window of a text."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Generator, Tensor

from lengen_hpc.studies.charlm.split import training_characters
from lengen_hpc.training.batches import SAMPLES_PER_POSITION_DRAW, Batch, BatchSource, Rngs, one_of
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream

if TYPE_CHECKING:  # `make gpu-check` runs without pydantic.
    from lengen_hpc.studies.charlm.params import CharlmParams


class Corpus:
    """A text with one token for each character, split into a training and a validation part."""

    def __init__(self, text: str) -> None:
        code_points = torch.frombuffer(bytearray(text, "utf-32"), dtype=torch.int32)[1:]  # No BOM.
        self.characters = sorted(set(text))
        alphabet = torch.tensor(list(map(ord, self.characters)), dtype=torch.int32)
        tokens = torch.searchsorted(alphabet, code_points, out_int32=True)
        self.vocab_size = len(alphabet)
        self.training, self.validation = tokens.tensor_split([training_characters(len(text))])

    def training_windows(self, count: int, length: int, generator: Generator) -> Tensor:
        """Draw random windows of the training text, in the shape (count, length + 1).

        A window's last character is only a target, and never an input.
        """
        windows = self.training.unfold(0, length + 1, 1)
        return windows[torch.randint(len(windows), (count,), generator=generator)].long()

    def validation_windows(self, count: int, length: int) -> Tensor:
        """Return windows that are evenly spaced over the validation text.

        The even spacing ensures that all runs and all lengths are scored on similar text.
        """
        windows = self.validation.unfold(0, length + 1, 1)
        count = min(count, len(windows))
        return windows[torch.arange(count) * len(windows) // count].long()

    @cached_property
    def bigram_perplexity(self) -> float:
        """The perplexity of a bigram model on the validation text.

        The bigram model is fitted to the training text, with add-one smoothing.
        """
        training, validation = (
            tokens[:-1].long() * self.vocab_size + tokens[1:]
            for tokens in (self.training, self.validation)
        )
        pairs = _occurrences(validation, training)
        firsts = _occurrences(self.validation[:-1], self.training[:-1])
        return math.exp(-((pairs + 1) / (firsts + self.vocab_size)).log().mean())


class NextCharacter(BatchSource):
    """Draws batches of text windows, all of one length. Every next character is scored."""

    rng_names = ("windows", "places", "lengths")  # "places" draws the positions.

    def __init__(self, corpus: Corpus, params: CharlmParams) -> None:
        self.corpus, self.params, self.token_names = corpus, params, corpus.characters

    def choose_lengths(self, allowed: Sequence[int], rngs: Rngs) -> Sequence[int]:
        return one_of(allowed, rngs["lengths"]) if len(allowed) > 1 else allowed

    def batch(self, lengths: Sequence[int], size: int, rngs: Rngs) -> Batch:
        (length,) = lengths
        windows = self.corpus.training_windows(size, length, rngs["windows"])
        return self._batch_of(windows, rngs["places"])

    def test_batches(self, length: int, samples: int) -> Iterator[Batch]:
        params, rng = self.params, stream(0, f"places of {length}")
        size = SAMPLES_PER_POSITION_DRAW if params.has_random_positions else params.batch_size
        for windows in torch.split(self.corpus.validation_windows(samples, length), size):
            yield from self._batch_of(windows, rng).split(
                params.micro_batch_size or params.batch_size
            )

    def _batch_of(self, windows: Tensor, rng: Generator) -> Batch:
        positions = random_positions(windows.shape[1] - 1, self.params.random_positions_below, rng)
        return Batch(windows[:, :-1], windows[:, 1:], positions)


def _occurrences(values: Tensor, among: Tensor) -> Tensor:
    """Count how often each value occurs in `among`."""
    # Sorting is used, since a table of all character pairs is too large for a text in Chinese.
    ordered = among.sort().values
    start = torch.searchsorted(ordered, values)
    end = torch.searchsorted(ordered, values, right=True)
    return (end - start).double()
