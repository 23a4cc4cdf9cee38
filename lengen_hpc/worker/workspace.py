"""The `Workspace` of a running task: checkpoints, the metrics log, and stopping on request."""

import os
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lengen_hpc.gpu.visibility import assigned_gpus
from lengen_hpc.signals import TIME_WARNING
from lengen_hpc.snapshot.own_source import record_imported
from lengen_hpc.snapshot.task_copy import TaskCopy
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.metrics_log import MetricsLog
from lengen_hpc.store.parent_copy import ParentCopy
from lengen_hpc.store.task_files import (
    METRICS,
    Attempt,
    SavedState,
    load_state,
    read_attempts,
    save_state,
)
from lengen_hpc.worker.task_signals import SharedFlag


class Interrupted(BaseException):
    """Raised to stop a task. As a BaseException, it is not caught by `except Exception`."""


@dataclass(frozen=True, kw_only=True)
class Controls:
    """The flags and settings through which the supervisor controls a task."""

    stop: SharedFlag
    time_warning: SharedFlag
    seconds_between_reports: float
    supervisor: int = field(default_factory=os.getpid)


class TaskWorkspace:
    """A running task's access to its folders, checkpoints and metrics log.

    The methods that a study calls are documented in the `Workspace` protocol.
    """

    def __init__(
        self,
        folder: Path,
        sweep: SweepFolder,
        attempt: Attempt,
        controls: Controls,
        save_every_seconds: float,
        stage: int = 0,
        previous: Path | None = None,
    ) -> None:
        self.stage = stage
        self.parent_folder = previous
        """The parent task's real folder. Only our own code may use this path, and only to read."""
        self.parent_copy = ParentCopy(sweep.path, previous, folder) if previous else None
        self.folder = folder
        self.inputs = sweep.inputs
        self.copy: TaskCopy | None = None
        """The task's copy of the project, if it runs the user's code."""
        self._sweep = sweep
        self._attempt = attempt
        self._controls = controls
        self._save_every_seconds = save_every_seconds
        self._next_save = time.monotonic() + save_every_seconds
        self._next_report = 0.0
        self._first_progress: tuple[float, int] | None = None
        self._metrics = MetricsLog(folder / METRICS)

    @cached_property
    def previous(self) -> Path | None:
        return self.parent_copy.fill() if self.parent_copy else None

    @property
    def must_stop(self) -> bool:
        """Whether the task was cancelled, or its job is ending."""
        return bool(self._controls.stop) or os.getppid() != self._controls.supervisor

    @property
    def is_near_time_limit(self) -> bool:
        return bool(self._controls.time_warning)

    def receive_time_warning(self) -> None:
        """Handle SLURM's time-limit signal in this process, without waiting for the supervisor.

        The same signal may kill the user's program. The task must already know of the warning then,
        or it would take the program's death for a failure.
        """
        signal.signal(TIME_WARNING, lambda *_: self._controls.time_warning.set())

    def restore(self) -> bytes | None:
        state = load_state(self.folder)
        if state is None:
            return None
        print(f"Resuming from step {state.step}", flush=True)
        self._attempt.first_step = self._attempt.saved_step = self._attempt.step = state.step
        steps = max((attempt.steps for attempt in read_attempts(self.folder)), default=0)
        self._metrics.rewind_to(state.step, steps or sys.maxsize)
        return state.content

    def progress(self, step: int, steps: int, state: Callable[[], bytes] | None = None) -> None:
        attempt, clock = self._attempt, time.monotonic()
        step, steps = int(step), int(steps)
        attempt.step, attempt.steps = step, steps
        # After the last step, stopping would throw a finished run away.
        if step >= steps:
            return
        self._measure_speed(clock, step)
        # A task that cannot save ignores the time warning, since it may still finish.
        must_stop = self.must_stop or (self.is_near_time_limit and state is not None)
        if state and (must_stop or clock >= self._next_save):
            self._metrics.sync()
            save_state(self.folder, SavedState(step, state()))
            attempt.saved_step = step
            self._next_save = time.monotonic() + self._save_every_seconds
            self._next_report = clock
        if must_stop:
            raise Interrupted
        if clock >= self._next_report:
            self.report_if_due()

    def log(self, step: int, row: Mapping[str, Any]) -> None:
        self._metrics.append(step, row)

    def report_if_due(self) -> bool:
        clock = time.monotonic()
        is_due = clock >= self._next_report
        if is_due:
            self.report()
            self._next_report = clock + self._controls.seconds_between_reports
        return is_due

    def report(self) -> None:
        """Write the attempt's progress to disk, where `status` reads it."""
        self._attempt.device = device_in_use()
        self._attempt.own_source = record_imported(self._sweep)
        self._attempt.save(self.folder)

    def _measure_speed(self, clock: float, step: int) -> None:
        """Measure steps per second from the first reported step, to leave out start-up."""
        self._first_progress = self._first_progress or (clock, step)
        first_clock, first_step = self._first_progress
        if step > first_step and clock > first_clock:
            self._attempt.steps_per_second = (step - first_step) / (clock - first_clock)


def device_in_use() -> str:
    torch = sys.modules.get("torch")
    if torch is None and assigned_gpus():
        return "gpu"  # Without torch, the GPU's name is unknown.
    with suppress(RuntimeError):
        if torch and torch.cuda.is_initialized():
            return str(torch.cuda.get_device_name())
    return "cpu"
