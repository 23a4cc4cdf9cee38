"""Turning the typed arguments of a function or class into parameters, and back into a call.

An argument whose type is a dataclass or a pydantic model is called a group. Each field of a group
becomes a parameter with a dotted name, such as `optim.lr`.
"""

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
    annotation: Any
    """The argument's type, or EMPTY if it has none, or the error from resolving the type."""
    default: Any

    @property
    def is_group(self) -> bool:
        """Whether the argument is a dataclass or pydantic model, whose fields become parameters."""
        is_class = isinstance(self.annotation, type)
        return is_class and (
            dataclasses.is_dataclass(self.annotation) or issubclass(self.annotation, BaseModel)
        )

    def parts(self) -> list["Argument"]:
        """Return the fields of an argument that is a dataclass or pydantic model.

        If the argument has a default instance, the fields take their defaults from that instance.
        """
        declared = list(arguments_of(self.constructor))
        if not isinstance(self.default, self.annotation):
            return declared
        # Prefer the declared defaults, since the instance holds values derived by `__post_init__`.
        with suppress(TypeError, ValueError):
            if self.default == self.constructor():
                return declared
        return [
            dataclasses.replace(part, default=getattr(self.default, part.name, part.default))
            for part in declared
        ]

    @property
    def constructor(self) -> Any:
        return type(self.default) if isinstance(self.default, self.annotation) else self.annotation


def arguments_of(receiver: Callable[..., object]) -> Iterator[Argument]:
    """Yield the arguments of a function or class, with their types resolved."""
    if isinstance(receiver, type) and issubclass(receiver, BaseModel):
        for name, field in receiver.model_fields.items():
            default = EMPTY if field.is_required() else field.get_default(call_default_factory=True)
            yield Argument(name, field.rebuild_annotation(), default)
        return
    fields = getattr(receiver, "__dataclass_fields__", {})
    for name, argument in inspect.signature(receiver).parameters.items():
        if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
            raise InputError(
                f"its argument {name} cannot be passed by keyword; "
                "make it an ordinary named argument"
            )
        annotation, default = argument.annotation, argument.default
        if name in fields:
            annotation, factory = fields[name].type, fields[name].default_factory
            default = default if factory is dataclasses.MISSING else factory()
        if annotation is not EMPTY:
            try:
                annotation = resolve(annotation, _module_of(receiver, name))
            except Exception as error:  # Only an error if the argument must be a parameter.
                annotation = error
        yield Argument(name, annotation, default)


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
        elif field := _field(name, argument.annotation, argument.default):
            yield name, field


def _field(name: str, annotation: Any, default: Any) -> tuple[Any, Any] | None:
    """Return the type and default of the pydantic field for an argument.

    Returns None for an argument that a YAML spec cannot set, such as a callable.
    """
    if annotation is EMPTY:
        likely_type = type(default) if isinstance(default, int | float | str) else int
        example = f"{name.rpartition('.')[2]}: {likely_type.__name__}"
        raise InputError(f"its argument {name} needs a type, as in `{example}`")
    if isinstance(annotation, Exception):
        if default is EMPTY:
            raise InputError(
                f"the type annotation of its argument {name} cannot be resolved: {annotation}"
            )
        if not isinstance(default, int | float | str):
            return None
        annotation = type(default)
    if isinstance(default, FieldInfo):
        return annotation, default
    if _is_infinite(default):
        annotation = Annotated[annotation, *MAY_BE_INFINITE]
    if default is None:
        annotation = _or_none(annotation)
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        adapter.json_schema()
    except Exception:
        if default is EMPTY:
            raise InputError(
                f"its argument {name} needs a default, since a spec cannot give a value of the "
                f"type {annotation}"
            ) from None
        return None
    if default is EMPTY:
        return annotation, ...
    try:
        value = adapter.validate_python(default)
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
        raise InputError(
            f"the default of {name}, {default!r}, does not fit the argument's type: {reason}"
        ) from None
    with suppress(ValueError):
        as_stored = adapter.validate_python(adapter.dump_python(value, mode="json"))
        if hashable(as_stored) == hashable(value):
            return annotation, as_stored
    return None


def _or_none(annotation: Any) -> Any:
    """Make a type optional, keeping `Annotated` on the outside, where pydantic looks for it."""
    metadata = getattr(annotation, "__metadata__", ())
    return Annotated[annotation.__origin__ | None, *metadata] if metadata else annotation | None


def _is_infinite(value: object) -> bool:
    return isinstance(value, float) and math.isinf(value)


def keywords(arguments: list[Argument], values: Mapping[str, Any], prefix: str = "") -> Any:
    """Build the keyword arguments of a call from parameter values keyed by dotted name."""
    passed = {}
    for argument in arguments:
        name = prefix + argument.name
        if argument.is_group:
            group_keywords = keywords(argument.parts(), values, f"{name}.")
            passed[argument.name] = argument.constructor(**group_keywords)
        elif name in values:
            # Copy the value, so that the function cannot change the task's stored parameters.
            passed[argument.name] = copy.deepcopy(values[name])
        else:
            passed[argument.name] = argument.default
    return passed
