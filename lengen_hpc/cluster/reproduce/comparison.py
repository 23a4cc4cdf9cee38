"""Comparing a task's stored run with a new one: their numbers, and what they ran with."""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.formatting import first_few, printable
from lengen_hpc.snapshot.edits import changed_files
from lengen_hpc.snapshot.stale import Staleness
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import decode_name
from lengen_hpc.store.provenance import Change
from lengen_hpc.store.secrets import MASK, texts_in
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import RESULT, Attempt, FullResult, read_attempts, read_result

TIME_WORD = (
    r"(wall|run|cpu|gpu)?time|wallclock|elapsed|duration|latency|throughput|speed|mfu|[tf]ps"
    r"|(milli)?seconds?|secs?|ms|minutes|hours"
)
TIMING = re.compile(
    rf"(.+_)?(({TIME_WORD})(_s|_taken|_per_.+)?|per_s|(it|tok|tokens|samples|steps)_s)"
)
"""The names of metrics that measure time, such as `train_time` and `tokens_per_second`."""


class Number(NamedTuple):
    """One number of a task, as it is stored and as it came again. None stands for no value."""

    task: str
    name: str
    stored: float | None
    again: float | None

    @property
    def difference(self) -> float:
        if self.stored is None or self.again is None:
            return 0 if self.stored is self.again else math.inf
        return 0 if self.stored == self.again else abs(self.stored - self.again)


@dataclass(frozen=True)
class Reproduction:
    """The outcome of `reproduce`, for a task and its earlier stages."""

    sweep: Sweep
    tasks: list[Task]
    """The tasks that were to run again, the first stage first."""
    tolerance: float
    numbers: list[Number]
    ignored: list[str]
    """The metrics that were not compared, such as timings."""
    differences: list[str]
    """Sentences on what differs in hardware, libraries and data."""
    failure: str | None
    """Why there is nothing to compare for some task."""

    @property
    def is_identical(self) -> bool:
        return not (self.failure or any(number.difference for number in self.numbers))

    @property
    def is_reproduced(self) -> bool:
        """Whether every number came again, within the tolerance."""
        return not self.failure and all(
            number.difference <= self.tolerance for number in self.numbers
        )


def is_timing(metric: str) -> bool:
    words = re.findall(r"[a-z\d]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", metric).lower())
    return TIMING.fullmatch("_".join(words)) is not None


def compare_numbers(
    stored: Sweep, again: Sweep, task: Task, ignore: Collection[str]
) -> tuple[list[Number], list[str]]:
    """Return a task's metrics and scores by length in both sweeps, and the metrics left out."""
    old, new = _numbers(stored, task), _numbers(again, task)
    numbers, ignored = [], []
    for key in {**old, **new}:
        metric, length = key
        name = metric if length is None else f"{metric} at length {length}"
        if metric in ignore or is_timing(metric):
            ignored.append(metric)
        else:
            numbers.append(Number(task.id, name, old.get(key), new.get(key)))
    return numbers, ignored


def differences_in_setup(stored: Sweep, again: Sweep, task: Task) -> Iterator[str]:
    """Yield a sentence for each way in which the two runs of a task had other conditions."""
    result = read_result(stored.path_of(task))
    before = [attempt for attempt in read_attempts(stored.path_of(task)) if attempt.was_useful]
    old, new = _setup(before), _setup(read_attempts(again.path_of(task))[-1:])
    for name in old:
        if name in new and old[name] != new[name]:
            yield printable(f"{name}: {old[name]} then, {new[name]} now")
    yield from _changed_dependencies(stored, again, task)
    if result and len(result.code) > 1:
        yield f"{task.id} ran with several snapshots of the code, and only the last was used now"
    parent = read_result(stored.folder.path, task.parent.folder) if task.parent else None
    if result and parent and result.parent_run not in (None, parent.run_id):
        yield f"{task.id} built on an earlier run of {parent.task}, which has been redone since"
    if stored.folder.is_export and any(MASK in text for text in texts_in(vars(task.params))):
        yield f"the export has replaced a secret in the parameters with {MASK}"


def _numbers(sweep: Sweep, task: Task) -> dict[tuple[str, int | None], float | None]:
    result = FullResult.read(sweep.path_of(task) / RESULT)
    if result is None:
        raise DamagedFileError(f"{sweep.path_of(task) / RESULT} has vanished")
    numbers: dict[tuple[str, int | None], float | None] = {
        (name, None): value for name, value in result.metrics.items()
    }
    for score in sweep.study.scores_by_length(task.params, result.metrics, result.details):
        numbers[score.metric, score.length] = score.value
    if result.diverged:
        numbers["diverged", None] = 1
    return {
        key: None if value is None or math.isnan(value) else value for key, value in numbers.items()
    }


def _setup(attempts: Iterable[Attempt]) -> dict[str, str]:
    facts: dict[str, set[str]] = {}
    for attempt in attempts:
        hardware = {
            "processor": attempt.processor,
            "device": attempt.device,
            "allocation": attempt.hardware,
        }
        for name, value in (hardware | attempt.packages).items():
            if value:
                facts.setdefault(name, set()).add(value)
    return {name: " and ".join(sorted(values)) for name, values in facts.items()}


def _changed_dependencies(stored: Sweep, again: Sweep, task: Task) -> Iterator[str]:
    old, new = (
        Staleness(sweep).dependencies(task, read_result(sweep.path_of(task)))
        for sweep in (stored, again)
    )
    missing, changes = [], []
    for name in (name for name in old if name in new and old[name] != new[name]):
        kind, subject = decode_name(name)
        if fingerprints.kind_of(old[name]) == "non-input":
            continue
        if kind == "library":
            yield printable(f"{subject}: {old[name]} then, {new[name]} now")
        elif kind == "path" and new[name] == fingerprints.ABSENT:
            missing.append(printable(subject))
        elif kind in ("path", "listing", "variable"):
            changes.append(Change.of_dependency(name, old[name], new[name]))
    if missing:
        yield f"missing now: {first_few(missing)}"
    if changes:
        yield f"changed since: {first_few(changed_files(changes))}"
