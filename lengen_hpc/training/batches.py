"""`Batch` holds tokens and their targets. A `BatchSource` draws batches for training and tests."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import torch
from torch import Generator, Tensor

from lengen_hpc.errors import InputError
from lengen_hpc.problems.sequences import ABSENT, Examples
from lengen_hpc.training.devices import send
from lengen_hpc.training.model_inputs import (
    NO_INPUTS,
    Inputs,
    first_positions,
    positions_of_samples,
)
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream

if TYPE_CHECKING:  # `make gpu-check` runs without pydantic.
    from lengen_hpc.training.params import TrainedParams

# Randomized positions are drawn once per batch. Test batches that have them are small, so that no
# single draw decides a score.
SAMPLES_PER_POSITION_DRAW = 10
NO_GROUP = -1
TEST_BATCH_SIZE = 500

Rngs = Mapping[str, Generator]
"""A run's random generators by name. Their states are saved, so that the run can resume."""


class Judge(NamedTuple):
    """Decides whether a decoded output is right, for a problem that has several right answers."""

    accepts: Callable[[list[int], list[int]], bool]
    """Takes the model's input and its output, and returns whether the output is right."""
    eos: int
    most: int
    """The maximum number of tokens in an output, counting its EOS."""


@dataclass(frozen=True)
class Batch:
    """The tokens that a model reads, and the next tokens that it should predict."""

    tokens: Tensor
    """Shape (samples, length)."""
    targets: Tensor
    """Shape (samples, n): the right next token at each of the last n columns of `tokens`."""
    positions: Tensor | None = None
    """What the position encoding gets: shape (n), (samples, n) or (samples, n, levels). None
    stands for 0, 1, 2, ... They may go on beyond the tokens, for an output that is longer."""
    is_scored: Tensor | None = None
    """A mask of the targets that count; None counts all. With a mask, `targets` has the shape of
    `tokens`."""
    groups: Tensor | None = None
    """A number from 0, or NO_GROUP, for each target. The evaluator counts errors by group."""
    judge: Judge | None = None
    inputs: Inputs = field(default_factory=dict)
    """The problem's further inputs. A model gets those that its `forward` names."""

    @classmethod
    def of_examples(cls, examples: Examples, padding: int) -> Batch:
        """Convert a problem's examples to a batch.

        The examples mark empty places with ABSENT. The batch has the token `padding` there.
        """
        tokens, targets = (np.where(rows == ABSENT, padding, rows) for rows in examples)
        is_scored = torch.from_numpy(examples.targets != ABSENT)
        return cls(torch.from_numpy(tokens), torch.from_numpy(targets), is_scored=is_scored)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def token_positions(self) -> Tensor | None:
        """`positions`, with exactly one entry for each column of `tokens`."""
        if self.positions is None:
            return None
        return first_positions(self.positions, self.tokens.shape[1])

    def scored(self, values: Tensor) -> Tensor:
        """Return the entries of `values` at the targets that count for loss and accuracy.

        `values` has an entry for each entry of `targets`.
        """
        if self.is_scored is None:
            return values
        return values.flatten(0, 1).index_select(0, self.scored_rows(values.device))

    def scored_rows(self, device: torch.device) -> Tensor:
        """Return the indices of the scored targets in the flattened `is_scored`, on `device`.

        If `is_scored` is on a GPU, this call waits for the GPU.
        """
        return send(cast(Tensor, self.is_scored).flatten().nonzero()[:, 0], device)

    def prompts(self) -> Tensor:
        """Return `tokens` with each answer blanked out by the marker ABSENT.

        The batch must have an `is_scored` mask, which shows where the answers are.
        """
        is_scored = cast(Tensor, self.is_scored)
        return self.tokens.masked_fill(is_scored.cumsum(dim=1) > is_scored.long(), ABSENT)

    def lengths(self) -> Tensor:
        """Return each sample's length without padding. A sample ends at its last scored token."""
        if self.is_scored is None:
            return self.tokens.new_full((len(self),), self.tokens.shape[1])
        ends = torch.arange(1, 1 + self.tokens.shape[1], device=self.is_scored.device)
        return torch.where(self.is_scored, ends, 1).amax(dim=1)

    def split(self, size: int | None) -> Iterator[Batch]:
        """Yield micro-batches of at most `size` samples; None sets no limit.

        If the batch has `is_scored`, the samples are first sorted by length, and each micro-batch
        is cut off after its longest sample.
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
        move = partial(send, device=torch.device(device))
        return replace(
            self._mapped(move),
            positions=None if self.positions is None else move(self.positions),
            inputs={name: move(values) for name, values in self.inputs.items()},
        )

    def select(self, rows: slice | Tensor, end: int | None = None) -> Batch:
        """Return a batch of the samples in `rows`, each cut off after `end` tokens."""
        positions = self.positions
        return replace(
            self._mapped(lambda tensor: tensor[rows, :end]),
            positions=None if positions is None else positions_of_samples(positions, rows),
            inputs={name: values[rows] for name, values in self.inputs.items()},
        )

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> Batch:
        """Apply `change` to the tokens, and to the tensors that have an entry for each target."""
        changed: dict[str, Any] = {
            name: change(tensor)
            for name in ("tokens", "targets", "is_scored", "groups")
            if (tensor := getattr(self, name)) is not None
        }
        return replace(self, **changed)


class TrainingBatches(ABC):
    """What the training loop needs of a study's data: batches of given sequence lengths."""

    rng_names: Sequence[str]
    """The random generators' names. A name is part of the seed, so renaming changes results."""

    def rngs(self, seed: int, device: torch.device) -> Rngs:
        """Return every generator that training draws from. By default, they are on the CPU."""
        return {name: stream(seed, name) for name in self.rng_names}

    def choose_lengths(self, allowed: Sequence[int], rngs: Rngs) -> Sequence[int]:
        """Choose the lengths that the next training batch may have. The default is `allowed`."""
        return allowed

    @abstractmethod
    def batch(self, lengths: Sequence[int], size: int, rngs: Rngs) -> Batch:
        """Draw a training batch of `size` samples, whose lengths are among `lengths`."""

    def facts(self, lengths: Sequence[int]) -> dict[str, int]:
        """Return extra fields to log in `metrics.jsonl` for a training batch of `lengths`."""
        return {}


class BatchSource(TrainingBatches):
    """The data of a study with a vocabulary of its own: training batches and test batches."""

    token_names: Sequence[str]
    """The vocabulary."""
    final_tokens = 0
    """The number of tokens at a sample's end, such as EOS, that are predicted but never read.
    They still count towards `max_positions`."""

    @property
    def example_inputs(self) -> Inputs:
        """The further inputs of a few samples, which show the names and the shapes of all."""
        return NO_INPUTS

    @abstractmethod
    def test_batches(self, length: int, samples: int) -> Iterator[Batch]:
        """Yield the test samples of one length in batches. Every call yields the same samples."""

    def existing(self, lengths: Sequence[int]) -> Sequence[int]:
        """Filter `lengths` down to the lengths at which the problem has samples."""
        return lengths


@dataclass
class SameLengthBatches(BatchSource):
    """Draws batches with `draw(length, size, rng)`. All samples of a batch have one length."""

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
        if batch.positions is not None and self.params.overrules_batch_positions:
            raise InputError(
                "the function `draw` gave positions, which this task would ignore. Leave them out, "
                "or use our transformer with random_offset and randomize_positions set to false"
            )
        if self.params.has_last_position and batch.tokens.shape[1] > self.params.max_positions:
            raise InputError(
                f"a sample of length {length} has {batch.tokens.shape[1]} tokens, and "
                f"max_positions is {self.params.max_positions}; raise max_positions"
            )
        positions = random_positions(batch.tokens.shape[1], self.params.random_positions_below, rng)
        return batch if positions is None else replace(batch, positions=positions)


def _check_shapes(batch: Batch, size: int) -> None:
    if not isinstance(batch, Batch):
        raise InputError(f"the function `draw` returned {type(batch).__name__}, and not a Batch")
    tokens, targets = list(batch.tokens.shape), list(batch.targets.shape)
    has_row_per_sample = len(tokens) == len(targets) == 2 and tokens[0] == targets[0] == size
    if not has_row_per_sample or targets[1] > tokens[1]:
        raise InputError(
            f"the function `draw` gave tokens of shape {tokens} and targets of shape {targets}. "
            f"Tokens must have the shape [{size}, length]. Targets must have the shape "
            f"[{size}, n], and hold the next token for each of the last n tokens"
        )


def one_of(lengths: Sequence[int], rng: Generator) -> range:
    """Draw one of `lengths` uniformly, and return a range that holds only that length."""
    length = lengths[int(torch.randint(len(lengths), (), generator=rng))]
    return range(length, length + 1)
