"""The table of built-in problems, and the construction of the problem that a spec names.

A spec may also name a user's problem, or a mixture of problems. For a model that is trained from
scratch, the result is a list of `Part` objects: one for each problem of a mixture, or else just
one. For a pretrained model, it is a `TextProblem`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, cast

from lengen_hpc.errors import InputError, SourceError, suggestion
from lengen_hpc.problems import automata, contexts, huang, recall
from lengen_hpc.problems.checks import blaming, check_attributes, check_numbers
from lengen_hpc.problems.functions import SETTINGS, FunctionProblem
from lengen_hpc.problems.mixtures import ProblemMixture
from lengen_hpc.problems.parts import Part, announcement
from lengen_hpc.problems.sequences import SPECIAL_TOKENS, SequenceProblem
from lengen_hpc.problems.text import TOKENIZER, TextFunction, TextProblem, TokensAsText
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
TEXT_PROBLEMS: dict[str, type[TextProblem]] = {
    "needle": contexts.Needle,
    "many_keys": contexts.ManyKeys,
    "variable_tracking": contexts.VariableTracking,
}
ALL_PROBLEMS = PROBLEMS | TEXT_PROBLEMS
ProblemName: Any = Literal[*ALL_PROBLEMS]


def named_parts(params: Params, *, for_training: bool = False) -> list[Part]:
    """Construct the problem that `params.problem` names, as a list of `Part` objects.

    A mixture of problems gives one `Part` for each problem. With `for_training`, test-only
    arguments, such as `test_p_ignore`, keep their defaults.
    """
    component = cast(Component, component_of(params, "problem"))
    arguments = component.keywords(params, for_training=for_training)
    return parts_of(component.load(), component.name, arguments)


def named_as_text(params: Params, tokenizer: object, *, for_training: bool = False) -> TextProblem:
    """Construct the problem that `params.problem` names. A problem of tokens is written as text."""
    component = cast(Component, component_of(params, "problem"))
    definition, label = component.load(), component.name
    arguments = component.keywords(params, for_training=for_training)
    problem: TextProblem
    if is_text_problem(definition):
        with blaming(label):
            if isinstance(definition, type):
                problem = definition(tokenizer, **arguments)
            else:
                problem = TextFunction(definition, arguments, tokenizer)
            check_numbers(problem)
    elif isinstance(definition, ProblemMixture):
        complaint = "is a mixture, which cannot be written as text; put its problems in the grid"
        raise SourceError("problem", label, complaint)
    elif (part := parts_of(definition, label, arguments)[0]).has_prompts:
        problem = TokensAsText(part)
    else:
        complaint = (
            "scores tokens inside one sequence, so it has no prompt to give to a pretrained "
            "model; choose a problem with prompts and answers, or use `study: algorithmic`"
        )
        raise SourceError("problem", label, complaint)
    problem.source = label
    return problem


def is_text_problem(definition: Any) -> bool:
    if isinstance(definition, type):
        return issubclass(definition, TextProblem)
    return hasattr(definition, SETTINGS) and getattr(definition, SETTINGS)["vocab_size"] is None


def parts_of(definition: Any, label: str, arguments: Mapping[str, Any]) -> list[Part]:
    """Construct a problem, and return a list of `Part` objects, which adapt problems to a model.

    A mixture of problems gives one `Part` for each problem, and a single problem gives just one.
    `definition` is a built-in problem's name, a function, a class or a mixture. `label` names the
    problem in error messages.
    """
    if not isinstance(definition, ProblemMixture):
        problem = _construct(definition, label, arguments)
        return [Part(problem=problem, source=label, vocabulary=problem.token_names())]
    problems = {
        name: _construct(part, f"{label} ({name})", _arguments_of_part(name, arguments))
        for name, part in definition.parts.items()
    }
    symbols = []
    for problem in problems.values():
        symbols += problem.token_names()[: problem.vocab_size]
    announcements = [announcement(name) for name in problems]
    for token_name in announcements:
        if token_name in symbols:
            raise SourceError(
                "problem",
                label,
                f"has the symbol {token_name}, which is also the token that names a part of the "
                "mixture; rename the symbol or the part",
            )
    vocabulary = [*dict.fromkeys(symbols), *announcements, *SPECIAL_TOKENS]
    return [
        Part(
            problem=problem,
            source=f"{label} ({name})",
            vocabulary=vocabulary,
            name=name,
            is_first=index == 0,
            weight=definition.weights.get(name, 1),
            train_max_length=definition.train_max_lengths.get(name),
        )
        for index, (name, problem) in enumerate(problems.items())
    ]


def _arguments_of_part(part: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    prefix = f"{part}."
    return {
        key.removeprefix(prefix): value
        for key, value in arguments.items()
        if key.startswith(prefix)
    }


def _construct(definition: Any, label: str, arguments: Mapping[str, Any]) -> SequenceProblem:
    with blaming(label):
        problem = definition = _resolve_name(definition)
        if is_text_problem(definition):
            complaint = (
                "is a text problem, which needs a model with a tokenizer; use `study: pretrained`, "
                "or write it in tokens, under @problem(vocab_size=N)"
            )
            raise SourceError("problem", label, complaint)
        if isinstance(definition, type):
            problem = definition(**arguments)
        elif not isinstance(definition, SequenceProblem):
            problem = FunctionProblem.of(definition, arguments)
        check_attributes(problem)
    return cast(SequenceProblem, problem)


def _resolve_name(definition: Any) -> Any:
    """Return the built-in problem class for a name. Anything but a string is returned unchanged."""
    if not isinstance(definition, str):
        return definition
    if definition not in ALL_PROBLEMS:
        raise InputError(f'there is no problem "{definition}"; {suggestion(definition, PROBLEMS)}')
    return ALL_PROBLEMS[definition]


def problem_arguments(definition: Any) -> list[Argument]:
    """Return the arguments that a spec may set for a problem, or for a mixture of problems.

    Raise an InputError if `definition` does not define a problem.
    """
    if not isinstance(definition, ProblemMixture):
        return _single_problem_arguments(definition)
    arguments = []
    for name, part in definition.parts.items():
        try:
            of_part = _single_problem_arguments(part)
        except InputError as error:
            raise InputError(f"in the mixture's part {name}, {error}") from None
        arguments += [replace(argument, name=f"{name}.{argument.name}") for argument in of_part]
    return arguments


def _single_problem_arguments(definition: Any) -> list[Argument]:
    definition = _resolve_name(definition)
    if isinstance(definition, SequenceProblem):
        return []
    if isinstance(definition, type) and issubclass(definition, SequenceProblem):
        return list(arguments_of(definition))
    if isinstance(definition, type) and issubclass(definition, TextProblem):
        return list(arguments_of(definition))[1:]  # The first is the tokenizer.
    if not hasattr(definition, SETTINGS):
        raise InputError(
            "a problem must be a function under `@problem(vocab_size=...)`, or a subclass of "
            "SequenceProblem; import either from lengen_hpc.problems"
        )
    arguments = list(arguments_of(definition))
    if len(arguments) < 2:
        raise InputError(
            "a problem's function must take a length and a random generator: (length, rng)"
        )
    supplied = TOKENIZER if is_text_problem(definition) else None
    return [argument for argument in arguments[2:] if argument.name != supplied]


NAMES_PROBLEM = NamesComponent(problem_arguments, ALL_PROBLEMS)
