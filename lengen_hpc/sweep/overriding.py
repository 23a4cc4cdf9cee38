"""The fields of a user's subclass that have the name of one of our parameters, and override it.

Version 0.1.0 ignored those in `Params.__added__`, so its stored tasks are read as they ran.
"""

import inspect
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError, create_model
from pydantic_core import to_json

from lengen_hpc.formatting import format_value
from lengen_hpc.sweep.components import component_fields
from lengen_hpc.sweep.params import Conflict, Params

IGNORING_VERSION = "0.1.0"
GIVING_WAY = ("init_from", "self_train")
"""A subclass's field with one of these names keeps its own meaning, and ours becomes `run_NAME`."""

P = TypeVar("P", bound=Params)


@cache
def shipped_class(kind: type[Params]) -> type[Params]:
    """Return the class of ours that this one is, or extends."""
    return next(base for base in kind.__mro__ if "__added__" in vars(base))


@cache
def overridden(kind: type[Params]) -> tuple[str, ...]:
    """Return the parameters of our study whose values a subclass's own fields give."""
    return tuple(name for name in _declared_again(kind) if name not in GIVING_WAY)


def our_name(kind: type[Params], name: str) -> str:
    """Return what one of our parameters is called in this class."""
    return f"run_{name}" if name in GIVING_WAY and name in _declared_again(kind) else name


@cache
def _declared_again(kind: type[Params]) -> tuple[str, ...]:
    ours = shipped_class(kind)
    bases = (
        it for it in kind.__mro__ if it not in ours.__mro__ and "__components__" not in vars(it)
    )
    declared = {name for base in bases for name in inspect.get_annotations(base)}
    return tuple(n for n in ours.model_fields if n in declared and n not in Params.model_fields)


@cache
def overridden_additions(kind: type[Params]) -> tuple[str, ...]:
    return tuple(name for name in overridden(kind) if name in kind.__added__)


@cache
def neutral_values(kind: type[Params]) -> dict[str, Any]:
    """Return the value of each added field at which a task is what it was without that field."""
    names = (our_name(kind, it) for it in set(kind.__added__).difference(overridden(kind)))
    return {name: kind.model_fields[name].default for name in names}


def clashes(params: Params) -> Iterator[Conflict]:
    """Yield each overriding field with a value that our parameter of its name cannot have."""
    for name in overridden(kind := type(params)):
        value, mark = getattr(params, name), component_fields(kind).get(name)
        try:
            if not (mark and mark.names(value)):
                _adapter(kind, name).validate_json(to_json(value, fallback=repr), strict=True)
        except ValidationError as error:
            yield Conflict(
                (name,),
                f"{kind.__name__}.{name} overrides the study's own {name}, which cannot be "
                f"{format_value(value)} ({error.errors()[0]['msg']}); give yours another name",
            )


def without_clashes(params: P) -> P:
    """Return a stored task's parameters as our code reads them: with our default for any clash."""
    if not (added := overridden_additions(type(params))):
        return params
    return _ignoring(params, tuple(it.fields[0] for it in clashes(params) if it.fields[0] in added))


def as_ignored(params: P) -> P:
    """Return the parameters as `IGNORING_VERSION` read them. They match a spec's task as ever."""
    return _ignoring(params, overridden_additions(type(params)), keeps_key=True)


def once_ignored(params: Params) -> dict[str, Any]:
    """Return the values that have an effect now, and had none in `IGNORING_VERSION`."""
    if not (names := overridden_additions(type(params))):
        return {}
    params = without_clashes(as_declared(params))
    values = {name: getattr(params, name) for name in names}
    ours = shipped_class(type(params)).model_construct(**vars(params) | values)
    changed = (name for name in names if values[name] != _our_default(params, name))
    return {name: values[name] for name in changed if name not in ours.unused()}


def _our_default(params: Params, name: str) -> Any:
    field = shipped_class(type(params)).model_fields[name]
    return field.get_default(call_default_factory=True, validated_data=vars(params))


@cache
def _adapter(kind: type[Params], name: str) -> TypeAdapter[Any]:
    return TypeAdapter(shipped_class(kind).model_fields[name].rebuild_annotation())


def _ignoring(params: P, names: tuple[str, ...], *, keeps_key: bool = False) -> P:
    """Return a copy whose attributes of these names are our defaults. `vars` keeps the user's."""
    if not names:
        return params
    return cast(P, _class_ignoring(type(params), names, keeps_key).model_construct(**vars(params)))


def as_declared(params: Params) -> Params:
    """Return the parameters as the user's code reads them, with each of its own values."""
    kind: type[Params] = vars(type(params)).get("__declared__", type(params))
    return kind.model_construct(**vars(params))


@cache
def _class_ignoring(kind: type[Params], names: tuple[str, ...], keeps_key: bool) -> type[Params]:
    view: Any = create_model(kind.__name__, __base__=kind)
    view.__declared__ = kind
    for name in names:
        setattr(view, name, property(partial(_our_default, name=name)))
    if keeps_key:
        view.key = lambda params: without_clashes(as_declared(params)).key()
    return cast(type[Params], view)
