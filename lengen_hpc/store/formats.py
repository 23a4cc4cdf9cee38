"""The version numbers of the stored file formats, and the check that a file can be read.

Every stored file has a `format` field: the version in which that kind of file last changed.
This module does not import pydantic, so that resuming a training loop needs only torch.
"""

from pathlib import Path

from lengen_hpc.errors import DamagedFileError, LengenError

FIRST_FORMAT = 1
"""The format of the kinds of file that have never changed, such as checkpoints and logs."""
FORMAT = 2
"""The newest format. `store.upgrade` converts files of a lower format as they are read."""


def check_format(path: Path | str, version: object) -> None:
    """Raise an error unless `version` is a format that this code can read."""
    if not isinstance(version, int):
        raise DamagedFileError(f"{path} is damaged: it has no format version")
    if version > FORMAT:
        raise LengenError(
            f"{path} has format {version}, but only formats up to {FORMAT} can be read; "
            "upgrade lengen_hpc"
        )
