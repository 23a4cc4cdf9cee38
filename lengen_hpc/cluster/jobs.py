"""The state of the jobs that a sweep's journal records, from one squeue and one sacct call.

A journal entry records an array, a single job or a local run. The entry's submitter is the process
that wrote the entry and starts the jobs. A job is alive while it is queued or running.
"""

import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import psutil

from lengen_hpc.cluster.slurm import queue
from lengen_hpc.cluster.slurm.commands import SchedulerError
from lengen_hpc.store.files import last_lines, now
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.job_files import WRAPPER_DIED, Marker, job_log, read_markers
from lengen_hpc.store.journal import JobEntry, Process, Submission

# Our own job states: SLURM no longer knows the job, or SLURM could not be asked.
VANISHED = "VANISHED"
UNKNOWN = "UNKNOWN"
LOG_TAIL_LINES = 20

# A process on another host counts as alive while it keeps rewriting its journal entry.
HEARTBEAT = timedelta(seconds=30)
HEARTBEAT_TIMEOUT = 10 * HEARTBEAT


class Job(NamedTuple):
    id: str | None
    """None until the job has been submitted or started."""
    state: str
    reason: str | None = None
    node: str | None = None
    mem: str | None = None
    marker: Marker | None = None
    """The worker's own record of whether it is running, or why it has ended."""
    wrapper_died: bool = False
    """Whether the signal before the time limit killed a wrapper, such as a container's command."""

    @property
    def is_alive(self) -> bool:
        return self.state not in queue.ENDED and self.state != VANISHED

    @property
    def never_starts(self) -> bool:
        return queue.is_permanent_reason(self.reason)


@dataclass
class Jobs:
    by_entry: dict[int, list[Job]] = field(default_factory=dict)
    """The jobs by journal entry number, in the order of the packs. Refused entries are absent."""
    adopted: list[JobEntry] = field(default_factory=list)
    """The journal entries whose job was found by name, as its ID was never stored."""
    scheduler_error: str | None = None
    """Why SLURM could not be asked. All submitted jobs then count as queued or running."""


def find_jobs(folder: SweepFolder, entries: Sequence[JobEntry]) -> Jobs:
    """Look up the jobs of these journal entries, with at most two calls to each cluster."""
    jobs = Jobs()
    on_slurm = [entry for entry in entries if not entry.is_local]
    # Check before squeue: if a submitter is dead by now, squeue shows all that it submitted.
    being_submitted = {
        entry.number for entry in on_slurm if not entry.job_id and is_alive(entry.submitter, entry)
    }
    clusters = {entry.cluster for entry in on_slurm}
    rows: queue.Rows = {}
    try:
        for cluster in clusters:
            rows |= queue.queued(sorted({entry.user for entry in on_slurm}), cluster)
    except SchedulerError as error:
        jobs.scheduler_error = (
            f"{error}; the submitted jobs are assumed to be still queued or running"
        )

    for entry in on_slurm:
        if not entry.job_id and (job_id := _accepted_id(rows.get(entry.job_name, {}))):
            entry.job_id = job_id
            if entry.number not in being_submitted:
                jobs.adopted.append(entry)
    if not jobs.scheduler_error:
        for cluster in clusters:
            on_cluster = [entry for entry in on_slurm if entry.cluster == cluster]
            _add_accounting(rows, on_cluster, cluster)

    for entry in entries:
        ids, path = _ids(entry), folder.entry(entry.number)
        if isinstance(entry, Submission) and entry.is_local:
            states = [_local_row(entry, index) for index in range(len(entry.packs))]
        elif jobs.scheduler_error:
            states = [queue.Row(UNKNOWN) for _ in ids]
        elif entry.job_id:
            rows_by_id = rows.get(entry.job_name, {})
            states = [rows_by_id.get(job_id or "", queue.Row(VANISHED)) for job_id in ids]
        elif entry.number in being_submitted:
            states = [queue.Row("PENDING") for _ in ids]
        else:
            continue
        markers = read_markers(path)
        entry_jobs = [
            Job(job_id, *row, markers.get(index))
            for index, (job_id, row) in enumerate(zip(ids, states, strict=True))
        ]
        if entry.job_name in rows:
            entry_jobs = [_cancelled_if_never_started(job, path) for job in entry_jobs]
        jobs.by_entry[entry.number] = entry_jobs
    return jobs


def pending_jobs(entry: JobEntry) -> list[Job]:
    """Return the jobs of a journal entry that sbatch has just accepted, all as PENDING."""
    return [Job(job_id, "PENDING") for job_id in _ids(entry)]


def with_logged_state(job: Job, entry_path: Path) -> Job:
    """Return an ended job, with its state corrected by SLURM's messages in the job's log.

    The log is needed because SLURM may report an out-of-memory kill as FAILED, and because squeue
    soon forgets ended jobs.
    """
    if not job.id or job.state not in ("FAILED", VANISHED):
        return job
    log = last_lines(job_log(entry_path, job.id), LOG_TAIL_LINES)
    if WRAPPER_DIED in log:
        return job._replace(wrapper_died=True)
    # A job that ran out of time may have been requeued, and then cancelled while pending.
    state = None if job.marker == "out-of-time" else queue.state_from_log(log)
    return job._replace(state=state) if state else job


def is_alive(process: Process | None, entry: JobEntry) -> bool:
    """Return whether a process that a journal entry records is still running.

    A process on another host counts as running if the entry was rewritten in the last few minutes.
    """
    if process is None or entry.submitter is None:
        return False
    if process.host != socket.gethostname():
        return now() - entry.updated < HEARTBEAT_TIMEOUT
    try:
        is_same = abs(process_record(process.pid).created - process.created) < 1
        return is_same and psutil.Process(process.pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def process_record(pid: int) -> Process:
    # Counted from boot, because setting the clock shifts the reported start time.
    created = psutil.Process(pid).create_time() - psutil.boot_time()
    return Process(host=socket.gethostname(), pid=pid, created=created)


def user_name() -> str:
    return psutil.Process().username()


def _ids(entry: JobEntry) -> list[str | None]:
    if isinstance(entry, Submission):
        return [entry.job_of(index) for index in range(len(entry.packs))]
    return [entry.job_id]


def _accepted_id(rows: dict[str, queue.Row]) -> str | None:
    """Return the ID of the job or array in `rows`, which are the squeue rows of one job name.

    A job that SLURM refused is skipped. It shows as FAILED, with no node.
    """
    accepted = (job_id for job_id, row in rows.items() if row.state != "FAILED" or row.node)
    return next((job_id.partition("_")[0] for job_id in accepted), None)


def _add_accounting(rows: queue.Rows, entries: Sequence[JobEntry], cluster: str | None) -> None:
    """Update the rows of ended jobs with the records of sacct.

    sacct can lag behind, so only squeue decides whether a job has ended.
    """

    def has_ended(entry: JobEntry, job_id: str | None) -> bool:
        row = rows.get(entry.job_name, {}).get(job_id or "")
        return row is None or row.state in queue.ENDED

    submitted = (entry for entry in entries if entry.job_id)
    ended = [
        entry for entry in submitted if any(has_ended(entry, job_id) for job_id in _ids(entry))
    ]
    if not ended:
        return
    # Accounting may be off. Then only the cause of the job's end is lost.
    with suppress(SchedulerError):
        accounted = queue.accounted(
            sorted({entry.job_id for entry in ended if entry.job_id}), cluster
        )
        for entry in ended:
            for job_id, row in accounted.get(entry.job_name, {}).items():
                if has_ended(entry, job_id) and row.state in queue.ENDED:
                    rows.setdefault(entry.job_name, {})[job_id] = row


def _local_row(submission: Submission, index: int) -> queue.Row:
    if submission.interrupted:
        return queue.Row("CANCELLED")
    if index >= len(submission.processes):
        return queue.Row("PENDING" if is_alive(submission.submitter, submission) else VANISHED)
    return queue.Row("RUNNING" if is_alive(submission.processes[index], submission) else VANISHED)


def _cancelled_if_never_started(job: Job, entry_path: Path) -> Job:
    """Return the job as CANCELLED if SLURM does not know it and it left no log or exit marker.

    SLURM keeps no record of an array element that was cancelled while the array was pending.
    """
    if job.state == VANISHED and not job.marker and not job_log(entry_path, str(job.id)).exists():
        return job._replace(state="CANCELLED")
    return job
