"""Signal handling in a task's process and in the processes that it starts.

SLURM sends the time-limit warning and SIGTERM to every process of a job. Only the task's main
process should react. Its subprocesses must stay alive, so that the task can finish the current step
and save.
"""

import ctypes
import mmap
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.process import BaseProcess
from typing import Any

from lengen_hpc.signals import TIME_WARNING, signals_blocked

PR_SET_PDEATHSIG = 1


class SharedFlag:
    """A boolean in shared memory, which a process and its forked children all see."""

    def __init__(self) -> None:
        self._byte = mmap.mmap(-1, 1)

    def __bool__(self) -> bool:
        return bool(self._byte[0])

    def set(self) -> None:
        self._byte[0] = 1


def install_signal_handlers(stop: SharedFlag) -> None:
    """Make SIGTERM set the flag `stop` in this process. Subprocesses still die on SIGTERM."""

    def on_sigterm(*_: object) -> None:
        stop.set()

    signal.signal(signal.SIGTERM, on_sigterm)
    # Unlike a handler, SIG_IGN is inherited by subprocesses. The supervisor forwards the warning.
    signal.signal(TIME_WARNING, signal.SIG_IGN)
    _reset_in_forks(on_sigterm)
    _shield_data_loaders()


def detach_from_terminal() -> None:
    """Move a local task into a new session, so that Ctrl-C in the terminal does not reach it.

    The task then has no need to block SIGINT and SIGHUP, so they are unblocked.
    """
    os.setsid()
    die_with_parent()  # The task must still die when the command's process group is killed.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGHUP})


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _reset_in_forks(handler: Callable[..., None]) -> None:
    """Give forked children SIGTERM's default action, which `Pool.terminate` relies on."""
    forking = threading.local()

    # Python discards a signal that reaches a child before its handler has been reset.
    def block() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def reset() -> None:
        if signal.getsignal(signal.SIGTERM) is handler:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=reset)


def _shield_data_loaders() -> None:
    """Make DataLoader workers survive the SIGTERM that SLURM sends to the whole job.

    A worker's death would raise an error in the middle of a step, before the task can save.
    """
    start = BaseProcess.start

    def shielding_start(process: Any) -> None:
        target: Any = getattr(process, "_target", None)
        method = process._start_method or multiprocessing.get_start_method()
        is_loader = str(getattr(target, "__module__", "")).startswith("torch.utils.data")
        if is_loader:
            process._target = partial(_run_shielded, os.getpid(), target)
        elif method == "forkserver":
            process.lengen_unblocks = _UnblocksSigterm()
        else:
            return start(process)
        if method != "fork":
            resource_tracker.ensure_running()  # Starting the tracker later would unblock SIGTERM.
        # A spawned worker's first threads need the mask too, and so does the fork server, whose
        # death would look like that of every worker.
        with signals_blocked(signal.SIGTERM):
            return start(process)

    if hasattr(signal, "sigwaitinfo"):  # macOS lacks it.
        BaseProcess.start = shielding_start  # type: ignore[method-assign, assignment]


class _UnblocksSigterm:
    """An object that unblocks SIGTERM when it is unpickled.

    A child of multiprocessing's fork server needs this, since it inherits a blocked SIGTERM.
    """

    def __reduce__(self) -> tuple[object, ...]:
        return signal.pthread_sigmask, (signal.SIG_UNBLOCK, {signal.SIGTERM})


def _run_shielded(task_pid: int, target: Callable[..., object], *args: Any, **kwargs: Any) -> None:
    """Run a DataLoader worker that ignores SIGTERM, unless the sender is the process `task_pid`."""

    def exit_on_sigterm_from_task() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != task_pid:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=exit_on_sigterm_from_task, daemon=True).start()
    target(*args, **kwargs)
