"""Checks that a sweep's problems give the further inputs that its models take, and no others."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from lengen_hpc.errors import InputError, warn
from lengen_hpc.formatting import listed
from lengen_hpc.problems.inputs import POSITIONS, Arrays, describe_input
from lengen_hpc.studies.algorithmic.params import AlgorithmicParams
from lengen_hpc.sweep.components import component_of
from lengen_hpc.sweep.own_code import is_import_path

BuildModel = Callable[[AlgorithmicParams], Any]


class Pairing(NamedTuple):
    """A task's parameters, with the inputs of an example from each problem that the task runs."""

    params: AlgorithmicParams
    inputs: dict[str, Arrays]
    built_in: set[str]
    """The built-in problems among them, whose inputs the user has not asked for."""


def check_inputs(pairings: Iterable[Pairing], build: BuildModel, *, has_own_recipe: bool) -> None:
    """Raise an InputError if a model lacks an input. Warn of a user's input that no task takes."""
    offered: dict[tuple[str, str], None] = {}
    taken: set[tuple[str, str]] = set()
    for params, by_problem, built_in in pairings:
        names = {name: None for inputs in by_problem.values() for name in inputs}
        named = _named_inputs(params, build, has_own_recipe=has_own_recipe, may_build=bool(names))
        if named is None:
            named = dict.fromkeys(names, False)
        elif named.get(POSITIONS) is False:
            for source in sorted(built_in):
                if POSITIONS in by_problem[source]:
                    _warn_of_optional_positions(params.model, source)
        if params.takes_positions:
            named[POSITIONS] = True
        for name, is_needed in named.items():
            if is_needed or name in names:
                _check_all_give(name, params, by_problem)
        for source, inputs in by_problem.items():
            taken.update((source, name) for name in named)
            if source not in built_in:
                offered |= dict.fromkeys((source, name) for name in inputs)
    for source, name in offered:
        if (source, name) not in taken:
            _warn_of_unused_input(name, source)


def _named_inputs(
    params: AlgorithmicParams, build: BuildModel, *, has_own_recipe: bool, may_build: bool
) -> dict[str, bool] | None:
    """Return the inputs that a task's model names, each with whether it is needed.

    Return None if that is not known, since the model cannot be built here.
    """
    if not (has_own_recipe or is_import_path(params.model)):
        return {}
    from torch import nn

    from lengen_hpc.training.model_inputs import named_inputs
    from lengen_hpc.training.token_model import users_module

    component = None if has_own_recipe else component_of(params, "model")
    definition = component.load() if component else None
    if inspect.isclass(definition) and issubclass(definition, nn.Module):
        return named_inputs(partial(definition.forward, None))
    try:
        return named_inputs(users_module(build(params)).forward) if may_build else None
    except Exception:  # It may need a GPU, for example. The task reports any fault of its own.
        return None


def _check_all_give(name: str, params: AlgorithmicParams, by_problem: dict[str, Arrays]) -> None:
    given = {source: describe_input(inputs.get(name)) for source, inputs in by_problem.items()}
    user = params.position if params.takes_positions and name == POSITIONS else params.model
    if lacking := [source for source, inputs in by_problem.items() if name not in inputs]:
        raise InputError(
            f"{user} takes the input {name}, which the problem {lacking[0]} does not give; add it "
            "to that problem's `inputs`"
        )
    if len(set(given.values())) > 1:
        kinds = listed(f"{kind} in {source}" for source, kind in given.items())
        raise InputError(f"{user} takes the input {name}, which is {kinds}; give it one form")


def _warn_of_optional_positions(model: str, problem: str) -> None:
    """A model may have such an argument for another purpose, and would get help in silence."""
    warn(
        f"Warning: {model} gets the coupled positions of {problem}, since its forward names "
        "`positions`. If it should, remove that argument's default. If not, rename the argument."
    )


def _warn_of_unused_input(name: str, problem: str) -> None:
    encoding = "set `position: coupled`, or " if name == POSITIONS else ""
    warn(
        f"Warning: no task uses the input {name} of the problem {problem}. To use it, "
        f"{encoding}name it as an argument of your model's forward."
    )
