"""The algorithmic study's side of the study interface."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from lengen_hpc.errors import InputError
from lengen_hpc.explain.explanation import Explanation
from lengen_hpc.problems.catalog import PROBLEMS, named_problem
from lengen_hpc.problems.sequences import ABSENT
from lengen_hpc.studies.algorithmic.params import NAMES, TEST_BATCH_SIZE, AlgorithmicParams
from lengen_hpc.studies.algorithmic.processes import check_across_processes
from lengen_hpc.studies.algorithmic.trial import DECIDING, ProblemTrial, with_lengths_and_positions
from lengen_hpc.studies.base import AnswerStudy
from lengen_hpc.sweep.params import hashable
from lengen_hpc.sweep.study import Prediction, Workspace
from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.cost import BatchShape

if TYPE_CHECKING:
    from lengen_hpc.report.by_length import LengthReport
    from lengen_hpc.training.recipe import Recipe

# Estimates do not run the user's code, and take a problem of theirs to be like this one.
TYPICAL_PROBLEM = "repeat_copy"
TYPICAL_LENGTH = 48
BYTES_A_SCORE = 15


class AlgorithmicStudy(AnswerStudy[AlgorithmicParams]):
    params_class = AlgorithmicParams
    names = NAMES
    longest_test = "test_max_length"
    search_defaults: ClassVar = {"axis": "train_max_length", "metric": "gen_em"}

    def __init__(self) -> None:
        self._trials: dict[object, ProblemTrial] = {}

    def pin(self, params: AlgorithmicParams) -> AlgorithmicParams:
        return with_lengths_and_positions(super().pin(params), self._trial(params))

    def prepare(self, tasks: Iterable[AlgorithmicParams], inputs: Path) -> Mapping[str, bytes]:
        # `resume` reads no spec, and the problem's code may have changed.
        tasks = list(tasks)
        trials = {self._trial(params): params for params in tasks}
        if own := [params for params in trials.values() if params.problem not in PROBLEMS]:
            check_across_processes([_deciding(it.model_dump(mode="json")) for it in own])
        return super().prepare(tasks, inputs)

    def recipe(self, params: AlgorithmicParams, workspace: Workspace) -> Recipe[AlgorithmicParams]:
        from lengen_hpc.studies.algorithmic.run import AlgorithmicRecipe

        return AlgorithmicRecipe(params, workspace)

    def report_class(self) -> type[LengthReport]:
        from lengen_hpc.studies.algorithmic.report import AlgorithmicReport

        return AlgorithmicReport

    def predict(self, checkpoint: Path, questions: Iterable[str]) -> Iterator[Prediction]:
        from lengen_hpc.studies.algorithmic.prediction import answer_with
        from lengen_hpc.studies.algorithmic.problem import check_vocabulary

        loaded = self.load_checkpoint(checkpoint)
        params = self.params_of(checkpoint, loaded.params)
        check_vocabulary(loaded.model, params)
        return map(partial(answer_with, loaded.model.eval(), params), questions)

    def token_names(self, params: AlgorithmicParams) -> list[str]:
        return named_problem(params).token_names()

    def tested_at(self, params: AlgorithmicParams, length: int) -> AlgorithmicParams:
        if not (problem := named_problem(params)).lengths(length, length):
            lengths = problem.describe_lengths()
            raise InputError(f"{params.problem} has no length {length}; it has {lengths}")
        return self.pin(super().tested_at(params, length))

    def explain_failure(
        self, params: AlgorithmicParams, checkpoint: Path, length: int | None, samples: int
    ) -> Explanation:
        from lengen_hpc.studies.algorithmic.problem import check_vocabulary

        check_vocabulary(self.load_checkpoint(checkpoint).model, params)
        return super().explain_failure(params, checkpoint, length, samples)

    def writes_checkpoint(self, params: AlgorithmicParams, name: str) -> bool:
        # Any step may be the last.
        step = (NAMES.read(name) or {}).get("step", params.max_iters)
        return step <= params.max_iters and NAMES.is_written_by(params, name, step)

    def architecture(self, params: AlgorithmicParams) -> Architecture:
        return params.architecture(_typical_sizes(params.problem).symbols)

    def training_batch(
        self, params: AlgorithmicParams, shortest: int, longest: float
    ) -> BatchShape:
        sizes, mean = _typical_sizes(params.problem), (shortest + longest) / 2
        # The plain path pads a batch to its longest example.
        length = mean if params.takes_fast_path(on_gpu=False) else longest
        return BatchShape(params.batch_size, sizes.tokens * length, sizes.scored * mean)

    def test_batches(
        self, params: AlgorithmicParams, samples: int
    ) -> list[tuple[float, BatchShape]]:
        sizes, lengths = _typical_sizes(params.problem), params.scored_lengths
        median, size = lengths[len(lengths) // 2], min(samples, TEST_BATCH_SIZE)
        shape = BatchShape(size, sizes.tokens * median, sizes.scored * median)
        return [(len(lengths) * samples / size, shape)]

    def log_bytes(self, params: AlgorithmicParams) -> int:
        return len(params.scored_lengths) * (params.evaluations + 3) * BYTES_A_SCORE

    def _trial(self, params: AlgorithmicParams) -> ProblemTrial:
        key = hashable(_deciding(dict(params)))
        if key not in self._trials:
            self._trials[key] = ProblemTrial(params)
        return self._trials[key]


def _deciding(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: it for name, it in values.items() if name.partition(".")[0] in DECIDING}


class _Sizes(NamedTuple):
    symbols: int
    tokens: float
    """The tokens of an example, over its length."""
    scored: float


@cache
def _typical_sizes(name: str) -> _Sizes:
    problem = PROBLEMS.get(name, PROBLEMS[TYPICAL_PROBLEM])()
    examples = problem.draw(np.full(16, TYPICAL_LENGTH), np.random.default_rng(0))
    tokens, scored = (float((rows != ABSENT).sum(axis=1).mean()) for rows in examples)
    return _Sizes(problem.vocab_size, tokens / TYPICAL_LENGTH, scored / TYPICAL_LENGTH)


STUDY = AlgorithmicStudy
