"""Starting a user's program, passing signals to it, and killing its leftover processes."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

from lengen_hpc.worker.task_signals import die_with_parent

PR_SET_CHILD_SUBREAPER = 36


class ProgramProcess:
    """A running user's program. The constructor starts it, with this process's standard output."""

    def __init__(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        stop_signal: signal.Signals | None,
    ) -> None:
        def prepare() -> None:
            die_with_parent()
            # An ignored signal is inherited, and then no shell can trap it.
            if stop_signal:
                signal.signal(stop_signal, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, {stop_signal})

        if sys.platform == "linux":
            # A process whose parent has ended then becomes our child, even from another session.
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
        self._first = subprocess.Popen(
            arguments,
            env=environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            preexec_fn=prepare,
        )
        # Joining a thread returns as soon as the program ends, whereas `wait(timeout)` polls.
        self._waiter = threading.Thread(target=self._first.wait, daemon=True)
        self._waiter.start()
        self._signalled: set[psutil.Process] = set()

    def status(self, timeout: float) -> int | None:
        """Wait up to `timeout` seconds. Return the exit status, or None if still running."""
        self._waiter.join(timeout)
        return self._first.returncode

    def pass_on(self, number: signal.Signals) -> bool:
        """Send a signal once to each direct child process, and return whether any child is alive.

        Grandchildren get no signal, since a script may need its data loaders while it saves a
        checkpoint. If the signal kills a shell, this process adopts the shell's children, and the
        next call signals them.
        """
        living = _living(psutil.Process().children())
        for process in living - self._signalled:
            with suppress(psutil.Error):
                process.send_signal(number)
        self._signalled |= living
        return bool(living)

    def kill(self) -> None:
        while _has_children() and (living := _living(psutil.Process().children(recursive=True))):
            for process in living:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self._waiter.join()


def _has_children() -> bool:
    """Return False if this process certainly has no children. This is far faster than psutil."""
    try:
        if sys.platform == "linux":
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _living(processes: Sequence[psutil.Process]) -> set[psutil.Process]:
    living = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                living.add(process)
    return living
