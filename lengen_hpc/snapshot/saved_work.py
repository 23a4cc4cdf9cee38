"""Whether an unfinished task has left files, such as a checkpoint, to continue from."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from lengen_hpc.snapshot.inventory import OWN_FILES, OwnFiles, files_written
from lengen_hpc.snapshot.non_inputs import NEVER_COPIED, TOOL_FOLDER
from lengen_hpc.store.task_files import ATTEMPTS, COPY, RESULT, read_attempts

LOGS_AND_METRICS = re.compile(
    r"(.*[._-])?(logs?|metrics|stdout|stderr)([._-].*)?\.(txt|json|jsonl|csv)(\.[\dT.-]+)?"
    rf"|.*\.(log|out|err)|events\.out\.tfevents.*|hparams\.yaml|{re.escape(RESULT)}\.damaged.*"
)
CHECKPOINT_SUFFIXES = (".ckpt", ".pt", ".pth", ".safetensors")


def has_saved_work(task_folder: Path) -> bool:
    """Return whether a task has written a checkpoint, or any other file except logs and metrics."""
    return any(map(_is_work, _own_files(task_folder)))


def awaits_fix(task_folder: Path) -> bool:
    """Return whether a task has failed without saving any work. An edit cannot make it stale."""
    attempts = read_attempts(task_folder)
    return bool(attempts and attempts[-1].fault) and not has_saved_work(task_folder)


def _own_files(task_folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(task_folder):
        skipped = (ATTEMPTS, COPY) if parent == str(task_folder) else NEVER_COPIED
        folders[:] = [name for name in folders if name not in skipped]
        yield from (Path(parent, name).relative_to(task_folder) for name in files)
    yield from (Path(path).relative_to(task_folder) for path, _ in files_written(task_folder))
    if own_files := OwnFiles.read(task_folder / OWN_FILES):
        yield from map(Path, filter(os.path.exists, own_files.outside))


def _is_work(path: Path) -> bool:
    is_of_logger = any(TOOL_FOLDER.fullmatch(part) or part == ".hydra" for part in path.parts[:-1])
    is_log = is_of_logger or LOGS_AND_METRICS.fullmatch(path.name) is not None
    return path.suffix in CHECKPOINT_SUFFIXES or not is_log
