"""A sweep as its reports show it: versions of the code kept apart, and secrets masked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lengen_hpc.formatting import by_reason, count, first_few, stale_lines
from lengen_hpc.report.masking import masked
from lengen_hpc.snapshot.edits import changed_files
from lengen_hpc.snapshot.stale import Staleness
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import Result
from lengen_hpc.sweep.params import Params

CODE = "code"
"""The parameter that tells versions apart, or `run_code` if the user has taken that name."""


@dataclass(frozen=True)
class Shown:
    sweep: Sweep
    finished: list[tuple[Task, Result]]
    missing: list[tuple[Task, str]]
    stale: list[tuple[Task, list[str]]]
    """The finished tasks that are stale, each with the files that have changed."""
    differing: list[str]
    """The files, libraries and variables in which the versions differ, if there are several."""
    doubts: list[str]
    """Sentences on what could not be checked for changes."""

    def remarks(self) -> list[str]:
        """Return the sentences that any number from these runs needs beside it."""
        files = sorted({name for _, names in self.stale for name in names})
        remarks = []
        if self.stale:
            runs = count(len(self.stale), "run")
            remarks.append(f"Stale after a change of {first_few(files)}: {runs}.")
        if self.differing:
            remarks.append(f"The versions of the code differ in {first_few(self.differing)}.")
        return [*remarks, *self.doubts]

    def notes(self) -> list[str]:
        lines = [*stale_lines(self.stale), *self.doubts]
        if name := self.sweep.version_axis:
            lines.append(
                f"The results come from versions that differ in {first_few(self.differing)}. Until "
                f"`submit --keep` declares them alike, they are shown apart, by `{name}`:"
            )
            newest = getattr(max(self.finished, key=lambda run: run[1].submission)[0].params, name)
            versions = ((task, getattr(task.params, name)) for task, _ in self.finished)
            lines += by_reason(
                (task, it + ", the latest" * (it == newest)) for task, it in versions
            )
        return lines


def as_shown(
    sweep: Sweep, finished: Sequence[tuple[Task, Result]], missing: Sequence[tuple[Task, str]]
) -> Shown:
    staleness = Staleness(sweep)
    stale = [(task, changes) for task, it in finished if (changes := staleness.changes(task, it))]
    files = {key: changed_files(it) for key, it in {id(it): it for _, it in stale}.items()}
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
        staleness.doubts(),
    )


def _with_versions(
    sweep: Sweep, finished: Sequence[tuple[Task, Result]], numbers: Sequence[int]
) -> Sweep:
    """Give each task one more parameter, its version, named after that version's last snapshot."""
    kind: type[Params] = sweep.study.params_class
    taken = {*kind.model_fields, *(name for _, result in finished for name in result.metrics)}
    name = f"run_{CODE}" if CODE in taken else CODE
    labels: dict[int, str] = {}
    for number, (_, result) in sorted(zip(numbers, finished, strict=True), key=_oldest_first):
        labels[number] = "+".join(result.code) or "unfinished"
    # Data that is not frozen can differ under one snapshot.
    is_unique = len(set(labels.values())) == len(labels)
    labels = {n: it if is_unique else f"{it}-{len(labels) - n}" for n, it in labels.items()}
    versions = {task.number: labels[n] for n, (task, _) in zip(numbers, finished, strict=True)}

    rows = [{name: versions.get(task.number, labels[0])} for task in sweep.all_tasks]
    return replace(sweep.with_columns(((name, str),), rows), version_axis=name)


def _oldest_first(run: tuple[int, tuple[Task, Result]]) -> int:
    return run[1][1].submission
