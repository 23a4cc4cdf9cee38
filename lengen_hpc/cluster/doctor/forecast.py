"""Choosing the task that `doctor` tries out, and predicting the whole sweep's cost from it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from lengen_hpc.cluster.doctor.findings import Check
from lengen_hpc.cluster.estimates import CostModel, Estimate, Hardware
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.status import TaskStatus
from lengen_hpc.formatting import count, duration, format_value, rounded, size
from lengen_hpc.spec.resources import format_memory, megabytes_of
from lengen_hpc.spec.spec import LoadedSpec
from lengen_hpc.store.rehearsal_report import RehearsalReport
from lengen_hpc.store.sweep import Task
from lengen_hpc.store.task_files import Result
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.rehearsal import SpeedUp, TaskTiming

# Safety factors, since the measurements come from only a few seconds of training.
TIME_MARGIN, MEMORY_MARGIN = 2, 1.5
SHORTEST_MINUTES, MINUTES_STEP = 10, 5
# A smaller speed-up may be noise.
MIN_SPEED_UP = 1.1


def costliest_task(loaded: LoadedSpec) -> Params:
    """Return the parameters of the longest task that can run without an earlier stage's weights."""
    study, on_gpu = loaded.study, bool(loaded.spec.resources.gpus)

    def seconds(params: Params) -> float:
        return study.task_cost(params, on_gpu=on_gpu and params.device != "cpu").seconds

    # Of equally long tasks take the last, since a grid tends to list its sizes in ascending order.
    with_parents = zip(loaded.tasks, loaded.parents, strict=True)
    tasks = sorted(with_parents, key=lambda pair: seconds(pair[0]))
    return next(
        params
        for params, parent in reversed(tasks)
        if parent is None or not list(study.start_conflicts(params, None))
    )


@dataclass(frozen=True)
class Forecast:
    """A whole sweep's speed, memory and hours, predicted from the one task that `doctor` ran."""

    loaded: LoadedSpec
    site: Site
    rehearsed: Params
    report: RehearsalReport
    timing: TaskTiming

    def checks(self) -> Iterator[Check]:
        timing, report, resources = self.timing, self.report, self.loaded.spec.resources
        scoring = f"{timing.longest_scoring_seconds:.3g} s to score length {timing.longest_length}"
        yield Check("ok", "speed", f"{timing.step_seconds:.3g} s a step, and {scoring}")

        memory = f"{size(report.peak_bytes)} at the peak"
        if report.peak_gpu_bytes is not None:
            memory += f", and {size(report.peak_gpu_bytes)} on the GPU"
        if resources.mem and report.peak_bytes > megabytes_of(resources.mem) * 2**20:
            yield Check("note", "memory", f"{memory}, which is above resources.mem")
        else:
            yield Check("ok", "memory", memory)

        estimate = self._estimate
        hours = f"about {rounded(estimate.hours or 0)} {estimate.unit}-hours"
        longest = f"the longest takes {duration(self._longest)}"
        text = f"{hours} for {count(len(self._predictable), 'task')}; {longest}"
        if self.loaded.spec.search or self.loaded.spec.tune:
            policy = "search" if self.loaded.spec.search else "tuning"
            text += f". The {policy} needs only some of these tasks"
        if unknown := len(self.loaded.tasks) - len(self._predictable):
            text += (
                f". Unknown for {unknown} more, whose model differs from the one tried; "
                "to measure another model, choose it with --set"
            )
        yield Check("note" if unknown else "ok", "hours", text)

    def spec_lines(self, report: RehearsalReport) -> str:
        """Return the YAML lines that `doctor` suggests for the spec.

        The lines ask for enough memory and time. They also give the fastest settings that leave the
        loss and gradient unchanged.
        """
        resources = self.loaded.spec.resources
        warning = self.site.warning_for(resources)
        needed = max(SHORTEST_MINUTES, (TIME_MARGIN * self._longest + warning) / 60)
        minutes = MINUTES_STEP * math.ceil(needed / MINUTES_STEP)
        if resources.time >= SHORTEST_MINUTES:
            # A longer task requeues itself, and the partition may allow no more.
            minutes = min(minutes, resources.time)
        winners = [
            speed_up for speed_up in report.speed_ups if (speed_up.speed or 0) >= MIN_SPEED_UP
        ]
        best = max(winners, key=lambda speed_up: speed_up.speed or 0, default=None)
        peak = max(report.peak_bytes, report.peak_bytes_with_speed_ups if best else 0)
        gigabytes = math.ceil(MEMORY_MARGIN * peak / 2**30)
        fitting = resources.model_dump(exclude={"mem", "time"}, exclude_defaults=True) | {
            "mem": format_memory(1024 * gigabytes),
            "time": f'"{duration(60 * minutes)}"',
        }
        pairs = ", ".join(f"{key}: {value}" for key, value in fitting.items())
        lines = [f"resources: {{{pairs}}}"]
        if best:
            lines += ["params:", *(f"  {line}" for line in _settings(best))]
        return "".join(f"{line}\n" for line in lines)

    @cached_property
    def _costs(self) -> CostModel:
        """The study's cost model, calibrated with the times that `doctor`'s trial task measured."""
        resources, timing = self.loaded.spec.resources, self.timing
        sharing = resources.tasks_per_gpu if resources.gpus else 1
        hardware = Hardware(
            place="SLURM", cores=resources.cpus, gpus=resources.gpus or 0, tasks_per_gpu=sharing
        )
        # The rehearsed task had the GPU to itself. Assume that sharing a GPU gains nothing.
        result = Result(
            task="",
            metrics={},
            evaluation={},
            submission=0,
            hardware=str(hardware),
            seconds=sharing * (timing.fixed_seconds + timing.training_seconds),
            steps=timing.steps,
            step_seconds=sharing * timing.training_seconds / timing.steps if timing.steps else None,
        )
        finished = TaskStatus(Task(0, self.rehearsed, ""), "done", result)
        return CostModel(self.loaded.study, hardware, [finished])

    @cached_property
    def _predictable(self) -> list[TaskStatus]:
        """The sweep's tasks whose run time can be estimated from `doctor`'s trial task."""
        statuses = (TaskStatus(Task(0, params, ""), "new") for params in self.loaded.tasks)
        return [status for status in statuses if self._costs.seconds(status).basis != "unknown"]

    @cached_property
    def _estimate(self) -> Estimate:
        return self._costs.estimate(self._predictable)

    @property
    def _longest(self) -> float:
        return self._estimate.longest_task_seconds or 0


def speed_up_check(speed_up: SpeedUp) -> Check:
    settings = " with ".join(f"`{line}`" for line in _settings(speed_up))
    if speed_up.speed is None:
        return Check("note", "speed-up", f"leave out {settings}: {speed_up.objection}")
    speed = f"{speed_up.speed:.2f} times the default's speed"
    return Check("ok", "speed-up", f"{settings} has the same loss and gradient, at {speed}")


def _settings(speed_up: SpeedUp) -> list[str]:
    return [f"{name}: {format_value(value)}" for name, value in speed_up.settings.items()]
