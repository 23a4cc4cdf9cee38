"""Rendering `report.html`, one file that needs no network. The template escapes all text."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import yaml

import lengen_hpc
from lengen_hpc.formatting import command_line
from lengen_hpc.report.pages.answer import Answer
from lengen_hpc.report.pages.html import Image, render, settings_text
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.tables.export import cells_of
from lengen_hpc.report.verdicts.compared import Compared
from lengen_hpc.store.provenance import read_choices
from lengen_hpc.store.task_files import Attempt, read_attempts
from lengen_hpc.sweep.study import Finding

MAX_ROWS = 1000
VERDICT = "verdict"

Attempts = Mapping[int, list[Attempt]]
"""Each task's attempts, by its number."""

UNKNOWN_HARDWARE = "unknown"


class Headline(Finding):
    """The finding that states a verdict. Unlike other findings, it is always printed in full."""


class Overview(NamedTuple):
    """The opening of a report: the verdict on the methods, the main table, and the findings."""

    verdict: Compared | None
    answer: Answer | None
    findings: Sequence[Finding]


class PageTable(NamedTuple):
    """A table for `report.html`: the first rows as text, and the total number of rows."""

    name: str
    header: list[str]
    rows: list[list[str]]
    all_rows: int

    @classmethod
    def of(cls, name: str, table: pd.DataFrame, exact: Collection[str] = ()) -> "PageTable":
        rows = cells_of(table.head(MAX_ROWS), exact)
        return cls(name, list(map(str, table.columns)), rows, len(table))


def render_page(
    runs: Runs,
    overview: Overview,
    images: Sequence[Image],
    tables: Mapping[str, pd.DataFrame],
    notes: Sequence[str],
) -> str:
    """Return the text of `report.html`."""
    all_runs = runs.before_tuning or runs
    attempts, images = attempts_of(all_runs), sorted(images, key=lambda image: not image.is_answer)
    threshold = ["--threshold", str(runs.asked_threshold)] if runs.asked_threshold else []
    return render(
        Path(__file__).with_name("page.html.jinja"),
        runs=runs,
        all_runs=all_runs,
        notes=notes,
        math=runs.labels.math,
        **overview._asdict(),
        verdict_figures=[image for image in images if image.name == VERDICT],
        figures=[image for image in images if image.name != VERDICT],
        aggregate=command_line("aggregate", runs.sweep.name, threshold),
        tables=[
            PageTable.of(name, table, runs.parameter_headings) for name, table in tables.items()
        ],
        problems=PageTable.of("problems", troubled_runs(all_runs, attempts)),
        hours=PageTable.of("hours", hours(all_runs, attempts)),
        provenance=provenance(all_runs, attempts),
        spec=yaml.safe_dump(
            runs.sweep.spec.content(), sort_keys=False, default_flow_style=None, allow_unicode=True
        ),
    )


def attempts_of(runs: Runs) -> Attempts:
    tasks = [task for task, _ in (*runs.finished, *runs.missing)]
    return {task.number: read_attempts(runs.sweep.path_of(task)) for task in tasks}


def troubled_runs(runs: Runs, attempts: Attempts) -> pd.DataFrame:
    """Return a row for each run that diverged or is missing, without asking the scheduler."""
    troubles = [(task, "diverged") for task, result in runs.finished if result.diverged]
    troubles += [
        (task, _last_ending(attempts[task.number]) or reason) for task, reason in runs.missing
    ]
    rows = [
        (
            task.id,
            settings_text(task, runs.varying),
            runs.sweep.secrets.in_error(problem),
            len(attempts[task.number]),
        )
        for task, problem in troubles
    ]
    return pd.DataFrame(rows, columns=["task", "parameters", "problem", "attempts"])


def hours(runs: Runs, attempts: Attempts) -> pd.DataFrame:
    """Sum the hours of all attempts, for each type of hardware.

    A run with no recorded attempt counts with the time stored in its result.
    """
    rows = [
        (
            attempt.hardware or UNKNOWN_HARDWARE,
            attempt.seconds,
            0 if attempt.was_useful else attempt.seconds,
        )
        for attempt in chain(*attempts.values())
    ]
    rows += [
        (result.hardware or UNKNOWN_HARDWARE, result.seconds, 0)
        for task, result in runs.finished
        if not attempts[task.number]
    ]
    groups = pd.DataFrame(rows, columns=["hardware", "hours", "hours_not_kept"]).groupby("hardware")
    return (groups.sum() / 3600).round(3).assign(attempts=groups.size()).reset_index()


def provenance(runs: Runs, attempts: Attempts) -> dict[str, str]:
    """Return when, where and with which code and packages the runs were made, by heading."""
    useful = [attempt for attempt in chain(*attempts.values()) if attempt.was_useful]
    days = sorted(f"{attempt.updated:%Y-%m-%d}" for attempt in useful)
    facts = {
        "Study": runs.sweep.spec.study,
        "Run on": " to ".join(dict.fromkeys(days[:1] + days[-1:])),
        "Code": _listed(version for _, result in runs.finished for version in result.code),
        "Git commit": _listed(str(result.git) for _, result in runs.finished if result.git),
        "Edits": " ".join(
            f"{choice.time:%Y-%m-%d}: {choice.describe()}."
            for choice in read_choices(runs.sweep.folder)
        ),
        "Packages": _listed(
            " ".join(pair) for attempt in useful for pair in attempt.packages.items()
        ),
        "Devices": _listed(attempt.device for attempt in useful if attempt.device),
        "Processors": _listed(attempt.processor for attempt in useful if attempt.processor),
        "Hosts": _listed(attempt.host for attempt in useful),
        "This page": f"lengen_hpc {lengen_hpc.__version__}",
    }
    return {name: fact for name, fact in facts.items() if fact}


def _last_ending(attempts: list[Attempt]) -> str | None:
    """Describe how the latest attempt ended, unless it succeeded or there was none."""
    if not attempts or (last := attempts[-1]).ending == "done":
        return None
    if last.ending == "failed":
        return f"failed: {last.error or last.fault}"
    return f"{last.ending or 'last seen'} at step {last.step}"


def _listed(texts: Iterable[str]) -> str:
    return ", ".join(sorted(set(texts)))
