"""Estimates of run time and disk space, before tasks are submitted and while they run."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, Literal, NamedTuple, TypeVar

from lengen_hpc.cluster.calibration import Calibration, Timing, checkpoint_factor
from lengen_hpc.cluster.status import TaskStatus
from lengen_hpc.formatting import count
from lengen_hpc.store.allocation import Allocation, Unit
from lengen_hpc.store.sweep import Task
from lengen_hpc.sweep.costs import UNKNOWN_SECONDS, TaskCost
from lengen_hpc.sweep.params import hashable, is_seed
from lengen_hpc.sweep.task_runner import TaskRunner

# The size of a task's result, log and attempt files.
RECORD_BYTES = 3000

Sample = TypeVar("Sample")
Fit = TypeVar("Fit")


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """The hardware that a task runs on. Run times are compared only on equal hardware."""

    place: str
    """`local`, or `SLURM` with the partition and the type of GPU."""
    cores: int
    gpus: int
    tasks_per_gpu: int

    @property
    def allocation(self) -> Allocation:
        if self.gpus:
            return Allocation(unit="GPU", amount=self.gpus / self.tasks_per_gpu)
        return Allocation(unit="core", amount=self.cores)

    def __str__(self) -> str:
        devices = count(self.gpus, "GPU") if self.gpus else count(self.cores, "core")
        shared = f" for {self.tasks_per_gpu} tasks" if self.tasks_per_gpu > 1 else ""
        return f"{self.place}, {devices}{shared}"


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """The estimated time and disk space of the tasks that a `submit` would run.

    A number is None if the study cannot predict it for some task, and no similar task has run.
    """

    hours: float | None
    unit: Unit
    longest_task_seconds: float | None
    disk_bytes: int | None
    measured_tasks: int
    """How many tasks have run on the same hardware, and so calibrate the hours."""
    guessed_tasks: int
    """How many tasks to run lack a finished run, with another seed, on the same hardware."""


class TaskSeconds(NamedTuple):
    seconds: float
    basis: Literal["measured", "guess", "unknown"]
    """`measured` if a task that differs only in its seeds has finished."""


class CostModel:
    """A study's predictions of time and disk space, calibrated by the tasks that have run."""

    def __init__(self, study: TaskRunner[Any], hardware: Hardware, statuses: Iterable[TaskStatus]):
        """Collect the measured times and sizes from `statuses`, which cover the whole sweep."""
        self._study = study
        self._hardware = hardware
        self._timings: list[tuple[Task, Timing]] = []
        self._sizes: list[tuple[Task, int]] = []
        for status in statuses:
            self._add_measurements(status)

    def seconds(self, status: TaskStatus) -> TaskSeconds:
        """Estimate a task's total run time. If the task has a result, estimate only the scoring.

        If no estimate is possible, return a very long time, so that the task gets its own job.
        """
        task, cost = status.task, self._cost(status.task)
        if self._seed_means and not status.result:
            mean = self._seed_means.get(self._configuration(task))
            if mean is not None:
                return TaskSeconds(mean, "measured")
        calibration = self._closest(self._calibrations, task)
        if calibration is None and not cost.knows_seconds:
            return TaskSeconds(UNKNOWN_SECONDS, "unknown")
        calibration = calibration or Calibration()
        estimate = calibration.scoring_seconds if status.result else calibration.seconds
        return TaskSeconds(estimate(cost), "guess")

    def seconds_left(self, status: TaskStatus) -> TaskSeconds:
        """Estimate the time from the task's last checkpoint to its end."""
        attempt = None if status.result else status.attempt
        saved = attempt.saved_step / attempt.steps if attempt and attempt.steps else 0
        seconds, basis = self.seconds(status)
        return TaskSeconds(seconds * (1 - saved), basis)

    def estimate(self, statuses: Sequence[TaskStatus]) -> Estimate:
        times = [self.seconds_left(status) for status in statuses]
        seconds = [task_time.seconds for task_time in times]
        knows_seconds = all(task_time.basis != "unknown" for task_time in times)
        allocation = self._hardware.allocation
        sizes = [self._bytes(status.task) for status in statuses if not status.result]
        return Estimate(
            hours=allocation.hours(sum(seconds)) if knows_seconds else None,
            unit=allocation.unit,
            longest_task_seconds=max(seconds, default=0) if knows_seconds else None,
            disk_bytes=None if None in sizes else round(sum(filter(None, sizes))),
            measured_tasks=len(self._timings),
            guessed_tasks=sum(task_time.basis != "measured" for task_time in times),
        )

    def _add_measurements(self, status: TaskStatus) -> None:
        task, result, attempt = status.task, status.result, status.attempt
        if result and result.diverged:
            return  # A diverged run stops early and scores nothing, so its time would mislead.
        if result and result.disk_bytes:
            self._sizes.append((task, result.disk_bytes))
        run = result or attempt
        if run is None or run.hardware != self._label:
            return
        if result:
            timing = Timing(self._cost(task), result.steps, result.step_seconds, result.seconds)
            self._timings.append((task, timing))
        elif attempt and attempt.steps_per_second:
            timing = Timing(self._cost(task), attempt.steps, 1 / attempt.steps_per_second, None)
            self._timings.append((task, timing))

    @cached_property
    def _label(self) -> str:
        return str(self._hardware)

    @cached_property
    def _seed_means(self) -> dict[Hashable, float]:
        """The mean run time of finished tasks, for each group that differs only in seeds."""
        seconds = defaultdict(list)
        for task, timing in self._timings:
            if timing.seconds is not None:
                seconds[self._configuration(task)].append(timing.seconds)
        return {configuration: fmean(values) for configuration, values in seconds.items()}

    @cached_property
    def _calibrations(self) -> dict[Hashable, Calibration]:
        return self._fit_by_group(self._timings, Calibration.fit)

    @cached_property
    def _checkpoint_factors(self) -> dict[Hashable, float]:
        sizes = ((task, (self._cost(task), size - RECORD_BYTES)) for task, size in self._sizes)
        return self._fit_by_group(sizes, checkpoint_factor)

    def _fit_by_group(
        self, samples: Iterable[tuple[Task, Sample]], fit: Callable[[list[Sample]], Fit]
    ) -> dict[Hashable, Fit]:
        groups = defaultdict(list)
        for task, sample in samples:
            for group in self._study.cost_groups(task.params):
                groups[group].append(sample)
        return {group: fit(members) for group, members in groups.items()}

    def _closest(self, fits: dict[Hashable, Fit], task: Task) -> Fit | None:
        """Return the correction that was fitted to the measured tasks most similar to `task`.

        `fits` has one correction for each group of similar tasks (see the study's `cost_groups`).
        Return None if none of the task's groups has been measured.
        """
        groups = self._study.cost_groups(task.params) if fits else ()
        return next((fits[group] for group in groups if group in fits), None)

    def _bytes(self, task: Task) -> float | None:
        cost, factor = self._cost(task), self._closest(self._checkpoint_factors, task)
        if factor is None and not cost.knows_bytes:
            return None
        checkpoints = cost.checkpoint_bytes * (1 if factor is None else factor)
        return RECORD_BYTES + cost.log_bytes + checkpoints

    def _cost(self, task: Task) -> TaskCost:
        on_gpu = self._hardware.gpus > 0 and task.params.device != "cpu"
        cost = self._study.task_cost(task.params, on_gpu=on_gpu)
        # Assume no gain from sharing a GPU or from more cores, until one is measured.
        sharing = self._hardware.tasks_per_gpu
        if sharing == 1:
            return cost
        return cost._replace(
            seconds=cost.seconds * sharing, scoring_seconds=cost.scoring_seconds * sharing
        )

    def _configuration(self, task: Task) -> Hashable:
        """Return a key that is equal for tasks that differ only in their seeds."""
        values = task.description()
        shared = {name: value for name, value in values.items() if not is_seed(name)}
        return hashable(shared), self._cost(task).seconds


def fraction_done(status: TaskStatus) -> float:
    """Return the fraction of a task's steps that have run, or 1 if no more steps will run."""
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


def seconds_left(statuses: Sequence[TaskStatus], study: TaskRunner[Any]) -> float | None:
    """Estimate the seconds until all the tasks have finished.

    The estimate assumes that the number of running tasks stays the same, and ignores time in the
    queue. Return None if no running task has reported its speed.
    """
    running = [status for status in statuses if status.state == "running"]
    on_gpu = any(
        status.attempt and status.attempt.device not in (None, "cpu") for status in running
    )

    def cost_of(status: TaskStatus) -> float:
        cost = study.task_cost(status.task.params, on_gpu=on_gpu)
        return cost.scoring_seconds if status.result else cost.seconds

    # Each speed is in predicted seconds of work per real second.
    speeds = [
        cost_of(status) * status.attempt.steps_per_second / status.attempt.steps
        for status in running
        if status.attempt and status.attempt.steps and status.attempt.steps_per_second
    ]
    if not any(speeds):
        return None
    unfinished = (status for status in statuses if status.is_alive or status.is_held_back)
    work = sum(cost_of(status) * (1 - fraction_done(status)) for status in unfinished)
    longest = max(task_seconds_left(status) or 0.0 for status in running)
    mean_speed = sum(speeds) / len(speeds)
    return max(longest, work / (mean_speed * len(running)))
