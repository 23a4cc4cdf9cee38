"""A task's weight files, and the record that `clean --weights` has removed them."""

import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pydantic import Field

from lengen_hpc.errors import DamagedFileError, InputError
from lengen_hpc.formatting import command_line, number_list, number_ranges
from lengen_hpc.store.files import PathRecord, now
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.manifest import Manifest, read_manifest
from lengen_hpc.store.parent_copy import files_of
from lengen_hpc.store.task_files import ATTEMPTS

WEIGHT_SUFFIXES = (
    *(".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".distcp"),
    *(".keras", ".msgpack", ".onnx", ".gguf"),
)
REMOVED = f"{ATTEMPTS}/removed-weights"
"""This lies beside the attempts, which `pull` and `export` take along."""


class RemovedWeights(PathRecord):
    files: list[str]
    """The removed files, by their paths in the task's folder."""
    time: datetime = Field(default_factory=now)


def weight_files(task_folder: Path) -> list[Path]:
    """Return the files that hold weights by their suffix. Links belong to someone else."""
    files = (path for path in files_of(task_folder) if path.suffix in WEIGHT_SUFFIXES)
    return sorted(path for path in files if not path.is_symlink())


def removed_weights(task_folder: Path) -> RemovedWeights | None:
    """Return the record of a task's removed weights, or None if all of them are there."""
    with suppress(DamagedFileError):
        record = RemovedWeights.read(task_folder / REMOVED)
        if record and not all(os.path.lexists(task_folder / name) for name in record.files):
            return record
    return None


def require_weights(task_folders: Iterable[Path], purpose: str) -> None:
    """Raise an InputError if `clean --weights` has removed the weights of any of these tasks.

    The tasks belong to one sweep. `purpose` says what needs the weights, such as `scoring again`.
    """
    records = {folder: record for folder in task_folders if (record := removed_weights(folder))}
    if not records:
        return
    day = max(record.time for record in records.values())
    numbers = {int(folder.name.rpartition("_")[2]) for folder in records}
    message = (
        f"The weights of {number_list(numbers)} were removed by `clean --weights` on "
        f"{day:%Y-%m-%d}, and {purpose} needs them."
    )
    if sweep := SweepFolder.around(next(iter(records))):
        ids = ",".join(number_ranges(_with_removed_ancestors(sweep, numbers)))
        message += f" To train them again: {command_line('redo', sweep.name, [ids])}"
    raise InputError(message)


def _with_removed_ancestors(sweep: SweepFolder, numbers: set[int]) -> set[int]:
    """Add the earlier stages that must be trained first, since their weights are gone too."""
    manifest, needed = read_manifest(sweep, Manifest), set(numbers)
    for task in reversed(manifest.tasks if manifest else []):
        parent = task.parent if task.number in needed else None
        if parent and removed_weights(sweep.path / parent.folder):
            needed.add(parent.number)
    return needed
