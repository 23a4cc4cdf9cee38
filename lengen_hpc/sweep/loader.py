"""Loading the study that a spec's `study:` key names."""

import importlib
import pkgutil
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, reduce
from operator import or_
from typing import Annotated, Any

from pydantic import create_model

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.sweep.command import COMMAND_STUDY, command_params, stored_names
from lengen_hpc.sweep.components import with_components
from lengen_hpc.sweep.function_study import FunctionStudy
from lengen_hpc.sweep.own_code import is_import_path, load_own
from lengen_hpc.sweep.params import Params, Role
from lengen_hpc.sweep.scores import BY_LENGTH, METRICS_BY_LENGTH, Score, per_test
from lengen_hpc.sweep.study import Outcome, Study, Workspace

BUILT_IN_PACKAGE = "lengen_hpc.studies"


def built_in_studies() -> list[str]:
    """Return the names of the built-in studies, which are packages in `lengen_hpc.studies`."""
    package = importlib.import_module(BUILT_IN_PACKAGE)
    names = (module.name for module in pkgutil.iter_modules(package.__path__) if module.ispkg)
    return [name for name in names if name != COMMAND_STUDY]


def is_built_in(name: str) -> bool:
    return ":" not in name


@cache
def runs_program(study: str) -> bool:
    """Return whether a study's tasks run an external program, without importing user code."""
    return is_built_in(study) and load_study(study).runs_program


def runs_own_code(study: str, params: Mapping[str, Any]) -> bool:
    """Return whether a task runs any of the user's code."""
    return runs_program(study) or any(map(is_import_path, (study, *params.values())))


def load_study(name: str) -> Study[Any]:
    """Load a study by name: a built-in name, `module:Class` or `module:function`."""
    if is_built_in(name):
        if name not in (*built_in_studies(), COMMAND_STUDY):
            hint = suggestion(name, built_in_studies())
            raise InputError(
                f'there is no study "{name}"; {hint} (name your own study as MODULE:NAME)'
            )
        return _as_study(importlib.import_module(f"{BUILT_IN_PACKAGE}.{name}.study").STUDY)
    return load_own("study", name, _as_study)


def params_class_for(
    study: Study[Any], tasks: Iterable[Mapping[str, Any]], *, imports: bool = True
) -> type[Params]:
    """Return a `Params` class that can hold the values of the given stored tasks.

    The class extends the study's own. It adds the parameters of the spec's command, or the
    arguments of components, such as `model.hidden`.
    """
    if study.runs_program:
        return command_params(stored_names(tasks))
    params_class: type[Params] = with_components(study.params_class, tasks, imports=imports)
    return params_class


def _as_study(definition: object) -> Study[Any]:
    if isinstance(definition, type) and issubclass(definition, Study):
        study = definition()
        if not hasattr(study, "params_class"):
            raise InputError(
                "the class has no params_class; set that attribute to a subclass of Params"
            )
        return study
    if callable(definition) and not isinstance(definition, type):
        return FunctionStudy(definition)
    raise InputError(f"it is neither a function nor a subclass of {Study.__module__}.Study")


class StoredStudy(Study[Params]):
    """Stands in for a study whose code is not imported, so that its sweep can still be read.

    The types of the parameters are inferred from their stored values. No task can be run.
    """

    def __init__(self, tasks: Sequence[Mapping[str, Any]], evaluation: Collection[str]) -> None:
        """Build the parameter class from stored tasks. `evaluation` lists the test settings."""
        types: dict[str, dict[type, None]] = {}
        for params in tasks:
            for name, value in params.items():
                types.setdefault(name, {})[type(value)] = None
        fields: dict[str, Any] = {}
        for name in types:
            if name not in Params.model_fields:
                role = Role.EVALUATION if name in evaluation else Role.TRAINING
                fields[name] = Annotated[reduce(or_, types[name]), role], None
        with warnings.catch_warnings(action="ignore"):  # A parameter may shadow a method.
            self.params_class = create_model("StoredParams", __base__=Params, **fields)

    def run(self, params: Params, workspace: Workspace) -> Outcome:
        raise InputError("the study's code was not imported, so its tasks cannot run")

    def scores_by_length(
        self, params: Params, metrics: Mapping[str, float | None], details: Mapping[str, Any]
    ) -> Iterable[Score]:
        # The user's study may extend a built-in one, whose scores have these keys.
        ours = {
            test + name: scores
            for key, name in METRICS_BY_LENGTH.items()
            for test, scores in per_test(details, key)
        }
        return super().scores_by_length(params, metrics, {BY_LENGTH: ours} | dict(details))
