"""Reading stored tasks after their study's parameters have changed.

A task that ran before a parameter existed has no value for it. We assume that the task had the
parameter's default, unless the user states a value with `--assume`. The manifest records whether
each such value was assumed or stated.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import format_value
from lengen_hpc.store.upgrade import parameters as upgrade
from lengen_hpc.sweep.components import component_fields, users_arguments
from lengen_hpc.sweep.overriding import our_field_name, overridden_additions, shipped_class
from lengen_hpc.sweep.params import Params, Role, role_of

Assumed = dict[str, Literal["default", "stated"]]
"""The parameters that a study gained after a task was stored, and where each value came from."""

P = TypeVar("P", bound=Params)


class StudyChangedError(InputError):
    """A study no longer accepts the parameters that a sweep's tasks were stored with."""


def read_params(
    params_class: type[Params], stored: dict[str, Any], assumed: Assumed, stated: Mapping[str, Any]
) -> tuple[Params, Assumed]:
    """Read a stored task's parameters with the study's current class, or raise ValidationError.

    A missing parameter takes the value in `stated` (from `--assume`), or else its default. Return
    the parameters, and a copy of `assumed` that also lists the missing parameters.
    """
    if not stated and _users_fields(params_class).keys() <= stored.keys() <= _names(params_class):
        return upgrade.as_in_manifest(params_class.model_validate(stored), stored), assumed
    values = upgrade.flattened(params_class, stored)
    gained = _gained(params_class, values)
    applied = {name: stated[name] for name in (*gained, *assumed) if name in stated}
    params = upgrade.as_in_manifest(params_class.model_validate(values | applied), stored)
    unused = params.unused()
    noted: Assumed = {
        name: "stated" if name in applied else "default"
        for name in (*gained, *applied)
        if name not in unused and role_of(params_class, name) is not Role.OPERATION
    }
    return params, assumed | noted


def params_to_run(params_class: type[P], stored: Mapping[str, Any]) -> P:
    """Read the parameters that a job or a checkpoint holds, or raise ValidationError."""
    return upgrade.without_clashes(params_class.model_validate(stored))


def explain_refusal(
    error: ValidationError, params_class: type[Params], stored: dict[str, Any]
) -> tuple[str, str]:
    """Explain why a study rejects a stored task: return what has changed, and how to fix it."""
    details = {".".join(map(str, detail["loc"])): detail for detail in error.errors()}
    if lost := [name for name in details if details[name]["type"] == "extra_forbidden"]:
        names = ", ".join(lost)
        change = f"the study no longer has {names}"
        if gained := _gained(params_class, upgrade.flattened(params_class, stored)):
            change += f", and has gained {', '.join(gained)}"
        return change, f"bring back {names} in your code, even as an unused parameter"
    if required := [name for name in details if details[name]["type"] == "missing"]:
        flags = " ".join(f"--assume {name}=VALUE" for name in required)
        change = f"the study now requires a value for {', '.join(required)}"
        return change, f"state the value that the old code used, with `submit {flags}`"
    name, detail = next(iter(details.items()))
    value = f"{name} = {format_value(detail['input'])}" if name else "the stored parameters"
    change = f"the study now refuses {value} ({detail['msg']})"
    return change, f"make the study accept {value} again"


def _gained(params_class: type[Params], values: Mapping[str, Any]) -> list[str]:
    """Return the parameters that the user has added to a study since a task was stored.

    Arguments of a model or other component that the task does not use are left out.
    """
    missing = [name for name in _users_fields(params_class) if name not in values]
    component_prefixes = tuple(f"{field}." for field in component_fields(params_class))
    arguments = users_arguments(params_class, values)
    return [
        name for name in missing if name in arguments or not name.startswith(component_prefixes)
    ]


@cache
def _names(params_class: type[Params]) -> frozenset[str]:
    return frozenset(params_class.model_fields)


@cache
def _users_fields(params_class: type[Params]) -> dict[str, None]:
    """Return the fields that the user has declared, as the keys of a dict.

    Only these fields can need an assumed value. When we add a built-in field, its default keeps the
    old behaviour, so the default is right for older tasks.
    """
    shipped = shipped_class(params_class).model_fields.keys() - overridden_additions(params_class)
    ours = {our_field_name(params_class, name) for name in shipped}
    return dict.fromkeys(name for name in params_class.model_fields if name not in ours)
