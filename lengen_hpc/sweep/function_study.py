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
    """Calls a function with the parameters, either as keywords or as one dataclass or Params."""

    saves_own_files = True

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self.params_class = _params_class(function)

    def run(self, params: Params, workspace: Workspace) -> Outcome:
        config, arguments = _signature(self._function)
        passed = keywords(arguments, _values(params, arguments))
        if config:
            passed = {config.name: params if _is_params(config) else config.constructor(**passed)}
        if any(each.name == WORKSPACE for each in arguments_of(self._function)):
            passed[WORKSPACE] = workspace
        return outcome_of(self._function(**passed))


@cache
def _signature(function: Callable[..., object]) -> tuple[Argument | None, list[Argument]]:
    """Return the function's single config argument, if it has one, and the parameter arguments."""
    arguments = [each for each in arguments_of(function) if each.name != WORKSPACE]
    if len(arguments) == 1 and (config := arguments[0]).is_group:
        return config, [] if _is_params(config) else config.parts()
    return None, arguments


def _is_params(config: Argument) -> bool:
    return issubclass(config.kind, Params)


@cache
def _params_class(function: Callable[..., object]) -> type[Params]:
    """Build a function's Params class. Cached, since only tasks of one class compare equal."""
    config, arguments = _signature(function)
    if config and _is_params(config):
        own_class: type[Params] = config.kind
        return own_class
    # Arguments such as `device` are fields of Params already.
    fields = dict(parameter_fields([a for a in arguments if a.name not in Params.model_fields]))
    for name in fields:
        if name.startswith("_") or name in vars(Params):
            raise InputError(f"a parameter cannot be called {name}; rename it")
    # Pydantic warns if a parameter shadows a method such as `copy` or `json`, which is harmless.
    with warnings.catch_warnings(action="ignore"):
        return create_model("FunctionParams", __base__=Params, **fields)


def _values(params: Params, arguments: list[Argument]) -> dict[str, Any]:
    """Return the values to pass. An unset `device` or the like keeps the function's default."""
    own = {each.name for each in arguments if each.default is not EMPTY}
    ours = {name: field.default for name, field in Params.model_fields.items() if name in own}
    return {name: value for name, value in params if name not in ours or value != ours[name]}


def outcome_of(returned: object) -> Outcome:
    """Convert a returned dict. Non-numbers become details, since raising would lose the run."""
    if isinstance(returned, Outcome):
        return returned
    if not isinstance(returned, Mapping):
        kind = type(returned).__name__
        raise TypeError(f'the study returned {kind}; it must return a dict, as in {{"loss": 0.1}}')
    outcome = Outcome(metrics={})
    for key, given in returned.items():
        name = json_value(str(key))
        # Tensors, arrays and numpy scalars have `tolist`.
        value = given.tolist() if hasattr(given, "tolist") else given
        if value is None or type(value) is int:
            outcome.metrics[name] = value
        elif isinstance(value, SupportsFloat):
            is_finite = math.isfinite(value)
            outcome.metrics[name] = float(value) if is_finite else None
            outcome.diverged |= not is_finite
        else:
            outcome.details[name] = json_value(value)
    return outcome
