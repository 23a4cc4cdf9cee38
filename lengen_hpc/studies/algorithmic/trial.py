"""Trying a task's problem as its spec is read, and filling in what follows from the problem."""

from collections.abc import Sequence
from typing import NoReturn

from lengen_hpc.errors import SourceError
from lengen_hpc.problems.catalog import PROBLEMS, named_problem
from lengen_hpc.problems.checks import blaming, check_growth, try_problem
from lengen_hpc.problems.sequences import AnswerProblem, SequenceProblem
from lengen_hpc.studies.algorithmic.params import TEST_FACTOR, AlgorithmicParams

# What the trial depends on, beside the problem's arguments.
DECIDING = (
    *("problem", "regime", "train_min_length", "train_max_length", "test_max_length"),
    *("self_train", "true_max_length"),
)


class ProblemTrial:
    """What one problem has shown at one set of lengths. Creating it raises for any fault."""

    def __init__(self, params: AlgorithmicParams) -> None:
        self._name = params.problem
        trained, tested = named_problem(params, for_training=True), named_problem(params)
        lengths = self._lengths(trained, params.train_lengths, "train_max_length")
        longest = self._lengths(trained, [lengths[0], params.train_max_length], "train_max_length")[
            -1
        ]
        scored = self._lengths(tested, params.scored_lengths, "test_max_length")
        try_problem(self._name, trained, [lengths[0], lengths[-1]])
        try_problem(self._name, tested, [scored[0], scored[-1]])
        if scored[-1] > lengths[-1] and self._name not in PROBLEMS:
            check_growth(self._name, (trained, lengths[-1]), (tested, scored[-1]))
        self.shortest = lengths[0]
        self.has_longer = longest > lengths[-1]
        """Whether the problem has a training length beyond those with true answers."""
        self.has_prompts = isinstance(trained, AnswerProblem)
        with blaming(self._name):
            self.positions = {
                "train_max_length": trained.max_tokens(longest),
                "test_max_length": tested.max_tokens(scored[-1]),
            }
            """How many positions the lengths up to each parameter need."""
        self.default_positions = self._default_positions(trained, params.train_max_length)

    def _lengths(self, problem: SequenceProblem, wanted: Sequence[int], field: str) -> range:
        """Return those of the wanted lengths that the problem has. `field` sets the longest."""
        first, last = wanted[0], wanted[-1]
        if not (lengths := problem.lengths(first, last)):
            self._refuse(
                f"has no length from {first} to {last}; it has {problem.describe_lengths()}"
            )
        if problem.max_length is not None and lengths[-1] > problem.max_length:
            self._refuse(f"has lengths up to {problem.max_length}, and {field} is {last}; lower it")
        return lengths

    def _default_positions(self, problem: SequenceProblem, train_max_length: int) -> int:
        longest = problem.lengths(0, TEST_FACTOR * train_max_length)[-1]
        try:
            with blaming(self._name):
                needed = problem.max_tokens(longest)
        except SourceError:  # The problem need not have that length, if no test asks for it.
            needed = TEST_FACTOR * self.positions["train_max_length"]
        return max(needed, self.positions["train_max_length"])

    def _refuse(self, complaint: str) -> NoReturn:
        raise SourceError("problem", self._name, complaint)


def with_lengths_and_positions(params: AlgorithmicParams, trial: ProblemTrial) -> AlgorithmicParams:
    """Return the parameters as they are stored, or raise a SourceError if positions are lacking."""
    limit = params.max_positions or trial.default_positions
    # A measured size may be a little larger at a shorter length, which the default still covers.
    covered = 0 if params.max_positions else TEST_FACTOR * params.train_max_length
    is_limited = {
        "train_max_length": params.has_last_position or params.has_random_offsets,
        "test_max_length": params.has_last_position,
    }
    for field, needed in trial.positions.items():
        if is_limited[field] and needed > limit and (length := getattr(params, field)) > covered:
            raise SourceError(
                "problem",
                params.problem,
                f"needs {needed} positions for {field} ({length}), and max_positions is {limit}. "
                "Raising that trains the model again",
            )
    return params.model_copy(update={"train_min_length": trial.shortest, "max_positions": limit})
