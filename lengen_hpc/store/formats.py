"""The version that every stored file carries."""

from pathlib import Path

from lengen_hpc.errors import DamagedFileError, LengenError

FORMAT = 1


def check_format(path: Path | str, version: object) -> None:
    if not isinstance(version, int):
        raise DamagedFileError(f"{path} is damaged: it has no format version")
    if version > FORMAT:
        raise LengenError(
            f"{path} has format {version}, and this release reads up to {FORMAT}; "
            "upgrade lengen_hpc"
        )
