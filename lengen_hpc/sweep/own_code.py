"""Importing the user's code, which a spec names as `module:name`."""

import importlib
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from lengen_hpc.errors import InputError, warn

IMPORT_PATH = re.compile(r"\w+(?:\.\w+)*:[\w.]+")
"""How a spec names the user's code, as in `my_module:build`."""

T = TypeVar("T")


def is_import_path(value: object) -> bool:
    return isinstance(value, str) and ":" in value and IMPORT_PATH.fullmatch(value) is not None


def top_module(name: str) -> str:
    """Return the top-level module of `package.module` or `package.module:name`."""
    return re.split("[.:]", name)[0]


def locations_of(spec: ModuleSpec | None) -> list[str]:
    """Return the folders of a package, or the file of a module, given its `ModuleSpec`."""
    if spec is None:
        return []
    locations = spec.submodule_search_locations or [spec.origin or ""]
    return [location for location in locations if location]


def load_own(kind: str, name: str, convert: Callable[[Any], T]) -> T:
    """Import the object that `name` refers to, as `module:attribute`. Return `convert(object)`.

    Any failure is raised as an InputError. `kind` is the word for the object in the error's
    message, such as "model".
    """
    module, _, attribute = name.partition(":")
    try:
        return convert(getattr(_import_as_script(module), attribute))
    except (Exception, SystemExit) as error:
        raise InputError(f'cannot load the {kind} "{name}": {_cause(error)}') from error


class _WatchedArguments(list[str]):
    """A stand-in for `sys.argv` that has no arguments, and records any attempt to read one."""

    was_read = False

    def __getitem__(self, index: Any) -> Any:
        self.was_read |= index != 0
        return super().__getitem__(index)


def _import_as_script(name: str) -> ModuleType:
    """Import a module as if it were run from the current folder, with no arguments."""
    folder, original_argv = str(Path.cwd()), sys.argv
    sys.path.insert(0, folder)
    sys.argv = arguments = _WatchedArguments([name])
    problem = f"{name} parses the command line (sys.argv) when it is imported"
    advice = 'Move the parsing under `if __name__ == "__main__":`.'
    try:
        with redirect_stdout(sys.stderr):  # A command's stdout holds only data.
            module = importlib.import_module(name)
    except (SystemExit, IndexError) as error:
        if arguments.was_read:
            raise InputError(f"{problem}, and fails with no arguments. {advice}") from error
        raise
    finally:
        sys.argv = original_argv
        # Move the folder last, so that the user's files cannot shadow libraries that we import.
        if folder in sys.path:
            sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)
    if arguments.was_read:
        warn(
            f"{problem}. The module gets no arguments, so its options keep their defaults. {advice}"
        )
    return module


def _cause(error: BaseException) -> str:
    """Describe an import error, with the file and line at which it happened."""
    if isinstance(error, InputError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in reversed(frames) if frame.name == "<module>"), None)
    place = f" ({Path(frame.filename).name}, line {frame.lineno})" if frame else ""
    return f"{type(error).__name__}: {error}{place}"
