"""Parameters that a study gained after its first release.

A user's subclass may already have a field of such a name, with a meaning of its own. So ours carry
a mark, and shared code reads them with `built_in_value`, which ignores any field that lacks it.
"""

from functools import cache
from typing import Any

from lengen_hpc.sweep.params import Params

OUR_MODULES = ("lengen_hpc.studies.", "lengen_hpc.training.")
BUILT_IN = object()
"""The mark, as in `Annotated[int, BUILT_IN]`."""


def built_in_value(params: Params, name: str) -> Any:
    """Return a field's value, or our default if a subclass has given it another meaning."""
    redefined = redefined_fields(type(params))
    return redefined[name] if name in redefined else getattr(params, name)


@cache
def redefined_fields(kind: type[Params]) -> dict[str, Any]:
    """Return our default of each marked field that a subclass declares again without the mark."""
    return {name: default for name, default in _added(kind).items() if not _is_marked(kind, name)}


@cache
def neutral_values(kind: type[Params]) -> dict[str, Any]:
    """Return the value of each marked field at which a task is what it was without that field."""
    return {
        name: default
        for name, default in _added(kind).items()
        if _is_marked(kind, name) and kind.model_fields[name].default == default
    }


def _added(kind: type[Params]) -> dict[str, Any]:
    """Return the default that our own classes give to each marked field."""
    bases = (base for base in kind.__mro__ if base.__module__.startswith(OUR_MODULES))
    ours: Any = next(bases, Params)
    return {name: it.default for name, it in ours.model_fields.items() if _is_marked(ours, name)}


def _is_marked(kind: type[Params], name: str) -> bool:
    return name in kind.model_fields and BUILT_IN in kind.model_fields[name].metadata
