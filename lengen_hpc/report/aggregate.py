"""`lengen aggregate`: writing a sweep's `analysis/` folder from the tasks that have finished."""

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
from lengen_hpc.store.stages import blocked_stages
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
    """The outcome of aggregating a sweep: the files written, their tables, and what to print."""

    sweep: Sweep
    finished: list[tuple[Task, Result]]
    missing: list[tuple[Task, str]]
    """The spec's tasks that the tables lack, each with the reason."""
    tables: dict[str, DataFrame]
    """The tables by file stem."""
    files: list[Path]
    notes: list[str]
    """The lines of `notes.txt`: warnings about missing, diverged and stale runs."""
    findings: Sequence[Finding] = ()
    main_table: Sequence[str] = ()
    """The lines of the report's main table, for the terminal."""
    brief_findings: Sequence[str] = ()
    """The lines of the report's first few findings and its next step, for the terminal."""
    event_files: Sequence[Path] = ()
    """The files that `--tensorboard` has written."""


def analyse(sweep: Sweep, threshold: float | None = None) -> Analysis:
    """Write a sweep's tables, figures and report. With no finished run, no file changes."""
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
    return Analysis(
        sweep,
        finished,
        missing,
        tables,
        files,
        notes,
        findings=overview.findings,
        main_table=main_table(overview.answer),
        brief_findings=list(brief_findings(runs, overview)),
    )


def import_libraries() -> None:
    """Import pandas and seaborn early, while the caller is idle, so that `analyse` is quicker."""
    for name in ("lengen_hpc.report.outputs", "seaborn"):
        importlib.import_module(name)


def read_results(sweep: Sweep) -> tuple[list[tuple[Task, Result]], list[tuple[Task, str]]]:
    """Return a sweep's finished tasks with their results, and its missing tasks with the reasons.

    A task that the sweep's search or tuning does not need is not listed as missing.
    """
    finished, not_finished, unusable = [], [], {}
    for task in sweep.tasks:
        result, damage = read_result_file(sweep.path_of(task))
        if damage:
            unusable[task.number] = f"damaged {RESULT}"
        elif result is None:
            not_finished.append(task)
        elif not result.is_current(task.params):
            unusable[task.number] = faults.why_out_of_date(task, result) or OTHER_SETTINGS
        else:
            finished.append((task, result))
    diverged = (task.number for task, result in finished if result.diverged)
    blocked = blocked_stages(not_finished, diverged)
    spare = wanted(sweep, {task.number: result for task, result in finished}).spare
    reasons = unusable | {
        task.number: BLOCKED if task.number in blocked else NOT_FINISHED
        for task in not_finished
        if task.number not in spare
    }
    missing = [(task, reasons[task.number]) for task in sweep.tasks if task.number in reasons]
    return finished, missing


def notes_on(sweep: Sweep, finished: Finished, missing: Sequence[tuple[Task, str]]) -> list[str]:
    """Return the lines of `notes.txt` about runs that are missing, diverged or suspect."""
    tasks_of: dict[str, list[Task]] = {}
    for task, note in (*_how_counted(sweep, finished), *_caveats(sweep, finished)):
        tasks_of.setdefault(note, []).append(task)
    lines = [f"{note}: {task_list(tasks)}" for note, tasks in tasks_of.items()]
    lines += faults.notes(sweep, finished)
    if missing:
        lines += ["These runs are missing, so the results may still change:", *by_reason(missing)]
    if {OTHER_SETTINGS, faults.WITHOUT_INHERITED_LENGTHS} & {reason for _, reason in missing}:
        verb = "score" if sweep.study.can_score_again else "run"
        lines.append(f"To {verb} those again: {command_line('submit', sweep.name)}")
    return lines


def _how_counted(sweep: Sweep, finished: Finished) -> Iterator[tuple[Task, str]]:
    """Yield a note on how each diverged or incomplete run counts in the means.

    A run is incomplete if it lacks a metric that another seed of its configuration reports.
    """
    settings = sweep.settings()
    configurations: dict[tuple[object, ...], list[tuple[Task, Result]]] = {}
    for task, result in finished:
        values = task.description()
        key = tuple(task.params.comparable_value(values.get(name)) for name in settings)
        configurations.setdefault(key, []).append((task, result))
    for seeds in configurations.values():
        reported = dict.fromkeys(
            name
            for _, result in seeds
            for name, value in result.metrics.items()
            if value is not None
        )
        for task, result in seeds:
            if result.diverged:
                yield task, _divergence_note(reported | result.metrics)
            elif lacking := [name for name in reported if result.metrics.get(name) is None]:
                yield task, f"Gave no value for {', '.join(lacking)}, so left out of the mean"


def _divergence_note(metrics: dict[str, float | None]) -> str:
    """Return a note that says which metrics' means include a diverged run, and which omit it."""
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
        note = f"Ran before the study had {name}, so the default, {value}, is assumed"
        yield from ((task, note) for task in tasks)
