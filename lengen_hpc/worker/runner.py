"""The child processes in which a pack's tasks run, so that a crash costs one task and no more."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NamedTuple

from lengen_hpc.signals import TIME_WARNING
from lengen_hpc.store.attempts import Attempt, read_attempts
from lengen_hpc.store.manifest import StoredTask
from lengen_hpc.store.results import LOG
from lengen_hpc.worker.attempt import run_attempt
from lengen_hpc.worker.workspace import Controls

POLL_SECONDS = 0.2
# As long as SLURM, by default, gives a job between SIGTERM and SIGKILL.
GRACE_SECONDS = 30


class Assignment(NamedTuple):
    task: StoredTask
    folder: Path
    attempt: Attempt


class Runners:
    """A child serves task after task while all goes well, as importing torch takes seconds."""

    def __init__(self, study: str, controls: Controls) -> None:
        self._study = study
        self._controls = controls
        self._idle: list[_Child] = []
        self.busy: dict[_Child, Assignment] = {}

    def start(self, assignment: Assignment) -> None:
        child = (
            self._idle.pop() if self._idle else _Child(self._study, self._controls, [*self.busy])
        )
        self.busy[child] = assignment
        with suppress(ConnectionError):  # It has died, which `next_to_end` finds.
            child.pipe.send(assignment)

    def next_to_end(
        self, is_wanted: Callable[[StoredTask], bool]
    ) -> tuple[Assignment, Attempt | None]:
        """With what `run_attempt` gave. A task is stopped as soon as it is no longer wanted."""
        while True:
            wait([child.pipe for child in self.busy], POLL_SECONDS)
            for child, assignment in self.busy.items():
                # The task's own children may keep the pipe open after its death.
                if child.pipe.poll() or not child.process.is_alive():
                    return assignment, self._collect(child)
                child.steer(is_wanted=is_wanted(assignment.task))

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _collect(self, child: "_Child") -> Attempt | None:
        assignment = self.busy.pop(child)
        try:
            ended = child.answer()
        except (EOFError, ConnectionError):
            child.close()
            return _record_death(child, assignment.folder, assignment.attempt)
        # After an error a process may hold on to memory, or have a CUDA context that is unusable.
        if child.kill_at or (ended and ended.ending != "done"):
            child.close()
        else:
            self._idle.append(child)
        return ended


class _Child:
    def __init__(self, study: str, controls: Controls, siblings: Sequence["_Child"]) -> None:
        self._controls = controls
        self.kill_at: float | None = None
        """Set once it has been asked to stop."""
        self.pipe, far_end = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self.process = context.Process(target=self._serve, args=(study, far_end, siblings))
        self.process.start()
        far_end.close()

    def steer(self, *, is_wanted: bool) -> None:
        if self.kill_at is None and not is_wanted:
            self.process.terminate()
            self.kill_at = time.monotonic() + GRACE_SECONDS
        elif self.kill_at and time.monotonic() > self.kill_at:
            self.process.kill()
        elif self._controls.time_warning.received and self.process.pid:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, TIME_WARNING)

    def answer(self) -> Attempt | None:
        """Raises EOFError if it has died without one."""
        if not self.pipe.poll():
            raise EOFError
        ended: Attempt | None = self.pipe.recv()
        return ended

    def close(self) -> None:
        self.pipe.close()
        self.process.join(GRACE_SECONDS)
        self.process.kill()
        self.process.join()

    def _serve(self, study: str, pipe: Connection, siblings: Sequence["_Child"]) -> None:
        # A child ends when the supervisor's end of its pipe closes, so no copy may stay open.
        for child in (self, *siblings):
            child.pipe.close()
        with suppress(EOFError, ConnectionError):
            while True:
                task, folder, attempt = pipe.recv()
                pipe.send(run_attempt(study, task, folder, attempt, self._controls))


def _record_death(child: _Child, folder: Path, begun: Attempt) -> Attempt:
    attempt = next((each for each in read_attempts(folder) if each.number == begun.number), begun)
    if attempt.ending:
        return attempt
    attempt.ending = "interrupted"
    if child.kill_at is None:
        code = child.process.exitcode or 0
        attempt.ending, attempt.fault = "failed", "killed"
        attempt.error = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit {code}"
    with suppress(OSError):
        attempt.save(folder)
        with (folder / LOG).open("a") as log:
            print(f"== killed ({attempt.error or 'it did not stop when told to'})", file=log)
    return attempt
