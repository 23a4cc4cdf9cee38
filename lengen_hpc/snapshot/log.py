"""Reading the log in which an attempt's processes say what they use. Paths are the originals'.

| kind | text | detail |
|---|---|---|
| `file`, `original` | a file that was opened: by way of the copy, or by its own path | its state |
| `status`, `lookup` | a path whose size or time was asked for, or only whether it exists | its state, and whether by way of the copy |
| `named` | a path that an argument names | the same |
| `listing`, `searched` | a folder that was listed, or that an import has searched | whether by way of the copy |
| `folder` | a folder of which any file may have been read | the same |
| `write`, `new folder` | a path that was written | |
| `program`, `child` | the folder in which the command, or a program of Python's, started | its arguments |
| `python` | | its arguments, and the size of the task's log |
| `crash` | a Python's exception | see `Crash` |
| `own source` | a module of this package | |
| `installed` | a folder of libraries | its `.dist-info` folders |
| `preloaded` | the same | the top-level modules that the job had loaded from it |
| `library` | a top-level module | its folder, and whether the user's code was seen to import it |
| `environment` | | the fingerprint of each variable at the start |
| `variable` | a name that the user's code has looked up | |
"""  # noqa: E501

import marshal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple


class Logged(NamedTuple):
    kind: str
    text: str
    detail: Any


class Crash(NamedTuple):
    """Sizes are those of the task's log, and times are by the clock of its file system."""

    first_size: int
    first_ns: int
    last_size: int
    last_ns: int
    prints_to_log: bool
    """False if its output went through a pipe or to a file, from where it may be printed later."""


def read_log(log: Path) -> list[Logged]:
    """Return each record once. The last may be cut off, by a kill or since it is being written."""

    def records() -> Iterator[Logged]:
        with suppress(FileNotFoundError, EOFError, ValueError), log.open("rb") as file:
            while True:
                yield Logged(*marshal.load(file))

    return list({repr(record): record for record in records()}.values())
