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
LOWER_BOUND_NOTE = (
    f"{AT_LEAST} marks a lower bound: a run passes at the longest tested length, so its reach may "
    "be longer."
)


def with_bound_mark(number: str, is_lower_bound: bool) -> str:
    """Return a printed number, with ≥ before it if it is only a lower bound."""
    return f"{AT_LEAST} {number}" if is_lower_bound else number


class Cell(NamedTuple):
    """A mean over seeds, as it is printed."""

    mean: str
    std: str
    """Empty for a single run."""
    n: int
    """The number of runs in the mean."""
    n_runs: int
    """The number of runs, including those that have no value."""
    is_best: bool
    is_lower_bound: bool = False
    """Whether the mean includes a reach that equals the longest tested length."""
    measured: str = ""
    """How the runs were measured, such as `at 5 to 24`, if that differs between the cells."""

    @property
    def runs(self) -> str:
        """The number of runs as text: `3`, or `2 of 3` if the mean lacks a run."""
        return str(self.n) if self.n == self.n_runs else f"{self.n} of {self.n_runs}"

    def text(self, if_best: str = "{}", *, with_runs: bool = True) -> str:
        """Return a text such as `0.93 ± 0.02 (n=3)`. `if_best` is the template for a best cell."""
        numbers = " ± ".join(filter(None, (self.mean, self.std))) or NO_VALUE
        numbers = with_bound_mark(numbers, self.is_lower_bound)
        parts = [if_best.format(numbers) if self.is_best else numbers, self.measured]
        if with_runs:
            parts.append(f"(n={self.runs})")
        return " ".join(filter(None, parts))


@dataclass(frozen=True, kw_only=True)
class ShownTable:
    """A table with its caption, ready to be rendered as text, Markdown, LaTeX or HTML."""

    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    keys: int = 1
    """How many columns, from the left, hold the rows' names."""
    spanner: str = ""
    """A heading that spans the columns of numbers, and names the parameter that they differ in."""
    caption: str = ""
    best: str = ""
    """The end of the sentence "Bold is the ...", such as `highest of each row`. May be empty."""
    remarks: Sequence[str] = ()
    math: Collection[str] = ()
    """The `$...$` formulas to typeset as math. Any other text is escaped."""

    @property
    def shows_runs(self) -> bool:
        """Whether cells must show their run counts: the counts differ, or a mean lacks a run."""
        cells = [cell for row in self.rows for cell in row if isinstance(cell, Cell)]
        lacks_runs = any(cell.n != cell.n_runs for cell in cells)
        return lacks_runs or len({cell.n for cell in cells}) > 1

    def full_caption(self, mark: str = "Bold") -> str:
        """Return the caption, followed by a sentence that explains `mark` and by the remarks."""
        best = f"{mark} is the {self.best}." if self.best else ""
        return " ".join(filter(None, [self.caption, best, *self.remarks]))


def as_text(table: ShownTable, *, with_equal_counts: bool = True) -> str:
    caption = textwrap.fill(printable(table.full_caption("*")), LINE_WIDTH)
    return "\n".join([*text_lines(table, with_equal_counts=with_equal_counts), "", caption, ""])


def text_lines(table: ShownTable, *, with_equal_counts: bool = True) -> list[str]:
    """Return the table as lines of aligned plain text, without its caption.

    If `with_equal_counts` is false and all cells have the same number of runs, omit the `(n=3)`.
    """
    with_runs = with_equal_counts or table.shows_runs

    def text(cell: str | Cell) -> str:
        return printable(cell.text("{}*", with_runs=with_runs) if isinstance(cell, Cell) else cell)

    body = [list(map(text, row)) for row in table.rows]
    lines = [*_heading_lines(list(map(printable, table.header)), body), *body]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    indent = " " * sum(2 + width for width in widths[: table.keys])
    spanner = [indent + printable(table.spanner)] if table.spanner else []
    return [*spanner, *("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)]


def _heading_lines(header: Sequence[str], body: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    """Return the header as one row, or wrapped into several if the table would be too wide."""
    widths = [max(NARROWEST_HEADING, *map(len, column)) for column in zip(*body, strict=True)]
    columns = list(zip(header, widths, strict=True))
    if sum(2 + max(len(heading), width) for heading, width in columns) <= LINE_WIDTH:
        return [header]
    wrap = partial(textwrap.wrap, break_long_words=False, break_on_hyphens=False)
    # Reversed twice, so that a short heading stands on the last line.
    bottom_up = [wrap(heading, width)[::-1] for heading, width in columns]
    return list(reversed(list(zip_longest(*bottom_up, fillvalue=""))))


def as_markdown(table: ShownTable) -> str:
    escaped = partial(markdown_text, math=table.math)

    def typeset(cell: str | Cell) -> str:
        if not isinstance(cell, Cell):
            return escaped(cell)
        return cell._replace(measured=escaped(cell.measured)).text("**{}**")

    # Markdown has no cell that spans columns.
    header = [
        f"{table.spanner}: {heading}" if table.spanner and column == table.keys else heading
        for column, heading in enumerate(table.header)
    ]
    lines = [
        list(map(escaped, header)),
        ["---"] * len(header),
        *(list(map(typeset, row)) for row in table.rows),
    ]
    rows = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([*rows, "", escaped(table.full_caption()), ""])


def as_latex(table: ShownTable) -> str:
    """Return the table as a LaTeX `table` environment, which needs the package booktabs."""
    escaped = partial(latex_text, math=table.math)
    shows_runs = table.shows_runs

    def typeset(cell: str | Cell) -> str:
        if not isinstance(cell, Cell):
            return escaped(cell) or "--"
        mean, std = (EXPONENT.sub(r"\\times10^{\1\2}", text) for text in (cell.mean, cell.std))
        mean = rf"\mathbf{{{mean}}}" if cell.is_best else mean
        mean = rf"\geq {mean}" if cell.is_lower_bound else mean
        text = "$" + r" \pm ".join(filter(None, (mean, std))) + "$" if mean else "--"
        if cell.measured:
            text += rf" {{\scriptsize {escaped(cell.measured)}}}"
        return rf"{text} {{\scriptsize ({cell.runs})}}" if shows_runs else text

    keys, others = table.keys, len(table.header) - table.keys
    empty_cells = "& " * keys
    spanner = [
        empty_cells + rf"\multicolumn{{{others}}}{{c}}{{{escaped(table.spanner)}}} \\",
        rf"\cmidrule(lr){{{keys + 1}-{keys + others}}}",
    ]
    tabular = latex_table(
        list(map(escaped, table.header)),
        (list(map(typeset, row)) for row in table.rows),
        "l" * keys + "c" * others,
        above=spanner if table.spanner else (),
    )
    caption = escaped(table.full_caption())
    if shows_runs:
        caption += " The number of runs, n, is in brackets."
    opening = [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}\smallskip"]
    return "\n".join([*opening, tabular, r"\end{table}", ""])


FORMATS: dict[str, Callable[[ShownTable], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "latex": as_latex,
}
