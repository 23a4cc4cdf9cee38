"""Noticing that a Python has died after it gave a metric, though its shell script exited with 0."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from lengen_hpc.snapshot.inventory import LOG as READS
from lengen_hpc.snapshot.log import Crash, Logged, read_log
from lengen_hpc.store.task_files import COPY, LOG, PROGRAM_FOLDER
from lengen_hpc.studies.command.metric_files import find_files
from lengen_hpc.studies.command.transcript import COLOUR
from lengen_hpc.worker.faults import ProgramError

ENDING = "exited with 0, though its Python had died"
TAIL_BYTES = 2**20
TRACEBACK = "Traceback (most recent call last):"
EXCEPTION = re.compile(r"(?:\[\w+\]: ?)?(?:\w+\.)*(\w*(?:Error|Exception|Interrupt)\b(?::.*)?)")
# As bash and dash report a command that a signal has ended.
SIGNAL = re.compile(
    r"(?:.*: line \d+: +\d+ )?(Killed|Segmentation fault|Aborted|Bus error|Illegal instruction)"
    r"(?: +\(core dumped\))?(?: .*python.*)?"
)


def hidden_crash(
    folder: Path, start: int, has_metric: Callable[[str], bool]
) -> ProgramError | None:
    """Return the error of a run whose output begins at the byte `start` of the task's log."""
    records = read_log(folder / COPY / READS)
    pythons = [record.detail[1] for record in records if record.kind == "python"]
    for record in records:
        if record.kind == "crash" and _has_given_metric(folder, record, pythons, has_metric):
            return ProgramError(
                f"the program {ENDING}", record.text.partition("\n")[0], was_killed=False
            )
    tail = _lines(folder, max(start, (folder / LOG).stat().st_size - TAIL_BYTES), None)
    return _told_by_output(tail, has_metric, is_recorded=bool(pythons))


def _has_given_metric(
    folder: Path, record: Logged, starts: Sequence[int], has_metric: Callable[[str], bool]
) -> bool:
    crash = Crash(*record.detail)
    next_start = min((size for size in starts if size > crash.last_size), default=None)
    end = crash.last_size if crash.prints_to_log else next_start
    times = (time for time, _ in find_files(folder / PROGRAM_FOLDER).values())
    has_written = any(crash.first_ns <= time <= crash.last_ns for time in times)
    return has_written or any(map(has_metric, _lines(folder, crash.first_size, end)))


def _told_by_output(
    lines: Sequence[str], has_metric: Callable[[str], bool], *, is_recorded: bool
) -> ProgramError | None:
    """Look after the last metric for a signal, or the traceback of a Python with no recorder."""
    last = next((n for n in reversed(range(len(lines))) if has_metric(lines[n])), len(lines))
    has_traceback = False
    for line in lines[last + 1 :]:
        has_traceback |= line == TRACEBACK and not is_recorded
        if match := SIGNAL.fullmatch(line) or (has_traceback and EXCEPTION.fullmatch(line)):
            return ProgramError(f"the program {ENDING}", match[1], was_killed=match.re is SIGNAL)
    return None


def _lines(folder: Path, start: int, end: int | None) -> list[str]:
    with (folder / LOG).open("rb") as file:
        file.seek(start)
        content = file.read(-1 if end is None else max(0, end - start))
    return COLOUR.sub("", content.decode(errors="replace")).splitlines()
