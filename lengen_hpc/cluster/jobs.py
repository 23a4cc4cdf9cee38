"""The state of the jobs that journal entries stand for, from one squeue and one sacct call."""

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

# A process on another host counts as alive for as long as it keeps rewriting its entry.
HEARTBEAT = timedelta(seconds=30)
HEARTBEAT_TIMEOUT = 10 * HEARTBEAT


class Job(NamedTuple):
    id: str | None
    """None until it has been submitted or started."""
    state: str
    reason: str | None = None
    node: str | None = None
    mem: str | None = None
    marker: Marker | None = None
    wrapper_died: bool = False
    """Whether the time warning killed the program that srun had started around the worker."""

    @property
    def is_alive(self) -> bool:
        return self.state not in queue.ENDED and self.state != VANISHED

    @property
    def never_starts(self) -> bool:
        return queue.is_permanent_reason(self.reason)


@dataclass
class Jobs:
    by_entry: dict[int, list[Job]] = field(default_factory=dict)
    """Each entry's jobs, in the order of its packs. Entries that sbatch refused are absent."""
    adopted: list[JobEntry] = field(default_factory=list)
    """Entries whose submitter died before storing the job ID, and whose job was found by name."""
    scheduler_error: str | None = None
    """Why the scheduler could not be asked. Its jobs then count as alive."""


def find_jobs(folder: SweepFolder, batches: Sequence[JobEntry]) -> Jobs:
    """Look up the jobs of these entries, with at most two calls to each cluster."""
    jobs = Jobs()
    on_slurm = [batch for batch in batches if not batch.is_local]
    # Check before squeue: if a submitter is dead by now, squeue shows all that it submitted.
    being_submitted = {b.number for b in on_slurm if not b.job_id and is_alive(b.submitter, b)}
    clusters = {batch.cluster for batch in on_slurm}
    rows: queue.Rows = {}
    try:
        for cluster in clusters:
            rows |= queue.queued(sorted({batch.user for batch in on_slurm}), cluster)
    except SchedulerError as error:
        jobs.scheduler_error = f"{error}; the submitted jobs are assumed to be alive"

    for batch in on_slurm:
        if not batch.job_id and (job_id := _accepted_id(rows.get(batch.job_name, {}))):
            batch.job_id = job_id
            if batch.number not in being_submitted:
                jobs.adopted.append(batch)
    if not jobs.scheduler_error:
        for cluster in clusters:
            on_cluster = [batch for batch in on_slurm if batch.cluster == cluster]
            _add_accounting(rows, on_cluster, cluster)

    for batch in batches:
        ids = _ids(batch)
        if isinstance(batch, Submission) and batch.is_local:
            states = [_local_row(batch, index) for index in range(len(batch.packs))]
        elif jobs.scheduler_error:
            states = [queue.Row(UNKNOWN)] * len(ids)
        elif batch.job_id:
            named = rows.get(batch.job_name, {})
            states = [named.get(job_id or "", queue.Row(VANISHED)) for job_id in ids]
        elif batch.number in being_submitted:
            states = [queue.Row("PENDING")] * len(ids)
        else:
            continue
        markers = read_markers(folder.entry(batch.number))
        found = [
            Job(job_id, *row, markers.get(index))
            for index, (job_id, row) in enumerate(zip(ids, states, strict=True))
        ]
        if batch.job_name in rows:
            found = [_cancelled_if_never_started(job, folder.entry(batch.number)) for job in found]
        jobs.by_entry[batch.number] = found
    return jobs


def pending_jobs(batch: JobEntry) -> list[Job]:
    """Return the jobs of an entry that sbatch has just accepted."""
    return [Job(job_id, "PENDING") for job_id in _ids(batch)]


def with_logged_state(job: Job, entry_path: Path) -> Job:
    """Refine an ended job's state from its log.

    SLURM can report a kill for lack of memory as FAILED, and squeue soon forgets ended jobs.
    """
    if not job.id or job.state not in ("FAILED", VANISHED):
        return job
    log = last_lines(job_log(entry_path, job.id), LOG_TAIL_LINES)
    if WRAPPER_DIED in log:
        return job._replace(wrapper_died=True)
    # A job that ran out of time may have been requeued, and then cancelled while pending.
    state = None if job.marker == "out-of-time" else queue.state_from_log(log)
    return job._replace(state=state) if state else job


def is_alive(process: Process | None, batch: JobEntry) -> bool:
    """Return whether a batch's submitter, or one of its local jobs, is still running."""
    if process is None or batch.submitter is None:
        return False
    if process.host != socket.gethostname():
        return now() - batch.updated < HEARTBEAT_TIMEOUT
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


def _ids(batch: JobEntry) -> list[str | None]:
    if isinstance(batch, Submission):
        return [batch.job_of(index) for index in range(len(batch.packs))]
    return [batch.job_id]


def _accepted_id(rows: dict[str, queue.Row]) -> str | None:
    """Return the ID that jobs of one name share, skipping refused ones (FAILED, on no node)."""
    accepted = (job_id for job_id, row in rows.items() if row.state != "FAILED" or row.node)
    return next((job_id.partition("_")[0] for job_id in accepted), None)


def _add_accounting(rows: queue.Rows, batches: Sequence[JobEntry], cluster: str | None) -> None:
    """Update the rows of ended jobs from sacct. It can lag, so only squeue says what is alive."""

    def has_ended(batch: JobEntry, job_id: str | None) -> bool:
        row = rows.get(batch.job_name, {}).get(job_id or "")
        return row is None or row.state in queue.ENDED

    ended = [b for b in batches if b.job_id and any(has_ended(b, each) for each in _ids(b))]
    if not ended:
        return
    # Accounting may be off. Then only the cause of the job's end is lost.
    with suppress(SchedulerError):
        accounted = queue.accounted(sorted({b.job_id for b in ended if b.job_id}), cluster)
        for batch in ended:
            for job_id, row in accounted.get(batch.job_name, {}).items():
                if has_ended(batch, job_id) and row.state in queue.ENDED:
                    rows.setdefault(batch.job_name, {})[job_id] = row


def _local_row(submission: Submission, index: int) -> queue.Row:
    if submission.interrupted:
        return queue.Row("CANCELLED")
    if index >= len(submission.processes):
        return queue.Row("PENDING" if is_alive(submission.submitter, submission) else VANISHED)
    return queue.Row("RUNNING" if is_alive(submission.processes[index], submission) else VANISHED)


def _cancelled_if_never_started(job: Job, entry_path: Path) -> Job:
    """Recognize an element that was cancelled while its array was pending: SLURM drops those."""
    if job.state == VANISHED and not job.marker and not job_log(entry_path, str(job.id)).exists():
        return job._replace(state="CANCELLED")
    return job
