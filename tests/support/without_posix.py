"""`python -m without_posix WORD...` runs `lengen` commands, separated by `;`, as Windows would.

It removes the names that Windows lacks, and prints each command's exit status on a last line.
"""

import os
import signal
import subprocess  # noqa: F401  (it chooses its implementation on import)
import sys
from itertools import groupby

ON_WINDOWS = ("SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM", "SIG_DFL", "SIG_IGN")
ABSENT = {
    signal: [
        *(name for name in dir(signal) if name.startswith("SIG") and name not in ON_WINDOWS),
        *("alarm", "pause", "pthread_kill", "pthread_sigmask", "setitimer", "sigwait"),
    ],
    os: ["fork", "getpgid", "killpg", "sched_getaffinity", "setpgid", "setsid", "statvfs"],
}

if __name__ == "__main__":
    # psutil also chooses by platform on import, and needs these names on Linux.
    import psutil  # noqa: F401

    for module, names in ABSENT.items():
        for name in names:
            delattr(module, name)
    sys.modules.update(dict.fromkeys(["fcntl", "grp", "pty", "resource", "termios"]))

    from lengen_hpc.__main__ import COMMANDS

    commands = [list(words) for is_end, words in groupby(sys.argv[1:], ";".__eq__) if not is_end]
    print(*[COMMANDS[name].main(words) for name, *words in commands])
