"""Reading a `summary.csv`, even after a spreadsheet program has saved it in another dialect."""

import csv
import io
import math
from collections.abc import Iterator
from itertools import chain, islice, repeat
from pathlib import Path

import pandas as pd
from bs4.dammit import UnicodeDammit

from lengen_hpc.errors import InputError
from lengen_hpc.report.tables.export import FORMULA

COUNT = "n_runs"
DELIMITERS = ",;\t"
# The encodings that spreadsheets use, in the order to try if a file has no byte order mark.
ENCODINGS = ["utf-8", "cp1252"]


def read_summary(path: Path) -> pd.DataFrame:
    """Read a CSV file as text cells, indexed by line. The header is the first row with `n_runs`."""
    text = UnicodeDammit(path.read_bytes(), user_encodings=ENCODINGS).unicode_markup or ""
    for delimiter in DELIMITERS:
        rows = dict(_rows(path, text, delimiter))
        for start, header in rows.items():
            if COUNT in map(str.lower, header):
                body = {line: row for line, row in rows.items() if line > start and any(row)}
                return _table(path, header, body)
    raise InputError(f"{path} has no row of column names that includes {COUNT}")


def as_number(text: str) -> float | None:
    """Read a number, also in the forms `0,97`, `97 %` and `TRUE`. Return None for other text."""
    word = text.strip().lower().replace(",", ".")
    if word in ("true", "false"):
        return float(word == "true")
    try:
        number = float(word.removesuffix("%")) / (100 if word.endswith("%") else 1)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter)
    try:
        for row in reader:
            yield reader.line_num, list(map(_unguarded, row))
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from None


def _unguarded(cell: str) -> str:
    """Remove the quote that `write_table` puts before text that looks like a formula."""
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell


def _table(path: Path, header: list[str], rows: dict[int, list[str]]) -> pd.DataFrame:
    # If the spreadsheet has capitalized n_runs, it has capitalized the other names too.
    names = header if COUNT in header else list(map(str.lower, header))
    for name in names:
        if name and names.count(name) > 1:
            raise InputError(f"{path} has two columns called {name}")
    for line, row in rows.items():
        if any(row[len(names) :]):
            raise InputError(f"{path}:{line}: this row has more cells than there are columns")
    cells = [list(islice(chain(row, repeat("")), len(names))) for row in rows.values()]
    table = pd.DataFrame(cells, index=list(rows), columns=names, dtype=object)
    return table.drop(columns="", errors="ignore")
