"""`lengen aggregate`: writing a sweep's `analysis/` folder from the tasks that have finished."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lengen_hpc.formatting import by_reason, command_line, count, task_list
from lengen_hpc.report.masking import mask_in_files
from lengen_hpc.report.results import OTHER_SETTINGS, read_results
from lengen_hpc.report.shown import as_shown
from lengen_hpc.report.spec_outputs import make_outputs, notes_on_outputs, write_outputs
from lengen_hpc.store.files import write_text
from lengen_hpc.store.output_index import written_outputs
from lengen_hpc.store.spec_file import differences_from_file
from lengen_hpc.store.sweep import Sweep, Task, assumed_defaults
from lengen_hpc.store.task_files import (
    NO_NUMBER,
    Result,
    has_no_number,
)
from lengen_hpc.store.upgrade import faults
from lengen_hpc.sweep.study import Finding

if TYPE_CHECKING:
    from pandas import DataFrame

NOTES = "notes.txt"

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
    table_command: str | None = None
    """The `lengen table` command that prints the main table."""
    brief_findings: Sequence[str] = ()
    """The lines of the report's first few findings and its next step, for the terminal."""
    event_files: Sequence[Path] = ()
    """The files that `--tensorboard` has written."""


def analyse(sweep: Sweep, threshold: float | None = None) -> Analysis:
    """Write a sweep's tables, figures, report and outputs. That takes a finished run."""
    with sweep.folder.lock("aggregate"):
        finished, missing = read_results(sweep)
        shown = as_shown(sweep, finished, missing)
        notes = [*shown.notes(), *notes_on(shown.sweep, shown.finished, shown.missing)]
        if not finished:
            _withdraw_outputs(sweep, notes)
            return Analysis(sweep, finished, missing, {}, [], notes)
        # pandas and seaborn take a second or two to import, which other commands should not pay.
        from lengen_hpc.report.pages.ending import brief_findings, main_table
        from lengen_hpc.report.runs import collect_runs
        from lengen_hpc.report.tables.reach import add_reach, check_threshold
        from lengen_hpc.report.tuned import chosen_runs
        from lengen_hpc.report.writing import overview_of, write_report

        runs = collect_runs(shown.sweep, shown.finished, shown.missing, threshold)
        check_threshold(runs)
        add_reach(runs)
        runs = chosen_runs(runs)
        overview = overview_of(runs)
        outputs = make_outputs(sweep)
        notes = [*differences_from_file(shown.sweep), *notes_on_outputs(outputs), *notes]
        try:
            tables, files = write_report(runs, overview, notes)
        finally:  # A study's own figure may fail after the tables have been renewed.
            output_files = write_outputs(sweep.folder, outputs)
        files += output_files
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
        table_command=overview.answer.command if overview.answer else None,
        brief_findings=list(brief_findings(runs, overview)),
    )


def _withdraw_outputs(sweep: Sweep, notes: Sequence[str]) -> None:
    """Remove the outputs of earlier runs, which a paper would otherwise go on using."""
    if written_outputs(sweep.folder):
        write_outputs(sweep.folder, {})
        heading = "No run has finished, so the outputs were removed. The report is of earlier runs."
        write_text(sweep.folder.analysis / NOTES, "\n".join([heading, *notes, ""]))


def import_libraries() -> None:
    """Import pandas and seaborn early, while the caller is idle, so that `analyse` is quicker."""
    for name in ("lengen_hpc.report.writing", "seaborn"):
        importlib.import_module(name)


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
