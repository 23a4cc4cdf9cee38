"""A sweep's `analysis/` folder, made from whatever has finished."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lengen_hpc.formatting import by_reason, command_line, count, task_list
from lengen_hpc.policies.wanted import wanted
from lengen_hpc.report.masking import mask_in_files
from lengen_hpc.report.shown import as_shown
from lengen_hpc.store.files import write_text
from lengen_hpc.store.sweep import Sweep, Task, assumed_defaults
from lengen_hpc.store.task_files import NO_NUMBER, RESULT, Result, has_no_number, read_result_file
from lengen_hpc.store.upgrade import faults
from lengen_hpc.sweep.study import Finding

if TYPE_CHECKING:
    from pandas import DataFrame

NOTES = "notes.txt"
NOT_FINISHED, BLOCKED = "not finished", "an earlier stage has diverged"
OTHER_SETTINGS = "scored with other evaluation settings"

Finished = Sequence[tuple[Task, Result]]


@dataclass(frozen=True)
class Analysis:
    """What `aggregate` has written."""

    sweep: Sweep
    finished: list[tuple[Task, Result]]
    missing: list[tuple[Task, str]]
    """The spec's tasks that the tables lack, each with the reason."""
    tables: dict[str, DataFrame]
    """The tables by file stem."""
    files: list[Path]
    notes: list[str]
    """What a reader of the tables should know, as lines."""
    findings: Sequence[Finding] = ()
    main_table: Sequence[str] = ()
    brief_findings: Sequence[str] = ()
    """These two are the lines that a command prints of the report."""
    event_files: Sequence[Path] = ()
    """What `--tensorboard` has written."""


def analyse(sweep: Sweep, threshold: float | None = None) -> Analysis:
    """Write the tables and figures. With no finished run, nothing is written or removed."""
    with sweep.folder.lock("aggregate"):
        finished, missing = read_results(sweep)
        shown = as_shown(sweep, finished, missing)
        notes = [*shown.notes(), *notes_on(shown.sweep, shown.finished, shown.missing)]
        if not finished:
            return Analysis(sweep, finished, missing, {}, [], notes)
        # pandas and seaborn take a second or two to import, which other commands should not pay.
        from lengen_hpc.report.outputs import overview_of, write_outputs
        from lengen_hpc.report.pages.ending import brief_findings, main_table
        from lengen_hpc.report.runs import collect_runs
        from lengen_hpc.report.tables.reach import add_reach, check_threshold
        from lengen_hpc.report.tuned import chosen_runs

        runs = collect_runs(shown.sweep, shown.finished, shown.missing, threshold)
        check_threshold(runs)
        add_reach(runs)
        runs = chosen_runs(runs)
        overview = overview_of(runs)
        tables, files = write_outputs(runs, overview, notes)
        heading = (
            f"{len(finished)} of {count(len(finished) + len(missing), 'run')} are in these tables."
        )
        files.append(sweep.folder.analysis / NOTES)
        write_text(files[-1], "\n".join([heading, *notes, ""]))
        mask_in_files(shown.sweep.secrets, files)
    printed = main_table(overview.answer), list(brief_findings(runs, overview))
    return Analysis(sweep, finished, missing, tables, files, notes, overview.findings, *printed)


def import_libraries() -> None:
    """Do the slow imports of `analyse` now, for a caller that is waiting anyway."""
    for name in ("lengen_hpc.report.outputs", "seaborn"):
        importlib.import_module(name)


def read_results(sweep: Sweep) -> tuple[list[tuple[Task, Result]], list[tuple[Task, str]]]:
    """Return the finished and the missing tasks. A spare one is neither."""
    finished, missing, dead_ends = [], [], set[int]()
    for task in sweep.tasks:
        result, damage = read_result_file(sweep.path_of(task))
        if damage:
            missing.append((task, f"damaged {RESULT}"))
        elif result is None:
            is_blocked = task.parent and task.parent.number in dead_ends
            missing.append((task, BLOCKED if is_blocked else NOT_FINISHED))
            dead_ends.update([task.number] if is_blocked else [])
        elif not result.is_current(task.params):
            missing.append((task, faults.why_out_of_date(task, result) or OTHER_SETTINGS))
        else:
            finished.append((task, result))
            dead_ends.update([task.number] if result.diverged else [])
    spare = wanted(sweep, {task.number: result for task, result in finished}).spare
    unneeded = (NOT_FINISHED, BLOCKED)
    return finished, [
        (it, why) for it, why in missing if not (it.number in spare and why in unneeded)
    ]


def notes_on(sweep: Sweep, finished: Finished, missing: Sequence[tuple[Task, str]]) -> list[str]:
    """Return the lines of `notes.txt` that say how the runs are counted."""
    tasks_of: dict[str, list[Task]] = {}
    for task, note in (*_how_counted(sweep, finished), *_caveats(sweep, finished)):
        tasks_of.setdefault(note, []).append(task)
    lines = [f"{note}: {task_list(tasks)}" for note, tasks in tasks_of.items()]
    lines += faults.notes(sweep, finished)
    if missing:
        lines += ["Missing, so means and thresholds may change:", *by_reason(missing)]
    if {OTHER_SETTINGS, faults.WITHOUT_INHERITED_LENGTHS} & {reason for _, reason in missing}:
        verb = "score" if sweep.study.can_score_again else "run"
        lines.append(f"To {verb} those again: {command_line('submit', sweep.name)}")
    return lines


def _how_counted(sweep: Sweep, finished: Finished) -> Iterator[tuple[Task, str]]:
    """Yield a note for each run that diverged, or lacks a metric that another of its seeds has."""
    settings = sweep.settings()
    configurations: dict[tuple[object, ...], list[tuple[Task, Result]]] = {}
    for task, result in finished:
        values = task.params.description()
        key = tuple(task.params.comparable_value(values.get(name)) for name in settings)
        configurations.setdefault(key, []).append((task, result))
    for seeds in configurations.values():
        given = {n: None for _, each in seeds for n in each.metrics if each.metrics[n] is not None}
        for task, result in seeds:
            if result.diverged:
                yield task, _diverged({**given, **result.metrics})
            elif lacking := [name for name in given if result.metrics.get(name) is None]:
                yield task, f"Gave no value, and left out of the mean of {', '.join(lacking)}"


def _diverged(metrics: dict[str, float | None]) -> str:
    ways = {
        "counted as 0 in": [name for name, value in metrics.items() if value == 0],
        "counted in": [name for name, value in metrics.items() if value],
        "left out of the mean of": [name for name, value in metrics.items() if value is None],
    }
    parts = [f"{way} {', '.join(names)}" for way, names in ways.items() if names]
    return ", and ".join(["Diverged", *parts])


def _caveats(sweep: Sweep, finished: Finished) -> Iterator[tuple[Task, str]]:
    for task, result in finished:
        yield from ((task, caveat) for caveat in sweep.study.score_caveats(task.params))
        yield from ((task, why) for why in sweep.study.withheld_metrics(result.metrics).values())
        if has_no_number(result, sweep.folder.path, task.folder):
            yield task, NO_NUMBER
    for (name, value), tasks in assumed_defaults(task for task, _ in finished).items():
        note = f"Run before the study had {name}, and taken to have had its default, {value}"
        yield from ((task, note) for task in tasks)
