"""What happens when a user's parameter class has a field named like a built-in parameter.

The user's field overrides the built-in one, as in any Python subclass. For the names in
`GIVING_WAY`, both fields are kept, and the built-in one is renamed to `run_NAME`.
"""

import inspect
from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from lengen_hpc.formatting import format_value
from lengen_hpc.sweep.components import component_fields
from lengen_hpc.sweep.params import Conflict, Params
from lengen_hpc.sweep.reserved_names import our_name

GIVING_WAY = ("init_from", "self_train")
"""A user's field with one of these names keeps its own meaning, and ours becomes `run_NAME`."""


@cache
def shipped_class(params_class: type[Params]) -> type[Params]:
    """Return `params_class` if it is built in, or else its nearest built-in base class."""
    return next(base for base in params_class.__mro__ if "__added__" in vars(base))


@cache
def overridden(params_class: type[Params]) -> tuple[str, ...]:
    """Return the names of the built-in parameters that a user's subclass overrides."""
    return tuple(name for name in _declared_again(params_class) if name not in GIVING_WAY)


@cache
def overridden_additions(params_class: type[Params]) -> tuple[str, ...]:
    """Return the names in `__added__` that a user's subclass overrides.

    `__added__` lists built-in parameters that identify a task only when they differ from their
    defaults.
    """
    return tuple(name for name in overridden(params_class) if name in params_class.__added__)


def our_field_name(params_class: type[Params], name: str) -> str:
    """Return the name of the field that holds the built-in parameter `name`.

    The field is `run_NAME` if a user's subclass uses `name` for a different parameter. Otherwise
    the field is `name`.
    """
    return our_name(name, _declared_again(params_class)) if name in GIVING_WAY else name


@cache
def neutral_values(params_class: type[Params]) -> dict[str, Any]:
    """Return the defaults of the fields in `__added__`, except fields that the user overrides.

    Such a field is part of a task's identity only when its value differs from the default.
    """
    added = set(params_class.__added__).difference(overridden(params_class))
    names = (our_field_name(params_class, name) for name in added)
    return {name: params_class.model_fields[name].default for name in names}


def clashes(params: Params) -> Iterator[Conflict]:
    """Yield a conflict if a user's field overrides a built-in field that cannot take its value."""
    params_class = type(params)
    for name in overridden(params_class):
        value, component = getattr(params, name), component_fields(params_class).get(name)
        if component and component.names(value):
            continue
        try:
            _our_type(params_class, name).validate_json(to_json(value, fallback=repr), strict=True)
        except ValidationError as error:
            yield Conflict(
                (name,),
                f"{params_class.__name__}.{name} overrides the study's own {name}, which cannot be "
                f"{format_value(value)} ({error.errors()[0]['msg']}); give your field another name",
            )


@cache
def _declared_again(params_class: type[Params]) -> tuple[str, ...]:
    """Return the names of the built-in study's parameters that a user's subclass redeclares."""
    ours = shipped_class(params_class)
    users_classes = (
        base
        for base in params_class.__mro__
        if base not in ours.__mro__ and "__components__" not in vars(base)
    )
    declared = {name for base in users_classes for name in inspect.get_annotations(base)}
    return tuple(
        name for name in ours.model_fields if name in declared and name not in Params.model_fields
    )


@cache
def _our_type(params_class: type[Params], name: str) -> TypeAdapter[Any]:
    return TypeAdapter(shipped_class(params_class).model_fields[name].rebuild_annotation())
