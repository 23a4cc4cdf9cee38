"""Turning a problem's examples into batches.

A batch may get randomized positions. If a problem has several right answers, its batches also get
a `Judge`, which decides whether a generated output is right.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Generator, Tensor

from lengen_hpc.errors import InputError
from lengen_hpc.problems.parts import Part
from lengen_hpc.problems.sequences import Examples
from lengen_hpc.studies.algorithmic.params import TEST_BATCH_SIZE
from lengen_hpc.training.batches import SAMPLES_PER_POSITION_DRAW, Batch, Judge
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream


@dataclass(frozen=True, kw_only=True)
class Batching:
    RNG_NAMES: ClassVar = ("examples", "positions")

    seed: int
    max_positions: int | None
    """The number of positions that the model has, or None if it has no limit."""
    are_random: bool
    """Whether positions are randomized."""
    max_output_ratio: float

    def rngs(self, purpose: str) -> dict[str, Generator]:
        return {name: stream(self.seed, f"{name} of {purpose}") for name in self.RNG_NAMES}

    def batch(self, part: Part, examples: Examples, rng: Generator) -> Batch:
        return self._with_positions(part, Batch.of_examples(examples, part.padding), rng)

    def test_batches(self, part: Part, length: int, samples: int) -> Iterator[Batch]:
        rngs = self.rngs(f"test at {length}")
        for size in batch_sizes(samples):
            examples = part.draw(np.full(size, length), numpy_rng(rngs["examples"]))
            unsplit = Batch.of_examples(examples, part.padding)
            # Split only after drawing, so that all position encodings get the same examples.
            for batch in unsplit.split(SAMPLES_PER_POSITION_DRAW if self.are_random else None):
                positioned = self._with_positions(part, batch, rngs["positions"])
                yield self.judged(part, positioned, unsplit)

    def judged(self, part: Part, batch: Batch, unsplit: Batch) -> Batch:
        """Return the batch, with a `Judge` attached if the problem has several right answers.

        The judge decides whether a generated output is right. `batch` is a piece of the larger
        batch `unsplit`. The limit on an output's length is a multiple of the longest answer in
        `unsplit`.
        """
        if not part.is_judged:
            return batch
        longest = int(cast(Tensor, unsplit.is_scored).sum(dim=1).max())
        if (positions := batch.positions) is not None:
            remaining = torch.arange(int(positions[-1]) + 1, cast(int, self.max_positions))
            positions = torch.cat([positions, remaining])
        max_tokens = math.ceil(self.max_output_ratio * longest)
        return replace(batch, judge=Judge(part.accepts, part.eos, max_tokens, positions))

    def _with_positions(self, part: Part, batch: Batch, rng: Generator) -> Batch:
        width, limit = batch.tokens.shape[1], self.max_positions
        if limit and width > limit:
            raise InputError(
                f"{part.source} gave a sequence of {width + 1} tokens, but max_positions is "
                f"{limit}. The examples drawn at submission were all shorter. Raise max_positions"
            )
        below = limit if self.are_random else None
        return replace(batch, positions=random_positions(width, below, rng))


def numpy_rng(rng: Generator) -> np.random.Generator:
    """Return a numpy generator whose seed is drawn from the torch generator `rng`.

    A checkpoint then needs to save only the state of the torch generator.
    """
    return np.random.default_rng(int(torch.randint(2**62, (), generator=rng)))


def batch_sizes(samples: int) -> list[int]:
    return [min(TEST_BATCH_SIZE, samples - done) for done in range(0, samples, TEST_BATCH_SIZE)]
