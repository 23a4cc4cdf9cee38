"""The built-in problems by name, and making the problem that a spec names, part by part."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, cast

from lengen_hpc.errors import InputError, SourceError, suggestion
from lengen_hpc.problems import automata, huang, recall
from lengen_hpc.problems.checks import blaming, check_attributes
from lengen_hpc.problems.functions import SETTINGS, FunctionProblem
from lengen_hpc.problems.mixtures import ProblemMixture
from lengen_hpc.problems.parts import Part, announcement
from lengen_hpc.problems.sequences import SPECIAL_TOKENS, SequenceProblem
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
    "parity_scratchpad": automata.ParityScratchpad,
    "cycle_navigation": automata.CycleNavigation,
    "even_pairs": automata.EvenPairs,
    "stack_manipulation": automata.StackManipulation,
    "flip_flop": automata.FlipFlop,
    "multi_query_associative_recall": recall.MultiQueryAssociativeRecall,
    "count": recall.Counting,
}
ProblemName: Any = Literal[*PROBLEMS]


def named_parts(params: Params, *, for_training: bool = False) -> list[Part]:
    """Make the problem that `params.problem` names. Training ignores its evaluation settings."""
    component = cast(Component, component_of(params, "problem"))
    arguments = component.keywords(params, for_training=for_training)
    return parts_of(component.load(), component.name, arguments)


def parts_of(source: Any, called: str, arguments: Mapping[str, Any]) -> list[Part]:
    """Return a mixture's parts, or any other problem as the only one."""
    if not isinstance(source, ProblemMixture):
        made = _made(source, called, arguments)
        return [Part(problem=made, source=called, vocabulary=made.token_names())]
    problems = {
        name: _made(part, f"{called} ({name})", _within(name, arguments))
        for name, part in source.parts.items()
    }
    symbols = (name for it in problems.values() for name in it.token_names()[: it.vocab_size])
    vocabulary = [*dict.fromkeys(symbols), *map(announcement, problems), *SPECIAL_TOKENS]
    if repeated := [name for name in map(announcement, problems) if vocabulary.count(name) > 1]:
        raise SourceError("problem", called, f"has the symbol {repeated[0]}, which names a part")
    return [
        Part(
            problem=made,
            source=f"{called} ({name})",
            vocabulary=vocabulary,
            name=name,
            is_first=index == 0,
            weight=source.weights.get(name, 1),
            train_max_length=source.train_max_lengths.get(name),
        )
        for index, (name, made) in enumerate(problems.items())
    ]


def _within(part: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    pairs = ((key.partition("."), value) for key, value in arguments.items())
    return {name: value for (owner, _, name), value in pairs if owner == part}


def _made(source: Any, called: str, arguments: Mapping[str, Any]) -> SequenceProblem:
    with blaming(called):
        problem = source = _built_in(source)
        if isinstance(source, type):
            problem = source(**arguments)
        elif not isinstance(source, SequenceProblem):
            problem = FunctionProblem.of(source, arguments)
        check_attributes(problem)
    return cast(SequenceProblem, problem)


def _built_in(source: Any) -> Any:
    """Return the class that a name stands for, and anything else as it is."""
    if isinstance(source, str) and source not in PROBLEMS:
        raise InputError(f'there is no problem "{source}"; {suggestion(source, PROBLEMS)}')
    return PROBLEMS[source] if isinstance(source, str) else source


def problem_arguments(source: Any) -> list[Argument]:
    """Return the arguments that a spec may set, or raise an InputError if this is no problem."""
    if not isinstance(source, ProblemMixture):
        return _own_arguments(source)
    arguments = []
    for name, part in source.parts.items():
        try:
            own = _own_arguments(part)
        except InputError as error:
            raise InputError(f"in its part {name}, {error}") from None
        arguments += [replace(each, name=f"{name}.{each.name}") for each in own]
    return arguments


def _own_arguments(source: Any) -> list[Argument]:
    if isinstance(source := _built_in(source), SequenceProblem):
        return []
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


NAMES_PROBLEM = NamesComponent(problem_arguments, PROBLEMS)
