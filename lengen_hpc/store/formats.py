"""The version of the stored formats. This needs no pydantic, so resuming works with torch alone."""

from pathlib import Path

from lengen_hpc.errors import DamagedFileError, LengenError

FORMAT = 1


def check_format(path: Path | str, version: object) -> None:
    """Raise an error unless `version` is a format that this release can read."""
    if not isinstance(version, int):
        raise DamagedFileError(f"{path} is damaged: it has no format version")
    if version > FORMAT:
        raise LengenError(
            f"{path} has format {version}, and this release reads up to {FORMAT}; "
            "upgrade lengen_hpc"
        )
