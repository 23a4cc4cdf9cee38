"""The metrics in a program's files: each key's curve, and its result."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from lengen_hpc.studies.command.curve import Curve, Point
from lengen_hpc.studies.command.metric_files import (
    FINAL_METRICS,
    LOGS,
    Log,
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
        self._logs: dict[Path, Log] = {}
        self._rows = 0
        self.curves: dict[str, Curve] = defaultdict(Curve)
        self._latest: Row = {}

    def is_rewritten(self) -> bool:
        return any(log.is_rewritten() for log in self._logs.values())

    def read(self, *, is_complete: bool = False) -> None:
        for path in find_files(self._folder):
            if path.name in LOGS and path not in self._logs:
                self._logs[path] = Log(path, self._name(path))
        for source, log in enumerate(self._logs.values(), start=1):
            for row in log.new_rows(is_complete=is_complete):
                self._add(row, source, log)

    def results(self) -> Row:
        """Return each key's value: from `metrics.json`, or else from the logs."""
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
        paths = (it for it in find_files(self._folder) if it.name == FINAL_METRICS)
        values: Row = {}
        # The one at the top comes last, since those in subfolders may be of checkpoints.
        for path in sorted(paths, key=lambda it: it.parent == self._folder):
            content = read_final(path, self._name(path))
            values |= content
            for name, value in flattened(content):
                number = self._number(value, is_expected=name in self._metrics)
                if number is not None or value is None:
                    values[name] = number
        return values

    def _add(self, row: Row, source: int, log: Log) -> None:
        self._rows += 1
        step = self._number(row.get("step"), is_expected=True)
        at = step if isinstance(step, int | float) and math.isfinite(step) else None
        if at is not None:
            del row["step"]
        for name, given in row.items():
            self._latest[name] = given
            is_expected = name in self.curves or name in self._metrics
            value = self._number(given, is_expected=is_expected or log.is_csv)
            if isinstance(value, Unreadable) or (value is None and is_expected):
                cause = value or Unreadable("no number", "", is_missing=given is None)
                value = cause._replace(
                    text=f"{log.name}: {name} = {json.dumps(given, ensure_ascii=False)}",
                    is_fatal=name in self._metrics and not cause.is_missing,
                )
            if value is not None:
                point = Point(self._rows if at is None else at, value, source)
                self.curves[name].add(point, is_counted=at is None, may_restart=True)

    @staticmethod
    def _number(given: object, *, is_expected: bool) -> float | Unreadable | None:
        if isinstance(given, int | float):
            return given
        return read_cell(given) if isinstance(given, str) and is_expected else None

    def _name(self, path: Path) -> str:
        return f"{{dir}}/{path.relative_to(self._folder)}"
