"""Finding the user's code among a command's arguments."""

import json
import re
from collections.abc import Iterator, Sequence
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlparse

from lengen_hpc.store.project_files import ENVIRONMENT_MARKERS
from lengen_hpc.sweep.command_spec import SCRIPT_SUFFIXES


def code_arguments(arguments: Sequence[str]) -> Iterator[int]:
    """Yield the index of each argument that may be a script, or a program given by its path."""
    for index, argument in enumerate(arguments):
        if argument.endswith(SCRIPT_SUFFIXES) or (index == 0 and "/" in argument):
            yield index


def scripts_of(arguments: Sequence[str]) -> Iterator[Path]:
    """Yield the scripts that exist here, but for those of an environment or of the system."""
    for index in code_arguments(arguments):
        path = Path(arguments[index]).absolute()
        is_own = path.suffix in SCRIPT_SUFFIXES or not Path(arguments[index]).is_absolute()
        is_installed = any(
            (it / name).exists() for it in path.parents for name in ENVIRONMENT_MARKERS
        )
        if is_own and not is_installed and path.is_file():
            yield path.parent.resolve() / path.name


def originals_run_by(script: Path) -> list[str]:
    """Return the Python files that a shell script names by a path from the current folder."""
    text = script.read_text(errors="replace") if script.suffix in (".sh", ".bash") else ""
    names = re.findall(r"^[^#\n]*?(?<!\S)([\w.][\w./-]*\.py)\b", text, re.MULTILINE)
    return [name for name in dict.fromkeys(names) if Path(name).is_file()]


def module_of(arguments: Sequence[str]) -> str | None:
    """Return the top-level package of what `-m` runs."""
    names = (after.partition(".")[0] for before, after in pairwise(arguments) if before == "-m")
    return next(filter(str.isidentifier, names), None)


def editable_folders() -> Iterator[Path]:
    """Yield the folders from which `pip install --editable` has made packages importable."""
    for distribution in metadata.distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            top = Path(unquote(urlparse(origin["url"]).path)).resolve()
            yield top / "src" if (top / "src").is_dir() else top
