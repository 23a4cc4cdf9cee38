"""A program's metrics: from patterns in its output, or from the files that it has written."""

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

# An update runs on the program's core.
MAX_SHARE_OF_TIME = 0.02


class MetricsReader:
    """Follows the output and the files, and keeps the task's `metrics.jsonl` up to date."""

    def __init__(self, params: CommandParams, folder: Path) -> None:
        self.transcript = Transcript(folder / LOG)
        self._folder, self._metrics = folder, metrics_of(params)
        named = self._metrics.items()
        self._patterns = {name: MetricPattern(it.pattern) for name, it in named if it.pattern}
        self.reads_files = len(self._patterns) < len(self._metrics) or not self._metrics
        self._printed: dict[str, Curve] = defaultdict(Curve)
        self._logged = LoggedMetrics(folder / PROGRAM_FOLDER, self._metrics)
        self._written: dict[Curve, int] = {}
        """How many points of each curve the task's `metrics.jsonl` has."""
        self._unaligned: list[str] = []
        self._next_update = 0.0

    def update_if_due(self) -> None:
        """Update, unless that would take more than a small share of the program's time."""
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
        """Return the metrics of a program that has succeeded, or raise if any is in doubt."""
        self._read_output()
        # From the start, since only now is it certain which log is the newest.
        self._logged = LoggedMetrics(self._folder / PROGRAM_FOLDER, self._metrics)
        if self.reads_files:
            self._logged.read(is_complete=True)
        for each in self._curves().values():
            each.finish()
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
                    f"the program exited with 0, but its {name} has {value.reason}, in "
                    f"{quoted(value.text)}"
                )
        outcome = outcome_of(values)
        if missing := [name for name in self._metrics if name not in outcome.metrics]:
            reasons = (self._why_missing(name, list(outcome.metrics)) for name in missing)
            raise LengenError(
                f"the program exited with 0 and no {listed(missing)}: {'; '.join(reasons)}"
            )
        # A run that ends in nan has diverged, even if it is its best value that counts.
        taken = (it for name, it in self._curves().items() if name in self._metrics)
        ends = (curve.points[-1].value for curve in taken)
        outcome.diverged |= any(isinstance(it, float) and not math.isfinite(it) for it in ends)
        return outcome

    def _why_missing(self, name: str, found: list[str]) -> str:
        if pattern := self._metrics[name].pattern:
            return f"no line of its last run's output matches '{pattern}' with a number"
        hint = f", {suggestion(name, found)}" if found else ""
        return f"no metrics.json, .jsonl or .csv under {{dir}} has a number as {name}{hint}"

    def _read_output(self) -> None:
        for line in self.transcript.new_lines():
            for name, pattern in self._patterns.items():
                for step, value in pattern.values(line):
                    curve = self._printed[name]
                    at = len(curve.points) + 1 if step is None else step
                    curve.add(Point(at, value, self.transcript.runs), is_counted=step is None)

    def _curves(self) -> dict[str, Curve]:
        logged = self._logged.curves.items()
        return {name: it for name, it in logged if name not in self._patterns} | self._printed

    def _is_unaligned(self, name: str, curve: Curve) -> bool:
        """Return whether a resumed run may have repeated points, with no step to tell which."""
        has_several_sources = curve.points[0].source != curve.points[-1].source
        is_continued = name not in self._patterns and self.transcript.has_continued_a_log
        return not curve.has_steps and (has_several_sources or is_continued)

    def _write_curves(self) -> None:
        """Append the new points, or write the file anew if any of its points has been replaced."""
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
            for step, value, _ in curve.points[self._written.get(curve, 0) if is_appended else 0 :]:
                if not isinstance(value, Unreadable):
                    rows[step][name] = value
            curve.is_rewritten = False
        if rows and unaligned and not is_appended:
            rows[min(rows)][UNALIGNED] = unaligned
        self._written = {curve: len(curve.points) for curve in curves.values()}
        self._unaligned = unaligned

        path = self._folder / METRICS
        whole = ((int(step) if step == int(step) else step, rows[step]) for step in sorted(rows))
        text = "".join(
            json.dumps(row | {"format": FIRST_FORMAT, "step": n}) + "\n" for n, row in whole
        )
        if is_appended:
            with path.open("a") as file:
                file.write(text)
        elif text or path.exists():
            write_text(path, text)
