"""Stopping at a safe point: a signal only sets a flag, which a loop checks between its steps."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

# Windows lacks two of these. It runs no tasks, but must be able to import this.
IS_POSIX = hasattr(signal, "SIGHUP")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if IS_POSIX else []))
TIME_WARNING = signal.SIGUSR2 if IS_POSIX else signal.SIGTERM


@dataclass
class Flag:
    received: bool = False


@contextmanager
def flag_on(*numbers: signal.Signals) -> Iterator[Flag]:
    """Within the block, these signals set the flag and do nothing else."""
    flag = Flag()

    def note(*_: object) -> None:
        flag.received = True

    with _handling(numbers, note):
        yield flag


def stops_as_ctrl_c() -> AbstractContextManager[None]:
    """Within the block, SIGTERM and a closed terminal raise KeyboardInterrupt."""
    return _handling(STOP_SIGNALS, signal.default_int_handler)


@contextmanager
def children_deaf_to_terminal() -> Iterator[None]:
    """Processes started in the block never get Ctrl-C or a hang-up; their parent decides."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


@contextmanager
def _handling(numbers: Sequence[signal.Signals], handler: Callable[..., None]) -> Iterator[None]:
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            # `nohup` ignores SIGHUP so that the run outlives its terminal.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                previous[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, old_handler in previous.items():
            signal.signal(number, old_handler)
