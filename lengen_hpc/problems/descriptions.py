"""Describing a problem with one example, for `lengen problems`."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.problems.catalog import (
    ALL_PROBLEMS,
    NAMES_PROBLEM,
    ProblemName,
    is_text_problem,
    named_as_text,
    named_parts,
)
from lengen_hpc.problems.functions import FunctionProblem
from lengen_hpc.problems.notation import write_tokens
from lengen_hpc.problems.parts import Part, inputs_and_answers
from lengen_hpc.problems.sequences import ABSENT, Problem
from lengen_hpc.problems.text import WordTokenizer
from lengen_hpc.spec.blocks import read_values
from lengen_hpc.sweep.components import Component, component_of, components_of, with_components
from lengen_hpc.sweep.own_code import is_import_path
from lengen_hpc.sweep.params import Params

USUAL_LENGTH = 8
NOT_SCORED = "_"


@dataclass(frozen=True)
class ProblemDescription:
    name: str
    summary: str
    """The first line of the problem's docstring."""
    parameters: dict[str, Any]
    """The values of the problem's parameters, such as `problem.modulus`."""
    vocab_size: int | None
    """None for a text problem."""
    lengths: str
    length: int
    """The example's length."""
    prompt: str
    """The example's prompt, or its whole sequence if the problem has no prompts."""
    answer: str
    """The right answer. If the problem has no prompts: the target after each token, or `_`."""
    tokens: list[str]
    """What the model reads of the example."""
    inputs: dict[str, Any]
    """The example's further inputs. Each is one number, or has an entry for each of `tokens`."""


class _Choice(Params):
    problem: Annotated[ProblemName, NAMES_PROBLEM]


def describe_parts(
    name: str, length: int | None, overrides: Sequence[str]
) -> list[ProblemDescription]:
    """Test a problem's code as `submit` does, and return a description with one example.

    A mixture of problems gets one description for each of its parts.
    """
    params = _params(name, overrides)
    if is_text_problem(cast(Component, component_of(params, "problem")).load()):
        return [_describe_text(params, length)]
    return [_describe(params, part, length) for part in named_parts(params)]


def _describe_text(params: Params, length: int | None) -> ProblemDescription:
    """With no model at hand, a length in tokens is counted in words."""
    component = cast(Component, component_of(params, "problem"))
    problem = named_as_text(params, WordTokenizer())
    length = _length(problem.source, problem, length)
    problem.try_out([problem.min_length, length])
    prompt, answer = problem.example(length, np.random.default_rng(1))
    return ProblemDescription(
        name=problem.source,
        summary=_summary(component.load()),
        parameters=params.model_dump(mode="json", include=set(component.parameters.model_fields)),
        vocab_size=None,
        lengths=problem.describe_lengths(),
        length=length,
        prompt=prompt,
        answer=answer,
        tokens=[],
        inputs={},
    )


def _summary(definition: object) -> str:
    return inspect.cleandoc(definition.__doc__ or "").partition("\n")[0]


def _describe(params: Params, part: Part, length: int | None) -> ProblemDescription:
    problem, component = part.problem, cast(Component, component_of(params, "problem"))
    length = _length(part.source, problem, length)
    part.try_out([problem.min_length, length])
    examples = part.draw(np.array([length]), np.random.default_rng(1))
    if part.has_prompts:
        ((model_input, answer_tokens),) = inputs_and_answers(examples)
        prompt = write_tokens(problem, part.prompt_in(model_input))
        answer = write_tokens(problem, part.problem_tokens(answer_tokens[:-1]))
    else:
        start = 1 if part.name else 0  # In a mixture, the first token names the part.
        tokens, targets = (part.problem_tokens(rows[0, start:].tolist()) for rows in examples)
        prompt = write_tokens(problem, tokens)
        answer = " ".join(write_tokens(problem, [target]) or NOT_SCORED for target in targets)
    (inputs,) = part.inputs_for(part.prompts_of(examples))
    names = [part.vocabulary[token] for token in examples.tokens[0] if token != ABSENT]
    definition = problem.function.func if isinstance(problem, FunctionProblem) else type(problem)
    prefix = f"problem.{part.name}".removesuffix(".") + "."
    keys = {key for key in component.parameters.model_fields if key.startswith(prefix)}
    return ProblemDescription(
        name=part.source,
        summary=_summary(definition),
        parameters=params.model_dump(mode="json", include=keys),
        vocab_size=int(problem.vocab_size),
        lengths=problem.describe_lengths(),
        length=length,
        prompt=prompt,
        answer=answer,
        tokens=names,
        inputs={name: _for_tokens(values, len(names)) for name, values in inputs.items()},
    )


def _for_tokens(values: NDArray[Any], count: int) -> Any:
    """Return an input as the model gets it for `count` tokens: cut off, or padded with 0."""
    if values.ndim == 0:
        return values.item()
    padding = np.zeros((count, *values.shape[1:]), values.dtype)
    return np.concatenate([values, padding])[:count].tolist()


def _params(name: str, overrides: Sequence[str]) -> Params:
    if name not in ALL_PROBLEMS and not is_import_path(name):
        hint = suggestion(name, ALL_PROBLEMS)
        raise InputError(f'there is no problem "{name}"; {hint} (name your own as MODULE:NAME)')
    params_class = with_components(_Choice, [{"problem": name}])
    for component in components_of(params_class).values():
        component.load()
    try:
        values = read_values("--set", overrides, name, params_class)
        return params_class.model_validate(values | {"problem": name})
    except ValidationError as error:
        detail = error.errors()[0]
        raise InputError(
            f"{detail['loc'][0]}: {detail['msg']}; give a valid value with --set"
        ) from None


def _length(name: str, problem: Problem, wanted: int | None) -> int:
    longest = problem.max_length or max(wanted or 0, USUAL_LENGTH, problem.min_length)
    lengths = problem.lengths(0, longest)
    if wanted is None:
        return max(length for length in lengths if length <= max(USUAL_LENGTH, problem.min_length))
    if wanted not in lengths:
        raise InputError(f'"{name}" has no length {wanted}; it has {problem.describe_lengths()}')
    return wanted
