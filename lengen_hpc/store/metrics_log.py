"""Reading and writing a task's `metrics.jsonl`, the log of its metrics during training.

When a task resumes and repeats a step, the new rows replace that step's earlier rows.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from lengen_hpc.store.files import write_bytes
from lengen_hpc.store.formats import FIRST_FORMAT
from lengen_hpc.sweep.json_values import json_value

# Enough for a few rows with a score at each of a thousand lengths.
TAIL_BYTES = 2**16
UNALIGNED = "unaligned_curves"
"""The key, in the first row of a command's log, that lists metrics with unreliable steps.

The program printed these metrics without a step, so a resumed run may have repeated some values.
"""


def logged_numbers(path: Path) -> Iterator[dict[str, float]]:
    """Yield the numeric values in each row of a metrics log, including the row's `step`."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        yield from _numbers_of(file)


def unaligned_metrics(path: Path) -> list[str]:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError), path.open("rb") as file:
        return list(from_json(file.readline())[UNALIGNED])
    return []


def latest_numbers(path: Path) -> dict[str, float]:
    """Return the latest value of each numeric metric, reading only the end of the log."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        return {key: row[key] for row in _numbers_of(file) for key in row if key != "step"}
    return {}


def _numbers_of(lines: Iterable[bytes]) -> Iterator[dict[str, float]]:
    for line in lines:
        try:
            row = from_json(line)
        except ValueError:  # The line was cut off, by a kill or by reading only the log's end.
            continue
        if isinstance(row, dict) and type(row.get("step")) in (int, float):
            yield {
                name: value
                for name, value in row.items()
                if type(value) in (int, float) and name != "format"
            }


@dataclass(frozen=True)
class _Row:
    line: bytes
    step: float
    names: frozenset[str]
    is_earlier: bool
    """Whether an earlier attempt logged the row."""

    def is_of_series(self, names: frozenset[str]) -> bool:
        """Return whether this row's metric names are a subset or a superset of `names`."""
        return self.names <= names or names <= self.names


class MetricsLog:
    """Appends rows to a task's metrics.jsonl, and replaces the old rows of any repeated step.

    A restarted task may resume from a checkpoint or start over, and we can tell only from the steps
    that it logs. Many tasks log a baseline before they resume. So the first step that an attempt
    logs replaces only the old rows of that step. The second step replaces all old rows from there
    on.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._steps: dict[frozenset[str], set[float]] = {}
        """The first two steps that this attempt has logged, for each set of names."""
        self._saved_up_to: float | None = None
        """The last step logged before the checkpoint. Further rows for it are new, not repeats."""

    def append(self, step: int, values: Mapping[str, Any]) -> None:
        content = json_value({"format": FIRST_FORMAT, "step": step, **values})
        if not isinstance(content["step"], int | float):
            raise TypeError(f"a logged row's step must be a number, not {content['step']!r}")
        line = json.dumps(content).encode() + b"\n"
        row = _Row(line, content["step"], frozenset(content), is_earlier=False)
        if not (self._rows and self._replace_with(row)):
            with self._path.open("ab") as file:
                file.write(row.line)

    def rewind_to(self, step: int, last_step: int) -> None:
        """Drop the rows logged after the checkpoint at `step`, in a run of `last_step` steps."""
        # Rows that count in another unit, such as tokens, cannot be compared with `step`.
        if all(row.step <= last_step for row in self._rows):
            self._rewrite(lambda row: row.step > step)
            earlier = (row.step for row in self._rows if row.is_earlier)
            self._saved_up_to = max(earlier, default=None)

    def sync(self) -> None:
        """Flush the file to disk, so that its rows survive a crash of the node."""
        with suppress(FileNotFoundError), self._path.open("r+b") as file:
            os.fsync(file.fileno())

    @cached_property
    def _rows(self) -> list[_Row]:
        """The file's rows. If no earlier attempt has logged any, the list stays empty."""
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        rows = []
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):
                content = json.loads(line)
                if line.endswith(b"\n"):
                    rows.append(
                        _Row(line, float(content["step"]), frozenset(content), is_earlier=True)
                    )
        if len(rows) < len(lines):  # A kill has truncated a line.
            self._write(rows)
        return rows

    def _replace_with(self, new: _Row) -> bool:
        """Write `new` in place of the old rows that it repeats. Return False if it repeats none."""
        steps = self._steps.setdefault(new.names, set())
        may_repeat = len(steps) < 2 and new.step not in steps and new.step != self._saved_up_to
        if may_repeat:
            steps.add(new.step)

            def is_replaced(row: _Row) -> bool:
                is_repeated = row.step == new.step if len(steps) == 1 else row.step >= new.step
                return is_repeated and row.is_of_series(new.names)

            if self._rewrite(is_replaced, new):
                return True
        self._rows.append(new)
        return False

    def _rewrite(self, is_dropped: Callable[[_Row], bool], new: _Row | None = None) -> bool:
        """Replace matching rows of earlier attempts with `new`. Return False if none matches."""
        kept = [row for row in self._rows if not (row.is_earlier and is_dropped(row))]
        if len(kept) == len(self._rows):
            return False
        if new:
            before = (index + 1 for index, row in enumerate(kept) if row.step <= new.step)
            kept.insert(max(before, default=0), new)
        self._write(kept)
        self._rows[:] = kept
        return True

    def _write(self, rows: list[_Row]) -> None:
        write_bytes(self._path, b"".join(row.line for row in rows))
