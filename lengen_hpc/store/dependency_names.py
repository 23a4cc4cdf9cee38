"""The stored form of a dependency's name. No other module builds or parses that form.

A dependency is something that a task has used, such as a file or a library. Its name encodes a kind
and a subject: the library `numpy` is stored as `//library/numpy`. The name of a file is just its
path, which is either relative to the sweep's working directory or absolute.
"""

import os
from functools import cache
from pathlib import Path
from typing import Literal

DependencyKind = Literal[
    "path",  # A file or a folder.
    "listing",  # The names in a folder that the task has listed.
    "all files",  # The names of all the project's files that a program may have read unrecorded.
    "input names",  # The names of the inputs in an outside folder where tasks also write.
    "module",  # Where a module that the spec names was found.
    "components",  # The paths of the modules that only give components to a trained study.
    "package file",  # A source file of lengen_hpc. The subject is `VERSION/PATH`.
    "library",  # The version of an installed library.
    "variable",  # The value of an environment variable.
]
ENVIRONMENT_KINDS: tuple[DependencyKind, ...] = ("library", "variable")
"""Changing a library or variable makes no task stale: the result holds for the old setup."""

_PREFIXES: dict[DependencyKind, str] = {
    "all files": "**/",
    "input names": "//inputs/",
    "module": "import ",
    "components": "//components",
    "package file": "//lengen_hpc/",
    "library": "//library/",
    "variable": "//variable/",
}
_LISTING_SUFFIX = "/"


def encode_name(kind: DependencyKind, subject: str = "") -> str:
    """Return the name under which a dependency is stored, such as `//library/numpy`."""
    if kind == "path":
        return subject
    if kind == "listing":
        return subject + _LISTING_SUFFIX
    return _PREFIXES[kind] + subject


@cache
def decode_name(name: str) -> tuple[DependencyKind, str]:
    """Return the kind and the subject of a stored name, such as `("library", "numpy")`."""
    for kind, prefix in _PREFIXES.items():
        if name.startswith(prefix):
            return kind, name.removeprefix(prefix)
    if name.endswith(_LISTING_SUFFIX):
        return "listing", name.removesuffix(_LISTING_SUFFIX)
    return "path", name


def kind_of_name(name: str) -> DependencyKind:
    return decode_name(name)[0]


ALL_FILES = encode_name("all files", "*")
COMPONENTS = encode_name("components")


def relative(path: Path, workdir: Path) -> str:
    """Return `path` relative to `workdir`, with forward slashes. The result may start with `..`."""
    text, prefix = str(path), f"{workdir}/"
    if text.startswith(prefix):
        return text.removeprefix(prefix)
    return os.path.relpath(path, workdir).replace(os.sep, "/")


def absolute(name: str, workdir: Path) -> Path:
    """Return the absolute path of `name` relative to `workdir`, without resolving symlinks."""
    return Path(os.path.normpath(os.path.join(workdir, name)))  # noqa: PTH118  (for speed)
