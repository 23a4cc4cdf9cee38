"""Parsing the numbers that programs print, and rejecting ambiguous ones such as `0,53`."""

import re
from contextlib import suppress
from typing import NamedTuple

SIGN = r"[-+\N{MINUS SIGN}]"
NOT_FINITE = r"(?i:nan|inf(?:inity)?)(?![A-Za-z])"
THOUSANDS_MARK = r"[,_'\N{NO-BREAK SPACE}\N{THIN SPACE}\N{NARROW NO-BREAK SPACE}]"
WHOLE = rf"(?:[1-9]\d{{0,2}}(?:{THOUSANDS_MARK}\d{{3}}(?!\d))+|\d+)"
UNSIGNED = rf"(?:(?:{WHOLE}(?:\.\d+|\.(?=[eE]{SIGN}?\d))?|\.\d+)(?:[eE]{SIGN}?\d+)?|{NOT_FINITE})"
# Such as `tensor(`, `np.float32(`, `[` or a quotation mark.
OPENING = r"""(?:[A-Za-z][\w.]*\(|[(\['"]|\s)*"""
# What programs print in place of a number that they lack.
NO_VALUE = r"(?i:none|null|n/?a|undefined|-+|\?+)(?![\w.])"
ANY_VALUE = (
    rf"(?:\s*[A-Za-z][\w.]*\({OPENING}{SIGN}?{UNSIGNED}(?:[^()]|\([^()]*\))*\)"
    rf"|{OPENING}(?>{SIGN}?{UNSIGNED}(?:,\d+)?)[\])]*|\s*{NO_VALUE})"
)
"""A regular expression for a printed value with its wrapper, such as `tensor(0.25)`."""

NUMBER = re.compile(rf"(?:(?<![\w.]){SIGN})?(?!(?<=[A-Za-z]){NOT_FINITE}){UNSIGNED}")
WRAPPER = re.compile(OPENING)
STAND_ALONE = re.compile(rf"{OPENING}{SIGN}?{UNSIGNED}\.?%?(?:(?<!\d),.*|,\s*\w+=.*)?[\s\])'\"]*")
DECIMAL_COMMA = re.compile(rf"{SIGN}?(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+),\d")
# Text after a number that changes its meaning: 1.2.3, 93/100, 1:30, 1.5k, 0x1f, 2 x 10^3.
CONTINUATION = re.compile(
    r"[./:]\d|[kKMGBT](?![A-Za-z])|[xD][-+]?\d|\s?[x*\N{MULTIPLICATION SIGN}]\s?10\s?[\^*]"
)


class Unreadable(NamedTuple):
    """Printed text that should have been a number, and the reason why it cannot be read as one."""

    reason: str
    text: str
    """The line of output in which the number was expected."""
    is_missing: bool = False
    """Whether the program says that it has no value, as with `None`."""
    is_fatal: bool = False
    """Whether the metric's other values become uncertain too, as after a decimal comma."""


def read_number(line: str, start: int, end: int, within: slice) -> float | Unreadable | None:
    """Read the number that a pattern has matched at `line[start:end]`.

    The pattern may have missed a sign, digits or an exponent. So the number may extend beyond the
    match, but not beyond `line[within]`. Return None if the matched text is not numeric.
    """
    opening = WRAPPER.match(line, start)
    position = opening.end() if opening else start
    first = position if re.match(SIGN, line[position : position + 1]) else within.start
    # Cut, so that a sign at the start is not taken for the hyphen of a word before it.
    text, position = line[first : within.stop], position - first
    number = next((match for match in NUMBER.finditer(text) if match.end() > position), None)
    if number is None or number.start() > position:
        if re.match(NO_VALUE, text[position:]):
            return Unreadable("no number", line, is_missing=True)
        return Unreadable("no number", line) if re.search(r"\d", line[start:end]) else None

    rest = text[number.end() :]
    is_after_comma = re.search(r"(?<![\d.])\d+,$", text[: number.start()])
    if is_after_comma or (DECIMAL_COMMA.match(text, number.start()) and re.match(r",\d", rest)):
        return Unreadable("a comma that may be a decimal point", line, is_fatal=True)
    wrapper = opening[0].strip() if opening else ""
    is_bracketed = "[" in wrapper or wrapper == "("
    if is_bracketed and not re.match(r"\.?\s*[\])]", rest):
        return Unreadable("more than one number in its brackets", line)
    if CONTINUATION.match(rest):
        return Unreadable("a suffix after its number, as in 1.5k or 93/100", line)
    plain = re.sub(THOUSANDS_MARK, "", number[0]).replace("\N{MINUS SIGN}", "-")
    return float(plain)


def read_cell(text: str) -> float | Unreadable | None:
    """Read a CSV cell or JSON string as one number. Return None if the text is not numeric."""
    with suppress(ValueError):
        return float(text)
    if re.fullmatch(NO_VALUE, text.strip()):
        return Unreadable("no number", text, is_missing=True)
    is_number = STAND_ALONE.fullmatch(text) or DECIMAL_COMMA.match(text)
    return read_number(text, 0, len(text), slice(0, None)) if is_number else None
