"""Writing tables and figures, and the parts of a Markdown report."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from lengen_hpc.formatting import latex_table, latex_text, markdown_table, markdown_text
from lengen_hpc.report.runs import Runs
from lengen_hpc.store.files import atomic_file, write_text
from lengen_hpc.sweep.values import format_value

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# What a spreadsheet would run; a negative number is only a number.
FORMULA = re.compile(r"(?!-[\d.]+$)[=+\-@\t\r]")
TYPESET = "tables"
SIGNIFICANT_DIGITS = 6
MARGIN_INCHES = 0.1
# A longer table is of no use on a page, and slow to typeset.
MAX_TYPESET_ROWS = 1000
IMAGE_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"pil_kwargs": {"compress_level": 4}},  # Nearly as small, in much less time.
    "pdf": {"metadata": {"CreationDate": None}},  # So that it changes only with the figure.
    "svg": {"metadata": {"Date": None}},
}
USUAL_FORMATS = ("png", "pdf")


def csv_safe(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with no text that a spreadsheet would run as a formula."""
    safe = table.copy(deep=False)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        safe[column] = table[column].map(_as_text)
    return safe.rename(columns=_as_text)


def write_table(table: pd.DataFrame, folder: Path, stem: str) -> Path:
    path = folder / f"{stem}.csv"
    with atomic_file(path) as file:
        csv_safe(table).to_csv(
            file, index=False, lineterminator="\n", errors="backslashreplace", chunksize=100_000
        )
    return path


def cells_of(table: pd.DataFrame) -> list[list[str]]:
    """Return the table's rows as text, with floats rounded for reading."""
    return [list(map(_readable, row)) for row in table.to_numpy(dtype=object, na_value="")]


def write_typeset(table: pd.DataFrame, folder: Path, stem: str) -> list[Path]:
    """Write the table as Markdown, and as LaTeX for booktabs, unless it is too long for a page."""
    markdown, latex = (folder / TYPESET / f"{stem}.{suffix}" for suffix in ("md", "tex"))
    if len(table) > MAX_TYPESET_ROWS:
        markdown.unlink(missing_ok=True)
        latex.unlink(missing_ok=True)
        return []
    header, rows = list(map(str, table.columns)), cells_of(table)
    write_text(markdown, markdown_table(header, rows) + "\n")
    alignment = "".join("r" if kind.kind in "iuf" else "l" for kind in table.dtypes)
    first, *body = (list(map(latex_text, line)) for line in (header, *rows))
    write_text(latex, latex_table(first, body, alignment) + "\n")
    return [markdown, latex]


def write_figure(
    figure: Figure, folder: Path, stem: str, formats: Sequence[str] = USUAL_FORMATS
) -> list[Path]:
    paths = [folder / f"{stem}.{suffix}" for suffix in formats]
    # Laying out takes much of the time, and `savefig` would repeat it for each format.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    box = figure.get_tightbbox().padded(MARGIN_INCHES)
    for path, suffix in zip(paths, map(str.lower, formats), strict=True):
        with atomic_file(path) as file:
            figure.savefig(file, format=suffix, bbox_inches=box, **IMAGE_OPTIONS[suffix])
    return paths


def _readable(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.{SIGNIFICANT_DIGITS}g}"
    return str(cell)


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def document(title: str, opening: str, sections: Mapping[str, str]) -> str:
    """Return a Markdown document. `sections` has each heading with its body, as Markdown."""
    parts = [f"## {heading}\n\n{body}" for heading, body in sections.items()]
    return "\n\n".join([f"# {title}", markdown_text(opening), *parts]) + "\n"


def table(columns: Mapping[str, Iterable[object]], if_empty: str = "There are none.") -> str:
    rows = [list(map(str, row)) for row in zip(*columns.values(), strict=True)]
    return markdown_table(list(columns), rows) if rows else if_empty


def bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {markdown_text(sentence)}" for sentence in sentences)


def number(value: Any, form: str) -> str:
    return "undefined" if pd.isna(value) else format(value, form)


def configuration_table(runs: Runs, names: Sequence[str]) -> str:
    """Return a Markdown table of the values of these parameters, and of all that vary."""
    taken = {name: runs.table[name].dropna().unique().tolist() for name in (*names, *runs.varying)}
    values = {name: ", ".join(map(format_value, each)) for name, each in taken.items() if each}
    return table({"Parameter": values.keys(), "Value": values.values()})
