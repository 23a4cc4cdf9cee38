"""Reading a spec's `random` block, which draws parameter values at random, with a fixed seed.

The draws form one more axis, so each draw is combined with every point of the grid.
"""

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
# A drawn number gets 4 digits, or 12 if the shorter number would repeat an earlier draw.
DIGITS = (4, 12)
RANDOM_AXIS = "random draws"
"""The key under which the draws are added to the grid's axes."""


class _Choices(NamedTuple):
    """The list or range from which one parameter's random values are drawn."""

    stored: Any
    draw: Callable[[Decimal, int], Setting | None]
    """Given a random number in [0, 1) and a number of digits, returns the drawn value."""
    size: float = math.inf
    """How many different values can be drawn."""
    is_whole_range: bool = False
    """Whether the values are the whole numbers of a range with no `step` or `count`."""


class _Counts(BaseModel):
    count: int = Field(default=1, ge=1, le=MAX_VALUES)
    seed: int = Field(default=0, ge=0)


class RandomSearch(_Counts):
    """A spec's `random` block, in the form that the manifest stores."""

    params: dict[str, Any]


def read_random(node: Node, reader: BlockReader) -> tuple[RandomSearch, SpecBlock]:
    """Read a spec's `random` block. Return it as the manifest stores it, and an axis of draws."""
    errors, entries = reader.errors, entries_of(node, "random", reader.errors)
    for key in entries.keys() - KEYS:
        errors.add(entries[key].origin, f"random.{key} is not a known key; {suggestion(key, KEYS)}")
    numbers = Section(
        node.origin, {key: entries[key] for key in ("count", "seed") if key in entries}
    )
    counts = read_model(_Counts, numbers, "random", errors)
    params_node = entries.get("params", Scalar(node.origin, ""))
    named = dotted_entries(params_node, "random.params", reader.params_class, errors)
    if "count" not in entries or not named:
        errors.add(
            node.origin,
            "random needs a count, and params with a range or a list for each parameter",
        )

    axis = SpecBlock(node.origin)
    choices = {name: _choices(name, child, reader, axis) for name, child in named.items()}
    most_tasks = math.prod(choice.size for choice in choices.values())
    for name, choice in choices.items():
        if choice.is_whole_range and 2 * most_tasks <= counts.count:
            tasks = count(int(most_tasks), "task")
            consequence = f"so the {counts.count} draws would be at most {tasks}"
            errors.add(named[name].origin, _whole_numbers_message(name, consequence, reader))
    axis.settings[RANDOM_AXIS] = [Setting(draw, node.origin) for draw in _draws(choices, counts)]
    stored = {name: choice.stored for name, choice in choices.items()}
    return RandomSearch(**dict(counts), params=stored), axis


def _draws(choices: dict[str, _Choices], counts: _Counts) -> list[Bundle]:
    draws, seen = [], set()
    for index in range(counts.count):
        for digits in DIGITS:
            drawn = {
                name: choice.draw(_share(counts.seed, index, name), digits)
                for name, choice in choices.items()
            }
            if (key := repr(drawn)) not in seen:
                break
        seen.add(key)
        draws.append(Bundle({name: setting for name, setting in drawn.items() if setting}))
    return draws


def _choices(name: str, node: Node, reader: BlockReader, axis: SpecBlock) -> _Choices:
    span = None
    if isinstance(node, Section) and reader.is_range(name, node):
        with suppress(InputError):  # `read_axes` reports an invalid range.
            span = Range.read(node)
    if span is None or span.is_discrete or not reader.can_vary(name):
        block = reader.read_axes(Section(node.origin, {name: node}), "random.params")
        axis.unreadable |= block.unreadable
        row = block.settings.get(name, [])
        return _Choices(
            stored=block.values().get(name),
            draw=lambda share, _: row[int(share * len(row))] if row else None,
            size=len(row) or math.inf,
        )

    def setting(text: str) -> Setting:
        return reader.setting(name, Scalar(node.origin, text), f"random.params.{name}")

    if UNREADABLE in [setting(str(end)).value for end in (span.first, span.last)]:
        axis.unreadable.add(name)
        return _Choices(None, lambda *_: None)
    number_type = reader.kind_in_range(name, span)
    size = 1 + int(abs(span.last - span.first)) if number_type is int else math.inf
    if size == 2 and 0 in (span.first, span.last) and is_untyped(reader.params_class, name):
        consequence = f"which would be only {span.first} and {span.last}"
        reader.errors.add(node.origin, _whole_numbers_message(name, consequence, reader))
        size = math.inf
    return _Choices(
        stored=untyped(node),
        draw=lambda share, digits: setting(span.draw(share, number_type, digits)),
        size=size,
        is_whole_range=size < math.inf,
    )


def _whole_numbers_message(name: str, consequence: str, reader: BlockReader) -> str:
    message = f"random.params.{name} gives whole numbers, {consequence}"
    if is_untyped(reader.params_class, name):
        message += "; for fractions, write `from` or `to` with a decimal point, as in 1.0"
    return f"{message}; if whole numbers are meant, add `step: 1`, or move the parameter to grid"


def _share(seed: int, index: int, name: str) -> Decimal:
    """Return a pseudo-random number in [0, 1) for one parameter of one draw.

    The number is a hash, so it does not depend on the number of draws, on the other parameters, or
    on any library's version.
    """
    digest = hashlib.sha256(f"{seed}:{index}:{name}".encode()).digest()
    return Decimal(int.from_bytes(digest[:8])) / 2**64
