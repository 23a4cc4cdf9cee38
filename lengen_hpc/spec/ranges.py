"""Ranges such as `{from: 1, to: 5}`: listing their values, and drawing from them at random.

The arithmetic is decimal, so that a range gives exactly the 0.001 that a user would type.
"""

import math
from dataclasses import dataclass
from decimal import Context, Decimal

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.spec.document import MAX_VALUES, Node, Scalar, Section
from lengen_hpc.sweep.command_line import NUMBER

KEYS = ("from", "to", "step", "count", "log")
FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# A value with no exact decimal form, such as a third, keeps 12 digits.
ROUNDING = Context(prec=12)


@dataclass(frozen=True)
class Range:
    first: Decimal
    last: Decimal
    step: Decimal | None
    count: int | None
    is_log: bool
    is_written_whole: bool
    """Whether both ends are written as whole numbers, with no point and no exponent."""

    @classmethod
    def read(cls, node: Section) -> "Range":
        """Read a range from a YAML mapping, or raise an InputError.

        The error's message is the end of a sentence, such as "needs a count". The caller puts the
        parameter's name in front.
        """
        for key in node.entries.keys() - KEYS:
            raise InputError(f"has {key}, which is not a key of a range; {suggestion(key, KEYS)}")
        if not {"from", "to"} <= node.entries.keys():
            raise InputError("is a mapping, and so must be a range such as {from: 1, to: 5}")
        texts = {
            key: value.text if isinstance(value, Scalar) else ""
            for key, value in node.entries.items()
        }
        if (is_log := FLAGS.get(texts.pop("log", "false").lower())) is None:
            raise InputError("has a `log` value that is neither true nor false")
        numbers = {key: _number(key, text) for key, text in texts.items()}
        first, last = numbers["from"], numbers["to"]
        step, count = numbers.get("step"), numbers.get("count")
        if step is not None and (count is not None or is_log):
            raise InputError(f"has both step and {'log' if count is None else 'count'}; keep one")
        min_count = 1 if first == last else 2
        if count is not None and (count != count.to_integral() or count < min_count):
            raise InputError(
                "needs a count that is a whole number, and at least 2 to reach both ends"
            )
        if is_log and min(first, last) <= 0:
            raise InputError("is logarithmic, so both its ends must be above 0")
        is_whole = all(set(texts[key]).isdisjoint(".eE") for key in ("from", "to"))
        return cls(first, last, step, None if count is None else int(count), is_log, is_whole)

    @property
    def is_discrete(self) -> bool:
        return self.step is not None or self.count is not None

    def size(self) -> int:
        """Count the range's values. Raise an InputError if the range has no valid step or count."""
        has_fraction = any(end != end.to_integral() for end in (self.first, self.last))
        if not self.is_discrete and (self.is_log or has_fraction):
            raise InputError("needs a count" if self.is_log else "needs a count or a step")
        if self.step == 0 or (self.count is None and (self.last - self.first) / self._step < 0):
            raise InputError(
                f"never gets from {self.first} to {self.last} in steps of {self._step}"
            )
        size = self.count or 1 + int((self.last - self.first) / self._step)
        if size > MAX_VALUES:
            raise InputError(f"has more than {MAX_VALUES:,} values, which is the limit")
        return size

    def texts(self, number_type: type | None) -> list[str]:
        """Return the range's values as text, formatted as `number_type`.

        If `number_type` is `int` but some values are fractions, all are formatted as floats. In a
        logarithmic range of ints, the values are rounded to whole numbers instead.
        """
        if self.count is None:
            values = [self.first + index * self._step for index in range(self.size())]
        else:
            shares = (Decimal(index) / (self.count - 1) for index in range(1, self.size() - 1))
            between = map(self._at, shares)
            values = [self.first, *map(ROUNDING.plus, between), self.last][: self.count]
        if number_type is int and self.is_log:
            values[1:-1] = (value.to_integral() for value in values[1:-1])
            if (distinct := len(set(values))) < len(values) and self.first != self.last:
                raise InputError(
                    f"has only {distinct} different whole numbers among its {len(values)} values; "
                    f"lower the count, or write {self.first}.0 if fractions are meant"
                )
        if number_type and any(value != value.to_integral() for value in values):
            number_type = float
        return [_text(value, number_type) for value in values]

    def draw(self, share: Decimal, number_type: type | None, digits: int) -> str:
        """Return the value at a given point of the range, as text.

        `share` gives the point, from 0 (the low end) up to 1 (the high end, excluded). A float is
        rounded to about `digits` significant digits.
        """
        low, high = sorted([self.first, self.last])
        if number_type is int:
            # The value is rounded down, so the range is extended by 1 to include `high`.
            return str(math.floor(_between(low, high + 1, share, self.is_log)))
        value = _between(low, high, share, self.is_log)
        scale = min(value, high - low) if self.is_log else high - low
        rounded = round(value, digits - 1 - scale.adjusted()) if scale else value
        return _text(min(max(rounded, low), high), number_type)

    @property
    def _step(self) -> Decimal:
        return Decimal(1) if self.step is None else self.step

    def _at(self, share: Decimal) -> Decimal:
        value = _between(self.first, self.last, share, self.is_log)
        # Without rounding, a value that should be 0 could come out as a tiny number.
        return value if self.is_log else round(value, 20 - (self.last - self.first).adjusted())


def looks_like_range(node: Node) -> bool:
    return isinstance(node, Section) and not node.entries.keys().isdisjoint(("from", "to"))


def _between(first: Decimal, last: Decimal, share: Decimal, is_log: bool) -> Decimal:
    return first * (last / first) ** share if is_log else first + (last - first) * share


def _number(key: str, text: str) -> Decimal:
    if not NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        raise InputError(f'has "{text}" as its {key}, which is not a number')
    return Decimal(text) if float(text) else Decimal(0)


def _text(value: Decimal, number_type: type | None) -> str:
    if number_type is float:
        return repr(float(value))
    return str(int(value)) if value == value.to_integral() else str(value)
