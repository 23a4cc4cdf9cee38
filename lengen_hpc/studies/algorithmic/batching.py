"""Turning a problem's examples into batches.

A batch may get the problem's further inputs, and either the problem's positions or randomized ones.
If a problem has several right answers, its batches also get a `Judge`, which decides whether a
generated output is right.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np
import torch
from torch import Generator, Tensor, nn

from lengen_hpc.errors import InputError
from lengen_hpc.problems.inputs import POSITIONS, batched_inputs
from lengen_hpc.problems.parts import Part, Tokens
from lengen_hpc.problems.sequences import Examples, stacked
from lengen_hpc.studies.algorithmic.params import TEST_BATCH_SIZE
from lengen_hpc.training.batches import SAMPLES_PER_POSITION_DRAW, Batch, Judge
from lengen_hpc.training.model_inputs import NO_INPUTS, Inputs
from lengen_hpc.training.positions import Positions, random_positions
from lengen_hpc.training.streams import numpy_rng, stream


@dataclass(frozen=True, kw_only=True)
class InputUse:
    """What a model takes of a problem's further inputs."""

    takes_any: bool
    """If false, the inputs are not even computed."""
    takes_positions: bool
    """Whether the model's position encoding takes the input `positions`."""

    @classmethod
    def of_model(cls, model: nn.Module) -> Self:
        """Find out what a trained model takes, without its task's parameters."""
        encodings = (module for module in model.modules() if isinstance(module, Positions))
        takes_positions = any(encoding.takes_positions for encoding in encodings)
        return cls(takes_any=True, takes_positions=takes_positions)

    def inputs(self, prompts: Sequence[tuple[Part, Sequence[Tokens]]]) -> Inputs:
        """Return the inputs for a batch of prompts, which may come from several problems."""
        if not self.takes_any:
            return NO_INPUTS
        by_example = [inputs for part, of_part in prompts for inputs in part.inputs_for(of_part)]
        return {name: torch.from_numpy(rows) for name, rows in batched_inputs(by_example).items()}

    def positions(self, inputs: Inputs) -> Tensor | None:
        """Return the problem's positions if the encoding takes them, and else None."""
        if self.takes_positions and POSITIONS not in inputs:
            raise InputError(
                "the model's position encoding needs the input `positions`, which this problem "
                "does not give; use the problem that the model was trained on"
            )
        return inputs[POSITIONS] if self.takes_positions else None


@dataclass(frozen=True, kw_only=True)
class Batching:
    RNG_NAMES: ClassVar = ("examples", "positions")

    seed: int
    max_positions: int | None
    """The most tokens that the model can read, or None if it has no limit."""
    are_random: bool
    """Whether positions are randomized."""
    max_output_ratio: float
    input_use: InputUse

    def rngs(self, purpose: str) -> dict[str, Generator]:
        return {name: stream(self.seed, f"{name} of {purpose}") for name in self.RNG_NAMES}

    def batch(self, drawn: Sequence[tuple[Part, Examples]], rng: Generator) -> Batch:
        """Join examples into one batch. In a mixture, they may come from several problems."""
        return self._with_random_positions(drawn[0][0], self._with_inputs(drawn), rng)

    def test_batches(self, part: Part, length: int, samples: int) -> Iterator[Batch]:
        rngs = self.rngs(f"test at {length}")
        for size in batch_sizes(samples):
            examples = part.draw(np.full(size, length), numpy_rng(rngs["examples"]))
            unsplit = self._with_inputs([(part, examples)])
            # Split only after drawing, so that all position encodings get the same examples.
            for batch in unsplit.split(SAMPLES_PER_POSITION_DRAW if self.are_random else None):
                positioned = self._with_random_positions(part, batch, rngs["positions"])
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
        if self.are_random:  # A longer output gets the positions that follow the batch's.
            drawn = cast(Tensor, batch.positions)
            remaining = torch.arange(int(drawn[-1]) + 1, cast(int, self.max_positions))
            batch = replace(batch, positions=torch.cat([drawn, remaining]))
        max_tokens = math.ceil(self.max_output_ratio * longest)
        return replace(batch, judge=Judge(part.accepts, part.eos, max_tokens))

    def _with_inputs(self, drawn: Sequence[tuple[Part, Examples]]) -> Batch:
        examples = stacked([examples for _, examples in drawn])
        batch, use = Batch.of_examples(examples, drawn[0][0].padding), self.input_use
        if not use.takes_any:
            return batch
        inputs = use.inputs([(part, part.prompts_of(examples)) for part, examples in drawn])
        return replace(batch, positions=use.positions(inputs), inputs=inputs)

    def _with_random_positions(self, part: Part, batch: Batch, rng: Generator) -> Batch:
        width, limit = batch.tokens.shape[1], self.max_positions
        if limit and width > limit:
            raise InputError(
                f"{part.source} gave a sequence of {width + 1} tokens, but max_positions is "
                f"{limit}. The examples drawn at submission were all shorter. Raise max_positions"
            )
        if not self.are_random:
            return batch
        return replace(batch, positions=random_positions(width, limit, rng))


def batch_sizes(samples: int) -> list[int]:
    return [min(TEST_BATCH_SIZE, samples - done) for done in range(0, samples, TEST_BATCH_SIZE)]
