"""A `CrossTable` as text, Markdown, LaTeX or CSV."""

import re
import textwrap
from collections.abc import Callable

from lengen_hpc.formatting import latex_table, latex_text, markdown_text, printable
from lengen_hpc.report.tables.cross_table import Cell, CrossTable
from lengen_hpc.report.tables.export import csv_safe
from lengen_hpc.report.tables.options import TableFormat

CAPTION_WIDTH = 100
EXPONENT = re.compile(r"e(-?)0*(\d+)")
NO_VALUE = "\N{EN DASH}"


def as_text(table: CrossTable) -> str:
    lines = [
        list(map(printable, table.header)),
        *(
            [*map(printable, key), *(cell_text(each, "{}*") for each in cells)]
            for key, cells in table.body
        ),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rows = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    return "\n".join([*rows, "", textwrap.fill(printable(table.caption("*")), CAPTION_WIDTH), ""])


def as_markdown(table: CrossTable) -> str:
    lines = [
        list(map(markdown_text, table.header)),
        ["---"] * len(table.header),
        *(
            [*map(markdown_text, key), *(cell_text(each, "**{}**") for each in cells)]
            for key, cells in table.body
        ),
    ]
    rows = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([*rows, "", markdown_text(table.caption()), ""])


def as_latex(table: CrossTable) -> str:
    """A `table` environment, which needs the package booktabs."""
    # The caption has the number of runs if it is the same in all cells.
    shows_runs = len({cell.runs for _, cells in table.body for cell in cells if cell}) > 1

    def typeset(cell: Cell | None) -> str:
        if cell is None:
            return "--"
        mean, std = (EXPONENT.sub(r"\\times10^{\1\2}", each) for each in (cell.mean, cell.std))
        mean = rf"\mathbf{{{mean}}}" if cell.is_best else mean
        text = "$" + r" \pm ".join(filter(None, (mean, std))) + "$" if mean else "--"
        return rf"{text} {{\scriptsize ({cell.runs})}}" if shows_runs or "of" in cell.runs else text

    rows = ([*map(latex_text, key), *map(typeset, cells)] for key, cells in table.body)
    alignment = "l" * len(table.rows) + "c" * (len(table.header) - len(table.rows))
    caption = table.caption() + " In brackets is n." * shows_runs
    opening = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{latex_text(caption)}}}\smallskip",
    ]
    tabular = latex_table(list(map(latex_text, table.header)), rows, alignment)
    return "\n".join([*opening, tabular, r"\end{table}", ""])


def as_csv(table: CrossTable) -> str:
    return csv_safe(table.numbers).to_csv(index=False, lineterminator="\n")


def cell_text(cell: Cell | None, if_best: str = "{}") -> str:
    if cell is None:
        return ""
    numbers = " ± ".join(filter(None, (cell.mean, cell.std))) or NO_VALUE
    return f"{if_best.format(numbers) if cell.is_best else numbers} (n={cell.runs})"


FORMATS: dict[TableFormat, Callable[[CrossTable], str]] = {
    "text": as_text,
    "csv": as_csv,
    "markdown": as_markdown,
    "latex": as_latex,
}
