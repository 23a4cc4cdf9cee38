"""The built-in problems by name, and making a problem from what a spec's `problem` names."""

from functools import partial
from typing import Any, Literal, cast

from lengen_hpc.errors import InputError
from lengen_hpc.problems import automata, huang, recall
from lengen_hpc.problems.checks import blaming, check_attributes
from lengen_hpc.problems.functions import SETTINGS, FunctionProblem
from lengen_hpc.problems.sequences import SequenceProblem
from lengen_hpc.sweep.arguments import Argument, arguments_of
from lengen_hpc.sweep.components import Component, NamesComponent, component_of
from lengen_hpc.sweep.params import Params

PROBLEMS: dict[str, type[SequenceProblem]] = {
    "binary_majority": huang.BinaryMajority,
    "majority": huang.Majority,
    "interleaved_majority": huang.InterleavedMajority,
    "sort": huang.Sort,
    "unique_copy": huang.UniqueCopy,
    "repeat_copy": huang.RepeatCopy,
    "parity": huang.Parity,
    "binary_addition": huang.BinaryAddition,
    "reverse": automata.Reverse,
    "modular_addition": automata.ModularAddition,
    "cycle_navigation": automata.CycleNavigation,
    "even_pairs": automata.EvenPairs,
    "stack_manipulation": automata.StackManipulation,
    "flip_flop": automata.FlipFlop,
    "multi_query_associative_recall": recall.MultiQueryAssociativeRecall,
    "count": recall.Counting,
}
ProblemName: Any = Literal[*PROBLEMS]


def named_problem(params: Params, *, for_training: bool = False) -> SequenceProblem:
    """Make the problem that `params.problem` names. Training ignores its evaluation settings."""
    component = cast(Component, component_of(params, "problem"))
    source, arguments = component.load(), component.keywords(params, for_training=for_training)
    with blaming(component.name):
        if isinstance(source, type):
            problem: SequenceProblem = source(**arguments)
        else:
            settings = getattr(source, SETTINGS)
            problem = FunctionProblem(function=partial(source, **arguments), **settings)
        check_attributes(problem)
    return problem


def _problem_arguments(source: Any) -> list[Argument]:
    if isinstance(source, type) and issubclass(source, SequenceProblem):
        return list(arguments_of(source))
    if not hasattr(source, SETTINGS):
        raise InputError(
            "it must be a function under `@problem(vocab_size=...)`, or a subclass of "
            "SequenceProblem; both come from lengen_hpc.problems"
        )
    arguments = list(arguments_of(source))
    if len(arguments) < 2:
        raise InputError("it must take a length and a random generator: (length, rng)")
    return arguments[2:]


NAMES_PROBLEM = NamesComponent(_problem_arguments, PROBLEMS)
