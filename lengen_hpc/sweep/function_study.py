"""Running a user's function as a study. It takes the parameters, and returns the metrics."""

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
    """A study that runs a task by calling the user's function.

    The function takes the parameters as keyword arguments, or as one dataclass or `Params` object.
    """

    saves_own_files = True

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self.params_class = _params_class(function)

    def run(self, params: Params, workspace: Workspace) -> Outcome:
        config, arguments = _signature(self._function)
        passed = keywords(arguments, _values(params, arguments))
        if config:
            passed = {config.name: params if _is_params(config) else config.constructor(**passed)}
        if any(argument.name == WORKSPACE for argument in arguments_of(self._function)):
            passed[WORKSPACE] = workspace
        return outcome_of(self._function(**passed))


@cache
def _signature(function: Callable[..., object]) -> tuple[Argument | None, list[Argument]]:
    """Return a function's config argument (or None), and the arguments that become parameters.

    A function has a config argument if it takes just one dataclass or pydantic model, apart from
    `workspace`. The config's fields then become the parameters.
    """
    arguments = [argument for argument in arguments_of(function) if argument.name != WORKSPACE]
    if len(arguments) == 1 and (config := arguments[0]).is_group:
        return config, [] if _is_params(config) else config.parts()
    return None, arguments


def _is_params(config: Argument) -> bool:
    return issubclass(config.annotation, Params)


@cache
def _params_class(function: Callable[..., object]) -> type[Params]:
    """Build the `Params` class whose fields are a function's arguments.

    The class is cached, since two `Params` objects can be equal only if they have the same class.
    """
    config, arguments = _signature(function)
    if config and _is_params(config):
        params_class: type[Params] = config.annotation
        return params_class
    # Arguments such as `device` are fields of Params already.
    new_arguments = [argument for argument in arguments if argument.name not in Params.model_fields]
    fields = dict(parameter_fields(new_arguments))
    for name in fields:
        if name.startswith("_") or name in vars(Params):
            raise InputError(f"a parameter cannot be called {name}, which is reserved; rename it")
    # Pydantic warns if a parameter shadows a method such as `copy` or `json`, which is harmless.
    with warnings.catch_warnings(action="ignore"):
        return create_model("FunctionParams", __base__=Params, **fields)


def _values(params: Params, arguments: list[Argument]) -> dict[str, Any]:
    """Return the parameter values to pass to the user's function.

    The function may have its own default for a common parameter such as `device`. That default wins
    unless the spec changes the parameter, so the unchanged value is not passed.
    """
    with_default = {argument.name for argument in arguments if argument.default is not EMPTY}
    ours = {
        name: field.default for name, field in Params.model_fields.items() if name in with_default
    }
    return {name: value for name, value in params if name not in ours or value != ours[name]}


def outcome_of(returned: object) -> Outcome:
    """Convert the dict that a user's function returned into an `Outcome`.

    Numbers become metrics. Any other value goes into `details`: rejecting it would throw away a
    finished run.
    """
    if isinstance(returned, Outcome):
        return returned
    if not isinstance(returned, Mapping):
        raise TypeError(
            f"the study returned {type(returned).__name__}; "
            'it must return a dict, as in {"loss": 0.1}'
        )
    outcome = Outcome(metrics={})
    for key, raw in returned.items():
        name = json_value(str(key))
        # Tensors, arrays and numpy scalars have `tolist`.
        value = raw.tolist() if hasattr(raw, "tolist") else raw
        if value is None or type(value) is int:
            outcome.metrics[name] = value
        elif isinstance(value, SupportsFloat):
            is_finite = math.isfinite(value)
            outcome.metrics[name] = float(value) if is_finite else None
            outcome.diverged |= not is_finite
        else:
            outcome.details[name] = json_value(value)
    return outcome
