"""Reading a spec's blocks of parameters, such as `params` and `grid`, with their types.

An axis may change several parameters together, as in `size: [{n_layers: 1, n_embd: 64}, {n_layers:
2, n_embd: 128}]`. Each mapping in such a list is called a bundle.

The `KEY=VALUE` arguments of flags such as `--where` are read here too.
"""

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
    """The value's original text, if the spec runs a command. The command gets that spelling."""


class Bundle(dict[str, Setting]):
    """One value of an axis that sets several parameters, such as `{n_layers: 2, n_embd: 128}`."""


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
        return {key: [_stored(setting.value) for setting in row] for key, row in rows}

    def bundled(self) -> list[str]:
        """Return the names of the axes whose values are mappings of several parameters."""
        return [key for key, row in self.settings.items() if isinstance(row[0].value, Bundle)]

    def origins(self) -> dict[str, Origin]:
        """Return the file and line at which each parameter is first given a value."""
        origins: dict[str, Origin] = {}
        for key, row in self.settings.items():
            for value in row:
                new = {name: setting.origin for name, setting in spread(key, value).items()}
                origins = new | origins
        return origins

    def named_settings(self) -> Iterator[tuple[str, Setting]]:
        """Yield (parameter name, value) for every value in the block, even inside mappings."""
        for key, row in self.settings.items():
            for setting in row:
                yield from spread(key, setting).items()

    def leaves_unset(self, name: str) -> bool:
        """Return whether some values of an axis set the parameter `name`, and others do not.

        For example, the axis `[{lr: 1, depth: 2}, {lr: 3}]` leaves `depth` unset in its second
        value.
        """
        for key in self.bundled():
            is_set = [name in bundle.value for bundle in self.settings[key]]
            if any(is_set) and not all(is_set):
                return True
        return False

    def matches(self, params: Params) -> bool:
        """Return whether a task has one of the listed values for every key of the block."""
        comparable = params.comparable_value
        return all(
            any(comparable(vars(params).get(key)) == comparable(setting.value) for setting in row)
            for key, row in self.settings.items()
        )


def spread(key: str, setting: Setting) -> dict[str, Setting]:
    """Return the parameters that one value of an axis sets, by name.

    A plain value sets only the parameter `key`. A mapping sets each parameter that it names.
    """
    return setting.value if isinstance(setting.value, Bundle) else {key: setting}


def dotted_entries(
    node: Node, label: str, params_class: type[Params], errors: ErrorList, prefix: str = ""
) -> dict[str, Node]:
    """Return a block's entries, with `optim: {lr: 1}` flattened to `optim.lr: 1`."""
    entries: dict[str, Node] = {}
    for key, child in entries_of(node, label, errors).items():
        new = {prefix + key: child}
        if isinstance(child, Section) and is_group(params_class, prefix + key):
            new = dotted_entries(child, label, params_class, errors, f"{prefix}{key}.")
        for name in new.keys() & entries.keys():
            errors.add(new[name].origin, f"{name} is repeated; keep one")
        entries |= new
    return entries


@dataclass
class BlockReader:
    """Reads blocks of a spec, converting each value to its parameter's type.

    Mistakes are added to `errors`, and are not raised.
    """

    study_name: str
    params_class: type[Params]
    errors: ErrorList
    _values_in_ranges: int = 0
    """How many values the ranges read so far have in total, which is limited."""

    def read(
        self, node: Node, label: str, *, has_bundles: bool = False, is_shared: bool = False
    ) -> SpecBlock:
        """Read a block that maps parameters to their values. Error messages call it `label`.

        Pass `is_shared` for the spec's `params` block. There, a list that is given to a command's
        parameter is a single value, and not an axis.
        """
        block = SpecBlock(node.origin)
        parameters = self.params_class.model_fields
        for key, child in dotted_entries(node, label, self.params_class, self.errors).items():
            path = f"{label}.{key}" if label else key
            if has_bundles and self.is_bundle(key, child):
                self._read_bundles(block, key, child, path)
                continue
            if key not in parameters:
                self.errors.add(child.origin, f"{path} {self._unknown_key_message(key)}")
                block.unreadable.add(nearest(key, parameters) or key)
                continue
            items = self._values(key, child, path, is_shared=is_shared)
            settings = (self.setting(key, item, path) for item in items)
            row = [setting for setting in settings if setting.value is not UNREADABLE]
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
        """Return the type, `int` or `float`, in which a range's values are to be written.

        Return None if the parameter has a declared type other than `int`. Each value is then
        converted to that type later.
        """
        if is_untyped(self.params_class, key):
            return int if span.is_written_whole else float
        return int if members(self.params_class.model_fields[key].annotation) == [int] else None

    def read_shared(self, node: Node) -> SpecBlock:
        """Read the spec's `params`, which gives each parameter one value for all tasks."""
        block = self.read(node, "params", is_shared=True)
        for key, row in block.settings.items():
            if len(row) > 1:
                advice = "move it to grid" if self.can_vary(key) else "it cannot be an axis"
                self.errors.add(row[0].origin, f"params.{key} takes a single value; {advice}")
        return block

    def read_axes(self, node: Node, label: str) -> SpecBlock:
        """Read `grid` or an entry of `include`. Only parameters that affect training may vary."""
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
        """Return whether a grid entry is a list of mappings, each setting several parameters."""
        if not is_list_of_mappings(node):
            return False
        return key not in self.params_class.model_fields or is_untyped(self.params_class, key)

    def is_range(self, key: str, node: Node) -> bool:
        return (
            isinstance(node, Section)
            and key in self.params_class.model_fields
            and not takes_mapping(self.params_class, key)
        )

    def can_vary(self, key: str) -> bool:
        return role_of(self.params_class, key) in (Role.TRAINING, Role.SOURCE)

    def _values(self, key: str, node: Node, path: str, *, is_shared: bool) -> list[Node]:
        """Return one node for each of a parameter's values, with a range expanded.

        If the range is invalid or the list is empty, record an error and return no nodes.
        """
        if isinstance(node, Section) and self.is_range(key, node):
            try:
                span = Range.read(node)
                self._values_in_ranges += span.size()
                if self._values_in_ranges > MAX_VALUES:
                    raise InputError(
                        f"makes the spec's ranges exceed {MAX_VALUES:,} values in total"
                    )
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
        """Read an axis whose values are mappings of several parameters, and add it to `block`.

        Lists in a mapping are expanded: `{lr: [1, 2], depth: 3}` gives the axis two values.
        """
        row: list[Setting] = []
        for item in items_of(node):
            # In `optim: [{lr: 1}]`, `lr` means `optim.lr` if that is a parameter.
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

    def _unknown_key_message(self, key: str) -> str:
        parameters = self.params_class.model_fields
        component, dot, _ = key.partition(".")
        if not (dot and component in component_fields(self.params_class)):
            return f'is not a parameter of "{self.study_name}"; {suggestion(key, parameters)}'
        arguments = [name for name in parameters if name.startswith(f"{component}.")]
        hint = f"; {suggestion(key, arguments)}" if arguments else ""
        return f"is not an argument of any {component} in this sweep{hint}"


def read_where(
    conditions: Sequence[str], study_name: str, params_class: type[Params]
) -> Callable[[Params], bool]:
    """Parse `--where KEY=VALUE` conditions into a function that tests a task's parameters.

    A task must meet every condition. `seed=1,2` is met by either value.
    """
    errors = ErrorList()
    reader = BlockReader(study_name, params_class, errors)
    assignments = [read_assignment("--where", text, errors) for text in conditions]
    blocks = [reader.read(Section(node.origin, {key: node}), "") for key, node in assignments]
    errors.raise_any()
    keys = {key for block in blocks for key in block.settings}

    def is_selected(params: Params) -> bool:
        # A task still holds default values for the parameters that its components do not use, such
        # as `n_heads` for an LSTM. Those defaults must not match.
        asks_for_unused = keys and names_component(params) and keys & params.unused()
        return not asks_for_unused and all(block.matches(params) for block in blocks)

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
                errors.add(node.origin, "give a single value, not a list")
    errors.raise_any()
    return values


def _stored(value: Any) -> Any:
    if isinstance(value, Bundle):
        return {name: _stored(setting.value) for name, setting in value.items()}
    return str(value) if value in (math.inf, -math.inf) else to_jsonable_python(value)
