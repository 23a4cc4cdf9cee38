"""The batches of an algorithmic problem, as the training loop and the evaluator take them."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Generator

from lengen_hpc.problems.catalog import named_parts
from lengen_hpc.problems.parts import Part
from lengen_hpc.problems.sequences import Examples
from lengen_hpc.studies.algorithmic.batching import Batching, batch_sizes, numpy_rng
from lengen_hpc.studies.algorithmic.params import VALIDATION_SAMPLES, AlgorithmicParams
from lengen_hpc.studies.algorithmic.self_training import SelfLabelled, stacked
from lengen_hpc.training.batches import Batch, BatchSource, Rngs
from lengen_hpc.training.recipe import FurtherTest


class Algorithmic(BatchSource):
    """Each example draws its own length, and in a mixture its part. Tests are of the first part."""

    rng_names = Batching.RNG_NAMES
    final_tokens = 1  # EOS is a target, and never an input.

    def __init__(self, params: AlgorithmicParams) -> None:
        self.params, self.trained = params, named_parts(params, for_training=True)
        self.tested, *self._other_tested = named_parts(params)
        self.token_names = self.tested.vocabulary
        self.self_labelled: SelfLabelled | None = None
        """With `self_train`, the recipe sets this once it has the starting model."""
        self._own_lengths = [params.for_part(it).train_lengths for it in self.trained]
        self._batching = Batching(
            seed=params.seed,
            max_positions=params.max_positions if params.has_last_position else None,
            are_random=params.has_random_positions,
            max_output_ratio=params.max_output_ratio,
        )

    def other_parts(self) -> Iterator[tuple[str, FurtherTest]]:
        for part in self._other_tested:
            (source := copy.copy(self)).tested = part
            yield part.name, FurtherTest(self.params.for_part(part), source)

    def existing(self, lengths: Sequence[int]) -> range:
        return self.tested.problem.lengths(lengths[0], lengths[-1])

    def batch(self, lengths: Sequence[int], size: int, rngs: Rngs) -> Batch:
        drawn = self._draw(lengths, size, rngs["examples"], self.self_labelled)
        examples = stacked([examples for _, examples in drawn])
        return self._batching.batch(self.trained[0], examples, rngs["positions"])

    def test_batches(self, length: int, samples: int) -> Iterator[Batch]:
        return self._batching.test_batches(self.tested, length, samples)

    def validation(self) -> Iterator[Batch]:
        """Yield samples with true answers: drawn as in training, and the same at every call."""
        params, rngs = self.params, self._batching.rngs("validation")
        for size in batch_sizes(params.stop_samples if params.stops_early else VALIDATION_SAMPLES):
            for part, examples in self._draw(params.train_lengths, size, rngs["examples"], None):
                batch = self._batching.batch(part, examples, rngs["positions"])
                yield self._batching.judged(part, batch, batch)

    def _draw(
        self, lengths: Sequence[int], size: int, seeds: Generator, longer: SelfLabelled | None
    ) -> Iterator[tuple[Part, Examples]]:
        rng, weights = numpy_rng(seeds), np.array([part.weight for part in self.trained])
        # With a single part, this draws nothing.
        counts = rng.multinomial(size, weights / weights.sum()).tolist()
        for examples in longer.draw(counts[0], rng) if longer else ():
            counts[0] -= len(examples.tokens)
            yield self.trained[0], examples
        # A curriculum has come equally far in every part.
        final = self._own_lengths[0]
        progress = (len(lengths) - 1) / (len(final) - 1) if final[1:] else 1
        for part, own, count in zip(self.trained, self._own_lengths, counts, strict=True):
            if count:
                shortest = part.problem.lengths(own[0], own[-1])[0]
                longest = max(shortest, own[round(progress * (len(own) - 1))])
                yield part, part.draw(part.problem.draw_lengths(own[0], longest, count, rng), rng)
