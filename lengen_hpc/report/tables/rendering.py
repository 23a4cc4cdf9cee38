"""A table for people to read, as text, Markdown or LaTeX."""

import re
import textwrap
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from lengen_hpc.formatting import latex_table, latex_text, markdown_text, printable

LINE_WIDTH = 100
NARROWEST_HEADING = 12
EXPONENT = re.compile(r"e\+?(-?)0*(\d+)")
NO_VALUE = "\N{EN DASH}"
AT_LEAST = "\N{GREATER-THAN OR EQUAL TO}"
LOWER_BOUND_NOTE = f"{AT_LEAST} marks a reach that is the longest test, or a mean that holds one."


class Cell(NamedTuple):
    """A mean over seeds, as it is printed."""

    mean: str
    std: str
    """Empty for a single run."""
    runs: str
    """Such as `3`, or `2 of 3` if the mean lacks a run."""
    is_best: bool
    is_lower_bound: bool = False
    """Whether it holds a reach that equals the longest test."""
    measured: str = ""
    """Such as `at 5 to 24`, where the table's cells differ in that."""

    def text(self, if_best: str = "{}", *, with_runs: bool = True) -> str:
        numbers = " ± ".join(filter(None, (self.mean, self.std))) or NO_VALUE
        if self.is_lower_bound:
            numbers = f"{AT_LEAST} {numbers}"
        parts = [if_best.format(numbers) if self.is_best else numbers, self.measured]
        return " ".join(filter(None, [*parts, f"(n={self.runs})" if with_runs else ""]))


@dataclass(frozen=True, kw_only=True)
class ShownTable:
    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    keys: int = 1
    """How many columns, from the left, say what a row is."""
    spanner: str = ""
    """What the headings of the other columns are values of."""
    caption: str = ""
    best: str = ""
    """Completes "Bold is the", if a cell is."""
    remarks: Sequence[str] = ()
    math: Collection[str] = ()

    @property
    def shows_runs(self) -> bool:
        """Whether its cells need their numbers of runs. Otherwise the caption has that."""
        counts = {it.runs for row in self.rows for it in row if isinstance(it, Cell)}
        return len(counts) > 1 or any("of" in each for each in counts)

    def full_caption(self, mark: str = "Bold") -> str:
        best = self.best and f"{mark} is the {self.best}."
        return " ".join(filter(None, [self.caption, best, *self.remarks]))


def as_text(table: ShownTable, *, with_equal_counts: bool = True) -> str:
    caption = textwrap.fill(printable(table.full_caption("*")), LINE_WIDTH)
    return "\n".join([*text_lines(table, with_equal_counts=with_equal_counts), "", caption, ""])


def text_lines(table: ShownTable, *, with_equal_counts: bool = True) -> list[str]:
    """Return the table without its caption. Long headings are wrapped if it would be too wide."""
    with_runs = with_equal_counts or table.shows_runs
    body = [
        [
            printable(it.text("{}*", with_runs=with_runs) if isinstance(it, Cell) else it)
            for it in row
        ]
        for row in table.rows
    ]
    headings = [[printable(each)] for each in table.header]
    needed = [max(NARROWEST_HEADING, *map(len, column)) for column in zip(*body, strict=True)]
    if (
        sum(2 + max(len(it), most) for (it,), most in zip(headings, needed, strict=True))
        > LINE_WIDTH
    ):
        wrap = partial(textwrap.wrap, break_long_words=False, break_on_hyphens=False)
        headings = [wrap(it, most) for (it,), most in zip(headings, needed, strict=True)]
    lines = [*list(zip_longest(*(each[::-1] for each in headings), fillvalue=""))[::-1], *body]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    indent = " " * sum(2 + width for width in widths[: table.keys])
    spanner = [indent + printable(table.spanner)] if table.spanner else []
    return [*spanner, *("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)]


def as_markdown(table: ShownTable) -> str:
    escaped = partial(markdown_text, math=table.math)

    def typeset(cell: str | Cell) -> str:
        if not isinstance(cell, Cell):
            return escaped(cell)
        return cell._replace(measured=escaped(cell.measured)).text("**{}**")

    # Markdown has no cell that spans columns.
    header = [
        f"{table.spanner}: {each}" if table.spanner and column == table.keys else each
        for column, each in enumerate(table.header)
    ]
    lines = [
        list(map(escaped, header)),
        ["---"] * len(header),
        *(list(map(typeset, row)) for row in table.rows),
    ]
    rows = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([*rows, "", escaped(table.full_caption()), ""])


def as_latex(table: ShownTable) -> str:
    """A `table` environment, which needs the package booktabs."""
    escaped = partial(latex_text, math=table.math)
    shows_runs = table.shows_runs

    def typeset(cell: str | Cell) -> str:
        if not isinstance(cell, Cell):
            return escaped(cell) or "--"
        mean, std = (EXPONENT.sub(r"\\times10^{\1\2}", each) for each in (cell.mean, cell.std))
        mean = rf"\mathbf{{{mean}}}" if cell.is_best else mean
        mean = rf"\geq {mean}" if cell.is_lower_bound else mean
        text = "$" + r" \pm ".join(filter(None, (mean, std))) + "$" if mean else "--"
        if cell.measured:
            text += rf" {{\scriptsize {escaped(cell.measured)}}}"
        return rf"{text} {{\scriptsize ({cell.runs})}}" if shows_runs else text

    keys, others = table.keys, len(table.header) - table.keys
    spanner = [
        "& " * keys + rf"\multicolumn{{{others}}}{{c}}{{{escaped(table.spanner)}}} \\",
        rf"\cmidrule(lr){{{keys + 1}-{keys + others}}}",
    ]
    tabular = latex_table(
        list(map(escaped, table.header)),
        (list(map(typeset, row)) for row in table.rows),
        "l" * keys + "c" * others,
        above=spanner if table.spanner else (),
    )
    caption = escaped(table.full_caption() + " In brackets is n." * shows_runs)
    opening = [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}\smallskip"]
    return "\n".join([*opening, tabular, r"\end{table}", ""])


FORMATS: dict[str, Callable[[ShownTable], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "latex": as_latex,
}
