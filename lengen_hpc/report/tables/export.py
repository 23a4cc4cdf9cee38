"""Writing a table as CSV, Markdown and LaTeX."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from lengen_hpc.formatting import latex_table, latex_text, markdown_table
from lengen_hpc.report.tables.decimals import format_of_column
from lengen_hpc.store.files import atomic_file, write_text

# What a spreadsheet would run; a negative number is only a number.
FORMULA = re.compile(r"(?!-[\d.]+$)[=+\-@\t\r]")
TYPESET = "tables"
SIGNIFICANT_DIGITS = 6
# A longer table is of no use on a page, and slow to typeset.
MAX_TYPESET_ROWS = 1000


def csv_safe(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with a quote before any text that a spreadsheet would run as a formula."""
    safe = table.copy(deep=False)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        safe[column] = table[column].map(_as_text)
    return safe.rename(columns=_as_text)


def csv_text(table: pd.DataFrame) -> str:
    """Return the text of the table's CSV file."""
    return csv_safe(table).to_csv(index=False, lineterminator="\n")


def write_table(table: pd.DataFrame, folder: Path, stem: str) -> Path:
    path = folder / f"{stem}.csv"
    with atomic_file(path) as file:
        csv_safe(table).to_csv(
            file, index=False, lineterminator="\n", errors="backslashreplace", chunksize=100_000
        )
    return path


def cells_of(table: pd.DataFrame, exact: Collection[str] = ()) -> list[list[str]]:
    """Return the table's rows as text, with the same number of decimals throughout a column.

    The columns named in `exact`, such as the parameters, keep each number as it was written.
    """
    forms = [
        format_of_column(column.dropna()) if column.dtype.kind == "f" and name not in exact else ""
        for name, column in table.items()
    ]
    rows = table.to_numpy(dtype=object, na_value="")
    return [list(map(_readable, row, forms)) for row in rows]


def write_typeset(
    table: pd.DataFrame,
    folder: Path,
    stem: str,
    math: Collection[str] = (),
    exact: Collection[str] = (),
) -> list[Path]:
    """Write the table as Markdown, and as LaTeX for booktabs, unless it is too long for a page."""
    markdown, latex = (folder / TYPESET / f"{stem}.{suffix}" for suffix in ("md", "tex"))
    if len(table) > MAX_TYPESET_ROWS:
        markdown.unlink(missing_ok=True)
        latex.unlink(missing_ok=True)
        return []
    header, rows = list(map(str, table.columns)), cells_of(table, exact)
    write_text(markdown, markdown_table(header, rows, math) + "\n")
    alignment = "".join("r" if dtype.kind in "iuf" else "l" for dtype in table.dtypes)
    first, *body = ([latex_text(cell, math) for cell in line] for line in (header, *rows))
    write_text(latex, latex_table(first, body, alignment) + "\n")
    return [markdown, latex]


def _readable(cell: object, form: str) -> str:
    if isinstance(cell, float):
        return format(cell, form or f".{SIGNIFICANT_DIGITS}g")
    return str(cell)


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell
