"""A plain function as a study: its arguments are the parameters, and it returns the metrics."""

import math
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, SupportsFloat

from pydantic import create_model

from lengen_hpc.errors import InputError
from lengen_hpc.sweep.arguments import EMPTY, Argument, arguments_of, keywords, parameter_fields
from lengen_hpc.sweep.json_values import json_value
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.study import Outcome, Study, Workspace

WORKSPACE = "workspace"


class FunctionStudy(Study[Params]):
    """The parameters may also come in one argument, of a dataclass or a subclass of Params."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self.params_class = _params_class(function)

    def run(self, params: Params, workspace: Workspace) -> Outcome:
        bundle, arguments = _signature(self._function)
        passed = keywords(arguments, _values(params, arguments))
        if bundle:
            passed = {bundle.name: params if _is_params(bundle) else bundle.constructor(**passed)}
        if any(each.name == WORKSPACE for each in arguments_of(self._function)):
            passed[WORKSPACE] = workspace
        return _outcome(self._function(**passed))


@cache
def _signature(function: Callable[..., object]) -> tuple[Argument | None, list[Argument]]:
    """The one argument that holds all the others, if there is one; and those others."""
    arguments = [each for each in arguments_of(function) if each.name != WORKSPACE]
    if len(arguments) == 1 and (bundle := arguments[0]).is_group:
        return bundle, [] if _is_params(bundle) else bundle.parts()
    return None, arguments


def _is_params(bundle: Argument) -> bool:
    return issubclass(bundle.kind, Params)


@cache
def _params_class(function: Callable[..., object]) -> type[Params]:
    """Cached, since tasks are equal only if they are of one class."""
    bundle, arguments = _signature(function)
    if bundle and _is_params(bundle):
        own_class: type[Params] = bundle.kind
        return own_class
    # Every task has `device` and the like, and the function is only asking for the value.
    fields = dict(parameter_fields([a for a in arguments if a.name not in Params.model_fields]))
    for name in fields:
        if name.startswith("_") or name in vars(Params):
            raise InputError(f"a parameter cannot be called {name}; rename it")
    # A parameter may well be called `copy` or `json`, like a method that nothing here calls.
    with warnings.catch_warnings(action="ignore"):
        return create_model("FunctionParams", __base__=Params, __module__="user", **fields)


def _values(params: Params, arguments: list[Argument]) -> dict[str, Any]:
    """Where `device` or the like is at our default, the function's own default holds."""
    own = {each.name for each in arguments if each.default is not EMPTY}
    ours = {name: field.default for name, field in Params.model_fields.items() if name in own}
    return {name: value for name, value in params if name not in ours or value != ours[name]}


def _outcome(returned: object) -> Outcome:
    """Whatever is no number is kept in the details, since raising would lose the whole run."""
    if isinstance(returned, Outcome):
        return returned
    if not isinstance(returned, Mapping):
        kind = type(returned).__name__
        raise TypeError(f'the study returned {kind}; it must return a dict, as in {{"loss": 0.1}}')
    outcome = Outcome(metrics={})
    for key, given in returned.items():
        # Tensors, arrays and numpy's numbers.
        name, value = json_value(str(key)), given.tolist() if hasattr(given, "tolist") else given
        if value is None or type(value) is int:
            outcome.metrics[name] = value
        elif isinstance(value, SupportsFloat):
            is_finite = math.isfinite(value)
            outcome.metrics[name] = float(value) if is_finite else None
            outcome.diverged |= not is_finite
        else:
            outcome.details[name] = json_value(value)
    return outcome
