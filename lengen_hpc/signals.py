"""Signal handling that lets a loop stop between steps, and not in the middle of one."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

# Windows has no SIGHUP or SIGUSR2. It cannot run tasks, but must be able to import this module.
IS_POSIX = hasattr(signal, "SIGHUP")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if IS_POSIX else []))
TIME_WARNING = signal.SIGUSR2 if IS_POSIX else signal.SIGTERM


@dataclass
class Flag:
    received: bool = False


@contextmanager
def set_flag_on(*numbers: signal.Signals) -> Iterator[Flag]:
    """Catch these signals within the `with` block, and only record their arrival in a flag."""
    flag = Flag()

    def set_flag(*_: object) -> None:
        flag.received = True

    with _handling(numbers, set_flag):
        yield flag


def interrupt_on_stop_signals() -> AbstractContextManager[None]:
    """Make SIGTERM and SIGHUP raise KeyboardInterrupt within the `with` block, as Ctrl-C does."""
    return _handling(STOP_SIGNALS, signal.default_int_handler)


@contextmanager
def signals_blocked(*numbers: signal.Signals) -> Iterator[None]:
    """Block these signals within the `with` block. Child processes inherit the signal mask."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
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
