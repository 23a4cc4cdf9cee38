"""Trying a task's problem as its spec is read, and filling in what follows from the problem."""

from collections.abc import Sequence
from typing import NamedTuple

from lengen_hpc.errors import SourceError
from lengen_hpc.problems.catalog import PROBLEMS, named_parts
from lengen_hpc.problems.checks import check_growth
from lengen_hpc.problems.parts import Part
from lengen_hpc.studies.algorithmic.params import TEST_FACTOR, AlgorithmicParams

# What the trial depends on, beside the problem's arguments.
DECIDING = (
    *("problem", "regime", "train_min_length", "train_max_length", "test_max_length"),
    *("self_train", "true_max_length", "inherited_lengths"),
)


class PositionsNeeded(NamedTuple):
    """How many positions the lengths up to each of two parameters need, and the default."""

    train_max_length: int
    test_max_length: int
    default: int


class ProblemTrial:
    """What one problem has shown at one set of lengths. Creating it raises for any fault."""

    def __init__(self, params: AlgorithmicParams) -> None:
        trained, tested = named_parts(params, for_training=True), named_parts(params)
        first = trained[0]
        true = _lengths(first, params.train_lengths, "train_max_length")
        self.shortest, self.has_prompts = true[0], first.has_prompts
        self.has_longer = bool(first.problem.lengths(true[-1] + 1, params.train_max_length))
        """Whether the problem has a training length beyond those with true answers."""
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
    """Return those of the wanted lengths that the problem has. `field` sets the longest."""
    problem, complaint = part.problem, None
    first, last = wanted[0], wanted[-1]
    if not (lengths := problem.lengths(first, last)):
        complaint = f"has no length from {first} to {last}; it has {problem.describe_lengths()}"
    elif problem.max_length is not None and lengths[-1] > problem.max_length:
        complaint = f"has lengths up to {problem.max_length}, and {field} is {last}; lower it"
    if complaint:
        raise SourceError("problem", part.source, complaint)
    return lengths


def with_lengths_and_positions(params: AlgorithmicParams, trial: ProblemTrial) -> AlgorithmicParams:
    """Return the parameters as they are stored, or raise a SourceError if positions are lacking."""
    limit = params.max_positions or trial.positions.default
    # A measured size may be a little larger at a shorter length, which the default still covers.
    covered = 0 if params.max_positions else TEST_FACTOR * params.train_max_length
    is_limited = {
        "train_max_length": params.has_last_position or params.has_random_offsets,
        "test_max_length": params.has_last_position,
    }
    for field in filter(is_limited.get, is_limited):
        needed, length = getattr(trial.positions, field), getattr(params, field)
        if needed > limit and length > covered:
            raise SourceError(
                "problem",
                params.problem,
                f"needs {needed} positions for {field} ({length}), and max_positions is {limit}. "
                "Raising that trains the model again",
            )
    return params.model_copy(update={"train_min_length": trial.shortest, "max_positions": limit})
