"""The parameter values that a spec sets, each typed and with the line that it came from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from lengen_hpc.errors import nearest, suggestion
from lengen_hpc.sweep.document import Node, Section, entries_of, items_of
from lengen_hpc.sweep.params import Params, Role, hashable, is_group, role_of
from lengen_hpc.sweep.problems import Origin, Problems
from lengen_hpc.sweep.values import UNREADABLE, read_value, values_in


def _stored(value: Any) -> Any:
    return str(value) if value in (math.inf, -math.inf) else to_jsonable_python(value)


class Setting(NamedTuple):
    value: Any
    origin: Origin


@dataclass
class Block:
    """Parameters with one or more values each: `params`, `grid`, or an entry of a list."""

    origin: Origin
    settings: dict[str, list[Setting]] = field(default_factory=dict)
    unreadable: set[str] = field(default_factory=set)
    """Keys with a refused value, about which later checks keep quiet rather than guess."""

    def values(self) -> dict[str, list[Any]]:
        """As they come back from a manifest."""
        rows = self.settings.items()
        return {key: [_stored(each.value) for each in row] for key, row in rows}

    def matches(self, params: Params) -> bool:
        """Whether, for every key, the task has one of this block's values."""
        return all(
            any(hashable(getattr(params, key)) == hashable(each.value) for each in row)
            for key, row in self.settings.items()
        )


def dotted_entries(
    node: Node, label: str, params_class: type[Params], problems: Problems, prefix: str = ""
) -> dict[str, Node]:
    """A block's entries, with `optim: {lr: 1}` as `optim.lr: 1`."""
    entries: dict[str, Node] = {}
    for key, child in entries_of(node, label, problems).items():
        found = {prefix + key: child}
        if isinstance(child, Section) and is_group(params_class, prefix + key):
            found = dotted_entries(child, label, params_class, problems, f"{prefix}{key}.")
        for name in found.keys() & entries.keys():
            problems.add(found[name].origin, f"{name} is repeated")
        entries |= found
    return entries


@dataclass(frozen=True)
class BlockReader:
    study_name: str
    params_class: type[Params]
    problems: Problems

    def read(self, node: Node, label: str) -> Block:
        block = Block(node.origin)
        known = self.params_class.model_fields
        for key, child in dotted_entries(node, label, self.params_class, self.problems).items():
            path = f"{label}.{key}" if label else key
            if key not in known:
                self.problems.add(
                    child.origin,
                    f'{path} is not a parameter of "{self.study_name}"; {suggestion(key, known)}',
                )
                block.unreadable.add(nearest(key, known) or key)
                continue
            if not (items := values_in(self.params_class, key, child)):
                self.problems.add(child.origin, f"{path} is an empty list; give it a value")
            values = [read_value(self.params_class, key, n, path, self.problems) for n in items]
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
        """`params`, where each key has one value."""
        block = self.read(node, "params")
        for key, row in block.settings.items():
            if len(row) > 1:
                advice = "move it to grid" if self._can_vary(key) else "it cannot be an axis"
                self.problems.add(row[0].origin, f"params.{key} takes a single value; {advice}")
        return block

    def read_axes(self, node: Node, label: str) -> Block:
        """`grid` or an entry of `include`, whose keys must tell tasks apart."""
        block = self.read(node, label)
        for key, row in block.settings.items():
            if not self._can_vary(key):
                self.problems.add(
                    row[0].origin,
                    f"{label}.{key} does not change the trained weights, so it cannot be an axis; "
                    "give it one value, in params",
                )
        return block

    def entries(self, node: Node, label: str) -> Iterator[Node]:
        """The entries of `exclude` or `include` that hold something."""
        for item in items_of(node):
            if isinstance(item, Section) and item.entries:
                yield item
            else:
                self.problems.add(item.origin, f"an entry of {label} must look like {{key: value}}")

    def _can_vary(self, key: str) -> bool:
        return role_of(self.params_class, key) in (Role.TRAINING, Role.SOURCE)
