"""Finding a metric in a line of output. The pattern says where its number is, and we read it."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress

from lengen_hpc.studies.command.numbers import ANY_VALUE, WHOLE, Unreadable, read_number

# The escapes, the sets and the parentheses of a regular expression.
TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\((?:\?P<\w+>|\?)?|\)", re.DOTALL)
BETWEEN_NAME_AND_VALUE = r"""(?:[\s:=>|'"]|-+>|-\s)*"""
WILDCARD = re.compile(r"(?:\.|\\D|\[\^[^\]]*\])[*+]")


class MetricPattern:
    def __init__(self, source: str) -> None:
        typed = re.compile(source)
        if typed.groups == ("step" in typed.groupindex):
            typed = re.compile(source := _with_group(source))
        self._typed, self._step = typed, typed.groupindex.get("step")
        self._value = typed.groupindex.get("value", 2 if self._step == 1 else 1)

        spans = _group_spans(source)
        start, end = spans[self._value]
        before, after = source[: source.rindex("(", 0, start)], source[end + 1 :]
        # As in '(?P<step>\d+),(\S+)', where a comma separates numbers.
        self._follows_comma = before.endswith(",")
        self._precedes_comma = bool(re.match(r",(\\[dSw]|[(\[])", after))
        self._has_own_suffix = bool(re.match(r"[\w/:]|\\[./]", after))
        # After `.*`, a plain whole number is likelier a count on the way to the value.
        guard = r"(?!\W*[\d,]+(?![\d,.eE]))" if WILDCARD.search(before) else ""
        contents = {self._value: rf"(?<![\d.,]){guard}{ANY_VALUE}"}
        if self._follows_comma:
            contents[self._value] = ANY_VALUE
        if self._step:
            contents[self._step] = rf"\s*{WHOLE}"
        self._widened = _with_contents(source, {spans[n]: it for n, it in contents.items()})
        """Also matches where the typed group has not foreseen a sign, `nan` or the like."""

    def values(self, line: str) -> Iterator[tuple[float | None, float | Unreadable]]:
        """Yield each match's step, if the pattern has one, and its value."""
        position = 0
        while position < len(line) and (found := self._search(line, position)):
            match, value = found
            position = max(match.end(), position + 1)
            if value is not None:
                yield self._step_of(match), value

    def _search(
        self, line: str, position: int
    ) -> tuple[re.Match[str], float | Unreadable | None] | None:
        typed, widened = (each.search(line, position) for each in (self._typed, self._widened))
        if not (first := typed or widened):
            return None
        value = self._value_of(first)
        if not (typed and widened) or widened.start(self._value) > typed.start(self._value):
            return first, value
        is_same = widened.span(self._value) == typed.span(self._value)
        other = value if is_same else self._value_of(widened)
        # With `loss.*?([\d.]+)`, the number after `loss nan` is that of something else.
        if value is None or (isinstance(other, float) and not math.isfinite(other)):
            return widened, other
        return typed, value

    def _value_of(self, match: re.Match[str]) -> float | Unreadable | None:
        if (start := match.start(self._value)) < 0:
            return None
        line, end = match.string, match.end(self._value)
        stops = self._precedes_comma or (self._has_own_suffix and line[end : end + 1] not in "eE")
        within = slice(start if self._follows_comma else 0, end if stops else None)
        return read_number(line, start, end, within)

    def _step_of(self, match: re.Match[str]) -> float | None:
        if not self._step or (start := match.start(self._step)) < 0:
            return None
        line, end = match.string, match.end(self._step)
        # A progress bar has 200/1000, and a row of numbers 200,0.53.
        is_cut = line[end : end + 1] in "/:" or self._follows_comma
        within = slice(start if self._precedes_comma else 0, end if is_cut else None)
        step = read_number(line, start, end, within)
        return step if isinstance(step, float) and math.isfinite(step) else None


def _with_group(text: str) -> str:
    """Return a pattern for the number after this text, which may itself be a pattern."""
    flags = match[0] if (match := re.match(r"\(\?[a-z]+\)", text)) else ""
    text = text.removeprefix(flags).strip()
    whole_word = (r"(?<!\w)" * text[0].isalnum(), r"(?!\w)" * text[-1].isalnum())
    name = f"(?:{re.escape(text)}|{text})".join(whole_word)
    return f"{flags}{name}{BETWEEN_NAME_AND_VALUE}(?P<value>{ANY_VALUE})"


def _group_spans(source: str) -> dict[int, tuple[int, int]]:
    """Return where the content of each capturing group is in a pattern, by the group's number."""
    spans: dict[int, tuple[int, int]] = {}
    opened: list[tuple[int, int]] = []
    groups = 0
    for token in TOKEN.finditer(source):
        if token[0].startswith("("):
            groups += (is_capturing := token[0] != "(?")
            opened.append((groups * is_capturing, token.end()))
        elif token[0] == ")" and opened:
            number, start = opened.pop()
            spans[number] = start, token.start()
    return spans


def _with_contents(source: str, contents: dict[tuple[int, int], str]) -> re.Pattern[str]:
    """Return the pattern with these spans replaced, unless that would renumber its groups."""
    typed, changed = re.compile(source), source
    for (start, end), content in sorted(contents.items(), reverse=True):
        changed = changed[:start] + content + changed[end:]
    with suppress(re.error):
        if (widened := re.compile(changed)).groups == typed.groups:
            return widened
    return typed
