"""Inspecting type annotations, and resolving those that are written as strings."""

import ast
import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import InitVar
from enum import Enum
from types import ModuleType, NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints


def members(annotation: Any) -> list[Any]:
    """Return a union's member types, leaving out None and unwrapping `Annotated`.

    A type that is not a union gives a list of one.
    """
    if get_origin(annotation) is Annotated:
        return members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for option in get_args(annotation) for member in members(option)]
    return [] if annotation is NoneType else [annotation]


def is_sequence(annotation: Any) -> bool:
    return (get_origin(annotation) or annotation) in (list, tuple, Sequence)


def is_mapping(annotation: Any) -> bool:
    return (get_origin(annotation) or annotation) in (dict, Mapping)


def item_types(sequence: Any) -> list[Any]:
    """Return a list's item type, or the type of each position of a fixed-length tuple."""
    return [item for item in get_args(sequence) if item is not ...] or [Any]


def list_depth(annotation: Any) -> int:
    """Return how deeply a type nests lists: 0 for `int`, and 2 for `list[list[int]]`.

    For a union, return the smallest depth among its members.
    """
    depths = (
        1 + min(map(list_depth, item_types(member))) if is_sequence(member) else 0
        for member in members(annotation)
    )
    return min(depths, default=0)


def choices(annotation: Any) -> list[Any]:
    """Return the values that the Literals and Enums in a type annotation allow."""
    values: list[Any] = []
    for member in members(annotation):
        if get_origin(member) is Literal:
            values += get_args(member)
        elif isinstance(member, type) and issubclass(member, Enum):
            values += member
    return values


def resolve(annotation: Any, module_name: str) -> Any:
    """Evaluate an annotation in its module, including names imported under `TYPE_CHECKING`."""
    module = sys.modules[module_name]
    holder = SimpleNamespace(__annotations__={"value": annotation})
    names = dict(vars(module))
    while True:
        try:
            resolved = get_type_hints(holder, names, {}, include_extras=True)["value"]
        except NameError as error:
            if not error.name or error.name in names:
                raise
            _run_type_checking_statements(module, error.name, names)
            if error.name not in names:
                raise
        else:
            return resolved.type if isinstance(resolved, InitVar) else resolved


def _run_type_checking_statements(module: ModuleType, name: str, names: dict[str, Any]) -> None:
    """Define `name` by running the statements under `if TYPE_CHECKING:` that mention it.

    The module's other such statements are skipped, since they may be slow imports.
    """
    for block in ast.parse(inspect.getsource(module)).body:
        if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
            for statement in block.body:
                if name in ast.unparse(statement).replace(",", " ").replace(".", " ").split():
                    exec(ast.unparse(statement), names)
