"""Reading a spec's parameter blocks, and expanding them into tasks."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from lengen_hpc.errors import SourceError, nearest, suggestion, warn
from lengen_hpc.sweep.components import component_fields, foreign_arguments, names_component
from lengen_hpc.sweep.document import (
    ErrorList,
    Node,
    Origin,
    Section,
    entries_of,
    items_of,
    read_assignment,
)
from lengen_hpc.sweep.params import Conflict, Params, Role, hashable, is_group, role_of
from lengen_hpc.sweep.study import Study
from lengen_hpc.sweep.values import UNREADABLE, read_value, values_in

MAX_TASKS = 1_000_000


class Setting(NamedTuple):
    """One value of a parameter, and where it was written."""

    value: Any
    origin: Origin


@dataclass
class Block:
    """Parameters with their values: `params`, `grid`, or an entry of `include` or `exclude`."""

    origin: Origin
    settings: dict[str, list[Setting]] = field(default_factory=dict)
    unreadable: set[str] = field(default_factory=set)
    """The keys with an invalid value. Later checks skip them, to avoid follow-on errors."""

    def values(self) -> dict[str, list[Any]]:
        """Return the values in the JSON form in which the manifest stores them."""
        rows = self.settings.items()
        return {key: [_stored(each.value) for each in row] for key, row in rows}

    def matches(self, params: Params) -> bool:
        """Return whether the task has one of this block's values for every key."""
        return all(
            any(hashable(getattr(params, key, None)) == hashable(each.value) for each in row)
            for key, row in self.settings.items()
        )


def dotted_entries(
    node: Node, label: str, params_class: type[Params], errors: ErrorList, prefix: str = ""
) -> dict[str, Node]:
    """Return a block's entries, with `optim: {lr: 1}` flattened to `optim.lr: 1`."""
    entries: dict[str, Node] = {}
    for key, child in entries_of(node, label, errors).items():
        found = {prefix + key: child}
        if isinstance(child, Section) and is_group(params_class, prefix + key):
            found = dotted_entries(child, label, params_class, errors, f"{prefix}{key}.")
        for name in found.keys() & entries.keys():
            errors.add(found[name].origin, f"{name} is repeated")
        entries |= found
    return entries


@dataclass(frozen=True)
class BlockReader:
    """Reads blocks with the types of a study's parameters, adding any errors to `errors`."""

    study_name: str
    params_class: type[Params]
    errors: ErrorList

    def read(self, node: Node, label: str) -> Block:
        block = Block(node.origin)
        known = self.params_class.model_fields
        for key, child in dotted_entries(node, label, self.params_class, self.errors).items():
            path = f"{label}.{key}" if label else key
            if key not in known:
                self.errors.add(child.origin, f"{path} {self._unknown(key)}")
                block.unreadable.add(nearest(key, known) or key)
                continue
            if not (items := values_in(self.params_class, key, child)):
                self.errors.add(child.origin, f"{path} is an empty list; give it a value")
            values = [read_value(self.params_class, key, n, path, self.errors) for n in items]
            row = [
                Setting(value, item.origin)
                for value, item in zip(values, items, strict=True)
                if value is not UNREADABLE
            ]
            if row:
                block.settings[key] = row
            if not row or len(row) < len(items):
                block.unreadable.add(key)
        return block

    def read_shared(self, node: Node) -> Block:
        """Read `params`, where each key has one value."""
        block = self.read(node, "params")
        for key, row in block.settings.items():
            if len(row) > 1:
                advice = "move it to grid" if self._can_vary(key) else "it cannot be an axis"
                self.errors.add(row[0].origin, f"params.{key} takes a single value; {advice}")
        return block

    def read_axes(self, node: Node, label: str) -> Block:
        """Read `grid` or an entry of `include`, whose keys must be training parameters."""
        block = self.read(node, label)
        for key, row in block.settings.items():
            if not self._can_vary(key):
                self.errors.add(
                    row[0].origin,
                    f"{label}.{key} does not change the trained weights, so it cannot be an axis; "
                    "give it one value, in params",
                )
        return block

    def entries(self, node: Node, label: str) -> Iterator[Node]:
        """Yield the entries of `exclude` or `include`, which must be non-empty mappings."""
        for item in items_of(node):
            if isinstance(item, Section) and item.entries:
                yield item
            else:
                self.errors.add(item.origin, f"an entry of {label} must look like {{key: value}}")

    def _unknown(self, key: str) -> str:
        known, (field_name, dot, _) = self.params_class.model_fields, key.partition(".")
        if not (dot and field_name in component_fields(self.params_class)):
            return f'is not a parameter of "{self.study_name}"; {suggestion(key, known)}'
        arguments = [name for name in known if name.startswith(f"{field_name}.")]
        hint = f"; {suggestion(key, arguments)}" if arguments else ""
        return f"is not an argument of any {field_name} in this sweep{hint}"

    def _can_vary(self, key: str) -> bool:
        return role_of(self.params_class, key) in (Role.TRAINING, Role.SOURCE)


@dataclass(frozen=True)
class Grid:
    study: Study[Any]
    shared: Block
    axes: Block
    exclude: list[Block]
    include: list[Block]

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
        used: set[int] = set()
        strays = _Strays()
        for block in blocks:
            for settings, params in self._combinations(block, errors):
                if block is self.axes and (matches := self._matching_excludes(params)):
                    used |= matches
                    continue
                params = self._checked(params, settings, block, errors)
                strays.note(params, settings)
                tasks.setdefault(params.key(), params)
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
        self, block: Block, errors: ErrorList
    ) -> Iterator[tuple[dict[str, Setting], Params]]:
        shared = {key: row[0] for key, row in self.shared.settings.items()}
        for chosen in itertools.product(*block.settings.values()):
            settings = shared | dict(zip(block.settings, chosen, strict=True))
            values = {key: each.value for key, each in settings.items()}
            for key in foreign_arguments(self.study.params_class, values):
                values.pop(key, None)
            try:
                params = self.study.params_class(**values)
            except ValidationError as error:
                for detail in error.errors():
                    errors.add(block.origin, ": ".join([*map(str, detail["loc"]), detail["msg"]]))
            else:
                yield settings, params

    def _warn_of_ignored(self, tasks: list[Params]) -> None:
        """Name the settings that depart from their default, and have no effect in any task."""
        declared = self.study.params_class.model_fields
        ignored = {
            key
            for block in (self.shared, self.axes)
            for key, row in block.settings.items()
            if any(each.value != declared[key].default for each in row)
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
        self, params: Params, settings: dict[str, Setting], block: Block, errors: ErrorList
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


def read_where(
    conditions: Sequence[str], study_name: str, params_class: type[Params]
) -> Callable[[Params], bool]:
    """Parse `--where` conditions into a predicate. A task must match a value of each one."""
    errors = ErrorList()
    reader = BlockReader(study_name, params_class, errors)
    assignments = [read_assignment("--where", text, errors) for text in conditions]
    blocks = [reader.read(Section(node.origin, {key: node}), "") for key, node in assignments]
    errors.raise_any()
    keys = {key for block in blocks for key in block.settings}

    def is_selected(params: Params) -> bool:
        # Another model's task holds the default of each of the transformer's settings.
        is_moot = keys and names_component(params) and keys & params.unused()
        return not is_moot and all(block.matches(params) for block in blocks)

    return is_selected


def read_values(
    flag: str, texts: Sequence[str], study_name: str, params_class: type[Params]
) -> dict[str, Any]:
    """Parse a flag's `KEY=VALUE` arguments, each of which gives one parameter a single value."""
    errors, values = ErrorList(), {}
    reader = BlockReader(study_name, params_class, errors)
    for key, node in (read_assignment(flag, text, errors) for text in texts):
        block = reader.read(Section(node.origin, {key: node}), "")
        for name, (first, *others) in block.settings.items():
            values[name] = first.value
            if others:
                errors.add(node.origin, "give a single value")
    errors.raise_any()
    return values


def _stored(value: Any) -> Any:
    return str(value) if value in (math.inf, -math.inf) else to_jsonable_python(value)
