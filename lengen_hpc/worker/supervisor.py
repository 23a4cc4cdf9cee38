"""The main process of a job, which starts, watches and stops a process for each of its tasks.

The list of tasks that one job runs is called its pack.
"""

import os
import signal
import socket
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lengen_hpc.errors import LengenError
from lengen_hpc.gpu.setup_faults import SETUP_FAULTS
from lengen_hpc.gpu.visibility import REQUIRED_GPUS, gpus_of_slurm_job, restrict_to
from lengen_hpc.signals import TIME_WARNING, Flag
from lengen_hpc.snapshot.startup.sitecustomize import THREADS_VARIABLE
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.job_files import (
    REQUEUE_STATUS,
    UNUSABLE_GPU_STATUS,
    Marker,
    Pack,
    read_pack,
    write_marker,
    write_raw_id,
)
from lengen_hpc.store.journal import read_entry, revoked_tasks
from lengen_hpc.store.manifest import StoredTask, task_id
from lengen_hpc.store.task_files import (
    RESULT,
    Attempt,
    Result,
    max_saved_step,
    next_attempt_number,
    read_attempts,
    read_result,
)
from lengen_hpc.worker.environment import processor_name
from lengen_hpc.worker.linked_data import LinkedData
from lengen_hpc.worker.own_files import FileWatch
from lengen_hpc.worker.task_log import say
from lengen_hpc.worker.task_process import TaskProcess, preload

POLL_SECONDS = 0.005
# Local progress bars need an update every second, which is too often for a shared file system.
LOCAL_REPORT_SECONDS = 1
SLURM_REPORT_SECONDS = 15
STOPPING_CHECK_SECONDS = 0.2
# Concurrent tasks may end for different reasons. The first in this list is the job's exit marker.
EXIT_PRIORITY: tuple[Marker, ...] = (
    "unusable-gpu",
    "broken-gpu",
    "disk-full",
    "stopped",
    "out-of-time",
)


def work(folder: SweepFolder, submission: int, index: int, gpu: str | None) -> int:
    """Run the tasks of job number `index` in a submission, and return the job's exit status."""
    pack = read_pack(folder.entry(submission), index)
    if not pack.is_local and os.environ.get("SLURM_PROCID", "0") != "0":
        return 0  # srun has started several workers, and only the first runs the tasks.
    # Torch reads these when it is first imported.
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", THREADS_VARIABLE):
        os.environ[name] = str(pack.threads)
    if gpu is not None:
        restrict_to(gpu)
    # The site profile's flags can ask for a GPU too.
    os.environ[REQUIRED_GPUS] = str(pack.gpus or (0 if pack.is_local else gpus_of_slurm_job()))

    if not pack.is_local and "SLURM_ARRAY_JOB_ID" in os.environ:
        with suppress(OSError):
            write_raw_id(folder.entry(submission), os.environ["SLURM_JOB_ID"], index)

    stop, time_warning = _install_flag(signal.SIGTERM), _install_flag(TIME_WARNING)
    return _Supervisor(folder, submission, index, pack, stop, time_warning).run()


def _install_flag(number: signal.Signals) -> Flag:
    """Install a handler for a signal, and return the flag that the handler sets.

    The context manager `set_flag_on` would not work here. An exiting task, forked inside the `with`
    block, would run the block's clean-up and so lose its own signal handlers.
    """
    flag = Flag()
    signal.signal(number, lambda *_: setattr(flag, "received", True))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    return flag


class _Supervisor:
    def __init__(
        self,
        folder: SweepFolder,
        submission: int,
        index: int,
        pack: Pack,
        stop: Flag,
        time_warning: Flag,
    ) -> None:
        self._folder = folder
        self._submission = submission
        self._index = index
        self._pack = pack
        self._stop = stop
        self._time_warning = time_warning
        self._report_seconds = LOCAL_REPORT_SECONDS if pack.is_local else SLURM_REPORT_SECONDS
        self._data = LinkedData(folder, pack)
        self._running: list[TaskProcess] = []
        self._has_progressed = False
        self._has_failed = False
        self._exit_reasons: set[Marker] = set()
        self._saved_steps: dict[int, int] = {}
        """Each task's furthest checkpoint before this job, by task number."""
        self._watches: dict[int, FileWatch] = {}
        self._last_file_check = 0.0
        self._revoked: set[int] = set()
        self._next_entry = submission + 1
        self._next_journal_check = 0.0

    def run(self) -> int:
        self._write_marker("running")
        preload(self._folder, self._pack)
        marker = self._run_tasks()
        self._write_marker(marker)
        if marker == "out-of-time" and self._has_progressed:
            say("Saved before the time limit; requeueing.")
            return REQUEUE_STATUS
        if marker == "unusable-gpu":
            return UNUSABLE_GPU_STATUS
        return 0 if marker == "finished" and not self._has_failed else 1

    def _run_tasks(self) -> Marker:
        waiting = deque(self._pack.tasks)
        succeeded: list[TaskProcess] = []
        while True:
            has_room = bool(waiting) and len(self._running) < self._pack.at_once
            task = self._first_ready(waiting, succeeded) if has_room else None
            if task and self._may_start_task():
                waiting.remove(task)
                self._start(task)
            elif succeeded and not self._may_hold(succeeded):
                # Publish after starting the next task, so that it need not wait for these files.
                self._data.prepare_to_publish()
                while succeeded:
                    self._record_ending(succeeded.pop(0))
            elif self._running:
                if (process := self._wait_for_any(succeeded)) is None:
                    continue
                if process.is_done and self._data.is_unchanged_so_far(process):
                    succeeded.append(process)
                    self._has_progressed = True
                else:
                    self._data.renew()
                    self._record_ending(process)
            else:
                reasons = (marker for marker in EXIT_PRIORITY if marker in self._exit_reasons)
                return next(reasons, "finished")

    def _may_hold(self, succeeded: Sequence[TaskProcess]) -> bool:
        """Return whether to delay publishing the results of the `succeeded` tasks.

        A delay lets several tasks share one check that their input data is unchanged.
        """
        is_going_on = bool(self._running) and not (self._stop.received or self._exit_reasons)
        return is_going_on and self._data.may_wait(len(succeeded))

    def _first_ready(
        self, waiting: Sequence[StoredTask], succeeded: Sequence[TaskProcess]
    ) -> StoredTask | None:
        """Return the first waiting task that does not depend on an unfinished task of this job."""
        unfinished = {process.task.number for process in (*self._running, *succeeded)}
        for task in waiting:
            if not (task.parent and task.parent.number in unfinished):
                return task
            unfinished.add(task.number)
        return None

    def _may_start_task(self) -> bool:
        if self._stop.received:
            self._exit_reasons.add("stopped")
        # The warning can come before the job has done anything; then keep going.
        elif self._time_warning.received and self._has_progressed:
            self._exit_reasons.add("out-of-time")
        return not self._exit_reasons

    def _start(self, task: StoredTask) -> None:
        folder = self._folder.path / task.folder
        self._next_journal_check = 0.0
        if not self._should_run(task):
            say(f"{task_id(task.number)}: skipped, since it was cancelled or submitted again")
            return
        earlier = read_attempts(folder)
        # After a requeue, do not repeat a task that has already failed in this job.
        if any(past.submission == self._submission and past.fault for past in earlier):
            self._has_failed = True
            return
        parent = self._parent_result(task)
        if task.parent and not parent and not (folder / RESULT).exists():
            say(f"{task_id(task.number)}: skipped, since its earlier stage has no usable result")
            return
        say(f"{task_id(task.number)}: started")
        self._saved_steps[task.number] = max_saved_step(earlier)
        attempt = self._new_attempt(folder)
        attempt.parent_run = parent.run_id if parent else None
        if sum(past.changed_files for past in earlier) < self._pack.max_requeues:
            self._watches[task.number] = FileWatch(folder, attempt.number)
        data = self._data.for_next_task()
        self._running.append(
            TaskProcess(self._folder, self._pack, task, attempt, self._report_seconds, data)
        )

    def _parent_result(self, task: StoredTask) -> Result | None:
        """Return the result of a task's earlier stage, or None if it is missing or diverged."""
        result = read_result(self._folder.path, task.parent.folder) if task.parent else None
        return None if result and result.diverged else result

    def _wait_for_any(self, succeeded: Sequence[TaskProcess]) -> TaskProcess | None:
        """Wait for a running task's process to end, and return that process.

        Returns None early if the results of the `succeeded` tasks must be published now. While
        waiting, this stops any task that should no longer run.
        """
        while not succeeded or self._may_hold(succeeded):
            self._check_files()
            for process in self._running:
                if not self._should_run(process.task):
                    process.stop()
                if self._time_warning.received:
                    process.warn_of_time_limit()
                if process.has_ended():
                    self._running.remove(process)
                    return process
            time.sleep(POLL_SECONDS)
        return None

    def _check_files(self) -> None:
        """Check at intervals whether the running tasks have changed their files.

        The check cannot wait until a task ends, since the whole job may be killed first.
        """
        pause = STOPPING_CHECK_SECONDS if self._stop.received else self._report_seconds
        if time.monotonic() >= self._last_file_check + pause:
            self._last_file_check = time.monotonic()
            for watch in self._watches.values():
                watch.check()

    def _record_ending(self, process: TaskProcess) -> None:
        process.collect_outputs()
        number, attempt = process.task.number, process.attempt
        watch = self._watches.pop(number, None)
        if attempt is None:
            say(f"{task_id(number)}: already done")
            return
        say(f"{task_id(number)}: {attempt.fault or attempt.ending}")
        if watch and attempt.ending != "done":
            watch.check()
            self._has_progressed |= watch.has_seen_change
        self._has_failed |= attempt.ending == "failed"
        self._has_progressed |= attempt.ending != "interrupted"
        self._has_progressed |= attempt.saved_step > self._saved_steps[number]
        # The first three faults would also fail the remaining tasks, so leave those to another job.
        if attempt.fault in SETUP_FAULTS and not self._pack.is_local:
            self._exit_reasons.add("unusable-gpu")
        elif attempt.fault == "broken GPU":
            self._exit_reasons.add("broken-gpu")
        elif attempt.fault == "disk full":
            self._exit_reasons.add("disk-full")
        elif attempt.ending == "interrupted" and self._stop.received:
            self._exit_reasons.add("stopped")
        elif attempt.ending == "interrupted" and self._time_warning.received:
            self._exit_reasons.add("out-of-time")

    def _new_attempt(self, folder: Path) -> Attempt:
        variables = {} if self._pack.is_local else os.environ
        job = variables.get("SLURM_JOB_ID", str(os.getppid()))
        if "SLURM_ARRAY_JOB_ID" in variables:
            job = f"{variables['SLURM_ARRAY_JOB_ID']}_{self._index}"
        return Attempt(
            format=self._pack.format,
            number=next_attempt_number(folder),
            submission=self._submission,
            job=job,
            host=variables.get("SLURMD_NODENAME") or socket.gethostname(),
            code=self._pack.code,
            hardware=self._pack.hardware,
            allocation=self._pack.allocation,
            processor=processor_name(),
            git=self._pack.git,
        )

    def _should_run(self, task: StoredTask) -> bool:
        """Return False once the job must stop, or the task was cancelled or submitted again."""
        if self._stop.received:
            # Write it now, since SIGKILL may come before the task has stopped.
            self._write_marker("stopped")
            return False
        if time.monotonic() >= self._next_journal_check:
            self._next_journal_check = time.monotonic() + self._report_seconds
            # A file system error, or an entry in a newer format, must not stop the work.
            with suppress(OSError, LengenError):
                self._read_new_entries()
        return task.number not in self._revoked

    def _read_new_entries(self) -> None:
        while self._folder.entry(self._next_entry).exists():
            if entry := read_entry(self._folder, self._next_entry):
                self._revoked |= revoked_tasks(entry)
            self._next_entry += 1

    def _write_marker(self, marker: Marker) -> None:
        with suppress(OSError):
            write_marker(self._folder.entry(self._submission), self._index, marker)
