"""Estimates of time and disk space: before tasks are sent, and while they run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from lengen_hpc.cluster.status import TaskStatus
from lengen_hpc.formatting import count
from lengen_hpc.store.sweep import Task
from lengen_hpc.store.task_files import Result
from lengen_hpc.sweep.study import Study

# The model counts as this much evidence, as a few very short runs are mostly start-up.
TRUST_IN_SECONDS = 60
# The result, log and attempt of any task.
RECORD_BYTES = 3000


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """What a task is given."""

    place: str
    cores: int
    gpus: int
    tasks_per_gpu: int

    def __str__(self) -> str:
        given = count(self.gpus, "GPU") if self.gpus else count(self.cores, "core")
        shared = f" for {self.tasks_per_gpu} tasks" if self.tasks_per_gpu > 1 else ""
        return f"{self.place}, {given}{shared}"


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """Of the tasks that a plan sends.

    A figure is None if the study has no model of it, and no finished task has shown it.
    """

    hours: float | None
    unit: Literal["core", "GPU"]
    longest_task_seconds: float | None
    disk_bytes: int | None
    measured_tasks: int
    """How many that finished on the same hardware have corrected the hours."""


class Correction:
    """From what a model says to what was measured."""

    def __init__(self, said_and_measured: Iterable[tuple[float, float]], trust: float = 0) -> None:
        alike: dict[float, list[float]] = defaultdict(list)
        all_said = all_measured = trust
        for said, measured in said_and_measured:
            alike[said].append(measured)
            all_said, all_measured = all_said + said, all_measured + measured
        self._means = {said: fmean(values) for said, values in alike.items()}
        self.ratio = all_measured / all_said if all_said else 1.0

    def __call__(self, said: float) -> float:
        """Tasks that the model cannot tell apart, such as seeds, go by each other."""
        return self._means.get(said, said * self.ratio)


class CostModel:
    def __init__(
        self, study: Study[Any], hardware: Hardware, finished: Sequence[tuple[Task, Result]]
    ) -> None:
        self._study = study
        self._hardware = hardware
        # A run that diverged has ended early.
        whole = [(task, result) for task, result in finished if not result.diverged]
        label = str(hardware)
        timed = [(task, result.seconds) for task, result in whole if result.hardware == label]
        self._measured_tasks = len(timed)
        has_model = type(study).cost is not Study.cost
        self._knows_seconds = has_model or bool(timed)
        self._seconds = Correction(
            ((self._said_seconds(task, training=True), seconds) for task, seconds in timed),
            TRUST_IN_SECONDS if has_model else 0,
        )
        sizes = [
            (self._said_bytes(task), each.disk_bytes) for task, each in whole if each.disk_bytes
        ]
        self._knows_bytes = type(study).disk_bytes is not Study.disk_bytes or bool(sizes)
        self._bytes = Correction(sizes)

    def seconds(self, status: TaskStatus) -> float:
        """Of the whole task, or of scoring it again if it has a result.

        Where that is unknown, this is long enough for the task to be packed alone.
        """
        if status.result:
            return self._said_seconds(status.task, training=False) * self._seconds.ratio
        return self._seconds(self._said_seconds(status.task, training=True))

    def seconds_left(self, status: TaskStatus) -> float:
        """From its last save."""
        attempt = None if status.result else status.attempt
        saved = attempt.saved_step / attempt.steps if attempt and attempt.steps else 0
        return self.seconds(status) * (1 - saved)

    def estimate(self, statuses: Sequence[TaskStatus]) -> Estimate:
        seconds, hardware = [self.seconds_left(each) for each in statuses], self._hardware
        held = hardware.gpus / hardware.tasks_per_gpu or hardware.cores
        disk = sum(self._bytes(self._said_bytes(each.task)) for each in statuses if not each.result)
        knows_seconds = self._knows_seconds or not statuses
        return Estimate(
            hours=sum(seconds) * held / 3600 if knows_seconds else None,
            unit="GPU" if hardware.gpus else "core",
            longest_task_seconds=max(seconds, default=0) if knows_seconds else None,
            disk_bytes=round(disk) if self._knows_bytes or not disk else None,
            measured_tasks=self._measured_tasks,
        )

    def _said_seconds(self, task: Task, *, training: bool) -> float:
        on_gpu = self._hardware.gpus > 0 and task.params.device != "cpu"
        # Until it is measured, neither sharing a GPU nor more cores is taken to gain anything.
        alone = self._study.cost(task.params, training=training, on_gpu=on_gpu)
        return alone * self._hardware.tasks_per_gpu

    def _said_bytes(self, task: Task) -> int:
        return RECORD_BYTES + self._study.disk_bytes(task.params)


def share_done(status: TaskStatus) -> float:
    if not (status.is_alive or status.is_owed):
        return 1.0
    attempt = status.attempt
    return attempt.step / attempt.steps if attempt and attempt.steps else 0.0


def task_seconds_left(status: TaskStatus) -> float | None:
    attempt = status.attempt
    if status.state != "running" or not attempt or not attempt.steps_per_second:
        return None
    return (attempt.steps - attempt.step) / attempt.steps_per_second


def seconds_left(statuses: Sequence[TaskStatus], study: Study[Any]) -> float | None:
    """If as many tasks as now keep running. Time in the queue cannot be known, and is left out."""
    running = [each for each in statuses if each.state == "running"]
    on_gpu = any(each.attempt and each.attempt.device not in (None, "cpu") for each in running)

    def cost_of(status: TaskStatus) -> float:
        return study.cost(status.task.params, training=status.result is None, on_gpu=on_gpu)

    paces = [
        cost_of(each) * each.attempt.steps_per_second / each.attempt.steps
        for each in running
        if each.attempt and each.attempt.steps_per_second
    ]
    if not any(paces):
        return None
    unfinished = (each for each in statuses if each.is_alive or each.is_owed)
    work = sum(cost_of(each) * (1 - share_done(each)) for each in unfinished)
    longest = max(task_seconds_left(each) or 0.0 for each in running)
    return max(longest, work / (sum(paces) / len(paces) * len(running)))
