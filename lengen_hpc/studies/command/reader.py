"""Collecting a program's metrics from its printed output and from the files that it writes."""

import json
import math
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from lengen_hpc.errors import LengenError, suggestion
from lengen_hpc.formatting import listed
from lengen_hpc.store.files import write_text
from lengen_hpc.store.formats import FIRST_FORMAT
from lengen_hpc.store.metrics_log import UNALIGNED
from lengen_hpc.store.task_files import LOG, METRICS, PROGRAM_FOLDER
from lengen_hpc.studies.command.curve import Curve, Point
from lengen_hpc.studies.command.logged import LoggedMetrics
from lengen_hpc.studies.command.metric_files import quoted
from lengen_hpc.studies.command.numbers import Unreadable
from lengen_hpc.studies.command.patterns import MetricPattern
from lengen_hpc.studies.command.transcript import Transcript
from lengen_hpc.sweep.command import CommandParams, metrics_of
from lengen_hpc.sweep.function_study import outcome_of
from lengen_hpc.sweep.study import Outcome

# Updating the metrics takes CPU time away from the program.
MAX_SHARE_OF_TIME = 0.02


class MetricsReader:
    """Reads a program's output and metric files, and keeps the task's `metrics.jsonl` current."""

    def __init__(self, params: CommandParams, folder: Path) -> None:
        self.transcript = Transcript(folder / LOG)
        self._folder, self._metrics = folder, metrics_of(params)
        self._patterns = {
            name: MetricPattern(rule.pattern)
            for name, rule in self._metrics.items()
            if rule.pattern
        }
        self.reads_files = len(self._patterns) < len(self._metrics) or not self._metrics
        self._printed: dict[str, Curve] = defaultdict(Curve)
        self._logged = LoggedMetrics(folder / PROGRAM_FOLDER, self._metrics)
        self._written: dict[Curve, int] = {}
        """How many points of each curve are already in the task's `metrics.jsonl`."""
        self._unaligned: list[str] = []
        self._next_update = 0.0

    def update_if_due(self) -> None:
        """Read new metrics, unless the last read was too recent.

        Reads are spaced out so that they take at most `MAX_SHARE_OF_TIME` of the running time.
        """
        if (started := time.monotonic()) >= self._next_update:
            self.update()
            self._next_update = started + (time.monotonic() - started) / MAX_SHARE_OF_TIME

    def update(self) -> None:
        self._read_output()
        if self.reads_files:
            if self._logged.is_rewritten():
                self._logged = LoggedMetrics(self._folder / PROGRAM_FOLDER, self._metrics)
            self._logged.read()
        self._write_curves()

    def has_metric(self, line: str) -> bool:
        return any(list(pattern.values(line)) for pattern in self._patterns.values())

    def outcome(self) -> Outcome:
        """Return a finished program's metrics. Raise if a metric is missing or unreadable."""
        self._read_output()
        # Read the files again from the start, since only now is it certain which log is the newest.
        self._logged = LoggedMetrics(self._folder / PROGRAM_FOLDER, self._metrics)
        if self.reads_files:
            self._logged.read(is_complete=True)
        for logged_curve in self._curves().values():
            logged_curve.finish()
        self._written = {}
        self._write_curves()

        values = self._logged.results() if self.reads_files else {}
        failed = self.transcript.ended_runs - {self.transcript.runs}
        for name in self._patterns:
            values.pop(name, None)
            # An interrupted run's last loss is no result.
            curve = self._printed.get(name)
            if curve and curve.points[-1].source == self.transcript.runs:
                values[name] = curve.result(self._metrics[name].take, failed)
        for name, value in values.items():
            if isinstance(value, Unreadable):
                raise LengenError(
                    f"the program exited with 0, but its metric {name} cannot be read: the value "
                    f"has {value.reason}, in {quoted(value.text)}"
                )
        outcome = outcome_of(values)
        if missing := [name for name in self._metrics if name not in outcome.metrics]:
            reasons = (self._why_missing(name, list(outcome.metrics)) for name in missing)
            raise LengenError(
                f"the program exited with 0 and no {listed(missing)} was reported: "
                + "; ".join(reasons)
            )
        # A run that ends in nan has diverged, even if the result is the curve's best value.
        declared = (curve for name, curve in self._curves().items() if name in self._metrics)
        ends = (curve.points[-1].value for curve in declared)
        outcome.diverged |= any(isinstance(end, float) and not math.isfinite(end) for end in ends)
        return outcome

    def _why_missing(self, name: str, reported: list[str]) -> str:
        if pattern := self._metrics[name].pattern:
            return f"no line of the last run's output matches the pattern '{pattern}'"
        hint = f", {suggestion(name, reported)}" if reported else ""
        return f"no metrics.json, .jsonl or .csv file in {{dir}} gives a number for {name}{hint}"

    def _read_output(self) -> None:
        for line in self.transcript.new_lines():
            for name, pattern in self._patterns.items():
                for step, value in pattern.values(line):
                    curve = self._printed[name]
                    position = len(curve.points) + 1 if step is None else step
                    curve.add(Point(position, value, self.transcript.runs), is_counted=step is None)

    def _curves(self) -> dict[str, Curve]:
        logged = self._logged.curves.items()
        from_files = {name: curve for name, curve in logged if name not in self._patterns}
        return from_files | self._printed

    def _is_unaligned(self, name: str, curve: Curve) -> bool:
        """Return whether a curve may hold duplicate points.

        This happens if a resumed program gave no steps, since the points that it repeats then
        cannot be recognized.
        """
        has_several_sources = curve.points[0].source != curve.points[-1].source
        is_continued = name not in self._patterns and self.transcript.has_continued_a_log
        return not curve.has_steps and (has_several_sources or is_continued)

    def _write_curves(self) -> None:
        """Append new points to the task's `metrics.jsonl`.

        If points that were already written have changed, rewrite the whole file instead.
        """
        curves = self._curves()
        unaligned = [name for name, curve in curves.items() if self._is_unaligned(name, curve)]
        is_appended = (
            bool(self._written)
            and unaligned == self._unaligned
            and self._written.keys() <= set(curves.values())
            and not any(curve.is_rewritten for curve in curves.values())
        )
        rows: dict[float, dict[str, Any]] = defaultdict(dict)
        for name, curve in curves.items():
            first_new = self._written.get(curve, 0) if is_appended else 0
            for step, value, _ in curve.points[first_new:]:
                if not isinstance(value, Unreadable):
                    rows[step][name] = value
            curve.is_rewritten = False
        if rows and unaligned and not is_appended:
            rows[min(rows)][UNALIGNED] = unaligned
        self._written = {curve: len(curve.points) for curve in curves.values()}
        self._unaligned = unaligned

        path = self._folder / METRICS
        lines = []
        for step in sorted(rows):
            plain_step = int(step) if step == int(step) else step
            row = rows[step] | {"format": FIRST_FORMAT, "step": plain_step}
            lines.append(json.dumps(row) + "\n")
        text = "".join(lines)
        if is_appended:
            with path.open("a") as file:
                file.write(text)
        elif text or path.exists():
            write_text(path, text)
