"""Running a task's command once: starting the program, stopping it, and reading its result."""

import math
import os
import shlex
import signal
import sys
import time
from pathlib import Path

from lengen_hpc.errors import LengenError
from lengen_hpc.formatting import printable
from lengen_hpc.signals import TIME_WARNING
from lengen_hpc.snapshot.launch import Launcher
from lengen_hpc.snapshot.task_copy import TaskCopy
from lengen_hpc.store.files import has_files, last_lines, rename_with_time
from lengen_hpc.store.task_files import LOG, PROGRAM_FOLDER, read_attempts
from lengen_hpc.studies.command.crashes import EXCEPTION, hidden_crash
from lengen_hpc.studies.command.metric_files import LOGS, States, end_last_row, find_files
from lengen_hpc.studies.command.process import ProgramProcess
from lengen_hpc.studies.command.reader import MetricsReader
from lengen_hpc.studies.command.transcript import (
    CONTINUES,
    ENDS,
    EXITED,
    HIDDEN_CRASH,
    STARTS,
    TOLD_TO_STOP,
)
from lengen_hpc.sweep.command import NO_PREVIOUS, CommandParams, changed_spellings
from lengen_hpc.sweep.study import Outcome
from lengen_hpc.worker.attempt import adopt_changes_to_previous
from lengen_hpc.worker.environment import with_own_port
from lengen_hpc.worker.faults import ProgramError
from lengen_hpc.worker.task_log import say
from lengen_hpc.worker.task_process import GRACE_SECONDS
from lengen_hpc.worker.workspace import Interrupted, TaskWorkspace

PYTHON_NAMES = ("python", "python3")
DEFAULT_VARIABLES = {
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    # Otherwise Hydra's last line would be a hint about this variable, and not the error.
    "HYDRA_FULL_ERROR": "1",
    # torchrun would kill its workers 30 s after the stop signal. That is left to us and SLURM.
    "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(24 * 3600),
}
POLL_SECONDS = 0.05
# How long a program may take to stop after a cancel or SIGTERM. The limit is shorter than our own
# grace period, since this process must live to kill the processes that the program leaves.
SECONDS_TO_STOP = GRACE_SECONDS - 5
# How much of the log is searched for an error. torchrun prints a long summary after the error.
ERROR_LINES, ERROR_BYTES = 200, 2**15
# What a shell exits with when its command was killed by signal n is 128 + n.
SHELL_SIGKILL = 128 + 9


def run_command(params: CommandParams, workspace: TaskWorkspace) -> Outcome:
    metrics = MetricsReader(params, workspace.folder)
    metrics.update()
    if (copy := workspace.copy) is None:
        raise LengenError("the task's code snapshot has lost its project.json; run `resume`")
    if metrics.transcript.has_succeeded and not _is_edited(params, workspace.folder, copy):
        # The program has already succeeded, and a corrected pattern may now find its metrics.
        return metrics.outcome()

    folder = workspace.folder / PROGRAM_FOLDER
    folder.mkdir(exist_ok=True)
    is_resuming = copy.has_own_files or has_files(folder)
    if metrics.reads_files:
        _prepare_logs(folder)
    earlier = find_files(folder)
    follows_failure = metrics.transcript.runs in metrics.transcript.ended_runs
    if params.stop_signal == TIME_WARNING.name:
        workspace.receive_time_warning()
    if workspace.parent_copy:
        _check_parent(params, workspace.parent_copy.parent)
        is_resuming |= bool(workspace.parent_copy.changed_files())
    previous = str(workspace.previous / PROGRAM_FOLDER) if workspace.previous else None
    arguments = params.arguments(str(folder), previous, resuming=is_resuming)
    start = (workspace.folder / LOG).stat().st_size
    program = _start(params, arguments, copy.launcher)
    try:
        status, is_interrupted = _wait(program, params, workspace, metrics)
    finally:
        program.kill()
    log_tail = last_lines(workspace.folder / LOG, ERROR_LINES, ERROR_BYTES)
    has_succeeded = not (is_interrupted or status)
    if has_succeeded and (crash := hidden_crash(workspace.folder, start, metrics.has_metric)):
        say(f"\n{ENDS}{HIDDEN_CRASH}")
        metrics.update()
        raise crash
    if has_succeeded:  # Before the metrics are read, since a metric file may have changed.
        adopt_changes_to_previous(workspace)
    if earlier and has_succeeded:
        _set_aside_leftovers(folder, earlier, follows_failure=follows_failure)
    ending = _ending(status)
    say(f"\n{ENDS}{TOLD_TO_STOP if is_interrupted else ''}{ending}")
    if not has_succeeded:
        metrics.update()
        raise Interrupted if is_interrupted else _error(status, ending, log_tail)
    return metrics.outcome()


def _check_parent(params: CommandParams, parent: Path) -> None:
    """Raise an error if this stage's program would get no files from the previous stage.

    The program would otherwise train from scratch, and nobody would notice.
    """
    if not params.takes_previous:
        raise LengenError(NO_PREVIOUS)
    output = parent / PROGRAM_FOLDER
    if not output.is_dir():
        raise LengenError(
            f"the earlier stage's output, {output}, is not here; fetch it with `pull --checkpoints`"
        )
    if not has_files(output):
        raise LengenError(
            f"{{previous}} is empty: the earlier stage, {parent.name}, saved nothing in its "
            "{dir}. Have the program save there, and submit with --redo"
        )


def _is_edited(params: CommandParams, folder: Path, copy: TaskCopy) -> bool:
    """Return whether the code, data or arguments have changed since the previous attempt."""
    attempts = read_attempts(folder)
    if copy.has_other_inputs:
        return True
    return len(attempts) > 1 and bool(changed_spellings(params, attempts[-2].spelling))


def _prepare_logs(folder: Path) -> None:
    """Remove an incomplete last row from each metric log, so that the program can append to it."""
    logs = [path for path in find_files(folder) if path.name in LOGS]
    for path in logs:
        if cut := end_last_row(path):
            say(f"== removed the incomplete last row of {path.name}: {printable(cut)}")
    if logs:
        say(CONTINUES)


def _set_aside_leftovers(folder: Path, earlier: States, *, follows_failure: bool) -> None:
    """Rename the metric files left over from an earlier run, so that their values are not used."""
    present = find_files(folder)
    untouched = [path for path in present if present[path] == earlier.get(path)]
    has_logged = any(path.name in LOGS for path in present.keys() - untouched)
    for path in untouched:
        if path.name not in LOGS or (follows_failure and not has_logged):
            rename_with_time(path)
            say(f"\n== {path.relative_to(folder)} is left from an earlier run, so it was renamed")


def _start(params: CommandParams, command: list[str], launcher: Launcher) -> ProgramProcess:
    if not command:
        raise LengenError("the spec's command is empty after this task's values are filled in")
    relocated = list(map(launcher.relocate, command))
    first, *rest = relocated
    launcher.enter(relocated, is_program=True)
    arguments = with_own_port([sys.executable if first in PYTHON_NAMES else first, *rest])
    say(STARTS + printable(shlex.join(arguments)))
    try:
        return ProgramProcess(arguments, _environment(), _stop_signal(params))
    except OSError as error:
        say(f"{ENDS}did not start")
        hint = "" if "/" in command[0] else "; it must be on the job's PATH, or start with ./"
        raise LengenError(f"cannot run {command[0]}: {error.strerror}{hint}") from None


def _environment() -> dict[str, str]:
    environment = DEFAULT_VARIABLES | os.environ
    # So that torchrun, and `python` in a shell script, are those of the job's environment.
    python_folder, path = str(Path(sys.executable).parent), os.get_exec_path()
    if python_folder not in path:
        path = [python_folder, *path]
    return environment | {"PATH": os.pathsep.join(path)}


def _stop_signal(params: CommandParams) -> signal.Signals | None:
    return signal.Signals[params.stop_signal] if params.stop_signal else None


def _wait(
    program: ProgramProcess, params: CommandParams, workspace: TaskWorkspace, metrics: MetricsReader
) -> tuple[int, bool]:
    """Wait for the program to end. Return its exit status, and whether it was told to stop."""
    stop_signal, is_told, kill_at = _stop_signal(params), False, math.inf
    while True:
        status = program.status(POLL_SECONDS)
        # SLURM signals the whole job, so the program may end before we pass the signal on.
        if workspace.must_stop:
            is_told, kill_at = True, min(kill_at, time.monotonic() + SECONDS_TO_STOP)
        elif workspace.is_near_time_limit and stop_signal:
            is_told |= status is None or stop_signal == TIME_WARNING
        if time.monotonic() > kill_at:
            program.kill()
        is_alive = is_told and program.pass_on(stop_signal or signal.SIGTERM)
        if status is not None:
            if not is_alive:
                return status, is_told
            time.sleep(POLL_SECONDS)
        if workspace.report_if_due():
            metrics.update_if_due()


def _ending(status: int) -> str:
    if status >= 0:
        return f"{EXITED}{status}"
    return f"got signal {-status}, {signal.strsignal(-status)}"


def _error(status: int, ending: str, lines: list[str]) -> ProgramError:
    """Return the error for a failed program.

    The error quotes the last exception in the program's output, or else the last line of output.
    """
    start = max((index for index, line in enumerate(lines) if line.startswith(STARTS)), default=-1)
    lines = lines[start + 1 :]
    raised = [match[1] for line in lines if (match := EXCEPTION.fullmatch(line.strip()))]
    # torchrun's own error only says that a worker has failed.
    raised = [error for error in raised if not error.startswith("ChildFailedError")]
    cause = next(reversed(raised or lines), "")
    was_killed = status < 0 or status == SHELL_SIGKILL
    return ProgramError(f"the program {ending}", "" if was_killed else cause, was_killed=was_killed)
