"""Running one attempt at a task, and recording its result or classifying its error."""

import faulthandler
import os
import platform
import sys
import traceback
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import lengen_hpc
from lengen_hpc.errors import ChangedInputError, DamagedFileError, LengenError
from lengen_hpc.formatting import first_few, printable
from lengen_hpc.gpu.setup_faults import GpuSetupError
from lengen_hpc.gpu.visibility import assigned_gpus, required_gpus
from lengen_hpc.snapshot.fingerprints import FolderCache
from lengen_hpc.snapshot.own_source import record_imported
from lengen_hpc.snapshot.task_copy import TaskCopy, make_copy, put_away
from lengen_hpc.store.files import now
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.job_files import Pack
from lengen_hpc.store.manifest import StoredTask, task_id
from lengen_hpc.store.secrets import (
    masked_details,
    texts_in,
    without_secrets_of_environment,
)
from lengen_hpc.store.study_changes import params_to_run
from lengen_hpc.store.task_files import (
    COPY,
    LOG,
    METRICS,
    RESULT,
    Attempt,
    FullResult,
    Result,
    disk_bytes,
    first_that_counts,
    read_attempts,
    read_result_file,
    remove_states,
    since_last_fix,
)
from lengen_hpc.sweep.command import CommandParams
from lengen_hpc.sweep.json_values import json_value
from lengen_hpc.sweep.loader import load_study, params_class_for, runs_own_code, runs_program
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.study import Outcome, Study
from lengen_hpc.worker.faults import ProgramError, describe_error, error_key, fault_of
from lengen_hpc.worker.rehearsal import rehearse
from lengen_hpc.worker.workspace import Controls, Interrupted, TaskWorkspace

STDOUT = 1
RECORDED_PACKAGES = ("torch", "numpy", "pydantic", "submitit")


def run_attempt(
    sweep: SweepFolder,
    pack: Pack,
    task: StoredTask,
    attempt: Attempt,
    controls: Controls,
    data: FolderCache,
) -> Attempt | None:
    """Run a task in this process. Return the ended attempt, or None if the task was done."""
    folder, seconds = sweep.path / task.folder, task.params["save_every_seconds"]
    stage = (task.parent.stage + 1, sweep.path / task.parent.folder) if task.parent else ()
    workspace = TaskWorkspace(folder, sweep, attempt, controls, seconds, *stage)
    pid, gpus = os.getpid(), assigned_gpus()
    study_name = pack.study
    is_command = runs_program(study_name)
    try:
        _redirect_output(folder / LOG)
        put_away(sweep, folder)  # That of an attempt whose job was killed.
        previous = _previous_result(folder, attempt)
        if previous and previous.submission >= attempt.submission:
            return None  # A requeued job finds its own results.
        # Scoring a command again only reads its output.
        if runs_own_code(study_name, task.params) and not (is_command and previous):
            workspace.copy = make_copy(sweep, study_name, task, attempt, previous, data)
        if workspace.copy and not is_command:
            launcher = workspace.copy.launcher
            launcher.enter(list(map(launcher.relocate, texts_in(task.params))), is_program=False)
        study = load_study(study_name)
        study.params_class = params_class_for(study, [task.params])
        params = params_to_run(study.params_class, task.params)
        # NFS can hide a new result from the submitter.
        if previous and previous.is_current(params):
            return None
        say(f"== attempt {attempt.number}, job {attempt.job} on {attempt.host}")
        earlier = read_attempts(folder)
        attempt.packages = package_versions()
        attempt.spelling = params.command_spelling if isinstance(params, CommandParams) else None
        workspace.report()
        given = params if is_command else _with_paths_in_copy(params, workspace.copy)
        logged_at = _modified(folder / METRICS) if previous else None
        if pack.is_rehearsal:
            outcome = rehearse(study, given, workspace, sweep)
        else:
            outcome = _run_or_score(study, given, workspace, previous, earlier)
        adopt_changes_to_previous(workspace)
        attempt.own_source = record_imported(sweep)
        result = _make_result(task, params, outcome, previous, [*earlier, attempt])
        keeps_log = logged_at and logged_at == _modified(folder / METRICS)
        if previous and keeps_log and previous.logged_with != result.evaluation:
            result.log_evaluation = previous.logged_with
        if workspace.copy:  # The supervisor completes and publishes it, with the copy put away.
            result.write(folder / COPY / RESULT)
        else:
            result.disk_bytes = disk_bytes(folder)
            result.write(folder / RESULT)
        attempt.ending = "done"
        remove_states(folder)
    except Interrupted:
        attempt.ending = "interrupted"
    except BaseException as error:
        if os.getpid() != pid:
            raise  # This is a process that the task has forked, and it is exiting.
        # A program's own traceback is above, and ours would only push it out of `status`.
        is_told = LengenError if is_command else (ChangedInputError, GpuSetupError)
        is_ours = not isinstance(error, is_told)
        if not isinstance(error, ProgramError):
            text = traceback.format_exc().rstrip() if is_ours else f"== {error}"
            say(without_secrets_of_environment(text))
        has_gpu = bool(gpus or required_gpus()) and gpus == assigned_gpus()
        fault = fault_of(error, has_gpu=has_gpu)
        # SIGTERM also kills the task's subprocesses, which can cause any exception here.
        if fault == "exception" and controls.stop and not isinstance(error, LengenError):
            attempt.ending = "interrupted"
        else:
            attempt.ending, attempt.fault = "failed", fault
            attempt.error, attempt.error_key = describe_error(error), error_key(error)
    if attempt.ending != "failed":
        say(f"== {attempt.ending}" + (f" at step {attempt.step}" if attempt.step else ""))
    # If the disk is full, the supervisor reports that with its exit marker.
    with suppress(OSError):
        workspace.report()
        if workspace.parent_copy:
            workspace.parent_copy.prune()
    return attempt


def adopt_changes_to_previous(workspace: TaskWorkspace) -> None:
    """Keep what a stage that is done has written into its parent's copy, as files of its own."""
    if workspace.parent_copy and (changed := workspace.parent_copy.adopt_changes()):
        names = printable(first_few(map(str, changed)))
        say(f"\n== Written into the copy of the earlier stage, and moved to this task: {names}")


def _modified(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def _with_paths_in_copy(params: Params, copy: TaskCopy | None) -> Params:
    """Return the parameters with each absolute path into the project leading into the copy."""

    def moved(value: Any) -> Any:
        if copy and (type(value) is str or isinstance(value, Path)):
            return type(value)(copy.launcher.relocate(str(value)))
        if type(value) in (list, tuple):
            return type(value)(map(moved, value))
        return {key: moved(it) for key, it in value.items()} if type(value) is dict else value

    return params.model_copy(update={n: new for n, it in params if (new := moved(it)) != it})


def _previous_result(folder: Path, attempt: Attempt) -> Result | None:
    """Read the task's existing result. A damaged one is renamed, and counts as absent."""
    result, damage = read_result_file(folder)
    if damage:
        kept = folder / f"{RESULT}.damaged-{attempt.number:04d}"
        (folder / RESULT).replace(kept)
        say(f"{damage}; it is kept as {kept.name}")
    return result


def _run_or_score(
    study: Study[Any],
    params: Params,
    workspace: TaskWorkspace,
    previous: Result | None,
    earlier: list[Attempt],
) -> Outcome:
    if previous:
        return study.score(params, workspace)
    if any(each.ending == "done" for each in earlier):
        # If only the result was lost, the final weights can be scored without training.
        with suppress(FileNotFoundError, DamagedFileError):
            return study.score(params, workspace)
    return study.run(params, workspace)


def _make_result(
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
        format=last.format,
        metrics=outcome.metrics,
        details=masked_details(json_value(outcome.details)),
        diverged=outcome.diverged,
        task=task_id(task.number),
        params=params.model_dump(mode="json"),
        evaluation=params.evaluation(),
        submission=last.submission,
        seconds=previous.seconds if previous else round(seconds, 3),
        steps=previous.steps if previous else last.step or None,
        step_seconds=previous.step_seconds if previous else _step_seconds([*useful, last]),
        hardware=hardware.pop() if len(hardware) == 1 else None,
        code=list(dict.fromkeys([*versions, last.code])),
        dependencies=previous.dependencies if previous else None,
        own_source=(previous and previous.own_source) or last.own_source,
        spelling=(previous or since_last_fix(attempts)[0]).spelling,
        began=previous.began if previous else attempts[0].started.isoformat(),
        parent_run=(previous or first_that_counts(attempts)).parent_run,
    )


def _step_seconds(attempts: list[Attempt]) -> float | None:
    """Return the mean time of a step over the attempts that have measured one."""
    steps, seconds = 0, 0.0
    for attempt in attempts:
        if attempt.steps_per_second:
            steps += attempt.step - attempt.first_step
            seconds += (attempt.step - attempt.first_step) / attempt.steps_per_second
    return seconds / steps if steps > 0 else None


@cache
def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "lengen_hpc": lengen_hpc.__version__}
    for name in RECORDED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _redirect_output(path: Path) -> None:
    """Append all output to a file, including that of C code and the traceback of a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    faulthandler.enable()


def say(text: str) -> None:
    """Print a line, ignoring errors so that a worker can still report a full disk."""
    # A task may have replaced or closed sys.stdout, and its text need not be valid Unicode.
    with suppress(OSError):
        os.write(STDOUT, f"{text}\n".encode(errors="backslashreplace"))
