"""One attempt at one task, from its resume checkpoint to its result."""

import errno
import faulthandler
import hashlib
import os
import platform
import re
import sys
import traceback
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import lengen_hpc
from lengen_hpc.errors import DamagedFileError, LengenError
from lengen_hpc.formatting import printable
from lengen_hpc.store.files import now
from lengen_hpc.store.folder import INPUTS
from lengen_hpc.store.manifest import StoredTask, task_id
from lengen_hpc.store.task_files import (
    LOG,
    RESULT,
    Attempt,
    Fault,
    FullResult,
    Result,
    read_attempts,
    read_result,
    remove_states,
    saved_states,
)
from lengen_hpc.sweep.loader import load_study
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.study import Outcome, Study
from lengen_hpc.sweep.values import json_value
from lengen_hpc.worker.workspace import Controls, Interrupted, TaskWorkspace

RECORDED_PACKAGES = ("torch", "numpy", "pydantic", "submitit")

MAX_CHARACTERS = 2000
SIGNS: dict[Fault, str] = {
    "out of memory": r"^MemoryError|DefaultCPUAllocator: (can't allocate|not enough) memory",
    "out of GPU memory": r"^OutOfMemoryError|CUDA (error: )?out of memory|_STATUS_ALLOC_FAILED",
    "broken GPU": (
        r"uncorrectable (ECC|NVLink) error|CUDA-capable device|CUDA unknown error"
        r"|CUDA error: (unknown error|unspecified launch failure|system not yet initialized)"
        r"|CUDA driver initialization failed|Unexpected error from cudaGetDeviceCount"
        r"|No CUDA GPUs are available"
    ),
}

STDOUT = 1


def run_attempt(
    study_name: str, task: StoredTask, folder: Path, attempt: Attempt, controls: Controls
) -> Attempt | None:
    """The attempt as it ended, or None if the task turns out to be finished already."""
    inputs = folder.parents[task.folder.count("/")] / INPUTS
    workspace = TaskWorkspace(folder, inputs, attempt, controls, task.params["save_every_seconds"])
    process = os.getpid()
    try:
        send_output_to(folder / LOG)
        study = load_study(study_name)
        params = study.params_class(**task.params)
        previous = _previous_result(folder, attempt)
        # A requeued job meets its own results, and NFS can hide a fresh one from the submitter.
        if previous and previous.is_current(params):
            return None
        say(f"== attempt {attempt.number}, job {attempt.job} on {attempt.host}")
        earlier = read_attempts(folder)
        attempt.packages = _package_versions()
        workspace.report()
        outcome = _outcome(study, params, workspace, previous, earlier)
        result = _result(task, params, outcome, previous, [*earlier, attempt])
        result.disk_bytes = _lasting_bytes(folder)
        result.write(folder / RESULT)
        attempt.ending = "done"
        remove_states(folder)
    except Interrupted:
        attempt.ending = "interrupted"
    except BaseException as error:
        if os.getpid() != process:
            raise  # A child that the task has forked is on its way out.
        say(traceback.format_exc().rstrip())
        fault = fault_of(error)
        # SIGTERM also reaches a task's own helpers, whose end may raise anything.
        if fault == "exception" and controls.stop and not isinstance(error, LengenError):
            attempt.ending = "interrupted"
        else:
            attempt.ending, attempt.fault = "failed", fault
            attempt.error, attempt.error_key = describe(error), error_key(error)
    if attempt.ending != "failed":
        say(f"== {attempt.ending}" + (f" at step {attempt.step}" if attempt.step else ""))
    # The disk may be full, which the supervisor has another way to say.
    with suppress(OSError):
        workspace.report()
    return attempt


def _previous_result(folder: Path, attempt: Attempt) -> Result | None:
    try:
        return read_result(folder)
    except DamagedFileError as error:
        kept = folder / f"{RESULT}.damaged-{attempt.number:04d}"
        (folder / RESULT).replace(kept)
        say(f"{error}; it is kept as {kept.name}")
        return None


def _outcome(
    study: Study[Any],
    params: Params,
    workspace: TaskWorkspace,
    previous: Result | None,
    earlier: list[Attempt],
) -> Outcome:
    if previous:
        return study.score(params, workspace)
    if any(each.ending == "done" for each in earlier):
        # Only the result was lost, unless the weights went with it.
        with suppress(FileNotFoundError, DamagedFileError):
            return study.score(params, workspace)
    return study.run(params, workspace)


def _result(
    task: StoredTask,
    params: Params,
    outcome: Outcome,
    previous: Result | None,
    attempts: list[Attempt],
) -> FullResult:
    *earlier, last = attempts
    useful = [each for each in earlier if each.was_useful]
    seconds = sum(each.seconds for each in useful) + (now() - last.started).total_seconds()
    versions = previous.code if previous else [each.code for each in useful]
    hardware = {previous.hardware} if previous else {each.hardware for each in [*useful, last]}
    return FullResult(
        metrics=outcome.metrics,
        details=json_value(outcome.details),
        diverged=outcome.diverged,
        task=task_id(task.number),
        params=params.model_dump(mode="json"),
        evaluation=params.evaluation(),
        submission=last.submission,
        seconds=previous.seconds if previous else round(seconds, 3),
        hardware=hardware.pop() if len(hardware) == 1 else None,
        code=list(dict.fromkeys([*versions, last.code])),
    )


def _lasting_bytes(folder: Path) -> int | None:
    # A study's own helpers may still be moving files, and this is no reason to lose a result.
    with suppress(OSError):
        files = {path for path in folder.rglob("*") if path.is_file()} - {
            path for _, path in saved_states(folder)
        }
        return sum(path.stat().st_size for path in files)
    return None


def _package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "lengen_hpc": lengen_hpc.__version__}
    for name in RECORDED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def describe(error: BaseException) -> str:
    """The exception's type and the first line of its message, safe to store and to print."""
    message = str(traceback.TracebackException.from_exception(error, lookup_lines=False))
    return printable(f"{type(error).__name__}: {message}".splitlines()[0][:MAX_CHARACTERS])


def fault_of(error: BaseException) -> Fault:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "disk full"
    for fault, sign in SIGNS.items():
        if re.search(sign, describe(error)):
            return fault
    # A library may wrap it, as torch.save does a full disk.
    inner = error.__cause__ or error.__context__
    return fault_of(inner) if inner else "exception"


def error_key(error: BaseException) -> str:
    """The same for one mistake in many tasks, whatever values its message holds."""
    frames = traceback.extract_tb(error.__traceback__)
    calls = [(Path(frame.filename).name, frame.lineno) for frame in frames]
    return hashlib.sha256(f"{type(error).__name__}{calls}".encode()).hexdigest()[:8]


def send_output_to(path: Path) -> None:
    """All of it: a library's C code's too, and the Python stack at a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    faulthandler.enable()


def say(text: str) -> None:
    """A full disk must not keep a worker from recording that the disk is full."""
    # A task may have replaced or closed sys.stdout, and its text need not be valid Unicode.
    with suppress(OSError):
        os.write(STDOUT, f"{text}\n".encode(errors="backslashreplace"))
