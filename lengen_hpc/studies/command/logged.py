"""The curves and final values of the metrics that a user's program writes to files."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from lengen_hpc.studies.command.curve import Curve, Point
from lengen_hpc.studies.command.metric_files import (
    FINAL_METRICS,
    LOGS,
    LogFile,
    Row,
    find_files,
    flattened,
    read_final,
)
from lengen_hpc.studies.command.numbers import Unreadable, read_cell
from lengen_hpc.sweep.command import MetricRule


class LoggedMetrics:
    def __init__(self, folder: Path, metrics: Mapping[str, MetricRule]) -> None:
        self._folder, self._metrics = folder, metrics
        self._logs: dict[Path, LogFile] = {}
        self._rows = 0
        self.curves: dict[str, Curve] = defaultdict(Curve)
        self._latest: Row = {}

    def is_rewritten(self) -> bool:
        return any(log.is_rewritten() for log in self._logs.values())

    def read(self, *, is_complete: bool = False) -> None:
        for path in find_files(self._folder):
            if path.name in LOGS and path not in self._logs:
                self._logs[path] = LogFile(path, self._name(path))
        for source, log in enumerate(self._logs.values(), start=1):
            for row in log.new_rows(is_complete=is_complete):
                self._add(row, source, log)

    def results(self) -> Row:
        """Return each metric's final value: from `metrics.json`, or else from the log files."""
        for log in self._logs.values():
            if log.error:
                raise log.error
        values = dict(self._latest)
        final = self._final_values()
        for name, curve in self.curves.items():
            take = self._metrics.get(name, MetricRule()).take
            if take != "last":  # `metrics.json` has only the curve's last point.
                final.pop(name, None)
            value = curve.result(take)
            # A key that the spec does not name need not be a metric.
            is_needed = name in self._metrics and values[name] is not None
            is_kept = not isinstance(value, Unreadable) or value.is_fatal or is_needed
            values[name] = value if is_kept else None
        return values | final

    def _final_values(self) -> Row:
        paths = (path for path in find_files(self._folder) if path.name == FINAL_METRICS)
        values: Row = {}
        # The top folder's file wins, since files in subfolders may describe checkpoints.
        for path in sorted(paths, key=lambda path: path.parent == self._folder):
            content = read_final(path, self._name(path))
            values |= content
            for name, value in flattened(content):
                number = self._number(value, is_expected=name in self._metrics)
                if number is not None or value is None:
                    values[name] = number
        return values

    def _add(self, row: Row, source: int, log: LogFile) -> None:
        self._rows += 1
        logged_step = self._number(row.get("step"), is_expected=True)
        if isinstance(logged_step, int | float) and math.isfinite(logged_step):
            step, has_step = logged_step, True
            del row["step"]
        else:
            step, has_step = self._rows, False
        for name, cell in row.items():
            self._latest[name] = cell
            is_expected = name in self.curves or name in self._metrics
            value = self._number(cell, is_expected=is_expected or log.is_csv)
            if isinstance(value, Unreadable) or (value is None and is_expected):
                cause = value or Unreadable("no number", "", is_missing=cell is None)
                value = cause._replace(
                    text=f"{log.name}: {name} = {json.dumps(cell, ensure_ascii=False)}",
                    is_fatal=name in self._metrics and not cause.is_missing,
                )
            if value is not None:
                point = Point(step, value, source)
                self.curves[name].add(point, is_counted=not has_step, may_restart=True)

    @staticmethod
    def _number(cell: object, *, is_expected: bool) -> float | Unreadable | None:
        """Return the number in a cell of a metric file, or None if the cell has no number.

        A string is parsed only if `is_expected`, which means that the cell should hold a number.
        """
        if isinstance(cell, int | float):
            return cell
        return read_cell(cell) if isinstance(cell, str) and is_expected else None

    def _name(self, path: Path) -> str:
        return f"{{dir}}/{path.relative_to(self._folder)}"
