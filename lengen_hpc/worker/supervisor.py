"""One job: its pack's tasks in order, for as long as they are wanted and there is time."""

import os
import signal
import socket
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from lengen_hpc.errors import LengenError
from lengen_hpc.signals import TIME_WARNING, Flag
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.job_files import REQUEUE_STATUS, Mark, Pack, note_raw_id, read_pack, set_mark
from lengen_hpc.store.journal import read_entry, taken_away
from lengen_hpc.store.manifest import StoredTask, task_id
from lengen_hpc.store.task_files import Attempt, furthest_save, next_attempt_number, read_attempts
from lengen_hpc.worker.attempt import say
from lengen_hpc.worker.task_process import TaskProcess, preload

POLL_SECONDS = 0.02
# Progress bars want news every second, which a shared file system should be spared.
LOCAL_REPORT_SECONDS = 1
SLURM_REPORT_SECONDS = 15
# Tasks that run at once may give several. The first of these is the job's.
REASONS_TO_END: tuple[Mark, ...] = ("broken-gpu", "disk-full", "stopped", "out-of-time")


def work(folder: SweepFolder, submission: int, index: int, gpu: str | None) -> int:
    """Run one pack, and return the job's exit status."""
    pack = read_pack(folder.entry(submission), index)
    if not pack.is_local and os.environ.get("SLURM_PROCID", "0") != "0":
        return 0  # srun has started more than one copy.
    # Torch reads these when it is first imported.
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(pack.threads)
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu

    if not pack.is_local and "SLURM_ARRAY_JOB_ID" in os.environ:
        with suppress(OSError):
            note_raw_id(folder.entry(submission), os.environ["SLURM_JOB_ID"], index)

    stop, time_warning = _flag_for(signal.SIGTERM), _flag_for(TIME_WARNING)
    return _Supervisor(folder, submission, index, pack, stop, time_warning).run()


def _flag_for(number: signal.Signals) -> Flag:
    """A flag that the signal sets for good: `flag_on` would undo an ending task's own handlers."""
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
        self._running: list[TaskProcess] = []
        self._has_progressed = False
        self._has_failed = False
        self._reasons_to_end: set[Mark] = set()
        self._furthest_saves: dict[int, int] = {}
        """By task number, before this job."""
        self._taken_away: set[int] = set()
        self._unread_entry = submission + 1
        self._next_look = 0.0

    def run(self) -> int:
        self._mark("running")
        preload(self._pack.preload)
        mark = self._run_tasks()
        self._mark(mark)
        if mark == "out-of-time" and self._has_progressed:
            say("Near the time limit, and saved: requeueing.")
            return REQUEUE_STATUS
        return 0 if mark == "finished" and not self._has_failed else 1

    def _run_tasks(self) -> Mark:
        waiting = deque(self._pack.tasks)
        while True:
            if waiting and len(self._running) < self._pack.at_once and self._may_go_on():
                self._start(waiting.popleft())
            elif self._running:
                self._note_ending(self._next_to_end())
            else:
                return next((m for m in REASONS_TO_END if m in self._reasons_to_end), "finished")

    def _may_go_on(self) -> bool:
        if self._stop.received:
            self._reasons_to_end.add("stopped")
        # The warning can come so early that a job has done nothing yet.
        elif self._time_warning.received and self._has_progressed:
            self._reasons_to_end.add("out-of-time")
        return not self._reasons_to_end

    def _start(self, task: StoredTask) -> None:
        folder = self._folder.path / task.folder
        self._next_look = 0.0
        if not self._is_wanted(task):
            say(f"{task_id(task.number)}: left out, as it was cancelled or sent again")
            return
        earlier = read_attempts(folder)
        # A requeue is no reason to repeat what failed.
        if any(each.submission == self._submission and each.fault for each in earlier):
            self._has_failed = True
            return
        say(f"{task_id(task.number)}: started")
        self._furthest_saves[task.number] = furthest_save(earlier)
        attempt = self._begin(folder)
        self._running.append(TaskProcess(self._pack, task, folder, attempt, self._report_seconds))

    def _next_to_end(self) -> TaskProcess:
        """Wait for a task's process to end. Meanwhile, stop any that is no longer wanted."""
        while True:
            for process in self._running:
                if not self._is_wanted(process.task):
                    process.stop()
                if self._time_warning.received:
                    process.warn_of_time_limit()
                if process.has_ended():
                    self._running.remove(process)
                    return process
            time.sleep(POLL_SECONDS)

    def _note_ending(self, process: TaskProcess) -> None:
        number, attempt = process.task.number, process.attempt
        say(f"{task_id(number)}: {attempt.fault or attempt.ending if attempt else 'already done'}")
        if attempt is None:
            return
        self._has_failed |= attempt.ending == "failed"
        self._has_progressed |= attempt.ending != "interrupted"
        self._has_progressed |= attempt.saved_step > self._furthest_saves[number]
        # These two would fail the rest of the pack too, which is better sent elsewhere or later.
        if attempt.fault == "broken GPU":
            self._reasons_to_end.add("broken-gpu")
        elif attempt.fault == "disk full":
            self._reasons_to_end.add("disk-full")
        elif attempt.ending == "interrupted" and self._stop.received:
            self._reasons_to_end.add("stopped")
        elif attempt.ending == "interrupted" and self._time_warning.received:
            self._reasons_to_end.add("out-of-time")

    def _begin(self, folder: Path) -> Attempt:
        variables = {} if self._pack.is_local else os.environ
        job = variables.get("SLURM_JOB_ID", str(os.getppid()))
        if "SLURM_ARRAY_JOB_ID" in variables:
            job = f"{variables['SLURM_ARRAY_JOB_ID']}_{self._index}"
        return Attempt(
            number=next_attempt_number(folder),
            submission=self._submission,
            job=job,
            host=variables.get("SLURMD_NODENAME") or socket.gethostname(),
            code=self._pack.code,
            hardware=self._pack.hardware,
        )

    def _is_wanted(self, task: StoredTask) -> bool:
        if self._stop.received:
            # At once, since SIGKILL may come before the task has stopped.
            self._mark("stopped")
            return False
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + self._report_seconds
            # A hiccup of the file system, or a later release's entry, is no reason to stop work.
            with suppress(OSError, LengenError):
                self._read_news()
        return task.number not in self._taken_away

    def _read_news(self) -> None:
        while self._folder.entry(self._unread_entry).exists():
            if entry := read_entry(self._folder, self._unread_entry):
                self._taken_away |= taken_away(entry)
            self._unread_entry += 1

    def _mark(self, mark: Mark) -> None:
        with suppress(OSError):
            set_mark(self._folder.entry(self._submission), self._index, mark)
