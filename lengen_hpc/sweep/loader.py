"""Loading the study that a spec's `study:` key names."""

import importlib
import pkgutil
import sys
import traceback
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import redirect_stdout
from functools import reduce
from operator import or_
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import create_model

from lengen_hpc.errors import InputError, suggestion, warn
from lengen_hpc.sweep.function_study import FunctionStudy
from lengen_hpc.sweep.params import Params, Role
from lengen_hpc.sweep.study import Outcome, Study, Workspace

BUILT_IN_PACKAGE = "lengen_hpc.studies"


def built_in_studies() -> list[str]:
    """Return the names of the packages under `lengen_hpc.studies`."""
    package = importlib.import_module(BUILT_IN_PACKAGE)
    return [module.name for module in pkgutil.iter_modules(package.__path__) if module.ispkg]


def is_built_in(name: str) -> bool:
    return ":" not in name


def load_study(name: str) -> Study[Any]:
    """Load a built-in study by its name, or a user's as `module:Class` or `module:function`."""
    if is_built_in(name):
        if name not in built_in_studies():
            hint = suggestion(name, built_in_studies())
            raise InputError(f'there is no study "{name}"; {hint} (your own is MODULE:NAME)')
        return _as_study(importlib.import_module(f"{BUILT_IN_PACKAGE}.{name}.study").STUDY)
    module, _, attribute = name.partition(":")
    try:
        return _as_study(getattr(_import_as_script(module), attribute))
    except (Exception, SystemExit) as error:
        raise InputError(f'cannot load the study "{name}": {_cause(error)}') from error


class _WatchedArguments(list[str]):
    """A `sys.argv` without arguments, which records whether anything tried to read them."""

    was_read = False

    def __getitem__(self, index: Any) -> Any:
        self.was_read |= index != 0
        return super().__getitem__(index)


def _import_as_script(name: str) -> ModuleType:
    """Import a module as if it were run from the current folder, with no arguments."""
    folder, own_arguments = str(Path.cwd()), sys.argv
    sys.path.insert(0, folder)
    sys.argv = arguments = _WatchedArguments([name])
    problem = f"{name} parses the command line (sys.argv) when it is imported"
    advice = 'Move that under `if __name__ == "__main__":`.'
    try:
        with redirect_stdout(sys.stderr):  # A command's stdout holds only data.
            module = importlib.import_module(name)
    except (SystemExit, IndexError) as error:
        if arguments.was_read:
            raise InputError(f"{problem}, and fails with no arguments. {advice}") from error
        raise
    finally:
        sys.argv = own_arguments
        # Move the folder last, so that the user's files cannot shadow libraries that we import.
        if folder in sys.path:
            sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)
    if arguments.was_read:
        warn(f"{problem}. It gets no arguments, so its options keep their defaults. {advice}")
    return module


def _cause(error: BaseException) -> str:
    """Describe an import error, with the file and line at which it happened."""
    if isinstance(error, InputError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((each for each in reversed(frames) if each.name == "<module>"), None)
    place = f" ({Path(frame.filename).name}, line {frame.lineno})" if frame else ""
    return f"{type(error).__name__}: {error}{place}"


def _as_study(found: object) -> Study[Any]:
    if isinstance(found, type) and issubclass(found, Study):
        if not hasattr(study := found(), "params_class"):
            raise InputError("it has no params_class")
        return study
    if callable(found) and not isinstance(found, type):
        return FunctionStudy(found)
    raise InputError(f"it is neither a function nor a subclass of {Study.__module__}.Study")


class StoredStudy(Study[Params]):
    """Replaces a study that is not loaded, with parameters typed by their stored values."""

    def __init__(self, tasks: Sequence[Mapping[str, Any]], evaluation: Collection[str]) -> None:
        """`evaluation` names the parameters that affect only the scores."""
        kinds: dict[str, dict[type, None]] = {}
        for params in tasks:
            for name, value in params.items():
                kinds.setdefault(name, {})[type(value)] = None
        fields: dict[str, Any] = {}
        for name in kinds:
            if name not in Params.model_fields:
                role = Role.EVALUATION if name in evaluation else Role.TRAINING
                fields[name] = Annotated[reduce(or_, kinds[name]), role], None
        with warnings.catch_warnings(action="ignore"):  # A parameter may shadow a method.
            self.params_class = create_model("StoredParams", __base__=Params, **fields)

    def run(self, params: Params, workspace: Workspace) -> Outcome:
        raise InputError("the study is not loaded")
