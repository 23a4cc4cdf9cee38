"""Signals in a task's process, arranged so that the processes which it starts are not disturbed.

SLURM sends the time warning and SIGTERM to every process of a job. Both are meant for the task
alone, which must be able to finish its step, with the help of its children, and then save.
"""

import ctypes
import mmap
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from multiprocessing.process import BaseProcess
from typing import Any

from lengen_hpc.signals import TIME_WARNING

PR_SET_PDEATHSIG = 1


class SharedFlag:
    """A boolean that a process shares with those that it forks."""

    def __init__(self) -> None:
        self._byte = mmap.mmap(-1, 1)

    def __bool__(self) -> bool:
        return bool(self._byte[0])

    def set(self) -> None:
        self._byte[0] = 1


@contextmanager
def sigterm_blocked() -> Iterator[None]:
    """Hold SIGTERM back until the block ends."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def take_over_signals(stop: SharedFlag) -> None:
    """Have SIGTERM set `stop` in this process, and act as usual in those that it starts."""

    def on_sigterm(*_: object) -> None:
        stop.set()

    signal.signal(signal.SIGTERM, on_sigterm)
    # Unlike a handler, this is inherited by other programs. The supervisor passes the warning on.
    signal.signal(TIME_WARNING, signal.SIG_IGN)
    _reset_in_forks(on_sigterm)
    _shield_data_loaders()


def leave_terminal() -> None:
    """Put a local task out of Ctrl-C's reach, so that it need not block any signal."""
    os.setsid()
    if sys.platform == "linux":
        # Killing the command's process group must still end it.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGHUP})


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
    """Keep DataLoader workers alive through SIGTERM: their death raises in the middle of a step."""
    start = BaseProcess.start

    def shielding_start(process: Any) -> None:
        target: Any = getattr(process, "_target", None)
        if not str(getattr(target, "__module__", "")).startswith("torch.utils.data"):
            return start(process)
        process._target = partial(_run_shielded, os.getpid(), target)
        # A spawned worker's first threads need the mask too; a fork server would hand it to all.
        method = process._start_method or multiprocessing.get_start_method()
        with nullcontext() if method == "forkserver" else sigterm_blocked():
            return start(process)

    if hasattr(signal, "sigwaitinfo"):  # macOS lacks it.
        BaseProcess.start = shielding_start  # type: ignore[method-assign, assignment]


def _run_shielded(task: int, target: Callable[..., object], *args: Any, **kwargs: Any) -> None:
    """Run a DataLoader worker, which obeys SIGTERM only if the process `task` has sent it."""

    def obey_the_task() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != task:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=obey_the_task, daemon=True).start()
    target(*args, **kwargs)
