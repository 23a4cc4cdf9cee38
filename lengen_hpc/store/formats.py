"""The versions of the stored formats. This needs no pydantic, so resuming works with torch alone.

A file's `format` is the version in which its kind of file last changed.
"""

from pathlib import Path

from lengen_hpc.errors import DamagedFileError, LengenError

FIRST_FORMAT = 1
"""The format of the kinds of file that have never changed, such as checkpoints and logs."""
FORMAT = 2
"""The newest format. `store.upgrade` converts the files that have changed since the first."""


def check_format(path: Path | str, version: object) -> None:
    """Raise an error unless `version` is a format that this code can read."""
    if not isinstance(version, int):
        raise DamagedFileError(f"{path} is damaged: it has no format version")
    if version > FORMAT:
        raise LengenError(
            f"{path} has format {version}, and this release reads up to {FORMAT}; "
            "upgrade lengen_hpc"
        )
