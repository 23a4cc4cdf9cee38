"""Reading a spec's `data`, `shared` and `omit`, which list paths in the user's project.

Each task runs in its own copy of the project. `data` lists inputs, `shared` lists paths that all
tasks may write to, and `omit` lists paths that are left out of the copy.
"""

import os
import re
from pathlib import Path

from lengen_hpc.spec.document import ErrorList, Scalar, Section, is_blank, items_of

PATH_KEYS = ("data", "shared", "omit")


def read_paths(document: Section, errors: ErrorList) -> dict[str, list[str]]:
    """Return the normalized paths that a spec lists under `data`, `shared` and `omit`, by key."""
    paths: dict[str, list[str]] = {key: [] for key in PATH_KEYS}
    key_of: dict[str, str] = {}
    for key in PATH_KEYS:
        for item in items_of(document.get(key)):
            if not isinstance(item, Scalar) or is_blank(item) or re.search(r"[*?{,\0]", item.text):
                message = f"{key} takes a list of plain paths, with no pattern or placeholder"
                errors.add(item.origin, f"{message}, as in [datasets, out/best.pt]")
                continue
            path = os.path.normpath(Path(item.text).expanduser())
            absolute = os.path.normpath(Path.cwd() / path)
            if Path.cwd().is_relative_to(absolute):
                message = f"{key} lists {item.text}, which holds the whole project"
                errors.add(item.origin, f"{message}; list single files or subfolders")
            elif (other := key_of.setdefault(absolute, key)) != key:
                errors.add(
                    item.origin, f"{item.text} is listed under both {other} and {key}; keep one"
                )
            paths[key].append(path)
    return paths
