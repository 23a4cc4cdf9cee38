"""The batches of an algorithmic problem, as the training loop and the evaluator take them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Generator

from lengen_hpc.errors import InputError
from lengen_hpc.problems.catalog import named_problem
from lengen_hpc.problems.checks import blaming, checked_draw
from lengen_hpc.problems.sequences import Examples, Ints, SequenceProblem
from lengen_hpc.studies.algorithmic.params import (
    TEST_BATCH_SIZE,
    VALIDATION_SAMPLES,
    AlgorithmicParams,
)
from lengen_hpc.studies.algorithmic.self_training import SelfLabelled, stacked
from lengen_hpc.training.batches import SAMPLES_PER_POSITION_DRAW, Batch, BatchSource, Rngs
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream


class Algorithmic(BatchSource):
    """Each example draws its own length."""

    rng_names = ("examples", "positions")
    final_tokens = 1  # EOS is a target, and never an input.

    def __init__(self, params: AlgorithmicParams) -> None:
        self.params = params
        self.trained, self.tested = named_problem(params, for_training=True), named_problem(params)
        self.token_names = self.tested.token_names()
        self.self_labelled: SelfLabelled | None = None
        """With `self_train`, the recipe sets this once it has the starting model."""

    def existing(self, lengths: Sequence[int]) -> range:
        return self.tested.lengths(lengths[0], lengths[-1])

    def batch(self, lengths: Sequence[int], size: int, rngs: Rngs) -> Batch:
        return self._batch(lengths, size, rngs, self.self_labelled)

    def test_batches(self, length: int, samples: int) -> Iterator[Batch]:
        rngs = self._rngs(f"test at {length}")
        for size in _batch_sizes(samples):
            drawn = self._draw(self.tested, np.full(size, length), _numpy_rng(rngs["examples"]))
            batch = Batch.of_examples(drawn, self.tested.token("PAD"))
            # Drawn in the same portions in any case, so that all encodings get the same examples.
            portion = SAMPLES_PER_POSITION_DRAW if self.params.has_random_positions else None
            yield from (self._with_positions(it, rngs["positions"]) for it in batch.split(portion))

    def validation(self) -> Iterator[Batch]:
        """Yield samples with true answers: drawn as in training, and the same at every call."""
        params, rngs = self.params, self._rngs("validation")
        for size in _batch_sizes(params.stop_samples if params.stops_early else VALIDATION_SAMPLES):
            yield self._batch(params.train_lengths, size, rngs, None)

    def _batch(
        self, lengths: Sequence[int], size: int, rngs: Rngs, longer: SelfLabelled | None
    ) -> Batch:
        rng = _numpy_rng(rngs["examples"])
        parts = longer.draw(size, rng) if longer else []
        if left := size - sum(len(part.tokens) for part in parts):
            drawn = self.trained.draw_lengths(lengths[0], lengths[-1], left, rng)
            parts.append(self._draw(self.trained, drawn, rng))
        examples = stacked(parts) if parts[1:] else parts[0]
        batch = Batch.of_examples(examples, self.trained.token("PAD"))
        return self._with_positions(batch, rngs["positions"])

    def _rngs(self, purpose: str) -> dict[str, Generator]:
        return {it: stream(self.params.seed, f"{it} of {purpose}") for it in self.rng_names}

    def _draw(self, problem: SequenceProblem, lengths: Ints, rng: np.random.Generator) -> Examples:
        with blaming(self.params.problem):
            return checked_draw(problem, lengths, rng)

    def _with_positions(self, batch: Batch, rng: Generator) -> Batch:
        params, width = self.params, batch.tokens.shape[1]
        if params.has_last_position and width > params.max_positions:
            raise InputError(
                f"{params.problem} gave a sequence of {width + 1} tokens, more than any that was "
                f"drawn at submit; max_positions is {params.max_positions}, and must be raised"
            )
        return replace(batch, positions=random_positions(width, params.random_positions_below, rng))


def _numpy_rng(rng: Generator) -> np.random.Generator:
    """Seed a numpy generator from one of torch's, whose state a resume checkpoint has."""
    return np.random.default_rng(int(torch.randint(2**62, (), generator=rng)))


def _batch_sizes(samples: int) -> list[int]:
    return [min(TEST_BATCH_SIZE, samples - done) for done in range(0, samples, TEST_BATCH_SIZE)]
