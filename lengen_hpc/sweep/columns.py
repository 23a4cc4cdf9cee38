"""Parameters that a sweep gives its tasks, such as their stage, and that their study never sees."""

import warnings
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, ClassVar

from pydantic import create_model

from lengen_hpc.sweep.params import Params, Role

Columns = tuple[tuple[str, Any], ...]
"""Each one's name and type."""


class _WithColumns(Params):
    """A column is shown and can be selected by, but is no part of a task's identity."""

    __columns__: ClassVar[tuple[str, ...]]
    __without_columns__: ClassVar[type[Params]]

    def unused(self) -> set[str]:
        return super().unused().union(it for it in self.__columns__ if vars(self)[it] is None)


def column_names(kind: type[Params]) -> tuple[str, ...]:
    return kind.__columns__ if issubclass(kind, _WithColumns) else ()


def class_with_columns(kind: type[Params], columns: Columns) -> type[Params]:
    """Return the class with these columns, beside any that it has."""
    known = ((name, kind.model_fields[name].rebuild_annotation()) for name in column_names(kind))
    base = getattr(kind, "__without_columns__", kind)
    return _class_with(base, tuple((dict(known) | dict(columns)).items()))


def with_columns(params: Params, columns: Columns, values: Mapping[str, Any]) -> Params:
    """Return the parameters with these columns. One that has no value is unused."""
    kind = _extended(type(params), columns)
    given = vars(params) | dict.fromkeys(name for name, _ in columns) | dict(values)
    return kind.model_construct(params.model_fields_set, **given)


_extended = cache(class_with_columns)


@cache
def _class_with(base: type[Params], columns: Columns) -> type[Params]:
    fields: dict[str, Any] = {name: (Annotated[it, Role.SOURCE], None) for name, it in columns}
    bases = (_WithColumns, base) if base is not Params else _WithColumns
    with warnings.catch_warnings(action="ignore"):  # A parameter may shadow a method.
        kind: Any = create_model(base.__name__, __base__=bases, **fields)
    kind.__columns__, kind.__without_columns__ = tuple(fields), base
    result: type[Params] = kind
    return result
