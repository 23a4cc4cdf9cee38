"""A sweep's `analysis/` folder, made from whatever has finished."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.report.notes import notes_on
from lengen_hpc.store.atomic import write_text
from lengen_hpc.store.results import RESULT, Result, read_result
from lengen_hpc.store.searches import searches
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.sweep.study import Finding
from lengen_hpc.wording import count

if TYPE_CHECKING:
    from pandas import DataFrame

NOTES = "notes.txt"


@dataclass(frozen=True)
class Analysis:
    sweep: Sweep
    finished: list[tuple[Task, Result]]
    missing: list[tuple[Task, str]]
    """The spec's tasks that the tables lack, each with the reason."""
    tables: dict[str, DataFrame]
    """By file stem, as written."""
    files: list[Path]
    notes: list[str]
    """What a reader of the tables should know, as lines."""
    findings: Sequence[Finding] = ()


def analyse(sweep: Sweep, threshold: float | None = None) -> Analysis:
    """Write the tables and figures. With no finished run, nothing is written or removed."""
    with sweep.folder.lock("aggregate"):
        finished, missing = read_results(sweep)
        notes = notes_on(sweep, finished, missing)
        if not finished:
            return Analysis(sweep, finished, missing, {}, [], notes)
        # pandas and seaborn take a second or two to import, which other commands should not pay.
        from lengen_hpc.report.outputs import findings_of, write_outputs
        from lengen_hpc.report.runs import collect_runs

        runs = collect_runs(sweep, finished, missing, threshold)
        findings = findings_of(runs)
        tables, files = write_outputs(runs, findings, notes)
        heading = f"{len(finished)} of {count(runs.tasks, 'run')} are in these tables."
        files.append(sweep.folder.analysis / NOTES)
        write_text(files[-1], "\n".join([heading, *notes, ""]))
    return Analysis(sweep, finished, missing, tables, files, notes, findings)


def read_results(sweep: Sweep) -> tuple[list[tuple[Task, Result]], list[tuple[Task, str]]]:
    """The finished tasks, and the missing ones. What a search has not asked for is neither."""
    finished, missing = [], []
    for task in sweep.tasks:
        try:
            result = read_result(sweep.path_of(task))
        except DamagedFileError:
            missing.append((task, f"damaged {RESULT}"))
            continue
        if result is None:
            missing.append((task, "not finished"))
        elif not result.is_current(task.params):
            missing.append((task, "scored with other evaluation settings"))
        else:
            finished.append((task, result))
    if searched := searches(sweep, {task.number: result for task, result in finished}):
        wanted = {task.number for each in searched for task in each.next_tasks}
        missing = [m for m in missing if m[0].number in wanted or sweep.path_of(m[0]).exists()]
    return finished, missing
