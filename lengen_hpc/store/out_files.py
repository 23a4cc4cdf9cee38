"""The list of the tables and figures that `--out` has written, which are no task's inputs."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.store.files import PathRecord
from lengen_hpc.store.folder import CHECKPOINTS, OUT_FILES


class _OutFiles(PathRecord):
    paths: list[str]
    """From the root."""


def read_out_files(root: Path) -> set[Path]:
    with suppress(DamagedFileError, OSError):
        if record := _OutFiles.read(root / CHECKPOINTS / OUT_FILES):
            return {Path(os.path.normpath(root / path)) for path in record.paths}
    return set()


def record_out_files(root: Path, paths: Iterable[Path]) -> None:
    known = read_out_files(root)
    if new := {path.resolve() for path in paths} - known:
        names = sorted(os.path.relpath(path, root) for path in known | new)
        with suppress(OSError):  # The root may be a colleague's.
            _OutFiles(paths=names).write(root / CHECKPOINTS / OUT_FILES)
