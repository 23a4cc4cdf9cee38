"""Detecting a crash that a shell script hides by exiting with 0.

If a Python process reports a metric and then dies, that metric is not a final result. lengen
installs a start-up hook in each Python process of a task, and the hook records crashes. This module
looks for a crash in the hook's records first, and then in the task's log.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from lengen_hpc.snapshot.inventory import LOG as HOOK_LOG
from lengen_hpc.snapshot.log import Crash, Logged, read_log
from lengen_hpc.store.task_files import COPY, LOG, PROGRAM_FOLDER
from lengen_hpc.studies.command.metric_files import find_files
from lengen_hpc.studies.command.transcript import COLOUR, HIDDEN_CRASH
from lengen_hpc.worker.faults import ProgramError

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
    """Return an error if a Python process died after it reported a metric, and otherwise None.

    `folder` is the task's folder, and this run's output begins at byte `start` of the task's log.
    """
    records = read_log(folder / COPY / HOOK_LOG)
    python_starts = [record.detail[1] for record in records if record.kind == "python"]
    for record in records:
        if record.kind == "crash" and _reported_metric(folder, record, python_starts, has_metric):
            cause = record.text.partition("\n")[0]
            return ProgramError(f"the program {HIDDEN_CRASH}", cause, was_killed=False)
    tail = _lines(folder, max(start, (folder / LOG).stat().st_size - TAIL_BYTES), None)
    return _crash_in_output(tail, has_metric, has_hook=bool(python_starts))


def _reported_metric(
    folder: Path, record: Logged, python_starts: Sequence[int], has_metric: Callable[[str], bool]
) -> bool:
    """Return whether the crashed process had printed a metric, or written to a metric file.

    `python_starts` holds, for each Python process, the size that the task's log had when the
    process started.
    """
    crash = Crash(*record.detail)
    next_start = min((size for size in python_starts if size > crash.last_size), default=None)
    end = crash.last_size if crash.prints_to_log else next_start
    times = (time for time, _ in find_files(folder / PROGRAM_FOLDER).values())
    has_written = any(crash.first_ns <= time <= crash.last_ns for time in times)
    return has_written or any(map(has_metric, _lines(folder, crash.first_size, end)))


def _crash_in_output(
    lines: Sequence[str], has_metric: Callable[[str], bool], *, has_hook: bool
) -> ProgramError | None:
    """Return an error if a fatal signal or a traceback follows the last line with a metric.

    `has_hook` means that lengen's start-up hook ran in the program's Python processes. The hook
    records real crashes itself, so tracebacks in the output are then ignored.
    """
    newest_first = reversed(range(len(lines)))
    last_metric = next((index for index in newest_first if has_metric(lines[index])), len(lines))
    has_traceback = False
    for line in lines[last_metric + 1 :]:
        has_traceback |= line == TRACEBACK and not has_hook
        if match := SIGNAL.fullmatch(line):
            return ProgramError(f"the program {HIDDEN_CRASH}", match[1], was_killed=True)
        if has_traceback and (match := EXCEPTION.fullmatch(line)):
            return ProgramError(f"the program {HIDDEN_CRASH}", match[1], was_killed=False)
    return None


def _lines(folder: Path, start: int, end: int | None) -> list[str]:
    with (folder / LOG).open("rb") as file:
        file.seek(start)
        content = file.read(-1 if end is None else max(0, end - start))
    return COLOUR.sub("", content.decode(errors="replace")).splitlines()
