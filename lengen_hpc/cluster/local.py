"""Running jobs on this machine, in a fixed-size pool of workers on its cores or GPUs."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import psutil

from lengen_hpc.cluster.jobs import HEARTBEAT, process_record
from lengen_hpc.cluster.slurm.scripts import launch
from lengen_hpc.errors import LengenError, warn
from lengen_hpc.gpu.visibility import gpus_of_slurm_job, visible_gpus
from lengen_hpc.signals import IS_POSIX, STOP_SIGNALS, set_flag_on, signals_blocked
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.store.files import now
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.journal import Journal, Submission
from lengen_hpc.store.sweep import Sweep
from lengen_hpc.sweep.loader import is_built_in

if TYPE_CHECKING:
    from submitit import Job

POLL_SECONDS = 0.1
SECONDS_BETWEEN_REPORTS = 1
GRACE_SECONDS = 5
# Local jobs have no time limit, but submitit's executor needs one: ten years, in minutes.
NO_TIME_LIMIT = 10 * 365 * 24 * 60


@dataclass(frozen=True)
class Pool:
    """The workers that run tasks on this machine."""

    gpus: list[str]
    """Each worker's value of CUDA_VISIBLE_DEVICES, which is empty for a worker on the CPU."""
    why_no_gpu: str | None = None
    """Why the workers use the CPU, although the spec asks for a GPU or the machine has one."""

    @property
    def gpus_per_task(self) -> int:
        return len(self.gpus[0].split(",")) if any(self.gpus) else 0

    @property
    def tasks_per_gpu(self) -> int:
        return self.gpus.count(self.gpus[0]) if any(self.gpus) else 1


def require_posix(purpose: str) -> None:
    """Raise an error on Windows, since jobs are started and stopped with POSIX signals."""
    if not IS_POSIX:
        raise LengenError(
            f"{purpose} needs Linux or macOS; on Windows, use WSL. "
            "`pull` and the commands that read results work here."
        )


def local_pool(sweep: Sweep, workers: int | None, *, may_share: bool) -> Pool:
    """Choose how many workers run on this machine, and which GPUs each worker gets.

    `workers` sets the number. By default there are `tasks_per_gpu` workers for each GPU, or for
    each group of GPUs if a task needs several. Without a usable GPU, the default is one worker per
    core. If `may_share` is false, no two workers get the same GPU.
    """
    spec = sweep.spec
    on_cpu = spec.resources.gpus == 0 or sweep.tasks[0].params.device == "cpu"
    gpus = [] if on_cpu else visible_gpus()
    cpu_workers = ["" for _ in range(workers or core_count())]
    if not gpus:
        asks_for_gpu = spec.resources.gpus and not on_cpu
        return Pool(cpu_workers, "This machine has no GPU." if asks_for_gpu else None)
    if sweep.study.chooses_device and (obstacle := _why_torch_cannot_use_gpu()):
        if gpus_of_slurm_job():
            raise LengenError(f"This SLURM job holds a GPU, but {obstacle}")
        return Pool(cpu_workers, f"This machine has a GPU, but {obstacle}")
    # A built-in study would leave all GPUs except one idle.
    can_use_several = spec.program or not is_built_in(spec.study)
    wanted = (spec.resources.gpus or 1) if can_use_several else 1
    if wanted > len(gpus):
        warn(f"Warning: a task asks for {wanted} GPUs, but this machine has only {len(gpus)}.")
    size = min(wanted, len(gpus))
    starts = range(0, len(gpus) - size + 1, size)
    groups = [",".join(gpus[start : start + size]) for start in starts]
    workers = workers or len(groups) * spec.resources.tasks_per_gpu
    assigned = [groups[index % len(groups)] for index in range(workers)]
    return Pool(assigned if may_share else assigned[: len(groups)])


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _why_torch_cannot_use_gpu() -> str:
    """Return why torch cannot use this machine's GPU, or an empty string if it can.

    The check runs in a subprocess, since this process must not import torch.
    """
    command = [sys.executable, "-m", "lengen_hpc.gpu.check"]
    # In this directory, Python finds the copy of the package that is running now.
    reply = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True)
    return reply.stdout.strip()


def run(journal: Journal, submission: Submission, pool: Pool, report: Callable[[], object]) -> None:
    """Run all jobs of a local submission in the pool, and call `report` about once a second.

    No worker outlives this call, even after an error.
    """
    require_posix("running tasks")
    running: dict[int, Job[None]] = {}
    next_report = 0.0

    def has_more() -> bool:
        return len(submission.processes) < len(submission.packs) and not stop.received

    with set_flag_on(*STOP_SIGNALS) as stop:
        try:
            while has_more() or (running and not stop.received):
                for worker, gpu in enumerate(pool.gpus):
                    if worker in running and running[worker].done():
                        del running[worker]
                    if worker not in running and has_more():
                        running[worker] = job = _start_next(journal.folder, submission, gpu)
                        submission.processes.append(process_record(_pid(job)))
                        journal.rewrite(submission)
                if now() - submission.updated > HEARTBEAT:
                    journal.rewrite(submission)
                if time.monotonic() >= next_report:
                    report()
                    next_report = time.monotonic() + SECONDS_BETWEEN_REPORTS
                time.sleep(POLL_SECONDS)
        finally:
            _stop(job for job in running.values() if not job.done())
            submission.submitter = None
            submission.interrupted = stop.received
            journal.rewrite(submission)
    if stop.received:
        raise KeyboardInterrupt


def _start_next(folder: SweepFolder, submission: Submission, gpu: str) -> Job[None]:
    from submitit import LocalExecutor

    path = folder.entry(submission.number)
    command = launch([sys.executable], folder.code(submission.code), "work", path)
    executor = LocalExecutor(path)
    executor.update_parameters(timeout_min=NO_TIME_LIMIT, stderr_to_stdout=True)
    # Ctrl-C and a closed terminal must reach only this process, which then stops the workers.
    with signals_blocked(signal.SIGINT, signal.SIGHUP):
        # The executor would overwrite CUDA_VISIBLE_DEVICES, so the worker sets it.
        index = len(submission.processes)
        return executor._submit_command(f"{command} {index} --gpu={shlex.quote(gpu)}")


def _pid(job: Job[None]) -> int:
    """Return the PID of the submitit process that started a local job's worker.

    submitit uses this PID as the job's ID.
    """
    return int(job.job_id)


def _stop(jobs: Iterable[Job[None]]) -> None:
    """Ask the workers to stop between steps, and then kill whatever is left."""
    controllers = [psutil.Process(_pid(job)) for job in jobs]
    processes = _with_descendants(controllers)
    for controller in controllers:
        controller.terminate()  # It forwards the signal to the worker.
    psutil.wait_procs(controllers, timeout=GRACE_SECONDS)
    processes |= _with_descendants(controllers)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(list(processes), timeout=GRACE_SECONDS)


def _with_descendants(parents: list[psutil.Process]) -> set[psutil.Process]:
    processes = set(parents)
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            processes.update(parent.children(recursive=True))
    return processes
