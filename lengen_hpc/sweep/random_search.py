"""A spec's `random` block: seeded draws of parameters, each of which is crossed with the grid."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

from pydantic import BaseModel, Field

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.sweep.annotations import members
from lengen_hpc.sweep.blocks import Block, BlockReader, Bundle, Setting, dotted_entries
from lengen_hpc.sweep.document import MAX_VALUES, Node, Scalar, Section, entries_of
from lengen_hpc.sweep.ranges import Range
from lengen_hpc.sweep.values import UNREADABLE, is_untyped, read_model, read_value, untyped

KEYS = ("count", "seed", "params")

Draw = Callable[[Decimal], Setting | None]
"""Gives the value at a share of the way through a parameter's choices."""


class _Counts(BaseModel):
    count: int = Field(default=1, ge=1, le=MAX_VALUES)
    seed: int = Field(default=0, ge=0)


class RandomSearch(_Counts):
    """The block as the manifest stores it."""

    params: dict[str, Any]


def read_random(node: Node, reader: BlockReader) -> tuple[RandomSearch, Block]:
    """Return the block, and its draws as one axis."""
    errors, entries = reader.errors, entries_of(node, "random", reader.errors)
    for key in entries.keys() - KEYS:
        errors.add(entries[key].origin, f"random.{key} is not a known key; {suggestion(key, KEYS)}")
    numbers = Section(node.origin, {key: entries[key] for key in KEYS[:2] if key in entries})
    counts = read_model(_Counts, numbers, "random", errors)
    given = entries.get("params", Scalar(node.origin, ""))
    named = dotted_entries(given, "random.params", reader.params_class, errors)
    if "count" not in entries or not named:
        errors.add(node.origin, "random needs a count, and params with a range or a list for each")

    stored, draws, axis = {}, {}, Block(node.origin)
    for name, child in named.items():
        stored[name], draws[name] = _choices(name, child, reader, axis)
    drawn = (
        {name: draw(_share(counts.seed, index, name)) for name, draw in draws.items()}
        for index in range(counts.count)
    )
    bundles = (Bundle({name: it for name, it in each.items() if it}) for each in drawn)
    axis.settings["draws"] = [Setting(bundle, node.origin) for bundle in bundles]
    return RandomSearch(**dict(counts), params=stored), axis


def _choices(name: str, node: Node, reader: BlockReader, axis: Block) -> tuple[Any, Draw]:
    """Return a parameter's choices as they are stored, and how to draw from them."""
    kind, label = reader.params_class, f"random.params.{name}"
    span = None
    if isinstance(node, Section) and reader.is_range(name, node):
        with suppress(InputError):  # The reader reports it.
            span = Range.read(node)
    if span is None or span.is_discrete or not reader.can_vary(name):
        block = reader.read_axes(Section(node.origin, {name: node}), "random.params")
        axis.unreadable |= block.unreadable
        row = block.settings.get(name, [])
        return block.values().get(name), lambda share: row[int(share * len(row))] if row else None

    is_int = members(kind.model_fields[name].annotation) == [int]
    is_whole = is_int or (is_untyped(kind, name) and span.is_written_whole)

    def value_of(text: str) -> Any:
        return read_value(kind, name, Scalar(node.origin, text), label, reader.errors)

    if UNREADABLE in [value_of(str(end)) for end in (span.first, span.last)]:
        axis.unreadable.add(name)
        return None, lambda _: None
    draw = partial(span.draw, is_whole=is_whole)
    return untyped(node), lambda share: Setting(value_of(draw(share)), node.origin)


def _share(seed: int, index: int, name: str) -> Decimal:
    """A hash, so that a draw depends neither on the count, the other parameters nor a library."""
    digest = hashlib.sha256(f"{seed}:{index}:{name}".encode()).digest()
    return Decimal(int.from_bytes(digest[:8])) / 2**64
