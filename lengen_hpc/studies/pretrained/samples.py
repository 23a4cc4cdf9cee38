"""Drawing a task's shots, and its samples for training, validation and tests.

Test samples depend only on the problem, the seed and the length. So all models and stages of a
sweep are tested on the same examples, unless the problem measures its length with a tokenizer.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

import numpy as np
from numpy.random import Generator

from lengen_hpc.errors import SourceError
from lengen_hpc.problems.catalog import named_as_text
from lengen_hpc.problems.parts import Tokens
from lengen_hpc.problems.text import TextExample, TextProblem
from lengen_hpc.studies.pretrained.params import PretrainedParams
from lengen_hpc.studies.pretrained.prompts import ChatFormat, PromptFormat, Sample

# An example that is also a shot is drawn again, up to so many times.
MOST_REDRAWS = 50
CANDIDATES_A_SHOT = 8


class Samples:
    """The samples of one task, or of one of its further tests."""

    def __init__(self, params: PretrainedParams, task: "Samples | None" = None) -> None:
        """`task` has the samples of the task itself, if `params` are those of a further test."""
        self.params, self._task = params, task
        weights = params.weights
        self.format = ChatFormat(weights) if params.chat else PromptFormat(weights, params.stop)
        self.tested = named_as_text(params, self.format.tokenizer)
        self.trained = named_as_text(params, self.format.tokenizer, for_training=True)

    @cached_property
    def shots(self) -> list[TextExample]:
        """The solved examples before every prompt.

        They must not depend on the tests, which may change after training. So it is the tests that
        avoid the shots. To change the tests little, examples that are seldom drawn come first.
        """
        if self._task and self._task.params.problem == self.params.problem:
            return self._task.shots
        wanted, rng = self.params.shots, self._rng("shots")

        @cache
        def usual_prompts(length: int) -> Counter[str]:
            usual = self.trained.trial_examples(length, self._rng("usual prompts", length))
            return Counter(example.prompt for example in usual)

        frequencies: dict[TextExample, int] = {}
        for _ in range(CANDIDATES_A_SHOT * wanted):
            (length,) = self.training_lengths(self.params.train_lengths, 1, rng)
            example = self._checked(self.trained, self.trained.example(length, rng))
            frequencies[example] = usual_prompts(length)[example.prompt]
            if list(frequencies.values()).count(0) == wanted:
                break
        rarest = sorted(frequencies, key=frequencies.__getitem__)
        return [rarest[index % len(rarest)] for index in range(wanted)]

    @cached_property
    def tokens_of_shots(self) -> Tokens:
        return self.format.tokens_of_shots(self.shots)

    def training_lengths(self, allowed: Sequence[int], count: int, rng: Generator) -> list[int]:
        """Draw `count` of the problem's lengths from the range `allowed`, in ascending order."""
        # A curriculum may begin below the problem's shortest length.
        shortest = self.trained.lengths(allowed[0], self.params.train_max_length)[0]
        lengths = self.trained.draw_lengths(shortest, max(shortest, allowed[-1]), count, rng)
        return sorted(lengths.tolist())

    def training(self, lengths: Iterable[int], rng: Generator) -> Iterator[Sample]:
        return (self._sample(self.trained, length, rng) for length in lengths)

    def validation(self, count: int) -> Iterator[Sample]:
        rng = self._rng("validation")
        return self.training(self.training_lengths(self.params.train_lengths, count, rng), rng)

    def test(self, length: int, count: int) -> Iterator[Sample]:
        rng = self._rng("test", length)
        return (self._sample(self.tested, length, rng) for _ in range(count))

    def _sample(self, problem: TextProblem, length: int, rng: Generator) -> Sample:
        # A generator of its own, so that a redrawn example does not change the next ones.
        own_rng = np.random.default_rng(rng.integers(2**63))
        for _ in range(MOST_REDRAWS):
            example = problem.example(length, own_rng)
            if all(shot.prompt != example.prompt for shot in self.shots):
                break
        return self.format.sample(self.shots, self._checked(problem, example))

    def _checked(self, problem: TextProblem, example: TextExample) -> TextExample:
        if self.format.holds_stop(example.answer):
            raise SourceError(
                "problem",
                problem.source,
                f"has the answer {example.answer!r:.60}, which holds the stop "
                f"{self.format.stop!r}, so no output could equal it; set `stop` to a text that no "
                "answer holds",
            )
        return example

    def _rng(self, purpose: str, length: int = 0) -> Generator:
        return np.random.default_rng([int.from_bytes(purpose.encode()), length, self.params.seed])
