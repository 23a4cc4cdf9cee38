"""Reading a stored task's parameters as the release that ran it did.

- Release 0.1.0 stored a dataclass as one value, where each field is now a dotted parameter.
- It lacked the parameters in `Params.__added__`. A user's subclass could have a field with one of
  those names, which only the user's code read. Today such a field overrides our parameter.
- Release 0.2.0 did not store the lengths that a stage inherits.
"""

import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import create_model

from lengen_hpc.store.formats import FIRST_FORMAT
from lengen_hpc.store.task_files import read_attempts
from lengen_hpc.sweep.overriding import clashes, overridden_additions, shipped_class
from lengen_hpc.sweep.params import Params, is_group
from lengen_hpc.sweep.task_runner import TaskRunner

IGNORING_VERSION = "0.1.0"
LACKED_WHEN_IGNORING = {"optimizer", "schedule", "objective"}
"""A task that was stored without these parameters is from `IGNORING_VERSION`."""

P = TypeVar("P", bound=Params)


def flattened(
    params_class: type[Params], stored: dict[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """Replace each dataclass that was stored as one value by a dotted parameter for each field."""
    values: dict[str, Any] = {}
    for key, value in stored.items():
        if isinstance(value, dict) and is_group(params_class, prefix + key):
            values |= flattened(params_class, value, f"{prefix}{key}.")
        else:
            values[prefix + key] = value
    return values


def with_inherited_lengths(
    version: int, study: TaskRunner[Any], tasks: Sequence[Params], parents: Sequence[int | None]
) -> Sequence[Params]:
    """Add the lengths that each stage inherits from its ancestors, which format 1 did not store.

    `tasks` and `parents` are indexed by task number. A result that was scored without the inherited
    lengths then counts as out of date.
    """
    if version != FIRST_FORMAT:
        return tasks
    chains: list[list[Params]] = []
    for parent in parents:
        chains.append([] if parent is None else [tasks[parent], *chains[parent]])
    return [
        study.inheriting(ancestors, params) if ancestors else params
        for params, ancestors in zip(tasks, chains, strict=True)
    ]


def as_in_manifest(params: P, stored: Mapping[str, Any]) -> P:
    """Adjust a stored task's parameters so that the task behaves as it did when submitted.

    Release 0.1.0 ignored a user's field that is named like one of our newer parameters. For a task
    of that release the field stays ignored, so the task keeps its identity and file names.
    """
    if stored.keys() >= LACKED_WHEN_IGNORING:
        return without_clashes(params)
    return _ignoring(params, overridden_additions(type(params)), keeps_key=True)


def without_clashes(params: P) -> P:
    """Make lengen_hpc ignore each user-defined field that clashes with a built-in parameter.

    A field clashes if it has the parameter's name, and a value that the parameter does not allow. A
    new spec with a clashing field is refused, but stored tasks must still resume and load.
    """
    if not (added := overridden_additions(type(params))):
        return params
    clashing = (conflict.fields[0] for conflict in clashes(params))
    return _ignoring(params, tuple(name for name in clashing if name in added))


def once_ignored(params: Params, sweep_folder: Path, task_folder: str) -> dict[str, Any]:
    """Return `{name: value}` for the parameters that release 0.1.0 ignored when it ran the task.

    Only parameters that would have an effect today are included.
    """
    if not (names := overridden_additions(type(params))):
        return {}
    params = _as_read_today(params)
    values = {name: getattr(params, name) for name in names}
    unused = shipped_class(type(params)).model_construct(**vars(params) | values).unused()
    effective = {
        name: value
        for name, value in values.items()
        if value != _our_default(params, name) and name not in unused
    }
    attempts = read_attempts(sweep_folder / task_folder) if effective else []
    versions = {attempt.packages.get("lengen_hpc") for attempt in attempts if attempt.was_useful}
    return effective if IGNORING_VERSION in versions else {}


def _as_read_today(params: Params) -> Params:
    declared: type[Params] = getattr(type(params), "__declared__", type(params))
    return without_clashes(declared.model_construct(**vars(params)))


def _our_default(params: Params, name: str) -> Any:
    field = shipped_class(type(params)).model_fields[name]
    return field.get_default(call_default_factory=True, validated_data=vars(params))


def _ignoring(params: P, names: tuple[str, ...], *, keeps_key: bool = False) -> P:
    if not names:
        return params
    return cast(P, _class_ignoring(type(params), names, keeps_key).model_construct(**vars(params)))


@cache
def _class_ignoring(
    params_class: type[Params], names: tuple[str, ...], keeps_key: bool
) -> type[Params]:
    """Return a subclass of `params_class` in which lengen_hpc ignores the fields `names`.

    When code in lengen_hpc reads one of these fields, it gets the built-in default. The user's code
    and `vars` get the user's value. With `keeps_key`, `key()` also uses the user's values, so that
    a stored task still matches the same task in a newly loaded spec.
    """

    def get_attribute(params: Params, name: str) -> Any:
        # Both read one attribute of one object, so only the caller tells which is meant.
        if name in names and sys._getframe(1).f_globals["__name__"].startswith("lengen_hpc."):
            return _our_default(params, name)
        return object.__getattribute__(params, name)

    ignoring: Any = create_model(params_class.__name__, __base__=params_class)
    ignoring.__declared__, ignoring.__getattribute__ = params_class, get_attribute
    if keeps_key:
        ignoring.key = lambda params: _as_read_today(params).key()
    return cast(type[Params], ignoring)
