"""Running each task in a forked process, isolated from the state and crashes of the others."""

import gc
import importlib
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from lengen_hpc.errors import LengenError
from lengen_hpc.gpu.visibility import may_reach_gpu
from lengen_hpc.signals import signals_blocked
from lengen_hpc.snapshot import libraries
from lengen_hpc.snapshot.file_states import FolderCache
from lengen_hpc.snapshot.frozen import Layout
from lengen_hpc.snapshot.inventory import Inventory, OwnFiles
from lengen_hpc.snapshot.launch import is_users_module
from lengen_hpc.snapshot.task_copy import collect_outputs, had_unchanged_data
from lengen_hpc.store.folder import LAYOUT, SweepFolder
from lengen_hpc.store.job_files import Pack
from lengen_hpc.store.manifest import StoredTask
from lengen_hpc.store.secrets import mask_in_log
from lengen_hpc.store.task_files import COPY, LOG, Attempt, FullResult, read_attempts
from lengen_hpc.sweep.command import COMMAND_STUDY, command_params, stored_names
from lengen_hpc.sweep.loader import runs_own_code
from lengen_hpc.worker.attempt import package_versions, run_attempt
from lengen_hpc.worker.environment import choose_port, leave_job_step
from lengen_hpc.worker.task_signals import SharedFlag, detach_from_terminal, install_signal_handlers
from lengen_hpc.worker.workspace import Controls

# SLURM's default time between SIGTERM and SIGKILL.
GRACE_SECONDS = 30
# Long enough for exit hooks to upload or save. A thread that never ends is killed after this.
EXIT_SECONDS = 300


def preload(sweep: SweepFolder, pack: Pack) -> None:
    """Do the slow imports and set-up once, so that tasks forked from this process share them."""
    modules, snapshot = list(pack.preload), sweep.code(pack.code)
    if layout := Layout.read(snapshot / LAYOUT):
        # Each task imports the user's modules from its own copy.
        modules = [name for name in modules if not is_users_module(name, sweep.root, layout)]
        sys.path[1:1] = [str(snapshot / name) for name in layout.installed]
        for record in (Inventory, OwnFiles):
            record.model_rebuild()
    # A forked process cannot use CUDA once its parent has initialized CUDA. Importing torch does
    # not do that, but other imports may.
    if may_reach_gpu():
        modules = [name for name in modules if name == "torch"]
    for name in modules:
        with suppress(Exception):  # Each task will hit the error again, and report it.
            importlib.import_module(name)
    package_versions()
    if layout and pack.study != COMMAND_STUDY:
        libraries.preloaded()
    FullResult.model_rebuild()
    # Otherwise garbage collection in a task would touch, and so copy, the parent's memory pages.
    gc.freeze()


class TaskProcess:
    """The forked process that runs one attempt at a task. The constructor starts the process."""

    def __init__(
        self,
        sweep: SweepFolder,
        pack: Pack,
        task: StoredTask,
        attempt: Attempt,
        report_seconds: float,
        data: FolderCache,
    ) -> None:
        """Fork the process. `data` is the job's cached scan of the task's input data."""
        self.task = task
        self._data = data
        self.attempt: Attempt | None = attempt
        """Updated when the process ends. None if the task turned out to be done already."""
        self._sweep, self._folder = sweep, sweep.path / task.folder
        self._number, self._is_local = attempt.number, pack.is_local
        self._controls = Controls(
            stop=SharedFlag(), time_warning=SharedFlag(), seconds_between_reports=report_seconds
        )
        self._has_reported = self._was_told_to_stop = False
        self._kill_at = float("inf")
        self._pipe, writer = multiprocessing.Pipe(duplex=False)
        if pack.study == COMMAND_STUDY:
            command_params(stored_names([task.params]))  # Cached, and so built once for the job.
        with signals_blocked(signal.SIGTERM):
            pid = os.fork()
            if pid == 0:
                install_signal_handlers(self._controls.stop)
        if pid == 0:
            self._run(pack, attempt, writer)
        writer.close()
        self._pid = pid

    def stop(self) -> None:
        """Tell the task to save and exit. The process is killed if it takes too long."""
        if not self._was_told_to_stop:
            self._was_told_to_stop = True
            self._controls.stop.set()
            os.kill(self._pid, signal.SIGTERM)
            self._kill_in(GRACE_SECONDS)

    def warn_of_time_limit(self) -> None:
        self._controls.time_warning.set()

    def has_ended(self) -> bool:
        """Return whether the process has ended. Call this repeatedly until it returns True.

        A process that is past its deadline for stopping is killed.
        """
        pid, status = os.waitpid(self._pid, os.WNOHANG)
        self._read_report()
        if not pid:
            if time.monotonic() > self._kill_at:
                os.kill(self._pid, signal.SIGKILL)
            return False
        self._pipe.close()
        if self.attempt and not self._has_reported:
            if self._is_local:  # Kill the task's subprocesses. On SLURM, they end with the job.
                with suppress(OSError):
                    os.killpg(self._pid, signal.SIGKILL)
            self.attempt = self._record_crash(self.attempt, os.waitstatus_to_exitcode(status))
        elif time.monotonic() > self._kill_at:
            self._log("== killed, since the task's threads or exit hooks did not end in time")
        return True

    @property
    def is_done(self) -> bool:
        return self.attempt is not None and self.attempt.ending == "done"

    def had_unchanged_data(self) -> bool:
        """Return whether the input data that the task got as links has stayed unchanged."""
        with suppress(OSError, LengenError):
            return had_unchanged_data(self._sweep, self._folder, self._number, self._data)
        return False

    def collect_outputs(self) -> None:
        """Move the task's outputs out of its copy of the project, and mask secrets in the log.

        Call this only after the process has ended, since threads and exit hooks may still write
        files.
        """
        mask_in_log(self._folder / LOG)
        try:
            failed = collect_outputs(self._sweep, self._folder, self._number, self._data)
            self.attempt = failed or self.attempt
        except (OSError, LengenError) as error:
            self._log(
                f"== could not collect the task's files: {error}. "
                f"They stay in {COPY} until the next attempt or `clean`."
            )

    def _run(self, pack: Pack, attempt: Attempt, pipe: Connection) -> NoReturn:
        if pack.is_local:
            detach_from_terminal()
        _reseed_preloaded_generators()
        sys.argv = [pack.study]
        is_command = pack.study == COMMAND_STUDY
        if runs_own_code(pack.study, self.task.params):
            leave_job_step()
            choose_port()
        ended = run_attempt(self._sweep, pack, self.task, attempt, self._controls, self._data)
        with suppress(ConnectionError):
            pipe.send(ended)
        if is_command or not runs_own_code(pack.study, self.task.params):
            # Our code leaves nothing to flush, and shutting torch down takes half a second.
            os._exit(0)
        # Unlike os._exit, this joins threads, runs exit hooks and flushes files.
        raise SystemExit

    def _read_report(self) -> None:
        if not self._has_reported and self._pipe.poll():
            with suppress(EOFError):
                self.attempt = self._pipe.recv()
                self._has_reported = True
                self._kill_in(EXIT_SECONDS)

    def _kill_in(self, seconds: float) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + seconds)

    def _record_crash(self, started: Attempt, code: int) -> Attempt:
        """Record the end of a process that died without reporting how its attempt went."""
        recorded = {attempt.number: attempt for attempt in read_attempts(self._folder)}
        attempt = recorded.get(started.number, started)
        if attempt.ending:
            return attempt
        attempt.ending = "interrupted"
        if not self._was_told_to_stop:
            attempt.ending, attempt.fault = "failed", "killed"
            if code < 0:
                attempt.error = f"signal {-code}, {signal.strsignal(-code)}"
            else:
                attempt.error = f"exit {code}"
        with suppress(OSError):
            attempt.save(self._folder)
        self._log(f"== killed ({attempt.error or 'the task did not stop when told to'})")
        return attempt

    def _log(self, line: str) -> None:
        with suppress(OSError), (self._folder / LOG).open("a") as log:
            print(line, file=log)


def _reseed_preloaded_generators() -> None:
    """Reseed torch and numpy after a fork, so that unseeded tasks draw different numbers."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
