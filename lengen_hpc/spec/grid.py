"""Expanding a spec's blocks into tasks."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from lengen_hpc.errors import SourceError, warn
from lengen_hpc.formatting import format_value
from lengen_hpc.spec.blocks import Setting, SpecBlock, spread
from lengen_hpc.spec.document import ErrorList, Origin
from lengen_hpc.sweep.command import CommandParams
from lengen_hpc.sweep.command_line import as_literal
from lengen_hpc.sweep.components import foreign_arguments
from lengen_hpc.sweep.overriding import clashes
from lengen_hpc.sweep.params import Conflict, Params
from lengen_hpc.sweep.study import Study

MAX_TASKS = 1_000_000


@dataclass(frozen=True)
class Grid:
    study: Study[Any]
    shared: SpecBlock
    axes: SpecBlock
    exclude: list[SpecBlock]
    include: list[SpecBlock]
    further_values: Callable[[Mapping[str, Setting]], Mapping[str, Any]] = lambda _: {}
    """Gives a task with these settings its values from other keys, such as `command`."""

    def tasks(self, errors: ErrorList) -> list[Params]:
        """Return the distinct tasks in the order written, with the last axis changing fastest."""
        # A spec with no axes is one task, unless all its tasks come from `include`.
        blocks = [self.axes] if self.axes.settings or not self.include else []
        blocks += self.include
        size = sum(math.prod(map(len, block.settings.values())) for block in blocks)
        if size > MAX_TASKS:
            errors.add(self.axes.origin, f"this makes {size:,} tasks; the limit is {MAX_TASKS:,}")
            return []

        tasks: dict[object, Params] = {}
        firsts: dict[object, tuple[bool, dict[str, Setting]]] = {}
        used: set[int] = set()
        strays = _Strays()
        for block in blocks:
            for settings, params in self._combinations(block, errors):
                if block is self.axes and (matches := self._matching_excludes(params)):
                    used |= matches
                    continue
                params = self._checked(params, settings, block, errors)
                strays.note(params, settings)
                tasks.setdefault(key := params.key(), params)
                if isinstance(params, CommandParams):
                    is_in_grid, first = firsts.setdefault(key, (block is self.axes, settings))
                    _check_spellings(first, settings, is_in_grid == (block is self.axes), errors)
        if not any(block.unreadable for block in (self.shared, *blocks)):
            strays.report(errors)

        unreadable = self.shared.unreadable | self.axes.unreadable
        for index, entry in enumerate(self.exclude):
            if index not in used and not entry.unreadable and not unreadable & set(entry.settings):
                errors.add(entry.origin, "this entry of exclude matches no task of the grid")
        if used and not tasks and not unreadable:
            errors.add(self.exclude[0].origin, "exclude leaves the sweep with no tasks")
        if tasks and not errors:
            self._warn_of_ignored(list(tasks.values()))
        return list(tasks.values())

    def _combinations(
        self, block: SpecBlock, errors: ErrorList
    ) -> Iterator[tuple[dict[str, Setting], Params]]:
        shared = {key: row[0] for key, row in self.shared.settings.items()}
        for chosen in itertools.product(*block.settings.values()):
            settings = dict(shared)
            for key, setting in zip(block.settings, chosen, strict=True):
                settings |= spread(key, setting)
            values = {key: each.value for key, each in settings.items()}
            values |= self.further_values(settings)
            for key in foreign_arguments(self.study.params_class, values):
                values.pop(key, None)
            try:
                params = self.study.params_class(**values)
            except ValidationError as error:
                for detail in error.errors():
                    errors.add(block.origin, ": ".join([*map(str, detail["loc"]), detail["msg"]]))
                continue
            for (name,), message in (found := list(clashes(params))):
                errors.add(settings[name].origin if name in settings else block.origin, message)
            if not found:
                yield settings, params

    def _warn_of_ignored(self, tasks: list[Params]) -> None:
        """Name the settings that depart from their default, and have no effect in any task."""
        declared = self.study.params_class.model_fields
        ignored = {
            key
            for block in (self.shared, self.axes)
            for axis, row in block.settings.items()
            for setting in row
            for key, each in spread(axis, setting).items()
            if each.value != declared[key].default
        }
        for params in tasks:
            if not (ignored := ignored & params.unused()):
                return
        warn(f"Warning: no task of this spec is affected by {', '.join(sorted(ignored))}.")

    def _matching_excludes(self, params: Params) -> set[int]:
        return {
            index
            for index, entry in enumerate(self.exclude)
            if not entry.unreadable and entry.matches(params)
        }

    def _checked(
        self, params: Params, settings: dict[str, Setting], block: SpecBlock, errors: ErrorList
    ) -> Params:
        """Pin a task's inputs, and record an error for each conflict among its values."""
        conflicts = list(params.conflicts())
        try:
            params = self.study.pin(params)
        except SourceError as error:
            conflicts.append(Conflict((error.field,), str(error)))
        for fields, message in conflicts:
            defaulted = (self.shared.unreadable | block.unreadable) - set(settings)
            if defaulted.isdisjoint(fields):
                origins = (settings[name].origin for name in fields if name in settings)
                errors.add(next(origins, block.origin), message)
        return params


def _check_spellings(
    first: dict[str, Setting], again: dict[str, Setting], on_one_axis: bool, errors: ErrorList
) -> None:
    """Record an error if two settings of one task would reach its program differently."""
    compared = repr if on_one_axis else as_literal
    for name in first.keys() & again.keys() if first is not again else ():
        one, other = first[name].typed, again[name].typed
        is_same = format_value(first[name].value) == format_value(again[name].value)
        if is_same and compared(one) != compared(other):
            errors.add(
                again[name].origin,
                f"{name} has both {format_value(one)} and {format_value(other)}, which would be "
                "one task; keep one, or put both in quotes if they are different texts",
            )


class _Strays:
    """Finds the settings that have no effect in any of the tasks that they apply to."""

    def __init__(self) -> None:
        self._messages: dict[tuple[str, Origin], str] = {}
        self._used: set[tuple[str, Origin]] = set()

    def note(self, params: Params, settings: dict[str, Setting]) -> None:
        stray = {fields[0]: message for fields, message in params.stray()}
        for name in foreign_arguments(type(params), vars(params)):
            stray[name] = f"{name} is not an argument of any task that it is set for"
        for name, setting in settings.items():
            if name in stray:
                self._messages[name, setting.origin] = stray[name]
            else:
                self._used.add((name, setting.origin))

    def report(self, errors: ErrorList) -> None:
        for name, origin in self._messages.keys() - self._used:
            errors.add(origin, self._messages[name, origin])
