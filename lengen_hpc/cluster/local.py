"""A bounded pool on submitit's local executor, which would start every job at once."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import psutil

from lengen_hpc.cluster.machine import Pool, require_posix
from lengen_hpc.cluster.processes import HEARTBEAT, describe
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.slurm.scripts import launch
from lengen_hpc.signals import STOP_SIGNALS, children_deaf_to_terminal, flag_on
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.journal import Journal, Submission
from lengen_hpc.store.records import now

if TYPE_CHECKING:
    from submitit import Job

POLL_SECONDS = 0.1
SECONDS_BETWEEN_REPORTS = 1
GRACE_SECONDS = 5
# A time limit is for sharing a cluster; the executor needs one, so it gets ten years.
NO_TIME_LIMIT = 10 * 365 * 24 * 60


def run(journal: Journal, submission: Submission, pool: Pool, report: Callable[[], object]) -> None:
    """Run a recorded submission to its end. However this returns, no worker outlives it."""
    require_posix("running tasks")
    running: dict[int, Job[None]] = {}
    next_report = 0.0

    def has_more() -> bool:
        return len(submission.processes) < len(submission.packs) and not stop.received

    with flag_on(*STOP_SIGNALS) as stop:
        try:
            while has_more() or (running and not stop.received):
                for worker, gpu in enumerate(pool.gpus):
                    if worker in running and running[worker].done():
                        del running[worker]
                    if worker not in running and has_more():
                        running[worker] = job = _start_next(journal.folder, submission, gpu)
                        submission.processes.append(describe(_pid(job)))
                        journal.rewrite(submission)
                if now() - submission.updated > HEARTBEAT:
                    journal.rewrite(submission)
                if time.monotonic() >= next_report:
                    report()
                    next_report = time.monotonic() + SECONDS_BETWEEN_REPORTS
                time.sleep(POLL_SECONDS)
        finally:
            _end(job for job in running.values() if not job.done())
            submission.sender = None
            submission.interrupted = stop.received
            journal.rewrite(submission)
    if stop.received:
        raise KeyboardInterrupt


def _start_next(folder: SweepFolder, submission: Submission, gpu: str) -> Job[None]:
    from submitit import LocalExecutor

    path = folder.entry(submission.number)
    command = launch(Site(), folder.code(submission.code), "work", path)
    executor = LocalExecutor(path)
    executor.update_parameters(timeout_min=NO_TIME_LIMIT, stderr_to_stdout=True)
    with children_deaf_to_terminal():
        # The executor would overwrite CUDA_VISIBLE_DEVICES, so the worker sets it.
        index = len(submission.processes)
        return executor._submit_command(f"{command} {index} --gpu={shlex.quote(gpu)}")


def _pid(job: Job[None]) -> int:
    """A local job's ID is that of submitit's controller process, the worker's parent."""
    return int(job.job_id)


def _end(jobs: Iterable[Job[None]]) -> None:
    """Ask the workers to stop between steps, then kill whatever is left."""
    controllers = [psutil.Process(_pid(job)) for job in jobs]
    processes = _with_descendants(controllers)
    for controller in controllers:
        controller.terminate()  # It passes the signal on.
    psutil.wait_procs(controllers, timeout=GRACE_SECONDS)
    processes |= _with_descendants(controllers)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(list(processes), timeout=GRACE_SECONDS)


def _with_descendants(parents: list[psutil.Process]) -> set[psutil.Process]:
    family = set(parents)
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            family.update(parent.children(recursive=True))
    return family
