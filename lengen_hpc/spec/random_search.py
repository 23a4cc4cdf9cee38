"""A spec's `random` block: seeded draws of parameters, each of which is crossed with the grid."""

import hashlib
import math
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.formatting import count
from lengen_hpc.spec.blocks import BlockReader, Bundle, Setting, SpecBlock, dotted_entries
from lengen_hpc.spec.document import MAX_VALUES, Node, Scalar, Section, entries_of
from lengen_hpc.spec.ranges import Range
from lengen_hpc.spec.values import UNREADABLE, is_untyped, read_model, untyped

KEYS = ("count", "seed", "params")
# Of a drawn fraction: few, unless it would then be an earlier draw again.
DIGITS = (4, 12)


class _Choices(NamedTuple):
    """What one parameter is drawn from."""

    stored: Any
    draw: Callable[[Decimal, int], Setting | None]
    """Gives the value at a share of the way through them, with so many digits."""
    size: float = math.inf
    is_whole_range: bool = False


class _Counts(BaseModel):
    count: int = Field(default=1, ge=1, le=MAX_VALUES)
    seed: int = Field(default=0, ge=0)


class RandomSearch(_Counts):
    """The block as the manifest stores it."""

    params: dict[str, Any]


def read_random(node: Node, reader: BlockReader) -> tuple[RandomSearch, SpecBlock]:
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

    axis = SpecBlock(node.origin)
    choices = {name: _choices(name, child, reader, axis) for name, child in named.items()}
    most = math.prod(each.size for each in choices.values())
    for name in (name for name in choices if choices[name].is_whole_range):
        if 2 * most <= counts.count:
            cause = f"so the {counts.count} draws would be at most {count(int(most), 'task')}"
            errors.add(named[name].origin, _whole_numbers_message(name, cause, reader))
    bundles, seen = [], set()
    for index in range(counts.count):
        for digits in DIGITS:
            drawn = {n: it.draw(_share(counts.seed, index, n), digits) for n, it in choices.items()}
            if (key := repr(drawn)) not in seen:
                break
        seen.add(key)
        bundles.append(Bundle({name: it for name, it in drawn.items() if it}))
    axis.settings["draws"] = [Setting(bundle, node.origin) for bundle in bundles]
    stored = {name: each.stored for name, each in choices.items()}
    return RandomSearch(**dict(counts), params=stored), axis


def _choices(name: str, node: Node, reader: BlockReader, axis: SpecBlock) -> _Choices:
    span = None
    if isinstance(node, Section) and reader.is_range(name, node):
        with suppress(InputError):  # The reader reports it.
            span = Range.read(node)
    if span is None or span.is_discrete or not reader.can_vary(name):
        block = reader.read_axes(Section(node.origin, {name: node}), "random.params")
        axis.unreadable |= block.unreadable
        row = block.settings.get(name, [])
        return _Choices(
            block.values().get(name),
            lambda share, _: row[int(share * len(row))] if row else None,
            len(row) or math.inf,
        )

    def setting(text: str) -> Setting:
        return reader.setting(name, Scalar(node.origin, text), f"random.params.{name}")

    if UNREADABLE in [setting(str(end)).value for end in (span.first, span.last)]:
        axis.unreadable.add(name)
        return _Choices(None, lambda *_: None)
    kind = reader.kind_in_range(name, span)
    size = 1 + int(abs(span.last - span.first)) if kind is int else math.inf
    if size == 2 and 0 in (span.first, span.last) and is_untyped(reader.params_class, name):
        cause = f"which would be only {span.first} and {span.last}"
        reader.errors.add(node.origin, _whole_numbers_message(name, cause, reader))
        size = math.inf
    return _Choices(
        untyped(node),
        lambda share, digits: setting(span.draw(share, kind, digits)),
        size,
        size < math.inf,
    )


def _whole_numbers_message(name: str, cause: str, reader: BlockReader) -> str:
    may_be_fractions = is_untyped(reader.params_class, name)
    fractions = "; for fractions, write an end with a point, as in 1.0" * may_be_fractions
    return (
        f"random.params.{name} gives whole numbers, {cause}{fractions}; if that is meant, add "
        "`step: 1`, or move it to grid"
    )


def _share(seed: int, index: int, name: str) -> Decimal:
    """A hash, so that a draw depends neither on the count, the other parameters nor a library."""
    digest = hashlib.sha256(f"{seed}:{index}:{name}".encode()).digest()
    return Decimal(int.from_bytes(digest[:8])) / 2**64
