"""Finding and parsing the metric files that a user's program writes in its output folder.

That folder is `{dir}` in the spec's command. `metrics.json` holds final values. `metrics.jsonl`
and `metrics.csv` are log files, which grow by a row at a time.
"""

import csv
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lengen_hpc.errors import LengenError
from lengen_hpc.formatting import printable
from lengen_hpc.sweep.scores import BY_LENGTH

FINAL_METRICS = "metrics.json"
LOGS = ("metrics.jsonl", "metrics.csv")
MAX_QUOTED = 200
UNCLOSED = "has a quotation mark that is never closed"
LIKE_A_NUMBER = re.compile(r"[-+.]*\d[-+.\de]*")
# Python prints `nan` and `inf`, which `json` cannot read. Strings are matched only to skip them.
NOT_JSON = re.compile(r'"(?:\\.|[^"\\])*"|(?P<nan>-?\bnan\b)|(?P<inf>\binf\b)')

Row = dict[str, Any]
States = dict[Path, tuple[int, int]]
"""The modification time and the size of each metric file, oldest file first."""


def find_files(folder: Path) -> States:
    states: States = {}

    def age_order(path: Path) -> tuple[int, int, Path]:
        return states[path][0], len(str(path)), path

    for parent, _, names in os.walk(folder):
        for name in {FINAL_METRICS, *LOGS}.intersection(names):
            with suppress(FileNotFoundError):  # The program may just have removed it.
                path = Path(parent, name)
                status = path.stat()
                states[path] = status.st_mtime_ns, status.st_size
    return {path: states[path] for path in sorted(states, key=age_order)}


def end_last_row(path: Path) -> str:
    """Make a log file end with a line break, so that a resumed program can append rows.

    An incomplete last row is removed. Return the removed text, or "" if nothing was removed.
    """
    content = path.read_bytes()
    end = content[content.rfind(b"\n") + 1 :]
    if not end or path.is_symlink():
        return ""
    with path.open("r+b") as file:
        # Only JSON shows whether a row is complete.
        if path.suffix == ".jsonl" and end.rstrip().endswith(b"}"):
            with suppress(ValueError):
                parse_json(_decoded(end))
                file.write(content + b"\n")
                return ""
        file.truncate(len(content) - len(end))
    return _decoded(end)


def parse_json(text: str) -> Any:
    """Parse JSON that may also hold `nan` and `inf`, as Python prints them."""

    def json_spelling(match: re.Match[str]) -> str:
        if match["nan"]:
            return "NaN"
        return "Infinity" if match["inf"] else match[0]

    try:
        return json.loads(text)
    except ValueError:
        return json.loads(NOT_JSON.sub(json_spelling, text))


def read_final(path: Path, name: str) -> Row:
    """Read a `metrics.json` file. Error messages call the file `name`."""
    content = path.read_bytes()
    try:
        values = parse_json(content.decode(json.detect_encoding(content)))
    except ValueError as error:
        raise LengenError(f"{name} is not JSON: {error}") from None
    if not isinstance(values, dict):
        raise LengenError(f'{name} must hold a JSON object, as in {{"loss": 0.1}}')
    return values


def flattened(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the keys and values of a nested dict, with dotted keys such as `eval.acc`."""
    for key, value in row.items():
        if isinstance(value, dict) and prefix + key != BY_LENGTH:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def quoted(line: str) -> str:
    return f'"{printable(line.strip())[:MAX_QUOTED]}"'


class LogFile:
    """A `metrics.jsonl` or `metrics.csv` file, which is read row by row as it grows."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self.name = path, name
        self.is_csv = path.suffix == ".csv"
        self.error: LengenError | None = None
        """The error for the first row that could not be parsed."""
        self._offset = self._lines = 0
        self._first_row = self._last_row = b""
        self._header: list[str] = []

    def is_rewritten(self) -> bool:
        """Return whether the file was deleted or overwritten since its rows were read."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            first = file.read(len(self._first_row))
            file.seek(self._offset - len(self._last_row))
            return (first, file.read(len(self._last_row))) != (self._first_row, self._last_row)
        return True

    def new_rows(self, *, is_complete: bool = False) -> Iterator[Row]:
        """Yield the rows that were added since the last call.

        A last row that may still be growing is left for the next call. `is_complete` says that
        the program has ended, so that a CSV file's last row needs no line break.
        """
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            raw = b""
            for line in file:
                raw += line
                is_ended = raw.endswith(b"\n")
                is_in_quotes = self.is_csv and raw.count(b'"') % 2
                if is_in_quotes and is_ended and len(raw) < csv.field_size_limit():
                    continue  # A quoted cell goes on in the next line.
                if not is_ended and self.is_csv and not is_complete:
                    return
                try:
                    row = self._parse(_decoded(raw))
                except (ValueError, csv.Error) as error:
                    if not is_ended and b"\r" not in raw.rstrip():
                        return
                    row = self._refuse(raw, error)
                self._offset += len(raw)
                self._lines += raw.count(b"\n")
                self._first_row = self._first_row or raw
                self._last_row, raw = raw, b""
                if row:
                    yield row
            if is_complete and raw.endswith(b"\n"):
                self._refuse(raw, ValueError(UNCLOSED))

    def _refuse(self, raw: bytes, error: Exception) -> Row:
        fault = f"is not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
        message = f"line {self._lines + 1} of {self.name} {fault}: {quoted(_decoded(raw))}"
        self.error = self.error or LengenError(message)
        return {}

    def _parse(self, text: str) -> Row:
        if "\0" in text:
            raise ValueError("is not UTF-8 text")
        if "\r" in text.strip() and "\n" not in text:
            raise ValueError("ends with a carriage return (\\r), and must end with \\n")
        if not text.strip():
            return {}
        if self.is_csv:
            if text.count('"') % 2:
                raise ValueError(UNCLOSED)
            return self._of_cells([cell.strip() for cell in next(csv.reader([text]))])
        if not isinstance(row := parse_json(text), dict):
            raise ValueError('must be a JSON object, as in {"step": 1, "loss": 0.1}')
        return dict(flattened(row))

    def _of_cells(self, cells: list[str]) -> Row:
        # A resumed program may write its header again, with other columns.
        is_header = "step" in cells and not any(map(LIKE_A_NUMBER.fullmatch, cells))
        if self._header and cells != self._header and not is_header:
            if len(cells) != len(self._header):
                raise ValueError(f"has {len(cells)} cells, but the header has {len(self._header)}")
            named_cells = zip(self._header, cells, strict=True)
            return {name: cell for name, cell in named_cells if name and cell}
        names = list(filter(None, cells))
        if len(set(names)) < len(names):
            raise ValueError("names a column twice")
        if len(cells) == 1 and re.search(r"[;\t|]", cells[0]):
            raise ValueError("must have commas between its columns")
        if all(map(LIKE_A_NUMBER.fullmatch, names)):
            raise ValueError("must be a header, which names the columns")
        self._header = cells
        return {}


def _decoded(raw: bytes) -> str:
    return raw.decode("utf-8-sig", "replace")
