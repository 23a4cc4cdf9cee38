"""One attempt at one task, from its resume checkpoint to its result."""

import os
import platform
import traceback
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import lengen_hpc
from lengen_hpc.errors import DamagedFileError, LengenError
from lengen_hpc.store.attempts import Attempt, read_attempts
from lengen_hpc.store.folder import INPUTS
from lengen_hpc.store.manifest import StoredTask, task_id
from lengen_hpc.store.records import now
from lengen_hpc.store.results import LOG, RESULT, FullResult, Result, read_result
from lengen_hpc.store.saved_states import remove_states, saved_states
from lengen_hpc.sweep.json_values import json_value
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.studies import load_study
from lengen_hpc.sweep.study import Outcome, Study
from lengen_hpc.worker import faults
from lengen_hpc.worker.output import say, send_output_to
from lengen_hpc.worker.workspace import Controls, Interrupted, TaskWorkspace

RECORDED_PACKAGES = ("torch", "numpy", "pydantic", "submitit")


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
        fault = faults.fault_of(error)
        # SIGTERM also reaches a task's own helpers, whose end may raise anything.
        if fault == "exception" and controls.stop and not isinstance(error, LengenError):
            attempt.ending = "interrupted"
        else:
            attempt.ending, attempt.fault = "failed", fault
            attempt.error, attempt.error_key = faults.describe(error), faults.error_key(error)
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
