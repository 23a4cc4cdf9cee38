"""Splitting a task's log into the output of each run of the user's program.

Marker lines stand before and after each run. The wording of the markers must never change, because
`lengen evaluate` reads the logs of finished tasks again.
"""

import io
import re
from collections.abc import Iterator
from pathlib import Path

STARTS, ENDS = "== running ", "== the program "
CONTINUES = "== it finds the log of an earlier run"
# What may follow ENDS.
EXITED, TOLD_TO_STOP = "exited with ", "was told to stop, and "
HIDDEN_CRASH = f"{EXITED}0, though its Python had died"
SUCCEEDED = f"{ENDS}{EXITED}0"
# A run that was killed with its job has no end marker, so the next attempt's first line ends it.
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
        """Whether the latest run exited with status 0, and had not been told to stop."""
        self.ended_runs: set[int] = set()
        """The numbers of the runs that exited by themselves, and were not stopped or killed."""
        self.has_continued_a_log = False

    def new_lines(self) -> Iterator[str]:
        """Yield the complete lines that the program has printed since the last call.

        The carriage return of a progress bar also ends a line.
        """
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
                    if line.startswith(ENDS + EXITED):
                        self.ended_runs.add(self.runs)
                elif self._is_running:
                    yield COLOUR.sub("", line)
                elif line == CONTINUES:
                    self.has_continued_a_log = True
