"""Deciding whether an edit of a Python file can change what a program does."""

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

    `others` yields the program's other Python files, and is consumed only if needed. An added
    definition is harmless if no file uses it. With `either_way`, so is a removed definition.
    """
    names = _names_that_reveal_edit(old, new, either_way)
    if names is None:
        return False
    if not names:
        return True
    mentioning = (source for source in others if any(name.encode() in source for name in names))
    modules = filter(None, map(parse, mentioning))
    return all(names.isdisjoint(_names_used(module)) for module in modules)


@cache
def _names_that_reveal_edit(old: bytes, new: bytes, either_way: bool) -> set[str] | None:
    """Return the names through which an edit of a module could affect other files.

    An example is the name of an added function. Return None if the edit can change the behaviour of
    the module itself.
    """
    before, after = parse(old), parse(new)
    if before is None or after is None:
        return None
    names = _defined(after) - _defined(before)
    if either_way:
        names |= _defined(before) - _defined(after)
    before, after = _without_definitions(before, names), _without_definitions(after, names)
    if _dump_without_docstrings(before) != _dump_without_docstrings(after):
        return None
    # A new function `plot` does not affect `plt.plot`, so attributes count only in other files.
    used = set(_names_used(after, own_globals=True))
    if ast.dump(before) != ast.dump(after):  # Docstrings have changed.
        names |= DOCSTRING_READERS
        used.update(DOCSTRING_READERS.intersection(_names_used(after)))
    return names if names.isdisjoint(used) else None


@cache
def parse(source: bytes) -> ast.Module | None:
    """Return the syntax tree of Python source code, or None if the code is invalid."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _defined(module: ast.Module) -> set[str]:
    return {node.name for node in module.body if isinstance(node, Definition)}


def _without_definitions(module: ast.Module, names: set[str]) -> ast.Module:
    """Return a module without the top-level functions and classes in `names`.

    A definition is kept if it may take effect without being named: a special function such as
    `__getattr__`, or a definition with a decorator that is not from lengen_hpc.
    """
    ours = set(_imported_from_us(module))

    def is_inert(node: ast.stmt) -> bool:
        if not isinstance(node, Definition) or node.name not in names or node.name.startswith("__"):
            return False
        decorators = (ast.unparse(decorator).partition("(")[0] for decorator in node.decorator_list)
        return all(decorator.partition(".")[0] in ours for decorator in decorators)

    return ast.Module([node for node in module.body if not is_inert(node)], [])


def _imported_from_us(module: ast.Module) -> Iterator[str]:
    for node in module.body:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        for alias in node.names:
            origin = getattr(node, "module", None) or alias.name
            if origin.partition(".")[0] == "lengen_hpc":
                yield alias.asname or alias.name.partition(".")[0]


def _dump_without_docstrings(module: ast.Module) -> str:
    module = copy.deepcopy(module)
    for node in ast.walk(module):
        if isinstance(node, ast.Module | Definition) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.dump(module)


def _names_used(module: ast.Module, *, own_globals: bool = False) -> Iterator[str]:
    """Yield the names that a module may look up in other modules.

    With `own_globals`, yield the names that the module may look up in its own globals instead.
    """
    nodes = list(ast.walk(module))
    imports_all = any(isinstance(node, ast.alias) and node.name == "*" for node in nodes)
    for node in nodes:
        if isinstance(node, ast.Name) and (own_globals or imports_all):
            yield node.id
        elif isinstance(node, ast.Attribute) and not own_globals:
            yield node.attr
        elif isinstance(node, ast.alias):
            yield node.asname if own_globals and node.asname else node.name.partition(".")[0]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value  # As in getattr(module, "name").
