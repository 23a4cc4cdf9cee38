"""Reading the log in which the processes of a task record what they use.

Each record has a kind, a text and a detail. A path in it is that of the user's original, even if
the task used its own copy. A *state* is `(size, mtime_ns, ctime_ns)`, or None for an absent file.
*Via copy* is a boolean: whether the task reached the path through its copy of the project.

| kind         | text                                              | detail                        |
|--------------|---------------------------------------------------|-------------------------------|
| `file`       | a file that was opened through the copy           | state                         |
| `original`   | a file that was opened by its original path       | state                         |
| `status`     | a path whose size or time was asked for           | state, via copy               |
| `lookup`     | a path that was tested for existence              | state, via copy               |
| `named`      | a path that an argument names                     | state, via copy               |
| `listing`    | a folder that was listed                          | via copy                      |
| `searched`   | a folder that an import has searched              | via copy                      |
| `folder`     | a folder of which any file may have been read     | via copy                      |
| `write`      | a file that was written or removed                |                               |
| `new folder` | a folder that was created                         |                               |
| `program`    | the folder in which the task's command started    | arguments                     |
| `child`      | the folder in which Python started a program      | arguments                     |
| `python`     |                                                   | arguments, size of `log.txt`  |
| `crash`      | an uncaught exception                             | see `Crash`                   |
| `own source` | an imported file of lengen_hpc                    |                               |
| `installed`  | a `site-packages` folder                          | its `.dist-info` folders      |
| `preloaded`  | a `site-packages` folder                          | modules that the job imported |
| `library`    | an imported top-level module                      | folder, imported by the user? |
| `environment`|                                                   | each variable's fingerprint   |
| `variable`   | an environment variable that the user's code read |                               |
"""

import marshal
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

LOG_FORMAT = 2


class Logged(NamedTuple):
    """One record in the log of what a task has used."""

    kind: str
    text: str
    detail: Any


class Crash(NamedTuple):
    """The start (`first_*`) and the crash (`last_*`) of one of a task's Python processes.

    Each moment has the size of the task's `log.txt`, and the time on the file system's clock.
    """

    first_size: int
    first_ns: int
    last_size: int
    last_ns: int
    prints_to_log: bool
    """False if the process printed to a pipe or a file, from where `log.txt` may get it later."""


def read_log(log: Path) -> list[Logged]:
    """Return the distinct records in a log, in order. Skip a last record that is cut off."""
    records = {}
    with suppress(FileNotFoundError, EOFError, ValueError), log.open("rb") as file:
        while True:
            record = Logged(*marshal.load(file))
            records[repr(record)] = record
    return list(records.values())
