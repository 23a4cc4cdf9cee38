"""Finding a metric's value in a line of a program's output, with the user's regular expression.

The user's pattern only locates the number. The whole number is then parsed, so that `([\\d.]+)`
does not lose the sign or the exponent of `-1.5e-05`.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress

from lengen_hpc.studies.command.numbers import ANY_VALUE, WHOLE, Unreadable, read_number

# Matches an escape, a character class or a parenthesis in a regular expression.
TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\((?:\?P<\w+>|\?)?|\)", re.DOTALL)
BETWEEN_NAME_AND_VALUE = r"""(?:[\s:=>|'"]|-+>|-\s)*"""
WILDCARD = re.compile(r"(?:\.|\\D|\[\^[^\]]*\])[*+]")


class MetricPattern:
    def __init__(self, source: str) -> None:
        typed = re.compile(source)
        step_groups = 1 if "step" in typed.groupindex else 0
        if typed.groups == step_groups:
            source = _with_value_group(source)
            typed = re.compile(source)
        self._typed, self._step = typed, typed.groupindex.get("step")
        self._value = typed.groupindex.get("value", 2 if self._step == 1 else 1)

        spans = _group_spans(source)
        start, end = spans[self._value]
        before, after = source[: source.rindex("(", 0, start)], source[end + 1 :]
        # As in '(?P<step>\d+),(\S+)', where a comma separates numbers.
        self._follows_comma = before.endswith(",")
        self._precedes_comma = bool(re.match(r",(\\[dSw]|[(\[])", after))
        self._has_own_suffix = bool(re.match(r"[\w/:]|\\[./]", after))
        # After `.*`, an integer is more likely a count before the value than the value itself.
        guard = r"(?!\W*[\d,]+(?![\d,.eE]))" if WILDCARD.search(before) else ""
        contents = {self._value: rf"(?<![\d.,]){guard}{ANY_VALUE}"}
        if self._follows_comma:
            contents[self._value] = ANY_VALUE
        if self._step:
            contents[self._step] = rf"\s*{WHOLE}"
        replacements = {spans[group]: content for group, content in contents.items()}
        self._widened = _with_contents(source, replacements)
        """The user's pattern, changed to accept any value: also one with a sign, or `nan`."""

    def values(self, line: str) -> Iterator[tuple[float | None, float | Unreadable]]:
        """Yield each match's step and value. The step is None if the pattern has no step group."""
        position = 0
        while position < len(line) and (hit := self._search(line, position)):
            match, value = hit
            position = max(match.end(), position + 1)
            if value is not None:
                yield self._step_of(match), value

    def _search(
        self, line: str, position: int
    ) -> tuple[re.Match[str], float | Unreadable | None] | None:
        typed = self._typed.search(line, position)
        widened = self._widened.search(line, position)
        if not (first := typed or widened):
            return None
        value = self._value_of(first)
        if not (typed and widened) or widened.start(self._value) > typed.start(self._value):
            return first, value
        is_same = widened.span(self._value) == typed.span(self._value)
        widened_value = value if is_same else self._value_of(widened)
        # With `loss.*?([\d.]+)`, the number after `loss nan` belongs to another metric.
        if value is None or (isinstance(widened_value, float) and not math.isfinite(widened_value)):
            return widened, widened_value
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


def _with_value_group(text: str) -> str:
    """Return a regular expression that captures the number after `text`.

    `text` may match either literally or as a regular expression.
    """
    flags = match[0] if (match := re.match(r"\(\?[a-z]+\)", text)) else ""
    text = text.removeprefix(flags).strip()
    word_start = r"(?<!\w)" if text[0].isalnum() else ""
    word_end = r"(?!\w)" if text[-1].isalnum() else ""
    name = f"{word_start}(?:{re.escape(text)}|{text}){word_end}"
    return f"{flags}{name}{BETWEEN_NAME_AND_VALUE}(?P<value>{ANY_VALUE})"


def _group_spans(source: str) -> dict[int, tuple[int, int]]:
    """Locate the capturing groups in the source text of a regular expression.

    Return `{group number: (start, end)}`, where `source[start:end]` is the group's contents.
    """
    spans: dict[int, tuple[int, int]] = {}
    opened: list[tuple[int, int]] = []
    groups = 0
    for token in TOKEN.finditer(source):
        if token[0] == "(?":  # A group that does not capture gets the number 0.
            opened.append((0, token.end()))
        elif token[0].startswith("("):
            groups += 1
            opened.append((groups, token.end()))
        elif token[0] == ")" and opened:
            number, start = opened.pop()
            spans[number] = start, token.start()
    return spans


def _with_contents(source: str, contents: dict[tuple[int, int], str]) -> re.Pattern[str]:
    """Replace parts of a regular expression's source text, and compile the result.

    `contents` maps each (start, end) span to its new text. If the result is invalid, or has a
    different number of groups, return the original pattern instead.
    """
    typed, changed = re.compile(source), source
    for (start, end), content in sorted(contents.items(), reverse=True):
        changed = changed[:start] + content + changed[end:]
    with suppress(re.error):
        if (widened := re.compile(changed)).groups == typed.groups:
            return widened
    return typed
