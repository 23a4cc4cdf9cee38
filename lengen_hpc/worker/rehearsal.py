"""The trial run that `lengen doctor` submits as a job, in place of a study's real training.

The first attempt measures speed and memory, waits for SLURM's time warning, and saves. The second
attempt resumes from that checkpoint, and tries settings that may make the task faster.
"""

import importlib
import platform
import sys
import time
from pathlib import Path
from typing import Any

from lengen_hpc.gpu.visibility import required_gpus
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.rehearsal_report import HELD_LOCK, REPORT, RehearsalReport
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.sweep.task_runner import TaskRunner
from lengen_hpc.worker.faults import describe_error
from lengen_hpc.worker.workspace import device_in_use

POLL_SECONDS = 0.1


def rehearse(
    study: TaskRunner[Any], params: Params, workspace: Workspace, sweep: SweepFolder
) -> Outcome:
    path, saved = workspace.folder / REPORT, workspace.restore()
    if saved and (report := RehearsalReport.read(path)):
        rehearsal = study.rehearsal(params, workspace)
        rehearsal.resume(saved)
        report.has_resumed = True
        report.write(path)
        report.speed_ups = rehearsal.try_speed_ups()
        report.peak_bytes_with_speed_ups = _peak_bytes()
        report.write(path)
        return Outcome(metrics={})

    report = _inspect_node(sweep)
    # A study that chooses its device fails by itself, as its real tasks would.
    if required_gpus() and params.device != "cpu" and not study.chooses_device:
        report.gpu_error = report.torch_error or _gpu_error()
    report.write(path)
    rehearsal = study.rehearsal(params, workspace)
    report.timing = rehearsal.measure()
    rehearsal.save()  # A save takes memory too.
    report.peak_bytes, report.peak_gpu_bytes = _peak_bytes(), _peak_gpu_bytes()
    report.is_measured = True
    report.device = device_in_use()
    report.write(path)
    step = 0
    while True:
        step += 1
        workspace.progress(step, step + 1, rehearsal.save)  # At the warning, it saves and raises.
        time.sleep(POLL_SECONDS)


def do_nothing() -> None:
    """Serve as the study for `lengen doctor` when the user gives no spec."""


def _inspect_node(sweep: SweepFolder) -> RehearsalReport:
    report = RehearsalReport(
        python=platform.python_version(), sees_lock=_is_held(sweep.path / HELD_LOCK)
    )
    try:
        report.torch = str(importlib.import_module("torch").__version__)
    except Exception as error:
        report.torch_error = describe_error(error)
    return report


def _gpu_error() -> str | None:
    from lengen_hpc.gpu.check import check_gpu

    try:
        check_gpu()
    except Exception as error:
        return describe_error(error)
    return None


def _peak_bytes() -> int:
    """Return this process's peak memory plus its parent's memory, since SLURM counts both."""
    import resource  # Windows lacks it.

    import psutil  # Other tasks should not pay for this import.

    task_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    supervisor = psutil.Process().parent()
    return task_bytes + (supervisor.memory_info().rss if supervisor else 0)


def _peak_gpu_bytes() -> int | None:
    torch = sys.modules.get("torch")
    return int(torch.cuda.max_memory_reserved()) if torch and torch.cuda.is_initialized() else None


def _is_held(path: Path) -> bool:
    import fcntl  # Windows lacks it.

    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False
