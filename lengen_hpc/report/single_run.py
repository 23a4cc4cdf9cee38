"""One run: a task of a sweep, with its result and what its folder holds."""

from collections.abc import Mapping
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.formatting import consecutive
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import RESULT, FullResult, Result, read_attempts, read_result
from lengen_hpc.sweep.scores import TRAIN_LENGTHS

UNFINISHED = 0
"""The `submission` of a placeholder result, which holds what a running task has logged so far."""

Mishap = Literal["diverged", "failed"]


class Selection(NamedTuple):
    """How `--best-over` or `tune` chose a run: by which metric, and among how many candidates."""

    metric: str
    candidates: int


class Run(NamedTuple):
    """A task, with its sweep and its result."""

    sweep: Sweep
    task: Task
    result: Result | None
    """None for a task that was tried, and has no usable result."""

    @property
    def is_finished(self) -> bool:
        return self.result is not None and self.result.submission != UNFINISHED

    @property
    def folder(self) -> Path:
        return self.sweep.path_of(self.task)

    @property
    def key(self) -> tuple[str, int]:
        return self.sweep.name, self.task.number

    @property
    def chain(self) -> list[Task]:
        """The run's task, followed by its earlier stages, back to the first."""
        return [self.task, *self.sweep.earlier_stages(self.task)]

    @property
    def mishap(self) -> Mishap | None:
        """Whether the run has `diverged` or `failed`, or None if neither.

        A run that is still waiting for an earlier stage gets that stage's answer.
        """
        if self.result:
            return "diverged" if self.result.diverged else None
        for task in self.chain:
            if mishap := _mishap(self.sweep.path_of(task)):
                return mishap
        return None

    def read_details(self) -> dict[str, Any]:
        """Read the `details` of the run's result file, or return {} if the run has none."""
        try:
            result = FullResult.read(self.folder / RESULT)
        except DamagedFileError:
            if self.is_finished:
                raise
            return {}  # The damage is why the run counts as unfinished.
        return result.details if result else {}

    def train_lengths(self, test: str, details: Mapping[str, Any]) -> tuple[range, ...]:
        """Return the lengths that the run or its earlier stages trained on, as merged ranges.

        A run may train on several problems together. If `test` names one of those problems,
        `details` may hold separate lengths for the problem.
        """
        study = self.sweep.study
        ranges = {lengths for task in self.chain for lengths in study.seen_ranges(task.params)}
        ends = details.get(f"{test}.{TRAIN_LENGTHS}")
        if ends and ends[1] != study.longest_trained(self.task.params):
            ranges = {range(ends[0], ends[1] + 1)}
        return _merged(frozenset(ranges))


@cache
def _merged(ranges: frozenset[range]) -> tuple[range, ...]:
    return tuple(consecutive(chain(*ranges)))


def _mishap(folder: Path) -> Mishap | None:
    if result := read_result(folder):
        return "diverged" if result.diverged else None
    attempts = read_attempts(folder)
    return "failed" if attempts and attempts[-1].ending == "failed" else None
