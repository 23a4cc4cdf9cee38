"""A plain function as a study: its arguments are the parameters, and it returns the metrics."""

import copy
import dataclasses
import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, SupportsFloat

from pydantic import (
    AllowInfNan,
    BaseModel,
    PlainSerializer,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.fields import FieldInfo

from lengen_hpc.errors import InputError
from lengen_hpc.sweep.annotations import resolve
from lengen_hpc.sweep.params import Params, hashable
from lengen_hpc.sweep.study import Outcome, Study, Workspace
from lengen_hpc.sweep.values import json_value

EMPTY: Any = inspect.Parameter.empty
# JSON has no infinity, so it is stored as the text `inf`.
MAY_BE_INFINITE = (
    AllowInfNan(),
    PlainSerializer(lambda value: str(value) if _is_infinite(value) else value, when_used="json"),
)

WORKSPACE = "workspace"


@dataclass(frozen=True)
class Argument:
    """Of a function, or a field of a dataclass or a pydantic model."""

    name: str
    kind: Any
    """Its type; or EMPTY if it has none, or the error that looking for it has raised."""
    default: Any

    @property
    def is_group(self) -> bool:
        """Whether it holds further arguments."""
        is_class = isinstance(self.kind, type)
        return is_class and (
            dataclasses.is_dataclass(self.kind) or issubclass(self.kind, BaseModel)
        )

    def parts(self) -> list["Argument"]:
        """A group's own arguments, whose defaults are those of the group's default."""
        declared = list(arguments_of(self.constructor))
        if not isinstance(self.default, self.kind):
            return declared
        # The instance would hold what `__post_init__` has derived from the other defaults.
        with suppress(TypeError, ValueError):
            if self.default == self.constructor():
                return declared
        return [
            dataclasses.replace(each, default=getattr(self.default, each.name, each.default))
            for each in declared
        ]

    @property
    def constructor(self) -> Any:
        return type(self.default) if isinstance(self.default, self.kind) else self.kind


def arguments_of(receiver: Callable[..., object]) -> Iterator[Argument]:
    if isinstance(receiver, type) and issubclass(receiver, BaseModel):
        for name, field in receiver.model_fields.items():
            default = EMPTY if field.is_required() else field.get_default(call_default_factory=True)
            yield Argument(name, field.rebuild_annotation(), default)
        return
    fields = getattr(receiver, "__dataclass_fields__", {})
    for name, argument in inspect.signature(receiver).parameters.items():
        if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
            raise InputError(f"its argument {name} must be one that can be passed by its name")
        kind, default = argument.annotation, argument.default
        if name in fields:
            kind, factory = fields[name].type, fields[name].default_factory
            default = default if factory is dataclasses.MISSING else factory()
        if kind is not EMPTY:
            try:
                kind = resolve(kind, _module_of(receiver, name))
            except Exception as error:  # This matters only if it is to be a parameter.
                kind = error
        yield Argument(name, kind, default)


def parameter_fields(arguments: list[Argument], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each parameter's dotted name, with the type and default that pydantic makes a field of."""
    for argument in arguments:
        name = prefix + argument.name
        if argument.is_group:
            yield from parameter_fields(argument.parts(), f"{name}.")
        elif field := _field(name, argument.kind, argument.default):
            yield name, field


def keywords(arguments: list[Argument], values: Mapping[str, Any], prefix: str = "") -> Any:
    """What to pass for these arguments, given the parameters' values by their dotted names."""
    passed = {}
    for argument in arguments:
        name = prefix + argument.name
        if argument.is_group:
            own = keywords(argument.parts(), values, f"{name}.")
            passed[argument.name] = argument.constructor(**own)
        elif name in values:
            # The function may change a list or dict, which must not change the task's record.
            passed[argument.name] = copy.deepcopy(values[name])
        else:
            passed[argument.name] = argument.default
    return passed


def _module_of(receiver: Any, name: str) -> str:
    """The module in which an argument's annotation was written."""
    for base in getattr(receiver, "__mro__", ()):
        if name in inspect.get_annotations(base):
            return str(base.__module__)
    return str(inspect.unwrap(getattr(receiver, "func", receiver)).__module__)


def _field(name: str, kind: Any, default: Any) -> tuple[Any, Any] | None:
    """None for an argument that a spec cannot give, such as a function. It keeps its default."""
    if kind is EMPTY:
        raise InputError(f"its argument {name} needs a type, as in `{name}: int`")
    if isinstance(kind, Exception):
        if default is EMPTY:
            raise InputError(f"the type of its argument {name} cannot be found: {kind}")
        if not isinstance(default, int | float | str):
            return None
        kind = type(default)
    if isinstance(default, FieldInfo):
        return kind, default
    if _is_infinite(default):
        kind = Annotated[kind, *MAY_BE_INFINITE]
    if default is None:
        kind = _or_none(kind)
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(kind)
        adapter.json_schema()
    except Exception:
        if default is EMPTY:
            message = f"its argument {name} needs a default, as no spec can hold a {kind}"
            raise InputError(message) from None
        return None
    if default is EMPTY:
        return kind, ...
    try:
        value = adapter.validate_python(default)
    except ValidationError as error:
        complaint = error.errors()[0]["msg"]
        raise InputError(f"the default of {name}, {default!r}, is refused: {complaint}") from None
    with suppress(ValueError):
        as_stored = adapter.validate_python(adapter.dump_python(value, mode="json"))
        if hashable(as_stored) == hashable(value):
            return kind, as_stored
    return None


def _or_none(kind: Any) -> Any:
    """As meant by `limit: int = None`. Pydantic reads a field's marks from the outside alone."""
    marks = getattr(kind, "__metadata__", ())
    return Annotated[kind.__origin__ | None, *marks] if marks else kind | None


def _is_infinite(value: object) -> bool:
    return isinstance(value, float) and math.isinf(value)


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
