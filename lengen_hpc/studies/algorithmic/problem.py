"""The source of training, validation and test batches for an algorithmic problem."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
from torch import Generator, Tensor

from lengen_hpc.errors import InputError
from lengen_hpc.problems.catalog import named_parts
from lengen_hpc.problems.parts import Part
from lengen_hpc.problems.sequences import Examples
from lengen_hpc.studies.algorithmic.batching import Batching, InputUse, batch_sizes
from lengen_hpc.studies.algorithmic.params import VALIDATION_SAMPLES, AlgorithmicParams
from lengen_hpc.studies.algorithmic.self_training import SelfLabelled
from lengen_hpc.sweep.own_code import is_import_path
from lengen_hpc.training.batches import Batch, BatchSource, Rngs
from lengen_hpc.training.loop import FurtherTest
from lengen_hpc.training.model_inputs import NO_INPUTS, Inputs
from lengen_hpc.training.offsets import shifted_positions
from lengen_hpc.training.streams import numpy_rng


class Algorithmic(BatchSource):
    """Draws batches of an algorithmic problem, or of a mixture of several problems.

    In training, the problem and the length are drawn anew for each example. Test batches come from
    the mixture's first problem.
    """

    rng_names = Batching.RNG_NAMES
    final_tokens = 1  # EOS is a target, and never an input.

    def __init__(self, params: AlgorithmicParams, *, has_changed_model: bool = False) -> None:
        """Pass `has_changed_model` if a recipe builds a model that the parameters do not name."""
        self.params = params
        self.trained = named_parts(params, for_training=True)
        self.tested, *self._other_tested = named_parts(params)
        self.token_names = self.tested.vocabulary
        self.self_labelled: SelfLabelled | None = None
        """The examples that the model labelled itself. The recipe sets this for `self_train`."""
        self._part_lengths = [params.for_part(part).train_lengths for part in self.trained]
        has_users_model = has_changed_model or is_import_path(params.model)
        self.input_use = InputUse(
            takes_any=params.takes_positions or has_users_model,
            takes_positions=params.takes_positions,
        )
        self._batching = Batching(
            seed=params.seed,
            max_positions=params.max_positions if params.has_last_position else None,
            are_random=params.has_random_positions,
            max_output_ratio=params.max_output_ratio,
            input_use=self.input_use,
        )

    @cached_property
    def example_inputs(self) -> Inputs:
        if not (self.input_use.takes_any and all(part.has_inputs for part in self.trained)):
            return NO_INPUTS
        rng, prompts = np.random.default_rng(0), []
        for part, allowed in zip(self.trained, self._part_lengths, strict=True):
            longest = part.problem.lengths(allowed[0], allowed[-1])[-1]
            prompts.append((part, part.prompts_of(part.draw(np.array([longest]), rng))))
        return self.input_use.inputs(prompts)

    def other_parts(self) -> Iterator[tuple[str, FurtherTest]]:
        for part in self._other_tested:
            source = copy.copy(self)
            source.tested = part
            yield part.name, FurtherTest(self.params.for_part(part), source)

    def existing(self, lengths: Sequence[int]) -> range:
        return self.tested.problem.lengths(lengths[0], lengths[-1])

    def batch(self, lengths: Sequence[int], size: int, rngs: Rngs) -> Batch:
        drawn = list(self._draw(lengths, size, rngs["examples"], self.self_labelled))
        batch, params = self._batching.batch(drawn, rngs["positions"]), self.params
        if not (self.input_use.takes_positions and params.random_offset):
            return batch
        positions, below = cast(Tensor, batch.positions), params.max_positions
        highest = positions.amax(dim=1, keepdim=True)
        if highest.max() >= below:
            raise InputError(
                f"{params.problem} gave the position {int(highest.max())}, but max_positions is "
                f"{below}. The examples drawn at submission had lower ones. Raise max_positions"
            )
        shifted = shifted_positions(
            positions, highest, below, params.end_offsets, rngs["positions"]
        )
        return replace(batch, positions=shifted)

    def test_batches(self, length: int, samples: int) -> Iterator[Batch]:
        return self._batching.test_batches(self.tested, length, samples)

    def validation(self) -> Iterator[Batch]:
        """Yield the same validation batches on every call.

        The batches always hold true answers, even when the model trains on its own answers.
        """
        params, rngs = self.params, self._batching.rngs("validation")
        samples = params.stop_samples if params.stops_early else VALIDATION_SAMPLES
        for size in batch_sizes(samples):
            for part, examples in self._draw(params.train_lengths, size, rngs["examples"], None):
                batch = self._batching.batch([(part, examples)], rngs["positions"])
                yield self._batching.judged(part, batch, batch)

    def _draw(
        self, lengths: Sequence[int], size: int, seeds: Generator, labelled: SelfLabelled | None
    ) -> Iterator[tuple[Part, Examples]]:
        rng, weights = numpy_rng(seeds), np.array([part.weight for part in self.trained])
        # With a single part, this draws nothing.
        counts = rng.multinomial(size, weights / weights.sum()).tolist()
        if labelled:
            for examples in labelled.draw(counts[0], rng):
                counts[0] -= len(examples.tokens)
                yield self.trained[0], examples
        # A curriculum covers the same share of each part's lengths as of the first part's.
        first_lengths = self._part_lengths[0]
        progress = (len(lengths) - 1) / (len(first_lengths) - 1) if len(first_lengths) > 1 else 1
        for part, allowed, count in zip(self.trained, self._part_lengths, counts, strict=True):
            if count:
                shortest = part.problem.lengths(allowed[0], allowed[-1])[0]
                longest = max(shortest, allowed[round(progress * (len(allowed) - 1))])
                drawn_lengths = part.problem.draw_lengths(allowed[0], longest, count, rng)
                yield part, part.draw(drawn_lengths, rng)
