"""The algorithmic study: small models trained on problems such as copying, parity or recall."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from lengen_hpc.errors import InputError
from lengen_hpc.problems.catalog import PROBLEMS, named_parts
from lengen_hpc.problems.processes import check_across_processes
from lengen_hpc.problems.sequences import ABSENT, SPECIAL_TOKENS
from lengen_hpc.studies.algorithmic.input_checks import Pairing, check_inputs
from lengen_hpc.studies.algorithmic.params import (
    NAMES,
    TEST_BATCH_SIZE,
    TEST_FACTOR,
    AlgorithmicParams,
)
from lengen_hpc.studies.algorithmic.trial import (
    DECIDING,
    ProblemTrial,
    fingerprint,
    with_lengths_and_positions,
)
from lengen_hpc.sweep.components import with_their_arguments
from lengen_hpc.sweep.metrics import Metric
from lengen_hpc.sweep.params import FURTHER_TESTS, Conflict, hashable
from lengen_hpc.sweep.scores import TRAIN_LENGTHS
from lengen_hpc.sweep.second_axes import name_in_spec
from lengen_hpc.sweep.study import Workspace
from lengen_hpc.sweep.task_runner import Prediction
from lengen_hpc.training.cost import BatchShape, Workload
from lengen_hpc.training.loop_study import LoadingWorkspace
from lengen_hpc.training.metrics import binned_metrics
from lengen_hpc.training.study import (
    TrainedStudy,
    keeps_the_model,
)

if TYPE_CHECKING:
    from lengen_hpc.report.length_report import LengthReport
    from lengen_hpc.training.recipe import Recipe

# Estimates do not run the user's code, so they assume that a user's problem is like this one.
TYPICAL_PROBLEM = "repeat_copy"
TYPICAL_LENGTH = 48
BYTES_A_SCORE = 15


class AlgorithmicStudy(TrainedStudy[AlgorithmicParams]):
    params_class = AlgorithmicParams
    names = NAMES
    parameter_labels: ClassVar = {
        **TrainedStudy.parameter_labels,
        "problem": "problem",
        "self_train": "self-training",
    }
    search_defaults: ClassVar = {"axis": "train_max_length", "metric": "gen_em"}

    def __init__(self) -> None:
        self._trials: dict[object, ProblemTrial] = {}
        self._metrics: dict[object, Sequence[Metric]] = {}

    def pin(self, params: AlgorithmicParams) -> AlgorithmicParams:
        if not params.train_lengths:  # `conflicts` says why.
            return params
        params = super().pin(params)
        if params.inherited_lengths and "test_max_length" not in params.model_fields_set:
            longest = TEST_FACTOR * params.longest_seen
            params = params.model_copy(update={"test_max_length": longest})
        return with_lengths_and_positions(params, self._trial(params))

    def inheriting(
        self, ancestors: Sequence[AlgorithmicParams], params: AlgorithmicParams
    ) -> AlgorithmicParams:
        # A stored task already has its `true_max_length`, which is part of its identity.
        if ancestors and params.is_self_trained and not params.true_max_length:
            params = params.model_copy(update={"true_max_length": ancestors[0].longest_true_length})
        return super().inheriting(ancestors, params)

    def start_conflicts(
        self, params: AlgorithmicParams, previous: AlgorithmicParams | None
    ) -> Iterable[Conflict]:
        if params.is_self_trained and (complaint := self._why_not_self_train(params, previous)):
            name = params.our_name("self_train")
            return [Conflict((name, "train_max_length"), f"{name} {complaint}")]
        return super().start_conflicts(params, previous)

    def why_not_tested(
        self, params: AlgorithmicParams, name: str, test: AlgorithmicParams
    ) -> str | None:
        if complaint := super().why_not_tested(params, name, test):
            return complaint
        if name_in_spec(name) in self._trial(params).part_names:
            return f"the mixture {params.problem} has a part with the same name; rename the test"
        if self._trial(test).vocabulary != self._trial(params).vocabulary:
            return f"its vocabulary differs from that of the trained problem, {params.problem}"
        return None

    def check_tasks(self, tasks: Sequence[AlgorithmicParams]) -> None:
        distinct = {hashable(_deciding_inputs(vars(task))): task for task in tasks}
        pairings = []
        for task in distinct.values():
            pairing = Pairing(task, {}, set())
            for params in (task, *dict(task.of_further_tests()).values()):
                trial = self._trial(params)
                pairing.inputs.update(trial.inputs)
                pairing.built_in.update(trial.built_in_problems)
            pairings.append(pairing)
        has_own_recipe = not hasattr(self.recipe, "keeps_the_model")
        check_inputs(pairings, self._untrained_model, has_own_recipe=has_own_recipe)

    def prepare(self, tasks: Iterable[AlgorithmicParams], inputs: Path) -> Mapping[str, bytes]:
        # `resume` reads no spec, and the problem's code may have changed.
        tasks = list(tasks)
        tested: list[AlgorithmicParams] = []
        for task in tasks:
            tested += [task, *dict(task.of_further_tests()).values()]
        trials = {self._trial(params): params for params in tested}
        if own := [params for params in trials.values() if params.problem not in PROBLEMS]:
            deciding = [_deciding(task.model_dump(mode="json")) for task in own]
            check_across_processes(fingerprint, deciding)
        return super().prepare(tasks, inputs)

    @keeps_the_model
    def recipe(self, params: AlgorithmicParams, workspace: Workspace) -> Recipe[AlgorithmicParams]:
        from lengen_hpc.studies.algorithmic.run import AlgorithmicRecipe

        return AlgorithmicRecipe(params, workspace)

    def report_class(self) -> type[LengthReport]:
        from lengen_hpc.studies.algorithmic.report import AlgorithmicReport

        return AlgorithmicReport

    def predict(self, checkpoint: Path, questions: Iterable[str]) -> Iterator[Prediction]:
        from lengen_hpc.studies.algorithmic.prediction import answer_with

        params = self.params_of(checkpoint, self.load_checkpoint(checkpoint).params)
        # Through the recipe, which notices if the problem's vocabulary has changed.
        model = self.recipe(params, LoadingWorkspace(checkpoint)).load_for_test(checkpoint)
        parts = named_parts(params)
        return map(partial(answer_with, model, params, parts), questions)

    def declared_metrics(self, params: AlgorithmicParams) -> Sequence[Metric]:
        # A report asks this of every run, many times.
        lengths = params.train_lengths, params.scored_lengths, params.inherited_lengths
        if (key := hashable([*lengths, params.is_self_trained])) not in self._metrics:
            self._metrics[key] = tuple(self._metrics_of(params))
        return self._metrics[key]

    def _metrics_of(self, params: AlgorithmicParams) -> Iterator[Metric]:
        yield from binned_metrics(params)
        if params.is_self_trained:
            yield Metric("label_em", "share of right answers among the model's own", "higher")
            yield Metric("labels_kept", "share of the model's own answers trained on", "higher")

    def params_of_test(
        self, params: AlgorithmicParams, test: str, details: Mapping[str, Any]
    ) -> AlgorithmicParams:
        tested = super().params_of_test(params, test, details)
        ends = details.get(f"{test}.{TRAIN_LENGTHS}")
        scored = details.get(f"{test}.exact_match_by_length")
        if test in (params.further_tests or {}) or not (ends and scored):
            return tested
        # A mixture's part has lengths of its own, which only its code and the result know.
        lengths = {
            "regime": "mix",
            "train_min_length": ends[0],
            "train_max_length": ends[1],
            "true_max_length": None,
            "inherited_lengths": None,
            "test_max_length": max(map(int, scored)),
        }
        return tested.model_copy(update=lengths)

    def tuning_metric(self, params: AlgorithmicParams) -> str:
        return "val_loss"  # Exact match is often 0 or 1 for all candidates, and cannot rank them.

    def tested_at(self, params: AlgorithmicParams, length: int) -> AlgorithmicParams:
        if not (problem := named_parts(params)[0].problem).lengths(length, length):
            lengths = problem.describe_lengths()
            raise InputError(f"{params.problem} has no length {length}; it has {lengths}")
        return self.pin(super().tested_at(params, length))

    def writes_checkpoint(self, params: AlgorithmicParams, name: str) -> bool:
        # Any step may be the last.
        step = (NAMES.read(name) or {}).get("step", params.max_iters)
        return step <= params.max_iters and NAMES.is_written_by(params, name, step)

    def workload(self, params: AlgorithmicParams) -> Workload:
        sizes, lengths = _typical_sizes(params.problem), params.scored_lengths

        def training_batch(shortest: int, longest: float) -> BatchShape:
            mean = (shortest + longest) / 2
            if params.is_self_trained:  # Half of a batch has the newest length.
                longest = params.train_max_length
                mean = (shortest + 3 * longest) / 4
            # The plain path pads a batch to its longest example.
            length = mean if params.faster_path(on_gpu=False) else longest
            return BatchShape(params.batch_size, sizes.tokens * length, sizes.scored * mean)

        def test_batches(samples: int) -> list[tuple[float, BatchShape]]:
            median, size = lengths[len(lengths) // 2], min(samples, TEST_BATCH_SIZE)
            shape = BatchShape(size, sizes.tokens * median, sizes.scored * median)
            return [(len(lengths) * samples / size, shape)]

        architecture = params.architecture_for(sizes.symbols + len(SPECIAL_TOKENS))
        log_bytes = len(lengths) * (params.evaluations + 3) * BYTES_A_SCORE
        return Workload(architecture, training_batch, test_batches, log_bytes)

    def _why_not_self_train(
        self, params: AlgorithmicParams, previous: AlgorithmicParams | None
    ) -> str | None:
        if not (previous or (params.init_sha256 and params.true_max_length)):
            return (
                "needs a trained model to start from: use it in a later stage under `stages`, or "
                "give init_from and true_max_length"
            )
        if not (trial := self._trial(params)).has_prompts:
            return (
                f"needs prompts for the model to answer, but {params.problem} has no prompts: it "
                "scores tokens inside one sequence"
            )
        if not trial.has_longer:
            return (
                "has no length to label with the model's own answers: the true answers already go "
                f"up to {params.longest_true_length}, and train_max_length is "
                f"{params.train_max_length}; raise train_max_length"
            )
        return None

    def _trial(self, params: AlgorithmicParams) -> ProblemTrial:
        key = hashable(_deciding(dict(params)))
        if key not in self._trials:
            self._trials[key] = ProblemTrial(params)
        return self._trials[key]


def _deciding(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that decide which examples a problem draws."""
    return with_their_arguments(values, DECIDING)


def _deciding_inputs(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that decide which inputs a problem gives, and which a model takes."""
    return with_their_arguments(values, ("problem", "model", "position", FURTHER_TESTS))


class _Sizes(NamedTuple):
    symbols: int
    tokens: float
    """The number of tokens in an example, divided by its length."""
    scored: float


@cache
def _typical_sizes(name: str) -> _Sizes:
    problem = PROBLEMS.get(name, PROBLEMS[TYPICAL_PROBLEM])()
    examples = problem.draw(np.full(16, TYPICAL_LENGTH), np.random.default_rng(0))
    tokens, scored = (float((rows != ABSENT).sum(axis=1).mean()) for rows in examples)
    return _Sizes(problem.vocab_size, tokens / TYPICAL_LENGTH, scored / TYPICAL_LENGTH)


STUDY = AlgorithmicStudy
