"""Telling whether an edit of a Python file can change what a program does."""

import ast
import copy
import warnings
from collections.abc import Iterable, Iterator
from functools import cache

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
DOCSTRING_READERS = {"__doc__", "getdoc"}


@cache
def has_same_syntax(old: bytes, new: bytes) -> bool:
    """Return whether an edit has changed only comments and layout."""
    before, after = parse(old), parse(new)
    return before is not None and after is not None and ast.dump(before) == ast.dump(after)


def is_same_program(old: bytes, new: bytes, others: Iterable[bytes], *, either_way: bool) -> bool:
    """Return whether an edit has changed only comments, layout, docstrings and unused definitions.

    `others` are the program's other Python files, and are read only if needed. Without
    `either_way`, a definition may have been added, but none removed.
    """
    names = _names_to_be_unused(old, new, either_way)
    if not names:
        return names is not None
    mentioning = (it for it in others if any(name.encode() in it for name in names))
    modules = filter(None, map(parse, mentioning))
    return all(names.isdisjoint(_names_used(module)) for module in modules)


@cache
def _names_to_be_unused(old: bytes, new: bytes, either_way: bool) -> set[str] | None:
    """Return the names by which other files could notice the edit, or None if it matters anyway."""
    before, after = parse(old), parse(new)
    if before is None or after is None:
        return None
    names = _defined(after) - _defined(before)
    names |= _defined(before) - _defined(after) if either_way else set()
    before, after = _without(before, names), _without(after, names)
    if _without_docstrings(before) != _without_docstrings(after):
        return None
    # A new function `plot` does not affect `plt.plot`, so attributes count only in other files.
    used = set(_names_used(after, is_own=True))
    if ast.dump(before) == ast.dump(after):
        return names if names.isdisjoint(used) else None
    used.update(DOCSTRING_READERS.intersection(_names_used(after)))
    return None if used & (names | DOCSTRING_READERS) else names | DOCSTRING_READERS


@cache
def parse(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _defined(module: ast.Module) -> set[str]:
    return {node.name for node in module.body if isinstance(node, Definition)}


def _without(module: ast.Module, names: set[str]) -> ast.Module:
    """Remove these top-level definitions, but for any that Python or a decorator may use."""
    ours = set(_imported_from_us(module))

    def is_inert(node: ast.stmt) -> bool:
        if not isinstance(node, Definition) or node.name not in names or node.name[:2] == "__":
            return False
        decorators = (ast.unparse(each).partition("(")[0] for each in node.decorator_list)
        return all(each.partition(".")[0] in ours for each in decorators)

    return ast.Module([node for node in module.body if not is_inert(node)], [])


def _imported_from_us(module: ast.Module) -> Iterator[str]:
    for node in module.body:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            origin = getattr(node, "module", None) or alias.name
            if origin.partition(".")[0] == "lengen_hpc":
                yield alias.asname or alias.name.partition(".")[0]


def _without_docstrings(module: ast.Module) -> str:
    module = copy.deepcopy(module)
    for node in ast.walk(module):
        if isinstance(node, ast.Module | Definition) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.dump(module)


def _names_used(module: ast.Module, *, is_own: bool = False) -> Iterator[str]:
    """Yield the names by which a module may reach its own globals, or else another module's."""
    nodes = list(ast.walk(module))
    imports_all = any(isinstance(node, ast.alias) and node.name == "*" for node in nodes)
    for node in nodes:
        if isinstance(node, ast.Name) and (is_own or imports_all):
            yield node.id
        elif isinstance(node, ast.Attribute) and not is_own:
            yield node.attr
        elif isinstance(node, ast.alias):
            yield (is_own and node.asname) or node.name.partition(".")[0]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value  # As in getattr(module, "name").
