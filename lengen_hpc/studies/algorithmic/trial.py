"""A quick test of a task's problem, which runs when the spec is read.

The test draws a few examples, so that a faulty problem fails before any job is submitted. It also
finds the problem's shortest length, and how many positions the model needs.
"""

import hashlib
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lengen_hpc.errors import SourceError
from lengen_hpc.problems.catalog import PROBLEMS, named_parts
from lengen_hpc.problems.checks import TRIAL_SAMPLES, check_growth, existing_lengths
from lengen_hpc.problems.inputs import POSITIONS, Arrays
from lengen_hpc.problems.parts import Part
from lengen_hpc.studies.algorithmic.params import TEST_FACTOR, AlgorithmicParams
from lengen_hpc.sweep.components import component_of, with_components

# The parameters that a trial depends on. A problem's arguments are dotted names under `problem`.
DECIDING = (
    *("problem", "regime", "train_min_length", "train_max_length", "test_max_length"),
    *("self_train", "true_max_length", "inherited_lengths"),
)


class Need(NamedTuple):
    """How many positions the examples of one length need."""

    positions: int
    reason: str = ""
    """For an error message: the example that needs them."""


class PositionsNeeded(NamedTuple):
    """How many positions a model needs for its longest training and test examples.

    `default` is the value that `max_positions` gets if the spec does not set it.
    """

    train_max_length: Need
    test_max_length: Need
    default: Need


class TriedPart(NamedTuple):
    """One problem of a task, as it is trained and as it is tested, with its longest lengths."""

    trained: Part
    tested: Part
    longest_trained: int
    longest_tested: int
    longest_covered: int
    """The default `max_positions` leaves room up to this length."""


class ProblemTrial:
    """Tests a task's problem by drawing a few examples, and records the examples' sizes.

    The constructor raises a SourceError if the problem is faulty.
    """

    def __init__(self, params: AlgorithmicParams) -> None:
        trained, tested = named_parts(params, for_training=True), named_parts(params)
        first = trained[0]
        true_lengths = existing_lengths(
            first.source, first.problem, params.train_lengths, "train_max_length"
        )
        self.shortest, self.has_prompts = true_lengths[0], first.has_prompts
        self.has_longer = bool(first.problem.lengths(true_lengths[-1] + 1, params.train_max_length))
        """Whether some training length has no true answers, and so is left for self-training."""
        self.vocabulary, self.part_names = first.vocabulary, [part.name for part in trained]
        params = params.model_copy(update={"train_min_length": self.shortest})
        self._parts = [_try_part(params, *pair) for pair in zip(trained, tested, strict=True)]
        self.positions = self._needed(_for_tokens, _for_tokens)

    @cached_property
    def inputs(self) -> dict[str, Arrays]:
        """The further inputs of one example of each problem, by the problem's name."""
        inputs = {}
        for part, _, length, *_ in self._parts:
            examples = part.draw(np.array([length]), np.random.default_rng(0))
            (inputs[part.source],) = part.inputs_for(part.prompts_of(examples))
        return inputs

    @property
    def built_in_problems(self) -> set[str]:
        """The names, as in `inputs`, of the problems that are not the user's own."""
        return {part.source for part, *_ in self._parts if type(part.problem) in PROBLEMS.values()}

    @cached_property
    def own_positions(self) -> PositionsNeeded:
        """The positions needed by an encoding that takes the problem's own."""
        return self._needed(_for_own_positions, _for_own_positions_with_margin)

    def _needed(self, measure: "Measure", measure_default: "Measure") -> PositionsNeeded:
        needs = []
        for part in self._parts:
            in_training = measure(part.trained, part.longest_trained)
            try:
                default = measure_default(part.trained, part.longest_covered)
            except SourceError:  # The problem need not have that length, if no test asks for it.
                default = Need(TEST_FACTOR * in_training.positions)
            in_tests = measure(part.tested, part.longest_tested)
            needs.append((in_training, in_tests, max(default, in_training)))
        return PositionsNeeded(*map(max, zip(*needs, strict=True)))


Measure = Callable[[Part, int], Need]


def _for_tokens(part: Part, length: int) -> Need:
    return Need(part.max_tokens(length))


def _for_own_positions(part: Part, length: int) -> Need:
    highest, prompt = max(part.highest_positions(length))
    return Need(highest + 1, f" It gives the position {highest} for {part.shown_prompt(prompt)}.")


def _for_own_positions_with_margin(part: Part, length: int) -> Need:
    """Leave a margin if the highest position varies between examples, as `max_tokens` does."""
    highest = [position for position, _ in part.highest_positions(length)]
    return Need(2 * max(highest) - min(highest) + 1)


def _try_part(task: AlgorithmicParams, trained: Part, tested: Part) -> TriedPart:
    params = task.for_part(trained)
    lengths = existing_lengths(
        trained.source, trained.problem, params.train_lengths, "train_max_length"
    )
    longest = existing_lengths(
        trained.source, trained.problem, [lengths[0], params.train_max_length], "train_max_length"
    )[-1]
    scored = existing_lengths(
        tested.source, tested.problem, params.scored_lengths, "test_max_length"
    )
    trained.try_out([lengths[0], lengths[-1]])
    tested.try_out([scored[0], scored[-1]])
    if scored[-1] > lengths[-1] and params.problem not in PROBLEMS:
        check_growth(trained.source, (trained.problem, lengths[-1]), (tested.problem, scored[-1]))
    covered = trained.problem.lengths(0, max(longest, TEST_FACTOR * task.train_max_length))
    return TriedPart(trained, tested, longest, scored[-1], covered[-1])


def with_lengths_and_positions(params: AlgorithmicParams, trial: ProblemTrial) -> AlgorithmicParams:
    """Return the parameters with `train_min_length` and `max_positions` filled in by the trial.

    Raise a SourceError if `max_positions` is too small for the task's lengths.
    """
    if params.takes_positions:
        _check_has_positions(params, trial)
    needs = trial.own_positions if params.takes_positions else trial.positions
    limit = params.max_positions or needs.default.positions
    # Sizes are measured on random examples, so a shorter length can seem to need a few more
    # positions. The default is therefore never refused for a length that it was made to cover.
    covered = 0 if params.max_positions else TEST_FACTOR * params.train_max_length
    has_table = params.has_last_position or _has_table_of_own_positions(params)
    has_offsets = params.random_offset and params.takes_offsets
    is_limited = {"train_max_length": has_table or has_offsets, "test_max_length": has_table}
    for field, has_limit in is_limited.items():
        (needed, reason), length = getattr(needs, field), getattr(params, field)
        if has_limit and needed > limit and length > covered:
            raise SourceError(
                "problem",
                params.problem,
                f"needs {needed} positions for {field} ({length}), and max_positions is {limit}."
                f"{reason} Raise max_positions. This makes a new task, so a finished model is "
                "trained again",
            )
    return params.model_copy(update={"train_min_length": trial.shortest, "max_positions": limit})


def _check_has_positions(params: AlgorithmicParams, trial: ProblemTrial) -> None:
    for source, inputs in trial.inputs.items():
        if POSITIONS not in inputs:
            with_inputs = (name for name, problem in PROBLEMS.items() if hasattr(problem, "inputs"))
            raise SourceError(
                "problem",
                source,
                f"gives no positions, which the encoding {params.position} needs. Give the problem "
                f"`inputs`, or use one of {', '.join(with_inputs)}",
            )


def _has_table_of_own_positions(params: AlgorithmicParams) -> bool:
    if not (params.takes_positions and (own := component_of(params, "position"))):
        return params.takes_positions
    from lengen_hpc.training.positions import Learned

    return issubclass(own.load(), Learned)


def fingerprint(values: Mapping[str, Any]) -> str:
    """Hash a problem's symbols, and its examples for training and for tests."""
    params = with_components(AlgorithmicParams, [values]).model_validate(values)
    digest = hashlib.sha256()
    for for_training in (True, False):
        for part in named_parts(params, for_training=for_training):
            part_params = params.for_part(part)
            wanted = part_params.train_lengths if for_training else part_params.scored_lengths
            lengths = part.problem.lengths(wanted[0], wanted[-1])
            drawn = np.resize([lengths[0], lengths[-1]], TRIAL_SAMPLES)
            examples = part.draw(drawn, np.random.default_rng(0))
            arrays = [array.tolist() for array in examples]
            for inputs in part.inputs_for(part.prompts_of(examples)):
                arrays += [inputs[name].tolist() for name in sorted(inputs)]
            digest.update(repr([part.vocabulary, *arrays]).encode())
    return digest.hexdigest()
