"""Expanding a spec's blocks into tasks."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticUndefined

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


@dataclass
class Expansion:
    """The distinct tasks of a spec, in the order written."""

    params: list[Params] = field(default_factory=list)
    parents: list[int | None] = field(default_factory=list)
    """For each task, the index of the one that it builds on."""
    last_stage: list[tuple[int, dict[str, Setting]]] = field(default_factory=list)
    """The stated values of the newest stage, each with the index of the task that they make."""
    _indices: dict[object, int] = field(default_factory=dict)

    def add(self, params: Params, settings: dict[str, Setting], parent: int | None = None) -> int:
        """Add a task unless it is there already, and return its index."""
        index = self._indices.setdefault((parent, params.key()), len(self.params))
        if index == len(self.params):
            self.params.append(params)
            self.parents.append(parent)
        # Also for a known task: a value that it does not use may matter in the next stage.
        self.last_stage.append((index, settings))
        return index

    def chain(self, index: int | None) -> Iterator[Params]:
        """Yield a task, and then each one that it builds on."""
        while index is not None:
            yield self.params[index]
            index = self.parents[index]


@dataclass(frozen=True)
class Grid:
    study: Study[Any]
    shared: SpecBlock
    axes: SpecBlock
    exclude: list[SpecBlock]
    include: list[SpecBlock]
    further_values: Callable[[Mapping[str, Setting]], Mapping[str, Any]] = lambda _: {}
    """Gives a task with these settings its values from other keys, such as `command`."""

    def tasks(self, errors: ErrorList) -> Expansion:
        """Return the tasks of stage 0, with the last axis changing fastest."""
        # A spec with no axes is one task, unless all its tasks come from `include`.
        blocks = [self.axes] if self.axes.settings or not self.include else []
        blocks += self.include
        size = sum(math.prod(map(len, block.settings.values())) for block in blocks)
        if size > MAX_TASKS:
            errors.add(self.axes.origin, f"this makes {size:,} tasks; the limit is {MAX_TASKS:,}")
            return Expansion()

        tasks, shared = Expansion(), {key: row[0] for key, row in self.shared.settings.items()}
        firsts: dict[int, tuple[bool, dict[str, Setting]]] = {}
        used: set[int] = set()
        strays = Strays()
        for block in blocks:
            for settings, params in self.combinations(block, shared, errors):
                if block is self.axes and (matches := self._matching_excludes(params)):
                    used |= matches
                    continue
                params = self._checked(params, settings, block, errors)
                strays.note(params, settings)
                index = tasks.add(params, settings)
                if isinstance(params, CommandParams):
                    is_in_grid, first = firsts.setdefault(index, (block is self.axes, settings))
                    _check_spellings(first, settings, is_in_grid == (block is self.axes), errors)
        if not any(block.unreadable for block in (self.shared, *blocks)):
            strays.report(errors)

        unreadable = self.shared.unreadable | self.axes.unreadable
        for index, entry in enumerate(self.exclude):
            if index not in used and not entry.unreadable and not unreadable & set(entry.settings):
                errors.add(entry.origin, "this entry of exclude matches no task of the grid")
        if used and not tasks.params and not unreadable:
            errors.add(self.exclude[0].origin, "exclude leaves the sweep with no tasks")
        return tasks

    def combinations(
        self, block: SpecBlock, shared: Mapping[str, Setting], errors: ErrorList
    ) -> Iterator[tuple[dict[str, Setting], Params]]:
        """Yield the settings and parameters of each mix of the block's values, over `shared`."""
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

    def warn_of_ignored(self, tasks: list[Params]) -> None:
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
        if ignored := self.without_effect(ignored, tasks):
            warn(f"Warning: no task of this spec is affected by {', '.join(sorted(ignored))}.")

    def without_effect(self, names: set[str], tasks: Sequence[Params]) -> set[str]:
        """Return those of these parameters that none of the tasks uses."""
        for params in tasks:
            if not (names := names & params.unused()):
                return names
        # A value may switch its own parameter off, as `stop_every: 0` does.
        defaults = {name: self.study.params_class.model_fields[name].default for name in names}
        restored = {name: it for name, it in defaults.items() if it is not PydanticUndefined}
        return names & tasks[0].model_copy(update=restored).unused()

    def pinned(self, params: Params) -> tuple[Params, list[Conflict]]:
        """Return the task with its inputs pinned, and the conflicts among its values."""
        conflicts = list(params.conflicts())
        try:
            return self.study.pin(params), conflicts
        except SourceError as error:
            return params, [*conflicts, Conflict((error.field,), str(error))]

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
        params, conflicts = self.pinned(params)
        for fields, message in conflicts or self.study.start_conflicts(params, None):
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


class Strays:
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
