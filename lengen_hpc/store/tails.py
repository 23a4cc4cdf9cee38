"""Reading the end of a log that may be very long."""

import os
from contextlib import suppress
from pathlib import Path

from lengen_hpc.wording import printable

TAIL_BYTES = 4000


def last_lines(path: Path, count: int) -> list[str]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()
        return [printable(line) for line in lines if line.strip(" ^~")][-count:]
    return []
