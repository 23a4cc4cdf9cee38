"""Reading stored tasks after their study's parameters have changed.

A task that ran before a parameter existed has no value for it. It is assumed to have had the
default until the user states a value, and the manifest records which of the two applies.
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
"""The parameters that are newer than a task, each with the source of its value."""

P = TypeVar("P", bound=Params)


class StudyChangedError(InputError):
    """A study no longer accepts the parameters that a sweep's tasks were stored with."""


def read_params(
    kind: type[Params], stored: dict[str, Any], assumed: Assumed, stated: Mapping[str, Any]
) -> tuple[Params, Assumed]:
    """Read a stored task's parameters with the study's current class, or raise ValidationError."""
    if not stated and _users_fields(kind).keys() <= stored.keys() <= _names(kind):
        return upgrade.as_in_manifest(kind.model_validate(stored), stored), assumed
    values = upgrade.flattened(kind, stored)
    gained = _gained(kind, values)
    given = {name: stated[name] for name in (*gained, *assumed) if name in stated}
    params = upgrade.as_in_manifest(kind.model_validate(values | given), stored)
    unused = params.unused()
    noted: Assumed = {
        name: "stated" if name in given else "default"
        for name in (*gained, *given)
        if name not in unused and role_of(kind, name) is not Role.OPERATION
    }
    return params, assumed | noted


def params_to_run(kind: type[P], stored: Mapping[str, Any]) -> P:
    """Read the parameters that a job or a checkpoint holds, or raise ValidationError."""
    return upgrade.without_clashes(kind.model_validate(stored))


def explain_refusal(
    error: ValidationError, kind: type[Params], stored: dict[str, Any]
) -> tuple[str, str]:
    """Explain why a study rejects a stored task: return what has changed, and how to fix it."""
    details = {".".join(map(str, detail["loc"])): detail for detail in error.errors()}
    if lost := [name for name in details if details[name]["type"] == "extra_forbidden"]:
        names, gained = ", ".join(lost), ", ".join(_gained(kind, upgrade.flattened(kind, stored)))
        change = f"it no longer has {names}" + (f", and has gained {gained}" if gained else "")
        return change, f"bring back {names}, even if unused"
    if required := [name for name in details if details[name]["type"] == "missing"]:
        flags = " ".join(f"--assume {name}=VALUE" for name in required)
        change = f"it has gained {', '.join(required)}, with no default"
        return change, f"give the value that matches the old code, with `submit {flags}`"
    name, detail = next(iter(details.items()))
    value = f"{name} = {format_value(detail['input'])}" if name else "their parameters"
    return f"it refuses {value} ({detail['msg']})", f"have it accept {value} again"


def _gained(kind: type[Params], values: Mapping[str, Any]) -> list[str]:
    lacking = [name for name in _users_fields(kind) if name not in values]
    dotted, own = tuple(f"{it}." for it in component_fields(kind)), users_arguments(kind, values)
    return [name for name in lacking if name in own or not name.startswith(dotted)]


@cache
def _names(kind: type[Params]) -> frozenset[str]:
    return frozenset(kind.model_fields)


@cache
def _users_fields(kind: type[Params]) -> dict[str, None]:
    """Return the fields that the user declared. The defaults of ours keep the old behaviour."""
    shipped = shipped_class(kind).model_fields.keys() - overridden_additions(kind)
    ours = {our_field_name(kind, name) for name in shipped}
    return dict.fromkeys(name for name in kind.model_fields if name not in ours)
