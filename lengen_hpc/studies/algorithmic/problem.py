"""The batches of an algorithmic problem, as the training loop and the evaluator take them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Generator

from lengen_hpc.errors import InputError
from lengen_hpc.problems.catalog import named_problem
from lengen_hpc.problems.checks import blaming, checked_draw
from lengen_hpc.problems.sequences import Ints, SequenceProblem
from lengen_hpc.studies.algorithmic.params import TEST_BATCH_SIZE, AlgorithmicParams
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

    def existing(self, lengths: Sequence[int]) -> range:
        return self.tested.lengths(lengths[0], lengths[-1])

    def batch(self, lengths: Sequence[int], size: int, rngs: Rngs) -> Batch:
        rng = _numpy_rng(rngs["examples"])
        drawn = self.trained.draw_lengths(lengths[0], lengths[-1], size, rng)
        return self._with_positions(self._draw(self.trained, drawn, rng), rngs["positions"])

    def test_batches(self, length: int, samples: int) -> Iterator[Batch]:
        rngs = self._rngs(f"test at {length}")
        for size in _batch_sizes(samples):
            batch = self._draw(self.tested, np.full(size, length), _numpy_rng(rngs["examples"]))
            # Drawn in the same portions in any case, so that all encodings get the same examples.
            portion = SAMPLES_PER_POSITION_DRAW if self.params.has_random_positions else None
            yield from (self._with_positions(it, rngs["positions"]) for it in batch.split(portion))

    def validation(self) -> Iterator[Batch]:
        """Yield the samples of the stopping rule: drawn as in training, the same at every call."""
        rngs = self._rngs("validation")
        for size in _batch_sizes(self.params.stop_samples):
            yield self.batch(self.params.train_lengths, size, rngs)

    def _rngs(self, purpose: str) -> dict[str, Generator]:
        return {it: stream(self.params.seed, f"{it} of {purpose}") for it in self.rng_names}

    def _draw(self, problem: SequenceProblem, lengths: Ints, rng: np.random.Generator) -> Batch:
        with blaming(self.params.problem):
            return Batch.of_examples(checked_draw(problem, lengths, rng), problem.token("PAD"))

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
