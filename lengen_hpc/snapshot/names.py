"""The names of dependencies. That of a file is its path from the working directory, or absolute."""

import os
from collections.abc import Iterable
from pathlib import Path

# The fingerprints of these six are names, with NUL between them.
EVERYTHING = "**/*"
"""All the files of the copy that a program may have read unseen."""
WHOLE = "**/"
"""The same in release 0.2.0, where a new file counted only beside an old one of its kind."""
LISTING = "/"
"""Ends the path of a folder that was listed."""
INPUTS_IN = "//inputs/"
"""Starts the path of an outside folder where tasks also write. It makes only versions."""
MODULE = "import "
"""Starts the name of a module of the spec, whose fingerprint is where it was found."""
COMPONENTS = "//components"
"""The modules that only give components to a trained study. Without this entry, all may."""

OWN_SOURCE = "//lengen_hpc/"
"""Starts the name of a file of this package, whose version and path follow."""
LIBRARY, VARIABLE = "//library/", "//variable/"
ENVIRONMENT = (LIBRARY, VARIABLE)
"""A change of these makes nothing stale, since the finished runs are still true."""


def is_path(name: str) -> bool:
    return not name.startswith(("//", "**/", MODULE))


def relative(path: Path, workdir: Path) -> str:
    if str(path).startswith(inside := f"{workdir}/"):
        return str(path).removeprefix(inside)
    return os.path.relpath(path, workdir).replace(os.sep, "/")


def absolute(name: str, workdir: Path) -> Path:
    return Path(os.path.normpath(os.path.join(workdir, name)))


def joined_names(names: Iterable[str]) -> str:
    return "\0" + "\0".join(sorted(names))


def names_in(fingerprint: str) -> set[str]:
    return set(fingerprint.split("\0")) - {""}
