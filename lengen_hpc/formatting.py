"""Formatting of counts, task lists, durations, sizes, Markdown and LaTeX."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Protocol

MAX_RANGES = 12
MAX_NAMED = 6
LATEX_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"},
        "≥": r"$\geq$",
        # At the start of a row, these would be read as options of the line break before it.
        **{"[": "{[}", "*": "{*}"},
    }
)


class Numbered(Protocol):
    @property
    def number(self) -> int: ...


def count(number: int, noun: str) -> str:
    """Format a number with its noun, as in `1 task` or `2 tasks`."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def task_list(tasks: Iterable[Numbered]) -> str:
    """Format the numbers of these tasks as ranges, as in `tasks 0-3, 7`."""
    return number_list(task.number for task in tasks)


def number_list(task_numbers: Iterable[int]) -> str:
    ordered = sorted(task_numbers)
    ranges = number_ranges(ordered)
    if len(ranges) > MAX_RANGES:
        ranges[MAX_RANGES:] = ["..."]
    return f"{'task' if len(ordered) == 1 else 'tasks'} {', '.join(ranges)}"


def number_ranges(numbers: Iterable[int]) -> list[str]:
    spans = consecutive(numbers)
    return [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]


def listed(names: Iterable[str]) -> str:
    """Join names as in `a, b and c`."""
    *first, last = [*names] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def first_few(names: Iterable[str]) -> str:
    """Join the first few names, and say how many more there are.

    The separator is a semicolon, because a name may contain commas.
    """
    shown = list(names)
    if len(shown) > MAX_NAMED:
        shown = [*shown[:MAX_NAMED], f"and {len(shown) - MAX_NAMED} more"]
    return "; ".join(shown)


def by_reason(pairs: Iterable[tuple[Numbered, str]]) -> list[str]:
    """Group tasks by reason, and return one line per reason, with the most common first.

    A line looks like `out of memory: 3 (tasks 0-2)`.
    """
    groups: dict[str, list[Numbered]] = defaultdict(list)
    for task, reason in pairs:
        groups[reason].append(task)
    ordered = sorted(groups.items(), key=lambda group: -len(group[1]))
    return [f"  {reason}: {len(tasks)} ({task_list(tasks)})" for reason, tasks in ordered]


def stale_lines(stale: Iterable[tuple[Numbered, Sequence[str]]]) -> list[str]:
    """Return a heading and lines that list the stale tasks, grouped by what has changed.

    A task is stale if its code or data has changed since the task ran.
    """
    lines = by_reason((task, first_few(files)) for task, files in stale)
    heading = (
        "Stale tasks, by what has changed since they ran (`submit --redo` runs them again, and "
        "`submit --keep` keeps their results):"
    )
    return [heading, *lines] if lines else []


def command_line(command: str, sweep: str, flags: Sequence[str] = ()) -> str:
    """Return the line `lengen COMMAND SWEEP FLAGS`, quoted for a shell."""
    # A name that starts with a dash would be taken for a flag.
    words = [*flags, "--", sweep] if sweep[0] == "-" else [sweep, *flags]
    return shlex.join(["lengen", command, *words])


def printable(line: str) -> str:
    """Strip colour codes from a line, and escape any other control characters."""
    plain = re.sub(r"\x1b\[[0-9;]*m", "", line).expandtabs()
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in plain)


def around_math(
    text: str,
    math: Collection[str],
    convert: Callable[[str], str],
    convert_math: Callable[[str], str] = str,
) -> str:
    """Apply `convert_math` to the formulas in a text, and `convert` to the text between them.

    Only the strings listed in `math` count as formulas.
    """
    if not math:
        return convert(text)
    any_formula = "|".join(map(re.escape, sorted(math)))
    # The pattern has a group, so the formulas are at the odd indices.
    parts = re.split(f"({any_formula})", text)
    return "".join(
        convert_math(part) if index % 2 else convert(part) for index, part in enumerate(parts)
    )


def as_mathtext(formula: str) -> str:
    """Replace `le` and `ge` in a LaTeX formula with `leq` and `geq`, which matplotlib knows."""
    return re.sub(r"\\[lg]e(?![a-zA-Z])", r"\g<0>q", formula)


def markdown_text(text: str, math: Collection[str] = ()) -> str:
    """Escape text for Markdown or a Markdown table, but keep the formulas listed in `math`."""
    # An underscore between letters or digits needs no escaping.
    special = r"[\\`*|<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_])"
    escaped = partial(re.sub, special, r"\\\g<0>")
    return around_math(" ".join(text.splitlines()), math, escaped, partial(re.sub, r"\|", r"\\|"))


def markdown_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], math: Collection[str] = ()
) -> str:
    lines = []
    for row in [header, ["---" for _ in header], *rows]:
        cells = [markdown_text(cell, math) for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def latex_text(text: str, math: Collection[str] = ()) -> str:
    """Escape text for LaTeX, but leave the formulas listed in `math` unescaped."""
    return around_math(
        " ".join(text.splitlines()), math, lambda part: printable(part).translate(LATEX_ESCAPES)
    )


def latex_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], alignment: str, above: Sequence[str] = ()
) -> str:
    """Return a booktabs `tabular`. The cells must already be escaped for LaTeX."""
    first, *body = (" & ".join(line) + r" \\" for line in (header, *rows))
    opening = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", *above, first, r"\midrule"]
    return "\n".join([*opening, *body, r"\bottomrule", r"\end{tabular}"])


def duration(seconds: float) -> str:
    """Format a time as H:MM:SS."""
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"


def rounded(amount: float) -> str:
    """Format a number with two significant digits and no exponent."""
    return f"{Decimal(f'{amount:.2g}'):,f}"


def decimal(number: float, places: int) -> str:
    """Format a number with `places` decimal places.

    If that would change the number by more than 10 %, use two significant digits instead.
    """
    return f"{number:.2g}" if loses_precision(number, places) else f"{number:.{places}f}"


def loses_precision(number: float, places: int) -> bool:
    """Return whether rounding to `places` decimal places changes the number by more than 10 %."""
    return abs(round(number, places) - number) > abs(number) / 10


def consecutive(numbers: Iterable[int]) -> list[range]:
    """Group numbers into ranges of consecutive values: 1, 2, 3, 7 become 1-3 and 7."""
    ranges: list[range] = []
    for number in sorted(set(numbers)):
        if ranges and ranges[-1].stop == number:
            ranges[-1] = range(ranges[-1].start, number + 1)
        else:
            ranges.append(range(number, number + 1))
    return ranges


def lengths_text(lengths: Sequence[int]) -> str:
    """Format a sorted list of lengths, as in `17 to 32` or `4, 8 and 16`."""
    has_no_gap = len(lengths) == 1 + lengths[-1] - lengths[0]
    ranges: Sequence[Sequence[int]] = [lengths] if has_no_gap else consecutive(lengths)
    if len(ranges) > MAX_NAMED:
        return f"{len(lengths)} lengths from {lengths[0]} to {lengths[-1]}"
    return listed(f"{part[0]} to {part[-1]}" if len(part) > 1 else str(part[0]) for part in ranges)


def size(byte_count: int) -> str:
    """Format a number of bytes in decimal units, as in `1.5 GB`."""
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6)):
        if byte_count >= scale:
            return f"{byte_count / scale:.1f} {unit}"
    return f"{byte_count / 1000:.1f} kB"


def format_value(value: object) -> str:
    """Format a value as it would be written in a spec."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_value, value))}]"
    if isinstance(value, dict):
        pairs = sorted(f"{format_value(key)}: {format_value(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, Enum):
        return format_value(value.value)
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def one_line_value(value: object) -> str:
    """Format a value for a label or a list. A text with a line break is quoted, as in a spec."""
    if isinstance(value, str) and "\n" in value:
        return json.dumps(value, ensure_ascii=False)
    return format_value(value)
