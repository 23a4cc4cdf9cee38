"""The files that the jobs of one submission read and write: packs, exit markers and logs.

A *pack* is the list of tasks that one job runs. An *exit marker* is an empty file whose name says
why the job ended. All these files lie in `journal/NNNN/`, the folder of the submission.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal, get_args

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.store.allocation import Allocation
from lengen_hpc.store.files import Record, names_in
from lengen_hpc.store.formats import FORMAT
from lengen_hpc.store.git_state import GitState
from lengen_hpc.store.manifest import StoredTask

PACKS = "packs.jsonl"
VERDICT = "verdict.json"
REQUEUE_STATUS = 75
"""The exit status that makes the batch script requeue the job. A container has no scontrol."""
UNUSABLE_GPU_STATUS = 76
"""The exit status that makes the batch script ask whether the sweep's queued jobs should halt."""
WRAPPER_DIED = "The time warning killed the program that srun started."
"""A line that the batch script logs, since only the script sees how srun has ended."""

Marker = Literal[
    "running", "finished", "stopped", "out-of-time", "disk-full", "broken-gpu", "unusable-gpu"
]
"""A worker's state: `running`, and then its exit marker, which says why it ended.

It is stored as the name of an empty file, so it can be written even on a full disk.
"""
MARKERS: dict[str, Marker] = {marker: marker for marker in get_args(Marker)}


class Pack(Record):
    """The tasks and settings of one job. Later changes to the sweep do not affect a pack."""

    format: int = FORMAT
    """The format of the attempts and results that the job writes."""
    study: str
    code: str
    tasks: list[StoredTask]
    threads: int
    is_local: bool
    gpus: int = 0
    """How many GPUs the job has asked for."""
    at_once: int = 1
    """How many of the job's tasks run concurrently."""
    hardware: str | None = None
    allocation: Allocation | None = None
    preload: tuple[str, ...] = ()
    """Modules to import once, before a process is forked for each task."""
    max_requeues: int = 0
    """The number of attempts in which a change to a task's own files counts as progress."""
    is_rehearsal: bool = False
    git: GitState | None = None


class Verdict(Record):
    """The outcome of a finishing job, which runs after the others to retry tasks or make tables.

    `problem` describes the error that the job met, if any.
    """

    problem: str | None = None


def encode_packs(packs: Iterable[Pack]) -> dict[str, bytes]:
    """Return `{file name: content}` for packs.jsonl, in which each line lists one job's tasks."""
    return {PACKS: "".join(f"{pack.model_dump_json()}\n" for pack in packs).encode()}


def read_pack(entry_path: Path, index: int) -> Pack:
    with (entry_path / PACKS).open("rb") as file:
        line = next(islice(file, index, None), b"")
    try:
        return Pack.model_validate_json(line)
    except ValueError:
        raise DamagedFileError(f"{entry_path / PACKS} is damaged at line {index + 1}") from None


def write_marker(entry_path: Path, index: int, marker: Marker) -> None:
    """Record a job's state in the name of an empty file, renaming the previous state's file."""
    path = entry_path / f"pack-{index}.{marker}"
    for old in MARKERS:
        with suppress(FileNotFoundError):
            path.with_suffix(f".{old}").rename(path)
            return
    path.touch()


def read_markers(entry_path: Path) -> dict[int, Marker]:
    """Return the recorded state of each job that has started, by its index in the submission."""
    matches = (re.fullmatch(r"pack-(\d+)\.(.+)", name) for name in names_in(entry_path))
    return {int(match[1]): MARKERS[match[2]] for match in matches if match and match[2] in MARKERS}


def write_raw_id(entry_path: Path, raw_id: str, index: int) -> None:
    """Record which array index has the SLURM job ID `raw_id`.

    Each element of a job array has a plain job ID of its own, which SLURM's messages use.
    """
    (entry_path / f"job-{raw_id}").write_text(str(index))


def pack_of_raw_id(entry_path: Path, raw_id: str) -> int | None:
    with suppress(OSError, ValueError):
        return int((entry_path / f"job-{int(raw_id)}").read_text())
    return None


def job_log(entry_path: Path, job_id: str) -> Path:
    return entry_path / f"{job_id}_0_log.out"


def job_id_from_logs(entry_path: Path) -> str | None:
    """Recover a submission's job ID from the names of its logs, if any of its jobs has started."""
    logs = (name for name in names_in(entry_path) if name.endswith("_0_log.out"))
    return next((name.partition("_")[0] for name in logs), None)
