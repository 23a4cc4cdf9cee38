"""The files beside a journal entry: what its jobs are given, and what they leave."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal, get_args

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.store.files import Record, names_in
from lengen_hpc.store.manifest import StoredTask

PACKS = "packs.jsonl"
VERDICT = "verdict.json"
REQUEUE_STATUS = 75
"""With this exit status a worker has its script requeue the job: a container has no scontrol."""

Mark = Literal["running", "finished", "stopped", "out-of-time", "disk-full", "broken-gpu"]
"""A worker's last word on its job. It is an empty file's name, which a full disk can still take."""
MARKS: dict[str, Mark] = {mark: mark for mark in get_args(Mark)}


class Pack(Record):
    """All that one job needs, so that a later change of the sweep does not reach it."""

    study: str
    code: str
    tasks: list[StoredTask]
    threads: int
    is_local: bool
    at_once: int = 1
    """How many of its tasks run side by side."""
    hardware: str | None = None
    preload: tuple[str, ...] = ()
    """Modules to import once, before a process is forked for each task."""


class Verdict(Record):
    """What a finishing job leaves, unless it dies."""

    problem: str | None = None


def encode_packs(packs: Iterable[Pack]) -> dict[str, bytes]:
    return {PACKS: "".join(f"{pack.model_dump_json()}\n" for pack in packs).encode()}


def read_pack(entry_path: Path, index: int) -> Pack:
    with (entry_path / PACKS).open("rb") as file:
        line = next(islice(file, index, None), b"")
    try:
        return Pack.model_validate_json(line)
    except ValueError:
        raise DamagedFileError(f"{entry_path / PACKS} is damaged at line {index + 1}") from None


def set_mark(entry_path: Path, index: int, mark: Mark) -> None:
    path = entry_path / f"pack-{index}.{mark}"
    for old in MARKS:
        with suppress(FileNotFoundError):
            path.with_suffix(f".{old}").rename(path)
            return
    path.touch()


def read_marks(entry_path: Path) -> dict[int, Mark]:
    """By pack, for the jobs whose worker has started."""
    matches = (re.fullmatch(r"pack-(\d+)\.(.+)", name) for name in names_in(entry_path))
    return {int(match[1]): MARKS[match[2]] for match in matches if match and match[2] in MARKS}


def note_raw_id(entry_path: Path, raw_id: str, index: int) -> None:
    """An array's element also has a plain ID, by which SLURM's own messages call it."""
    (entry_path / f"job-{raw_id}").write_text(str(index))


def pack_of_raw_id(entry_path: Path, raw_id: str) -> int | None:
    with suppress(OSError, ValueError):
        return int((entry_path / f"job-{int(raw_id)}").read_text())
    return None


def job_log(entry_path: Path, job_id: str) -> Path:
    return entry_path / f"{job_id}_0_log.out"


def job_id_from_logs(entry_path: Path) -> str | None:
    """The ID that sbatch gave, if any of the entry's jobs has started."""
    logs = (name for name in names_in(entry_path) if name.endswith("_0_log.out"))
    return next((name.partition("_")[0] for name in logs), None)
