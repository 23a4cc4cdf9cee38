"""A process for each task, so that no task sees what another has changed or suffers its crash."""

import gc
import importlib
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from lengen_hpc.store.job_files import Pack
from lengen_hpc.store.manifest import StoredTask
from lengen_hpc.store.task_files import LOG, Attempt, read_attempts
from lengen_hpc.sweep.loader import is_built_in
from lengen_hpc.worker.attempt import run_attempt
from lengen_hpc.worker.task_signals import (
    SharedFlag,
    leave_terminal,
    sigterm_blocked,
    take_over_signals,
)
from lengen_hpc.worker.workspace import Controls

# As long as SLURM, by default, gives a job between SIGTERM and SIGKILL.
GRACE_SECONDS = 30
# Exit hooks may upload or save, but a thread that never ends must not hold up the next task.
EXIT_SECONDS = 300


def preload(modules: Iterable[str]) -> None:
    """Import modules once for all the tasks that are forked from this process."""
    # A fork cannot use CUDA once its parent has probed it, which imports other than torch may do.
    if os.environ.get("CUDA_VISIBLE_DEVICES") != "" and Path("/dev/nvidiactl").exists():
        modules = [name for name in modules if name == "torch"]
    for name in modules:
        with suppress(Exception):  # Each task meets the error again, and reports it.
            importlib.import_module(name)
    # A collection in a task would touch, and so copy, every page that holds their objects.
    gc.freeze()


class TaskProcess:
    """One attempt at a task, which starts when this is created."""

    def __init__(
        self, pack: Pack, task: StoredTask, folder: Path, attempt: Attempt, report_seconds: float
    ) -> None:
        self.task = task
        self.attempt: Attempt | None = attempt
        """Once the process has ended, how it went: None if the task was finished already."""
        self._folder = folder
        self._controls = Controls(
            stop=SharedFlag(), time_warning=SharedFlag(), seconds_between_reports=report_seconds
        )
        self._has_answered = self._was_told_to_stop = False
        self._kill_at = float("inf")
        self._answers, writer = multiprocessing.Pipe(duplex=False)
        with sigterm_blocked():
            if not (pid := os.fork()):
                take_over_signals(self._controls.stop)
        if not pid:
            self._run(pack, attempt, writer)
        writer.close()
        self._pid = pid

    def stop(self) -> None:
        """Tell the task to save and end. It is killed if it takes too long."""
        if not self._was_told_to_stop:
            self._was_told_to_stop = True
            self._controls.stop.set()
            os.kill(self._pid, signal.SIGTERM)
            self._kill_in(GRACE_SECONDS)

    def warn_of_time_limit(self) -> None:
        self._controls.time_warning.set()

    def has_ended(self) -> bool:
        """Whether the process is gone. Call it regularly, until it is true."""
        pid, status = os.waitpid(self._pid, os.WNOHANG)
        self._read_answer()
        if not pid:
            if time.monotonic() > self._kill_at:
                os.kill(self._pid, signal.SIGKILL)
            return False
        self._answers.close()
        if self.attempt and not self._has_answered:
            self.attempt = self._record_death(self.attempt, os.waitstatus_to_exitcode(status))
        elif time.monotonic() > self._kill_at:
            self._log("== killed, as its threads or exit hooks did not end")
        return True

    def _run(self, pack: Pack, attempt: Attempt, answers: Connection) -> NoReturn:
        if pack.is_local:
            leave_terminal()
        _reseed_preloaded_generators()
        sys.argv = [pack.study]
        if not is_built_in(pack.study):
            sys.path.insert(1, str(Path.cwd()))  # As under `python -m`, but after our own code.
        ended = run_attempt(pack.study, self.task, self._folder, attempt, self._controls)
        with suppress(ConnectionError):
            answers.send(ended)
        if is_built_in(pack.study):
            # These leave nothing open, and a job's output is unbuffered. Taking torch down would
            # cost each task half a second.
            os._exit(0)
        # Unlike multiprocessing's way out, this joins threads, runs exit hooks and flushes files.
        raise SystemExit

    def _read_answer(self) -> None:
        if not self._has_answered and self._answers.poll():
            with suppress(EOFError):
                self.attempt = self._answers.recv()
                self._has_answered = True
                self._kill_in(EXIT_SECONDS)

    def _kill_in(self, seconds: float) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + seconds)

    def _record_death(self, begun: Attempt, code: int) -> Attempt:
        recorded = (each for each in read_attempts(self._folder) if each.number == begun.number)
        attempt = next(recorded, begun)
        if attempt.ending:
            return attempt
        attempt.ending = "interrupted"
        if not self._was_told_to_stop:
            attempt.ending, attempt.fault = "failed", "killed"
            by_signal = code < 0 and f"signal {-code}, {signal.strsignal(-code)}"
            attempt.error = by_signal or f"exit {code}"
        with suppress(OSError):
            attempt.save(self._folder)
        self._log(f"== killed ({attempt.error or 'it did not stop when told to'})")
        return attempt

    def _log(self, line: str) -> None:
        with suppress(OSError), (self._folder / LOG).open("a") as log:
            print(line, file=log)


def _reseed_preloaded_generators() -> None:
    """Tasks that set no seed must not all draw the same numbers. Python reseeds its own."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
