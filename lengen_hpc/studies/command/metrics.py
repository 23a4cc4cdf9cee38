"""A program's metrics: from patterns in its output, or from the files that it has written."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from lengen_hpc.errors import LengenError, suggestion
from lengen_hpc.formatting import listed
from lengen_hpc.store.files import write_text
from lengen_hpc.store.formats import FORMAT
from lengen_hpc.store.task_files import LOG, METRICS, PROGRAM_FOLDER
from lengen_hpc.studies.command.transcript import Transcript
from lengen_hpc.sweep.command import CommandParams
from lengen_hpc.sweep.function_study import outcome_of
from lengen_hpc.sweep.study import Outcome

FINAL_METRICS = "metrics.json"
NOT_FINITE = re.compile(r"(?<![a-z])(?:nan|inf(?:inity)?)(?![a-z])", re.IGNORECASE)
# Stands in for those words, since a pattern such as `[\d.]+` would pass over a run's divergence.
STAND_IN = "9090.9090"
EXPONENT = re.compile(r"[eE][-+]?\d+")
# An update takes longer as the curves grow, and runs on the program's core.
MAX_SHARE_OF_TIME = 0.02


class MetricsReader:
    """Follows the output and the files, and keeps the task's `metrics.jsonl` up to date."""

    def __init__(self, params: CommandParams, folder: Path) -> None:
        self.transcript = Transcript(folder / LOG)
        self._folder, self._names = folder, params.metric_patterns
        self._patterns = {name: re.compile(it) for name, it in self._names.items() if it}
        self._reads_files = not self._names or None in self._names.values()
        self._printed: dict[float, dict[str, float]] = {}
        """The patterns' matches, by step."""
        self._matches: Counter[str] = Counter()
        self._last: dict[str, tuple[int, float]] = {}
        """Each metric's last match, after the number of the run that printed it."""
        self._written = ""
        self._next_update = 0.0

    def update_if_due(self) -> None:
        """Update, unless that would take more than a small share of the program's time."""
        if (started := time.monotonic()) >= self._next_update:
            self.update()
            self._next_update = started + (time.monotonic() - started) / MAX_SHARE_OF_TIME

    def update(self) -> dict[str, Any]:
        """Read what is new. Return the last value of each key of the program's `metrics.jsonl`."""
        for line in self.transcript.new_lines():
            for name, pattern in self._patterns.items():
                for step, value in _matches(pattern, line):
                    self._matches[name] += 1
                    at = self._matches[name] if step is None else step
                    self._printed.setdefault(at, {})[name] = value
                    self._last[name] = self.transcript.runs, value
        # The file is read whole, since a program that restarts may write it anew.
        latest: dict[str, Any] = {}
        curves = dict(self._printed)
        for number, row in enumerate(self._rows(), start=1):
            step = row.pop("step") if type(row.get("step")) in (int, float) else number
            latest |= row
            numbers = {key: it for key, it in row.items() if type(it) in (int, float)}
            curves[step] = curves.get(step, {}) | numbers
        rows = ({**curves[n], "format": FORMAT, "step": n} for n in sorted(curves))
        if (text := "".join(f"{json.dumps(row)}\n" for row in rows)) != self._written:
            write_text(self._folder / METRICS, text)
            self._written = text
        return latest

    def outcome(self) -> Outcome:
        """Return the metrics of the program's last run, or raise if any is missing."""
        values = self.update() | self._final_file()
        for name in self._patterns:
            values.pop(name, None)
        # An interrupted run's last loss is no result.
        last_run = self.transcript.runs
        values |= {name: it for name, (run, it) in self._last.items() if run == last_run}
        outcome = outcome_of(values)
        if missing := [name for name in self._names if name not in outcome.metrics]:
            reasons = (self._why_missing(name, list(outcome.metrics)) for name in missing)
            raise LengenError(
                f"the program exited with 0 and no {listed(missing)}: {'; '.join(reasons)}"
            )
        return outcome

    def _why_missing(self, name: str, found: list[str]) -> str:
        if name in self._patterns:
            return f"no line of its last run's output matches '{self._names[name]}' with a number"
        hint = f", {suggestion(name, found)}" if found else ""
        return f"neither {{dir}}/{FINAL_METRICS} nor {METRICS} has a number as {name}{hint}"

    def _rows(self) -> Iterator[dict[str, Any]]:
        path = self._folder / PROGRAM_FOLDER / METRICS
        if not (self._reads_files and path.is_file()):
            return
        for line in path.read_text("utf-8-sig", "replace").split("\n"):
            with suppress(ValueError):  # It is blank, or still being written, or a kill has cut it.
                if isinstance(row := json.loads(line), dict):
                    yield row

    def _final_file(self) -> dict[str, Any]:
        path = self._folder / PROGRAM_FOLDER / FINAL_METRICS
        try:
            content = json.loads(path.read_bytes()) if self._reads_files and path.is_file() else {}
        except ValueError as error:
            raise LengenError(f"{{dir}}/{FINAL_METRICS} is not JSON: {error}") from None
        if not isinstance(content, dict):
            raise LengenError(f'{{dir}}/{FINAL_METRICS} must be an object, as in {{"loss": 0.1}}')
        return content


def _matches(pattern: re.Pattern[str], line: str) -> Iterator[tuple[int | None, float]]:
    """Yield each match's step, if the pattern has one, and its number."""
    group = pattern.groupindex.get("value", 2 if pattern.groupindex.get("step") == 1 else 1)
    found = list(pattern.finditer(line)) or list(pattern.finditer(NOT_FINITE.sub(STAND_IN, line)))
    for match in found:
        text = (match[group] or "").rstrip(".,;")
        # `[\d.]+` would take 1e-05 for 1.
        if exponent := EXPONENT.match(match.string, match.end(group)):
            text += exponent[0]
        with suppress(ValueError):
            step = int(match["step"]) if "step" in pattern.groupindex else None
            yield step, math.nan if text == STAND_IN else float(text)
