"""A quick test of a task's problem, which runs when the spec is read.

The test draws a few examples, so that a faulty problem fails before any job is submitted. It also
finds the problem's shortest length, and how many positions the model needs.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lengen_hpc.errors import SourceError
from lengen_hpc.problems.catalog import PROBLEMS, named_parts
from lengen_hpc.problems.checks import check_growth
from lengen_hpc.problems.parts import Part
from lengen_hpc.studies.algorithmic.params import TEST_FACTOR, AlgorithmicParams

# The parameters that a trial depends on. A problem's arguments are dotted names under `problem`.
DECIDING = (
    *("problem", "regime", "train_min_length", "train_max_length", "test_max_length"),
    *("self_train", "true_max_length", "inherited_lengths"),
)


class PositionsNeeded(NamedTuple):
    """How many positions a model needs for its longest training and test examples.

    `default` is the value that `max_positions` gets if the spec does not set it.
    """

    train_max_length: int
    test_max_length: int
    default: int


class ProblemTrial:
    """Tests a task's problem by drawing a few examples, and records the examples' sizes.

    The constructor raises a SourceError if the problem is faulty.
    """

    def __init__(self, params: AlgorithmicParams) -> None:
        trained, tested = named_parts(params, for_training=True), named_parts(params)
        first = trained[0]
        true_lengths = _lengths(first, params.train_lengths, "train_max_length")
        self.shortest, self.has_prompts = true_lengths[0], first.has_prompts
        self.has_longer = bool(first.problem.lengths(true_lengths[-1] + 1, params.train_max_length))
        """Whether some training length has no true answers, and so is left for self-training."""
        self.vocabulary, self.part_names = first.vocabulary, [part.name for part in trained]
        params = params.model_copy(update={"train_min_length": self.shortest})
        needs = [_try_part(params, *pair) for pair in zip(trained, tested, strict=True)]
        self.positions = PositionsNeeded(*map(max, zip(*needs, strict=True)))


def _try_part(task: AlgorithmicParams, trained: Part, tested: Part) -> PositionsNeeded:
    params = task.for_part(trained)
    lengths = _lengths(trained, params.train_lengths, "train_max_length")
    longest = _lengths(trained, [lengths[0], params.train_max_length], "train_max_length")[-1]
    scored = _lengths(tested, params.scored_lengths, "test_max_length")
    trained.try_out([lengths[0], lengths[-1]])
    tested.try_out([scored[0], scored[-1]])
    if scored[-1] > lengths[-1] and params.problem not in PROBLEMS:
        check_growth(trained.source, (trained.problem, lengths[-1]), (tested.problem, scored[-1]))
    in_training = trained.max_tokens(longest)
    covered = trained.problem.lengths(0, max(longest, TEST_FACTOR * task.train_max_length))
    try:
        default = trained.max_tokens(covered[-1])
    except SourceError:  # The problem need not have that length, if no test asks for it.
        default = TEST_FACTOR * in_training
    return PositionsNeeded(in_training, tested.max_tokens(scored[-1]), max(default, in_training))


def _lengths(part: Part, wanted: Sequence[int], field: str) -> range:
    """Return the problem's valid lengths from the first to the last of `wanted`.

    Raise a SourceError if there are none, or if `wanted` goes beyond the problem's longest length.
    `field` is the parameter that the error message tells the user to lower.
    """
    problem = part.problem
    first, last = wanted[0], wanted[-1]
    lengths = problem.lengths(first, last)
    if not lengths:
        complaint = f"has no length from {first} to {last}; it has {problem.describe_lengths()}"
    elif problem.max_length is not None and lengths[-1] > problem.max_length:
        complaint = f"has lengths up to {problem.max_length}, and {field} is {last}; lower {field}"
    else:
        return lengths
    raise SourceError("problem", part.source, complaint)


def with_lengths_and_positions(params: AlgorithmicParams, trial: ProblemTrial) -> AlgorithmicParams:
    """Return the parameters with `train_min_length` and `max_positions` filled in by the trial.

    Raise a SourceError if `max_positions` is too small for the task's lengths.
    """
    limit = params.max_positions or trial.positions.default
    # Sizes are measured on random examples, so a shorter length can seem to need a few more
    # positions. The default is therefore never refused for a length that it was made to cover.
    covered = 0 if params.max_positions else TEST_FACTOR * params.train_max_length
    is_limited = {
        "train_max_length": params.has_last_position or params.has_random_offsets,
        "test_max_length": params.has_last_position,
    }
    for field, has_limit in is_limited.items():
        needed, length = getattr(trial.positions, field), getattr(params, field)
        if has_limit and needed > limit and length > covered:
            raise SourceError(
                "problem",
                params.problem,
                f"needs {needed} positions for {field} ({length}), and max_positions is {limit}. "
                "Raise max_positions. This makes a new task, so a finished model is trained again",
            )
    return params.model_copy(update={"train_min_length": trial.shortest, "max_positions": limit})
