"""Turning the typed arguments of a function or class into parameters, and back into a call."""

import copy
import dataclasses
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AllowInfNan, BaseModel, PlainSerializer, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from lengen_hpc.errors import InputError
from lengen_hpc.sweep.annotations import resolve
from lengen_hpc.sweep.params import hashable

EMPTY: Any = inspect.Parameter.empty
# JSON has no infinity, so it is stored as the text `inf`.
MAY_BE_INFINITE = (
    AllowInfNan(),
    PlainSerializer(lambda value: str(value) if _is_infinite(value) else value, when_used="json"),
)


@dataclass(frozen=True)
class Argument:
    """An argument of a function, or a field of a dataclass or pydantic model."""

    name: str
    kind: Any
    """Its type, or EMPTY if it has none, or the error raised while resolving it."""
    default: Any

    @property
    def is_group(self) -> bool:
        """Whether it is a dataclass or pydantic model, whose fields are parameters too."""
        is_class = isinstance(self.kind, type)
        return is_class and (
            dataclasses.is_dataclass(self.kind) or issubclass(self.kind, BaseModel)
        )

    def parts(self) -> list["Argument"]:
        """Return a group's fields, with their defaults taken from the group's default value."""
        declared = list(arguments_of(self.constructor))
        if not isinstance(self.default, self.kind):
            return declared
        # Prefer the declared defaults, since the instance holds values derived by `__post_init__`.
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
            raise InputError(f"its argument {name} must be one that can be passed by keyword")
        kind, default = argument.annotation, argument.default
        if name in fields:
            kind, factory = fields[name].type, fields[name].default_factory
            default = default if factory is dataclasses.MISSING else factory()
        if kind is not EMPTY:
            try:
                kind = resolve(kind, _module_of(receiver, name))
            except Exception as error:  # Only an error if the argument must be a parameter.
                kind = error
        yield Argument(name, kind, default)


def _module_of(receiver: Any, name: str) -> str:
    """Return the name of the module in which an argument's annotation was written."""
    for base in getattr(receiver, "__mro__", ()):
        if name in inspect.get_annotations(base):
            return str(base.__module__)
    return str(inspect.unwrap(getattr(receiver, "func", receiver)).__module__)


def parameter_fields(arguments: list[Argument], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each parameter's dotted name, with the type and default for its pydantic field."""
    for argument in arguments:
        name = prefix + argument.name
        if argument.is_group:
            yield from parameter_fields(argument.parts(), f"{name}.")
        elif field := _field(name, argument.kind, argument.default):
            yield name, field


def _field(name: str, kind: Any, default: Any) -> tuple[Any, Any] | None:
    """Return a field's type and default, or None if a spec cannot set it, as with a callable."""
    if kind is EMPTY:
        likely = type(default) if isinstance(default, int | float | str) else int
        example = f"{name.rpartition('.')[2]}: {likely.__name__}"
        raise InputError(f"its argument {name} needs a type, as in `{example}`")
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
            message = f"its argument {name} needs a default, since a spec cannot hold a {kind}"
            raise InputError(message) from None
        return None
    if default is EMPTY:
        return kind, ...
    try:
        value = adapter.validate_python(default)
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
        raise InputError(f"the default of {name}, {default!r}, is refused: {reason}") from None
    with suppress(ValueError):
        as_stored = adapter.validate_python(adapter.dump_python(value, mode="json"))
        if hashable(as_stored) == hashable(value):
            return kind, as_stored
    return None


def _or_none(kind: Any) -> Any:
    """Make a type optional, keeping `Annotated` on the outside, where pydantic looks for it."""
    metadata = getattr(kind, "__metadata__", ())
    return Annotated[kind.__origin__ | None, *metadata] if metadata else kind | None


def _is_infinite(value: object) -> bool:
    return isinstance(value, float) and math.isinf(value)


def keywords(arguments: list[Argument], values: Mapping[str, Any], prefix: str = "") -> Any:
    """Build the keyword arguments of a call from parameter values keyed by dotted name."""
    passed = {}
    for argument in arguments:
        name = prefix + argument.name
        if argument.is_group:
            own = keywords(argument.parts(), values, f"{name}.")
            passed[argument.name] = argument.constructor(**own)
        elif name in values:
            # Copy it, so that the function cannot change the task's stored parameters.
            passed[argument.name] = copy.deepcopy(values[name])
        else:
            passed[argument.name] = argument.default
    return passed
