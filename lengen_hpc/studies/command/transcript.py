"""The program's output in the task's log, between the lines with which we mark each run of it."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

STARTS, ENDS = "== running ", "== the program "
CONTINUES = "== it finds the log of an earlier run"
SUCCEEDED = f"{ENDS}exited with 0"
# Of a run that was killed with its job, the next attempt's first line marks the end.
ENDS_A_RUN = re.compile(rf"{ENDS}|.*== attempt \d+, job ")
COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Transcript:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._offset = 0
        self._is_running = False
        self.runs = 0
        """How often the program has been started, in the lines read so far."""
        self.has_succeeded = False
        """Whether the last of those runs ended by itself, with the status 0."""
        self.ended_runs: set[int] = set()
        """The numbers of those that ended by themselves. A run after one of them is a fix."""
        self.has_continued_a_log = False

    def new_lines(self) -> Iterator[str]:
        """Yield the program's whole lines since the last call. A progress bar's \\r ends one."""
        with self._log.open("rb") as file:
            file.seek(self._offset)
            for raw in io.TextIOWrapper(file, "utf-8", "surrogateescape", newline=""):
                if not raw.endswith(("\n", "\r")):
                    return
                self._offset += len(raw.encode(errors="surrogateescape"))
                line = raw.rstrip("\r\n")
                if not self._is_running and line.startswith(STARTS):
                    self._is_running, self.has_succeeded = True, False
                    self.runs += 1
                elif self._is_running and ENDS_A_RUN.match(line):
                    self._is_running, self.has_succeeded = False, line == SUCCEEDED
                    if line.startswith(f"{ENDS}exited"):
                        self.ended_runs.add(self.runs)
                elif self._is_running:
                    yield COLOUR.sub("", line)
                elif line == CONTINUES:
                    self.has_continued_a_log = True
