"""Batches, and the source of them that a recipe trains and scores on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import torch
from torch import Generator, Tensor

from lengen_hpc.errors import InputError
from lengen_hpc.problems.sequences import ABSENT, Examples
from lengen_hpc.training.devices import send
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream

if TYPE_CHECKING:  # `make gpu-check` runs without pydantic.
    from lengen_hpc.training.params import TrainedParams

# Randomized positions are drawn once a batch, so such test batches are small: no single draw
# should decide a score.
SAMPLES_PER_POSITION_DRAW = 10
NO_GROUP = -1
TEST_BATCH_SIZE = 500

Rngs = Mapping[str, Generator]
"""A run's random generators by name, which are saved and restored with it."""


class Judge(NamedTuple):
    """Decides which outputs are right, where the targets are only one of several answers."""

    accepts: Callable[[list[int], list[int]], bool]
    """Takes the tokens that the model was given, and those that it wrote."""
    eos: int
    most: int
    """The most tokens of an output, with its EOS."""
    positions: Tensor | None = None
    """The batch's random positions, and those that are left after them."""


@dataclass(frozen=True)
class Batch:
    """The tokens that a model reads, and the next tokens that it should predict."""

    tokens: Tensor
    """Shape (samples, length)."""
    targets: Tensor
    """Shape (samples, n): the token that follows each of the last n in `tokens`."""
    positions: Tensor | None = None
    """Shape (length) or (samples, length). None stands for 0, 1, 2, ..."""
    is_scored: Tensor | None = None
    """Which targets count, if not all do. With this mask, every token has a target."""
    groups: Tensor | None = None
    """A number from 0, or NO_GROUP, for each target. The evaluator counts errors by group."""
    judge: Judge | None = None

    @classmethod
    def of_examples(cls, examples: Examples, padding: int) -> Batch:
        """Return a problem's examples, with the token `padding` where they have none."""
        tokens, targets = (np.where(rows == ABSENT, padding, rows) for rows in examples)
        is_scored = torch.from_numpy(examples.targets != ABSENT)
        return cls(torch.from_numpy(tokens), torch.from_numpy(targets), is_scored=is_scored)

    def __len__(self) -> int:
        return len(self.tokens)

    def scored(self, values: Tensor) -> Tensor:
        """Select the entries that belong to scored targets, from a tensor shaped like `targets`."""
        if self.is_scored is None:
            return values
        return values.flatten(0, 1).index_select(0, self.scored_rows(values.device))

    def scored_rows(self, device: torch.device) -> Tensor:
        """Return where the mask is true, in row-major order. Only a mask on a GPU has it wait."""
        return send(cast(Tensor, self.is_scored).flatten().nonzero()[:, 0], device)

    def prompts(self) -> Tensor:
        """Return each sample's tokens before its first target, and then ABSENT. It needs a mask."""
        is_scored = cast(Tensor, self.is_scored)
        return self.tokens.masked_fill(is_scored.cumsum(dim=1) > is_scored.long(), ABSENT)

    def lengths(self) -> Tensor:
        """Return how many tokens each sample has, up to its last scored one."""
        if self.is_scored is None:
            return self.tokens.new_full((len(self),), self.tokens.shape[1])
        ends = torch.arange(1, 1 + self.tokens.shape[1], device=self.is_scored.device)
        return torch.where(self.is_scored, ends, 1).amax(dim=1)

    def split(self, size: int | None) -> Iterator[Batch]:
        """Yield micro-batches of at most `size` samples; None sets no limit.

        Samples with a mask are grouped by length, and the padding that a group shares is cut off.
        """
        size = size or len(self)
        if self.is_scored is None:
            for start in range(0, len(self), size):
                yield self.select(slice(start, start + size))
            return
        ends, order = self.lengths().sort(stable=True)
        for start in range(0, len(self), size):
            yield self.select(order[start : start + size], int(ends[: start + size][-1]))

    def to(self, device: torch.device | str) -> Batch:
        return self._mapped(lambda each: send(each, torch.device(device)))

    def select(self, rows: slice | Tensor, end: int | None = None) -> Batch:
        """Return some of the samples, with no more than `end` tokens."""
        return self._mapped(lambda each: each[:end] if each.dim() == 1 else each[rows, :end])

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> Batch:
        tensors = ((name, it) for name, it in vars(self).items() if isinstance(it, Tensor))
        changed: dict[str, Any] = {name: change(each) for name, each in tensors}
        return replace(self, **changed)


class BatchSource(ABC):
    """Draws batches by length. It knows nothing of models, folders or plots."""

    token_names: Sequence[str]
    """The vocabulary."""
    rng_names: Sequence[str]
    """A name seeds its generator, and so cannot change."""
    final_tokens = 0
    """How many targets at a sample's end the model never reads, but `max_positions` counts."""

    def rngs(self, seed: int, device: torch.device) -> Rngs:
        """Return every generator that training draws from. By default, they are on the CPU."""
        return {name: stream(seed, name) for name in self.rng_names}

    def choose_lengths(self, allowed: Sequence[int], rngs: Rngs) -> Sequence[int]:
        """Return the lengths for the next training batch. By default, a batch mixes them all."""
        return allowed

    @abstractmethod
    def batch(self, lengths: Sequence[int], size: int, rngs: Rngs) -> Batch:
        """Draw a training batch of `size` samples of these lengths."""

    @abstractmethod
    def test_batches(self, length: int, samples: int) -> Iterator[Batch]:
        """Yield the test samples of one length, which are the same at every call."""

    def existing(self, lengths: Sequence[int]) -> Sequence[int]:
        """Return those of these lengths that have samples."""
        return lengths

    def facts(self, lengths: Sequence[int]) -> dict[str, int]:
        """Return what `metrics.jsonl` says of a batch of these lengths."""
        return {}


@dataclass
class SameLengthBatches(BatchSource):
    """The batches of a function `draw(length, size, rng)`, each of one length."""

    params: TrainedParams
    draw: Callable[[int, int, Generator], Batch]
    token_names: Sequence[str]
    _: KW_ONLY
    on_device: bool = False
    """Whether, in training, `draw` gets a generator on the model's device."""
    logged_length: str | None = None
    """The key under which `metrics.jsonl` has a batch's length."""

    def rngs(self, seed: int, device: torch.device) -> Rngs:
        samples = stream(seed, "samples", device if self.on_device else "cpu")
        return {"lengths": stream(seed, "lengths"), "samples": samples}

    def choose_lengths(self, allowed: Sequence[int], rngs: Rngs) -> Sequence[int]:
        return one_of(allowed, rngs["lengths"])

    def batch(self, lengths: Sequence[int], size: int, rngs: Rngs) -> Batch:
        return self._batch(lengths[0], size, rngs["samples"])

    def test_batches(self, length: int, samples: int) -> Iterator[Batch]:
        # A generator for each length, on the CPU, so that the samples depend on neither the step,
        # the device nor the other lengths.
        rng = stream(self.params.weights_and_data_seeds[1], f"evaluation at {length}")
        size = SAMPLES_PER_POSITION_DRAW if self.params.has_random_positions else TEST_BATCH_SIZE
        for done in range(0, samples, size):
            yield self._batch(length, min(size, samples - done), rng)

    def facts(self, lengths: Sequence[int]) -> dict[str, int]:
        return {self.logged_length: lengths[0]} if self.logged_length else {}

    def _batch(self, length: int, size: int, rng: Generator) -> Batch:
        batch = self.draw(length, size, rng)
        _check_shapes(batch, size)
        if self.params.has_last_position and batch.tokens.shape[1] > self.params.max_positions:
            raise InputError(
                f"a sample of length {length} has {batch.tokens.shape[1]} tokens, and "
                f"max_positions is {self.params.max_positions}; raise that"
            )
        positions = random_positions(batch.tokens.shape[1], self.params.random_positions_below, rng)
        return batch if positions is None else replace(batch, positions=positions)


def _check_shapes(batch: Batch, size: int) -> None:
    if not isinstance(batch, Batch):
        raise InputError(f"draw returned {type(batch).__name__}, and not a Batch")
    tokens, targets = list(batch.tokens.shape), list(batch.targets.shape)
    if (
        not (len(tokens) == len(targets) == 2 and tokens[0] == targets[0] == size)
        or targets > tokens
    ):
        raise InputError(
            f"draw gave tokens of shape {tokens} and targets of {targets}; they must be "
            f"[{size}, length], and [{size}, n] for the tokens that follow the last n"
        )


def one_of(lengths: Sequence[int], rng: Generator) -> range:
    """Draw one of these lengths uniformly, and return it as a range."""
    length = lengths[int(torch.randint(len(lengths), (), generator=rng))]
    return range(length, length + 1)
