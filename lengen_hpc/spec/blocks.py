"""Reading a spec's blocks of parameters, and the flags that give parameters values."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from lengen_hpc.errors import InputError, nearest, suggestion
from lengen_hpc.spec.document import (
    MAX_VALUES,
    ErrorList,
    Node,
    Origin,
    Scalar,
    Section,
    entries_of,
    is_list_of_mappings,
    items_of,
    read_assignment,
)
from lengen_hpc.spec.ranges import Range
from lengen_hpc.spec.values import (
    UNREADABLE,
    as_typed,
    is_untyped,
    read_value,
    takes_mapping,
    values_in,
)
from lengen_hpc.sweep.annotations import members
from lengen_hpc.sweep.components import component_fields, names_component
from lengen_hpc.sweep.params import Params, Role, is_group, role_of


class Setting(NamedTuple):
    """One value of a parameter, and where it was written."""

    value: Any
    origin: Origin
    typed: Any = None
    """For a command, the value as it was typed."""


class Bundle(dict[str, Setting]):
    """One value of an axis along which several parameters move together."""


@dataclass
class SpecBlock:
    """Parameters with their values: `params`, `grid`, or an entry of `include` or `exclude`."""

    origin: Origin
    settings: dict[str, list[Setting]] = field(default_factory=dict)
    unreadable: set[str] = field(default_factory=set)
    """The keys with an invalid value. Later checks skip them, to avoid follow-on errors."""

    def values(self) -> dict[str, list[Any]]:
        """Return the values in the JSON form in which the manifest stores them."""
        rows = self.settings.items()
        return {key: [_stored(each.value) for each in row] for key, row in rows}

    def bundled(self) -> list[str]:
        """Return the keys that are no parameters, and only name bundles."""
        return [key for key, row in self.settings.items() if isinstance(row[0].value, Bundle)]

    def origins(self) -> dict[str, Origin]:
        """Return where each parameter is first given a value."""
        found: dict[str, Origin] = {}
        for key, row in self.settings.items():
            for each in row:
                found = {name: it.origin for name, it in spread(key, each).items()} | found
        return found

    def leaves_unset(self, name: str) -> bool:
        """Whether some of the bundles that could set this parameter do not."""
        rows = ([name in each.value for each in self.settings[key]] for key in self.bundled())
        return any(any(row) and not all(row) for row in rows)

    def matches(self, params: Params) -> bool:
        """Return whether the task has one of this block's values for every key."""
        form = params.comparable_value
        return all(
            any(form(vars(params).get(key)) == form(each.value) for each in row)
            for key, row in self.settings.items()
        )


def spread(key: str, setting: Setting) -> dict[str, Setting]:
    """Return the parameters that one value of an axis sets."""
    return setting.value if isinstance(setting.value, Bundle) else {key: setting}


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


@dataclass
class BlockReader:
    """Reads blocks with the types of a study's parameters, adding any errors to `errors`."""

    study_name: str
    params_class: type[Params]
    errors: ErrorList
    _from_ranges: int = 0

    def read(self, node: Node, label: str, *, has_bundles: bool = False) -> SpecBlock:
        block = SpecBlock(node.origin)
        known = self.params_class.model_fields
        for key, child in dotted_entries(node, label, self.params_class, self.errors).items():
            path = f"{label}.{key}" if label else key
            if has_bundles and self.is_bundle(key, child):
                self._read_bundles(block, key, child, path)
                continue
            if key not in known:
                self.errors.add(child.origin, f"{path} {self._unknown(key)}")
                block.unreadable.add(nearest(key, known) or key)
                continue
            items = self._values(key, child, path, is_shared=label == "params")
            settings = (self.setting(key, item, path) for item in items)
            row = [each for each in settings if each.value is not UNREADABLE]
            if row:
                block.settings[key] = row
            if not row or len(row) < len(items):
                block.unreadable.add(key)
        return block

    def setting(self, key: str, node: Node, label: str) -> Setting:
        value = read_value(self.params_class, key, node, label, self.errors)
        typed = as_typed(node) if is_untyped(self.params_class, key) else None
        return Setting(value, node.origin, typed)

    def kind_in_range(self, key: str, span: Range) -> type | None:
        """Return the type of a range's values, or None to leave that to the parameter's."""
        if is_untyped(self.params_class, key):
            return int if span.is_written_whole else float
        return int if members(self.params_class.model_fields[key].annotation) == [int] else None

    def read_shared(self, node: Node) -> SpecBlock:
        """Read `params`, where each key has one value."""
        block = self.read(node, "params")
        for key, row in block.settings.items():
            if len(row) > 1:
                advice = "move it to grid" if self.can_vary(key) else "it cannot be an axis"
                self.errors.add(row[0].origin, f"params.{key} takes a single value; {advice}")
        return block

    def read_axes(self, node: Node, label: str) -> SpecBlock:
        """Read `grid` or an entry of `include`, whose keys must be training parameters."""
        block = self.read(node, label, has_bundles=True)
        owners: dict[str, str] = {}
        for key, row in block.settings.items():
            for name, origin in SpecBlock(node.origin, {key: row}).origins().items():
                if owners.setdefault(name, key) != key:
                    self.errors.add(origin, f"{name} is set by both {owners[name]} and {key}")
        for key, origin in block.origins().items():
            if not self.can_vary(key):
                self.errors.add(
                    origin,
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

    def flatten(self, node: Node, label: str) -> dict[str, Node]:
        return dotted_entries(node, label, self.params_class, self.errors)

    def is_bundle(self, key: str, node: Node) -> bool:
        """Whether this entry of the grid is a list of mappings, whose keys move together."""
        kind = self.params_class
        return is_list_of_mappings(node) and (key not in kind.model_fields or is_untyped(kind, key))

    def is_range(self, key: str, node: Node) -> bool:
        kind = self.params_class
        return (
            isinstance(node, Section) and key in kind.model_fields and not takes_mapping(kind, key)
        )

    def can_vary(self, key: str) -> bool:
        return role_of(self.params_class, key) in (Role.TRAINING, Role.SOURCE)

    def _values(self, key: str, node: Node, path: str, *, is_shared: bool) -> list[Node]:
        """Return the nodes of a parameter's values, or record why it has none."""
        if isinstance(node, Section) and self.is_range(key, node):
            try:
                span = Range.read(node)
                self._from_ranges += span.size()
                if self._from_ranges > MAX_VALUES:
                    raise InputError(f"takes the spec's ranges beyond {MAX_VALUES:,} values")
                texts = span.texts(self.kind_in_range(key, span))
            except InputError as error:
                self.errors.add(node.origin, f"{path} {error}")
                return []
            return [Scalar(node.origin, text) for text in texts]
        if is_shared and is_untyped(self.params_class, key):
            return [node]
        if not (items := values_in(self.params_class, key, node)):
            self.errors.add(node.origin, f"{path} is an empty list; give it a value")
        return items

    def _read_bundles(self, block: SpecBlock, key: str, node: Node, path: str) -> None:
        """A list within one of the mappings is a small grid of its own."""
        row: list[Setting] = []
        for item in items_of(node):
            # A dataclass's fields may be listed under its own name.
            is_nested = (
                is_group(self.params_class, key)
                and isinstance(item, Section)
                and all(f"{key}.{name}" in self.params_class.model_fields for name in item.entries)
            )
            entry = self.read(Section(item.origin, {key: item}) if is_nested else item, path)
            block.unreadable |= entry.unreadable
            if len(row) + math.prod(map(len, entry.settings.values())) > MAX_VALUES:
                self.errors.add(node.origin, f"{path} has more than {MAX_VALUES:,} values")
                return
            for chosen in itertools.product(*entry.settings.values()):
                row.append(Setting(Bundle(zip(entry.settings, chosen, strict=True)), item.origin))
        block.settings[key] = row

    def _unknown(self, key: str) -> str:
        known, (field_name, dot, _) = self.params_class.model_fields, key.partition(".")
        if not (dot and field_name in component_fields(self.params_class)):
            return f'is not a parameter of "{self.study_name}"; {suggestion(key, known)}'
        arguments = [name for name in known if name.startswith(f"{field_name}.")]
        hint = f"; {suggestion(key, arguments)}" if arguments else ""
        return f"is not an argument of any {field_name} in this sweep{hint}"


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
    if isinstance(value, Bundle):
        return {name: _stored(each.value) for name, each in value.items()}
    return str(value) if value in (math.inf, -math.inf) else to_jsonable_python(value)
