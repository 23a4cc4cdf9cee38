"""`data`, `shared` and `omit`: what the paths of a project are to its tasks."""

import os
import re
from pathlib import Path

from lengen_hpc.spec.document import ErrorList, Scalar, Section, is_blank, items_of

PATH_KEYS = ("data", "shared", "omit")


def read_paths(document: Section, errors: ErrorList) -> dict[str, list[str]]:
    """Return the paths under each of the three keys."""
    paths: dict[str, list[str]] = {key: [] for key in PATH_KEYS}
    key_of: dict[str, str] = {}
    for key in PATH_KEYS:
        node = document.entries.get(key)
        for item in [] if node is None or is_blank(node) else items_of(node):
            if not isinstance(item, Scalar) or is_blank(item) or re.search(r"[*?{,\0]", item.text):
                message = f"{key} takes a list of plain paths, with no pattern or placeholder"
                errors.add(item.origin, f"{message}, as in [datasets, out/best.pt]")
                continue
            path = os.path.normpath(Path(item.text).expanduser())
            absolute = os.path.normpath(Path.cwd() / path)
            if Path.cwd().is_relative_to(absolute):
                errors.add(item.origin, f"{key} has {item.text}, which holds the whole project")
            elif (other := key_of.setdefault(absolute, key)) != key:
                errors.add(item.origin, f"{item.text} is under both {other} and {key}; keep one")
            paths[key].append(path)
    return paths
