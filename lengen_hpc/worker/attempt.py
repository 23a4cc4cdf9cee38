"""Running one attempt at a task, and recording its result or classifying its error."""

import os
import platform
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
from lengen_hpc.snapshot.file_states import FolderCache
from lengen_hpc.snapshot.own_source import record_imported
from lengen_hpc.snapshot.task_copy import TaskCopy, collect_outputs, make_copy
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.job_files import Pack
from lengen_hpc.store.manifest import StoredTask
from lengen_hpc.store.secrets import texts_in, without_secrets_of_environment
from lengen_hpc.store.study_changes import params_to_run
from lengen_hpc.store.task_files import (
    COPY,
    LOG,
    METRICS,
    RESULT,
    Attempt,
    Result,
    disk_bytes,
    read_attempts,
    read_result_file,
    remove_states,
)
from lengen_hpc.store.weights import require_weights
from lengen_hpc.sweep.command import CommandParams
from lengen_hpc.sweep.loader import load_study, params_class_for, runs_own_code, runs_program
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.study import Outcome
from lengen_hpc.sweep.task_runner import TaskRunner
from lengen_hpc.worker.faults import ProgramError, describe_error, error_key, fault_of
from lengen_hpc.worker.rehearsal import rehearse
from lengen_hpc.worker.results import make_result
from lengen_hpc.worker.task_log import redirect_output, say
from lengen_hpc.worker.workspace import Controls, Interrupted, TaskWorkspace

RECORDED_PACKAGES = ("torch", "numpy", "pydantic", "submitit")


def run_attempt(
    sweep: SweepFolder,
    pack: Pack,
    task: StoredTask,
    attempt: Attempt,
    controls: Controls,
    data: FolderCache,
) -> Attempt | None:
    """Run a task in this process, and return `attempt`, updated with how the run ended.

    Return None if the task turns out to be done already.
    """
    folder = sweep.path / task.folder
    workspace = TaskWorkspace(
        folder,
        sweep,
        attempt,
        controls,
        task.params["save_every_seconds"],
        stage=task.parent.stage + 1 if task.parent else 0,
        previous=sweep.path / task.parent.folder if task.parent else None,
    )
    pid, gpus = os.getpid(), assigned_gpus()
    is_command = runs_program(pack.study)
    try:
        redirect_output(folder / LOG)
        collect_outputs(sweep, folder)  # An attempt whose job was killed may have left its outputs.
        previous = _previous_result(folder, attempt)
        if previous and previous.submission >= attempt.submission:
            return None  # A requeued job finds its own results.
        # Scoring a command again only reads its output, and so needs no copy of the project.
        if runs_own_code(pack.study, task.params) and not (is_command and previous):
            workspace.copy = make_copy(sweep, pack.study, task, attempt, previous, data)
        if workspace.copy and not is_command:
            launcher = workspace.copy.launcher
            launcher.enter(list(map(launcher.relocate, texts_in(task.params))), is_program=False)
        study = load_study(pack.study)
        study.params_class = params_class_for(study, [task.params])
        params = params_to_run(study.params_class, task.params)
        # NFS can hide a new result from the submitter.
        if previous and previous.is_current(params):
            return None

        say(f"== attempt {attempt.number}, job {attempt.job} on {attempt.host}")
        earlier = read_attempts(folder)
        attempt.packages = package_versions(study.recorded_packages)
        attempt.spelling = params.command_spelling if isinstance(params, CommandParams) else None
        workspace.report()
        if previous and not is_command:
            require_weights([folder], "scoring with the new test settings")
        elif workspace.parent_folder and not previous:
            require_weights([workspace.parent_folder], "this stage")
        relocated = params if is_command else _with_paths_in_copy(params, workspace.copy)
        logged_at = _modified(folder / METRICS) if previous else None
        if pack.is_rehearsal:
            outcome = rehearse(study, relocated, workspace, sweep)
        else:
            outcome = _run_or_score(study, relocated, workspace, previous, earlier)

        adopt_changes_to_previous(workspace)
        attempt.own_source = record_imported(sweep)
        result = make_result(task, params, outcome, previous, [*earlier, attempt])
        is_log_unchanged = logged_at and logged_at == _modified(folder / METRICS)
        if previous and is_log_unchanged and previous.logged_with != result.evaluation:
            result.log_evaluation = previous.logged_with
        if workspace.copy:  # The supervisor completes and publishes it, as it collects outputs.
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
        _log_error(error, is_command=is_command)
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


def _log_error(error: BaseException, *, is_command: bool) -> None:
    """Print the traceback of the exception being handled, or only its message if that is enough."""
    if isinstance(error, ProgramError):
        return  # The program has printed its own traceback, which ours would push out of `status`.
    self_explaining = LengenError if is_command else (ChangedInputError, GpuSetupError)
    text = f"== {error}" if isinstance(error, self_explaining) else traceback.format_exc().rstrip()
    say(without_secrets_of_environment(text))


def adopt_changes_to_previous(workspace: TaskWorkspace) -> None:
    """Move files from a task's copy of the earlier stage's folder into the task's own folder.

    Only the files that the task has written or changed are moved.
    """
    if workspace.parent_copy and (changed := workspace.parent_copy.adopt_changes()):
        names = printable(first_few(map(str, changed)))
        say(
            "\n== Files that this task wrote into its copy of the earlier stage's folder "
            f"have been moved to its own folder: {names}"
        )


def _modified(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def _with_paths_in_copy(params: Params, copy: TaskCopy | None) -> Params:
    """Return the parameters, with paths changed to point into the task's copy of the project.

    Only absolute paths that lie inside the project are changed.
    """

    def moved(value: Any) -> Any:
        if copy and (type(value) is str or isinstance(value, Path)):
            return type(value)(copy.launcher.relocate(str(value)))
        if type(value) in (list, tuple):
            return type(value)(map(moved, value))
        if type(value) is dict:
            return {key: moved(item) for key, item in value.items()}
        return value

    changed = {}
    for name, value in params:
        new_value = moved(value)
        if new_value != value:
            changed[name] = new_value
    return params.model_copy(update=changed)


def _previous_result(folder: Path, attempt: Attempt) -> Result | None:
    """Read the task's existing result. A damaged one is renamed, and counts as absent."""
    result, damage = read_result_file(folder)
    if damage:
        kept = folder / f"{RESULT}.damaged-{attempt.number:04d}"
        (folder / RESULT).replace(kept)
        say(f"{damage}. The file has been renamed to {kept.name}.")
    return result


def _run_or_score(
    study: TaskRunner[Any],
    params: Params,
    workspace: TaskWorkspace,
    previous: Result | None,
    earlier: list[Attempt],
) -> Outcome:
    if previous:
        return study.score(params, workspace)
    if any(attempt.ending == "done" for attempt in earlier):
        # If only the result was lost, the final weights can be scored without training.
        with suppress(FileNotFoundError, DamagedFileError):
            return study.score(params, workspace)
    return study.run(params, workspace)


@cache
def package_versions(of_study: tuple[str, ...] = ()) -> dict[str, str]:
    versions = {"python": platform.python_version(), "lengen_hpc": lengen_hpc.__version__}
    for name in (*RECORDED_PACKAGES, *of_study):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
