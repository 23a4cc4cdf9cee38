"""Estimates of run time and disk space, before tasks are submitted and while they run."""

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

# The cost model weighs as much as this measured time, since short runs are mostly start-up.
PRIOR_SECONDS = 60
# What a task with no estimate counts as, so that it gets a job of its own.
UNKNOWN_SECONDS = 3600.0
# The size of a task's result, log and attempt files.
RECORD_BYTES = 3000


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """The hardware that a task runs on. Run times are compared only on equal hardware."""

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
    """The cost of the tasks that a plan submits.

    A figure is None if the study has no model of it and no finished task has measured it.
    """

    hours: float | None
    unit: Literal["core", "GPU"]
    longest_task_seconds: float | None
    disk_bytes: int | None
    measured_tasks: int
    """How many tasks that finished on the same hardware the hours are based on."""


class Correction:
    """Maps a model's prediction to what measurements suggest.

    `prior` is the weight of the uncorrected model, in the unit of the measurements.
    """

    def __init__(self, pairs: Iterable[tuple[float, float]], prior: float = 0) -> None:
        by_prediction: dict[float, list[float]] = defaultdict(list)
        total_predicted = total_measured = prior
        for predicted, measured in pairs:
            by_prediction[predicted].append(measured)
            total_predicted += predicted
            total_measured += measured
        self._means = {predicted: fmean(values) for predicted, values in by_prediction.items()}
        self.ratio = total_measured / total_predicted if total_predicted else 1.0

    def __call__(self, predicted: float) -> float:
        """Return the mean of the tasks with the same prediction, or else the scaled prediction."""
        return self._means.get(predicted, predicted * self.ratio)


class CostModel:
    """A study's predictions of time and disk space, corrected by its finished tasks."""

    def __init__(
        self, study: Study[Any], hardware: Hardware, finished: Sequence[tuple[Task, Result]]
    ) -> None:
        self._study = study
        self._hardware = hardware
        # A run that diverged stopped early.
        complete = [(task, result) for task, result in finished if not result.diverged]
        label = str(hardware)
        timed = [(task, result.seconds) for task, result in complete if result.hardware == label]
        self._measured_tasks = len(timed)
        has_model = any(self._has_model(task) for task, _ in timed[:1])
        self._seconds = Correction(
            ((self._predicted_seconds(task, training=True), seconds) for task, seconds in timed),
            PRIOR_SECONDS if has_model else 0,
        )
        sizes = [
            (self._predicted_bytes(task), each.disk_bytes)
            for task, each in complete
            if each.disk_bytes
        ]
        self._has_sizes = bool(sizes)
        self._bytes = Correction(sizes)

    def seconds(self, status: TaskStatus) -> float:
        """Estimate the time of the whole task, or of scoring it again if it has a result.

        Without a model or a measurement, this is long enough for the task to get its own job.
        """
        if status.result:
            return self._predicted_seconds(status.task, training=False) * self._seconds.ratio
        return self._seconds(self._predicted_seconds(status.task, training=True))

    def seconds_left(self, status: TaskStatus) -> float:
        """Estimate the time from the task's last checkpoint to its end."""
        attempt = None if status.result else status.attempt
        saved = attempt.saved_step / attempt.steps if attempt and attempt.steps else 0
        return self.seconds(status) * (1 - saved)

    def estimate(self, statuses: Sequence[TaskStatus]) -> Estimate:
        seconds, hardware = [self.seconds_left(each) for each in statuses], self._hardware
        units_per_task = hardware.gpus / hardware.tasks_per_gpu or hardware.cores
        disk = sum(
            self._bytes(self._predicted_bytes(each.task)) for each in statuses if not each.result
        )
        first = [each.task for each in statuses[:1]]
        knows_seconds = self._measured_tasks or all(map(self._has_model, first))
        knows_bytes = self._has_sizes or any(self._study.disk_bytes(it.params) for it in first)
        return Estimate(
            hours=sum(seconds) * units_per_task / 3600 if knows_seconds else None,
            unit="GPU" if hardware.gpus else "core",
            longest_task_seconds=max(seconds, default=0) if knows_seconds else None,
            disk_bytes=round(disk) if knows_bytes or not disk else None,
            measured_tasks=self._measured_tasks,
        )

    def _predicted_seconds(self, task: Task, *, training: bool) -> float:
        on_gpu = self._hardware.gpus > 0 and task.params.device != "cpu"
        # Assume no gain from sharing a GPU or from more cores, until one is measured.
        alone = _modelled_seconds(self._study, task, training=training, on_gpu=on_gpu)
        return alone * self._hardware.tasks_per_gpu

    def _has_model(self, task: Task) -> bool:
        return self._study.cost(task.params, training=True, on_gpu=False) is not None

    def _predicted_bytes(self, task: Task) -> int:
        return RECORD_BYTES + self._study.disk_bytes(task.params)


def fraction_done(status: TaskStatus) -> float:
    """Return the fraction of its steps that a task has run, or 1 if it will run no more."""
    if not (status.is_alive or status.is_held_back):
        return 1.0
    attempt = status.attempt
    return attempt.step / attempt.steps if attempt and attempt.steps else 0.0


def task_seconds_left(status: TaskStatus) -> float | None:
    """Estimate the time that a running task has left, from its speed so far."""
    attempt = status.attempt
    if status.state != "running" or not attempt or not attempt.steps_per_second:
        return None
    return (attempt.steps - attempt.step) / attempt.steps_per_second


def seconds_left(statuses: Sequence[TaskStatus], study: Study[Any]) -> float | None:
    """Estimate the time left if as many tasks keep running as now, ignoring queueing time."""
    running = [each for each in statuses if each.state == "running"]
    on_gpu = any(each.attempt and each.attempt.device not in (None, "cpu") for each in running)

    def cost_of(status: TaskStatus) -> float:
        return _modelled_seconds(study, status.task, training=status.result is None, on_gpu=on_gpu)

    speeds = [
        cost_of(each) * each.attempt.steps_per_second / each.attempt.steps
        for each in running
        if each.attempt and each.attempt.steps_per_second
    ]
    if not any(speeds):
        return None
    unfinished = (each for each in statuses if each.is_alive or each.is_held_back)
    work = sum(cost_of(each) * (1 - fraction_done(each)) for each in unfinished)
    longest = max(task_seconds_left(each) or 0.0 for each in running)
    return max(longest, work / (sum(speeds) / len(speeds) * len(running)))


def _modelled_seconds(study: Study[Any], task: Task, *, training: bool, on_gpu: bool) -> float:
    seconds = study.cost(task.params, training=training, on_gpu=on_gpu)
    return UNKNOWN_SECONDS if seconds is None else seconds
