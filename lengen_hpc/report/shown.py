"""Preparing a sweep's results for reports: separating code versions, and masking secrets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lengen_hpc.formatting import by_reason, count, first_few, stale_lines
from lengen_hpc.report.masking import masked
from lengen_hpc.snapshot.edits import changed_files
from lengen_hpc.snapshot.stale import Staleness
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import Result
from lengen_hpc.sweep.reserved_names import our_name

CODE = "code"
"""The name of the parameter that a report adds, to tell versions of the code apart."""


@dataclass(frozen=True)
class Shown:
    """A sweep and its results, ready for a report: secrets are masked and stale runs are listed."""

    sweep: Sweep
    finished: list[tuple[Task, Result]]
    missing: list[tuple[Task, str]]
    stale: list[tuple[Task, list[str]]]
    """The finished tasks that are stale, each with the files that have changed."""
    differing: list[str]
    """The files, libraries and variables in which the results' versions of the code differ."""
    unchecked: list[str]
    """Sentences that say which inputs could not be checked for changes."""

    def remarks(self) -> list[str]:
        """Return warnings for a caption, about stale results and differing versions of the code."""
        files = sorted({name for _, names in self.stale for name in names})
        remarks = []
        if self.stale:
            runs = count(len(self.stale), "run")
            remarks.append(f"A change of {first_few(files)} has made {runs} stale.")
        if self.differing:
            remarks.append(f"The versions of the code differ in {first_few(self.differing)}.")
        return [*remarks, *self.unchecked]

    def notes(self) -> list[str]:
        """Return the lines of `notes.txt` that list the stale tasks and each version's tasks."""
        lines = [*stale_lines(self.stale), *self.unchecked]
        if name := self.sweep.version_axis:
            lines.append(
                f"The results come from versions that differ in {first_few(self.differing)}. If "
                "the difference does not matter, merge the versions with `submit --keep`. Until "
                f"then, the column `{name}` keeps them apart:"
            )
            newest_task, _ = max(self.finished, key=lambda pair: pair[1].submission)
            newest = newest_task.columns[name]
            versions = ((task, task.columns[name]) for task, _ in self.finished)
            lines += by_reason(
                (task, f"{version}, the latest" if version == newest else version)
                for task, version in versions
            )
        return lines


def as_shown(
    sweep: Sweep, finished: Sequence[tuple[Task, Result]], missing: Sequence[tuple[Task, str]]
) -> Shown:
    """Prepare results for a report: find stale ones, tell code versions apart, and mask secrets."""
    staleness = Staleness(sweep)
    all_changes = [(task, staleness.changes(task, result)) for task, result in finished]
    stale = [(task, changes) for task, changes in all_changes if changes]
    # Many tasks share one list of changes, so its files are named only once.
    distinct = {id(changes): changes for _, changes in stale}
    files = {key: changed_files(changes) for key, changes in distinct.items()}
    staleness.remember()
    numbers, differing = staleness.versions(finished)
    if any(numbers):
        sweep = _with_versions(sweep, finished, numbers)
    sweep = masked(sweep)
    return Shown(
        sweep,
        [(sweep.all_tasks[task.number], result) for task, result in finished],
        [(sweep.all_tasks[task.number], reason) for task, reason in missing],
        [(task, files[id(changes)]) for task, changes in stale],
        differing,
        staleness.unchecked_notes(),
    )


def _with_versions(
    sweep: Sweep, finished: Sequence[tuple[Task, Result]], numbers: Sequence[int]
) -> Sweep:
    """Return the sweep with one more column, `code`, which names each task's code version.

    `numbers` has the version number of each finished task. A version's name is the id of the latest
    code snapshot that belongs to the version.
    """
    metrics = {name for _, result in finished for name in result.metrics}
    name = our_name(CODE, {*sweep.parameter_names, *metrics})
    results = [(number, result) for number, (_, result) in zip(numbers, finished, strict=True)]
    labels: dict[int, str] = {}
    for number, result in sorted(results, key=lambda pair: pair[1].submission):
        labels[number] = "+".join(result.code) or "unfinished"
    # Data that is not frozen can differ under one snapshot.
    if len(set(labels.values())) < len(labels):
        labels = {number: f"{label}-{len(labels) - number}" for number, label in labels.items()}
    of_task = {task.number: number for number, (task, _) in zip(numbers, finished, strict=True)}
    rows = [{name: labels[of_task.get(task.number, 0)]} for task in sweep.all_tasks]
    return replace(sweep.with_columns({name: str}, rows), version_axis=name)
