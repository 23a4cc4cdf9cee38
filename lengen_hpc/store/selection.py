"""Testing a sweep's tasks against a `--where` condition on a parameter or a column like `stage`."""

import warnings
from collections.abc import Callable
from typing import Any

from pydantic import create_model

from lengen_hpc.spec.conditions import Condition
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.sweep.params import Params


def task_test(sweep: Sweep, condition: Condition) -> Callable[[Task], bool] | None:
    """Return a function that says whether a task meets a `--where` condition.

    Return None if the condition is not about a parameter or a column such as `stage`.
    """
    params_class = selectable_class(sweep)
    if not condition.is_on_parameter(params_class):
        return None
    is_met = condition.on_params(sweep.spec.study, params_class)
    if not sweep.column_types:
        return lambda task: is_met(task.params)
    return lambda task: is_met(task.params.model_copy(update=task.columns))


def selectable_class(sweep: Sweep) -> type[Params]:
    """Return the study's parameter class, extended with a field for each column such as `stage`.

    `--where` conditions are parsed with this class.
    """
    params_class: type[Params] = sweep.study.params_class
    if not sweep.column_types:
        return params_class
    fields: dict[str, Any] = {
        name: (annotation, None) for name, annotation in sweep.column_types.items()
    }
    with warnings.catch_warnings(action="ignore"):  # A parameter may shadow a method.
        return create_model(params_class.__name__, __base__=params_class, **fields)
