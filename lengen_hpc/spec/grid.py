"""Expanding a spec's `params`, `grid`, `exclude` and `include` into a list of tasks."""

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
    """For each task, the index of its parent in the previous stage, or None in the first stage."""
    last_stage: list[tuple[int, dict[str, Setting]]] = field(default_factory=list)
    """The tasks of the stage added last: each one's index, and the values that the spec gave it."""
    _indices: dict[object, int] = field(default_factory=dict)

    def add(self, params: Params, settings: dict[str, Setting], parent: int | None = None) -> int:
        """Add a task unless an equal task has been added already, and return the task's index."""
        index = self._indices.setdefault((parent, params.key()), len(self.params))
        if index == len(self.params):
            self.params.append(params)
            self.parents.append(parent)
        # Duplicates are listed too: a value that this stage ignores may matter in the next stage.
        self.last_stage.append((index, settings))
        return index

    def chain(self, index: int | None) -> Iterator[Params]:
        """Yield a task's parameters, then those of each earlier stage, back to the first stage."""
        while index is not None:
            yield self.params[index]
            index = self.parents[index]


@dataclass(frozen=True)
class Grid:
    """The blocks of a spec that define the tasks.

    The field `shared` holds the spec's `params` block, and `axes` holds the `grid` block.
    """

    study: Study[Any]
    shared: SpecBlock
    axes: SpecBlock
    exclude: list[SpecBlock]
    include: list[SpecBlock]
    further_values: Callable[[Mapping[str, Setting]], Mapping[str, Any]] = lambda _: {}
    """Given a task's settings, returns the parameters that come from keys such as `command`."""

    def tasks(self, errors: ErrorList) -> Expansion:
        """Return the grid's tasks, without later stages. The last axis changes fastest."""
        # A spec with no axes is one task, unless all its tasks come from `include`.
        blocks = [self.axes] if self.axes.settings or not self.include else []
        blocks += self.include
        size = sum(math.prod(map(len, block.settings.values())) for block in blocks)
        if size > MAX_TASKS:
            errors.add(self.axes.origin, f"this makes {size:,} tasks; the limit is {MAX_TASKS:,}")
            return Expansion()

        tasks = Expansion()
        shared = {key: row[0] for key, row in self.shared.settings.items()}
        # For each task of a command: whether `grid` first listed it, and with which settings.
        first_seen: dict[int, tuple[bool, dict[str, Setting]]] = {}
        used: set[int] = set()
        strays = Strays()
        for block in blocks:
            is_grid = block is self.axes
            for settings, params in self.combinations(block, shared, errors):
                if is_grid and (matches := self._matching_excludes(params)):
                    used |= matches
                    continue
                params = self._checked(params, settings, block, errors)
                strays.note(params, settings)
                index = tasks.add(params, settings)
                if isinstance(params, CommandParams):
                    was_grid, first = first_seen.setdefault(index, (is_grid, settings))
                    _check_spellings(first, settings, was_grid == is_grid, errors)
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
        """Yield each combination of a block's values: the values by name, and a `Params` of them.

        `shared` supplies the parameters that the block does not set. An invalid combination is
        recorded in `errors` and skipped.
        """
        for chosen in itertools.product(*block.settings.values()):
            settings = dict(shared)
            for key, setting in zip(block.settings, chosen, strict=True):
                settings |= spread(key, setting)
            values = {key: setting.value for key, setting in settings.items()}
            values |= self.further_values(settings)
            for key in foreign_arguments(self.study.params_class, values):
                values.pop(key, None)
            try:
                params = self.study.params_class(**values)
            except ValidationError as error:
                for detail in error.errors():
                    if detail["type"] != "default_factory_not_called":  # An echo of another error.
                        message = ": ".join([*map(str, detail["loc"]), detail["msg"]])
                        errors.add(block.origin, message)
                continue
            conflicts = list(clashes(params))
            for (name,), message in conflicts:
                errors.add(settings[name].origin if name in settings else block.origin, message)
            if not conflicts:
                yield settings, params

    def warn_of_ignored(self, tasks: list[Params]) -> None:
        """Warn if the spec gives a non-default value to a parameter that no task uses."""
        declared = self.study.params_class.model_fields
        changed = {
            name
            for block in (self.shared, self.axes)
            for name, setting in block.named_settings()
            if setting.value != declared[name].default
        }
        if ignored := self.without_effect(changed, tasks):
            warn(f"Warning: no task of this spec is affected by {', '.join(sorted(ignored))}.")

    def without_effect(self, names: set[str], tasks: Sequence[Params]) -> set[str]:
        """Return the parameters among `names` that have no effect on any of the tasks."""
        for params in tasks:
            names = names & params.unused()
            if not names:
                return names
        # A value may switch its own parameter off, as `stop_every: 0` does.
        defaults = {name: self.study.params_class.model_fields[name].default for name in names}
        restored = {
            name: value for name, value in defaults.items() if value is not PydanticUndefined
        }
        return names & tasks[0].model_copy(update=restored).unused()

    def pinned(self, params: Params) -> tuple[Params, list[Conflict]]:
        """Add the hashes of a task's input files to its parameters, and check the parameters.

        Return the new parameters, and any conflicts among their values.
        """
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
        """Return the parameters with their input files' hashes, and record conflicts as errors."""
        params, conflicts = self.pinned(params)
        for fields, message in conflicts or self.study.start_conflicts(params, None):
            # A conflict with a default that stands in for an invalid value is not worth reporting.
            defaulted = (self.shared.unreadable | block.unreadable) - set(settings)
            if defaulted.isdisjoint(fields):
                origins = (settings[name].origin for name in fields if name in settings)
                errors.add(next(origins, block.origin), message)
        return params


def _check_spellings(
    first: dict[str, Setting], again: dict[str, Setting], on_one_axis: bool, errors: ErrorList
) -> None:
    """Record an error if a spec lists one task twice, with different spellings of a value.

    For example, `1` and `1.0` make the same task, but a command could treat them differently.
    """
    if first is again:
        return
    spelling = repr if on_one_axis else as_literal
    for name in first.keys() & again.keys():
        one, other = first[name].typed, again[name].typed
        is_same_value = format_value(first[name].value) == format_value(again[name].value)
        if is_same_value and spelling(one) != spelling(other):
            errors.add(
                again[name].origin,
                f"{name} has both {format_value(one)} and {format_value(other)}, which would be "
                "one task; keep one, or put both in quotes if they are different texts",
            )


class Strays:
    """Finds the values in a spec that are ignored by every task that receives them."""

    def __init__(self) -> None:
        self._messages: dict[tuple[str, Origin], str] = {}
        self._used: set[tuple[str, Origin]] = set()

    def note(self, params: Params, settings: dict[str, Setting]) -> None:
        stray = {fields[0]: message for fields, message in params.stray()}
        for name in foreign_arguments(type(params), vars(params)):
            stray[name] = f"{name} is not an argument in any task that sets it, so it has no effect"
        for name, setting in settings.items():
            if name in stray:
                self._messages[name, setting.origin] = stray[name]
            else:
                self._used.add((name, setting.origin))

    def report(self, errors: ErrorList) -> None:
        for name, origin in self._messages.keys() - self._used:
            errors.add(origin, self._messages[name, origin])
