"""Inspecting type annotations, and resolving those that are written as strings."""

import ast
import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import InitVar
from enum import Enum
from types import ModuleType, NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints


def members(kind: Any) -> list[Any]:
    """Return the members of a union, or the type itself, without None and `Annotated`."""
    if get_origin(kind) is Annotated:
        return members(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [member for each in get_args(kind) for member in members(each)]
    return [] if kind is NoneType else [kind]


def is_sequence(kind: Any) -> bool:
    return (get_origin(kind) or kind) in (list, tuple, Sequence)


def is_mapping(kind: Any) -> bool:
    return (get_origin(kind) or kind) in (dict, Mapping)


def item_types(sequence: Any) -> list[Any]:
    """Return a list's item type, or the type of each position of a fixed-length tuple."""
    return [each for each in get_args(sequence) if each is not ...] or [Any]


def list_depth(kind: Any) -> int:
    """Return how many levels of lists every value of this type has."""
    depths = (
        1 + min(map(list_depth, item_types(each))) if is_sequence(each) else 0
        for each in members(kind)
    )
    return min(depths, default=0)


def choices(kind: Any) -> list[Any]:
    """Return the values of the type's Literals and Enums."""
    found: list[Any] = []
    for each in members(kind):
        if get_origin(each) is Literal:
            found += get_args(each)
        elif isinstance(each, type) and issubclass(each, Enum):
            found += each
    return found


def resolve(annotation: Any, module_name: str) -> Any:
    """Evaluate an annotation in its module, including names imported under `TYPE_CHECKING`."""
    module = sys.modules[module_name]
    holder, names = SimpleNamespace(__annotations__={"it": annotation}), dict(vars(module))
    while True:
        try:
            kind = get_type_hints(holder, names, {}, include_extras=True)["it"]
        except NameError as error:
            if not error.name or error.name in names:
                raise
            _run_type_checking_statements(module, error.name, names)
            if error.name not in names:
                raise
        else:
            return kind.type if isinstance(kind, InitVar) else kind


def _run_type_checking_statements(module: ModuleType, name: str, names: dict[str, Any]) -> None:
    """Run only the `TYPE_CHECKING` statements that mention `name`, since others may be slow."""
    for block in ast.parse(inspect.getsource(module)).body:
        if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
            for statement in block.body:
                if name in ast.unparse(statement).replace(",", " ").replace(".", " ").split():
                    exec(ast.unparse(statement), names)
