"""The state of the jobs behind journal entries: from two calls to each cluster at most."""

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
from lengen_hpc.cluster.slurm.queue import ending_in, is_dead_end
from lengen_hpc.store.files import last_lines, now
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.job_files import Mark, job_log, read_marks
from lengen_hpc.store.journal import Batch, Process, Submission

# Two job states of our own, beside SLURM's.
VANISHED = "VANISHED"
UNKNOWN = "UNKNOWN"
LINES_OF_AN_ENDING = 20

HEARTBEAT = timedelta(seconds=30)
SILENCE_MEANS_DEAD = 10 * HEARTBEAT


class Job(NamedTuple):
    id: str | None
    """None while its sender has yet to start it."""
    state: str
    reason: str | None = None
    node: str | None = None
    mem: str | None = None
    mark: Mark | None = None

    @property
    def is_alive(self) -> bool:
        return self.state not in queue.ENDED and self.state != VANISHED

    @property
    def never_starts(self) -> bool:
        return is_dead_end(self.reason)


@dataclass
class Jobs:
    by_entry: dict[int, list[Job]] = field(default_factory=dict)
    """In the order of the packs. An entry that sbatch never took is left out."""
    adopted: list[Batch] = field(default_factory=list)
    """Entries whose job was found, though their sender never recorded it."""
    doubt: str | None = None
    """Why the scheduler could not be asked. Its jobs then count as alive."""


def find_jobs(folder: SweepFolder, batches: Sequence[Batch]) -> Jobs:
    jobs = Jobs()
    on_slurm = [batch for batch in batches if not batch.is_local]
    # Before squeue: a sender that is gone by now has done all that it ever will.
    sending = {b.number for b in on_slurm if not b.job_id and is_alive(b.sender, b)}
    clusters = {batch.cluster for batch in on_slurm}
    rows: queue.Rows = {}
    try:
        for cluster in clusters:
            rows |= queue.queued(sorted({batch.user for batch in on_slurm}), cluster)
    except SchedulerError as error:
        jobs.doubt = f"{error}; the tasks sent to SLURM are taken to be alive"

    for batch in on_slurm:
        if not batch.job_id and (job_id := _taken(rows.get(batch.job_name, {}))):
            batch.job_id = job_id
            if batch.number not in sending:
                jobs.adopted.append(batch)
    if not jobs.doubt:
        for cluster in clusters:
            _add_endings(rows, [batch for batch in on_slurm if batch.cluster == cluster], cluster)

    for batch in batches:
        ids = _ids(batch)
        if isinstance(batch, Submission) and batch.is_local:
            states = [_local_row(batch, index) for index in range(len(batch.packs))]
        elif jobs.doubt:
            states = [queue.Row(UNKNOWN)] * len(ids)
        elif batch.job_id:
            named = rows.get(batch.job_name, {})
            states = [named.get(job_id or "", queue.Row(VANISHED)) for job_id in ids]
        elif batch.number in sending:
            states = [queue.Row("PENDING")] * len(ids)
        else:
            continue
        marks = read_marks(folder.entry(batch.number))
        found = [
            Job(job_id, *row, marks.get(index))
            for index, (job_id, row) in enumerate(zip(ids, states, strict=True))
        ]
        if batch.job_name in rows:
            found = [_in_known_array(job, folder.entry(batch.number)) for job in found]
        jobs.by_entry[batch.number] = found
    return jobs


def as_logged(job: Job, entry_path: Path) -> Job:
    """Its log may say more: a kill for memory can show as FAILED, and squeue forgets."""
    # One that ran out of time may have been requeued, and cancelled as it waited.
    if not job.id or job.state not in ("FAILED", VANISHED) or job.mark == "out-of-time":
        return job
    ending = ending_in(last_lines(job_log(entry_path, job.id), LINES_OF_AN_ENDING))
    return job._replace(state=ending) if ending else job


def _taken(rows: dict[str, queue.Row]) -> str | None:
    """The ID of these jobs of one name. A refusal too can leave a record: FAILED, on no node."""
    taken = (job_id for job_id, row in rows.items() if row.state != "FAILED" or row.node)
    return next((job_id.partition("_")[0] for job_id in taken), None)


def _in_known_array(job: Job, entry_path: Path) -> Job:
    """SLURM keeps no record of an element that is cancelled while its array waits."""
    if job.state == VANISHED and not job.mark and not job_log(entry_path, str(job.id)).exists():
        return job._replace(state="CANCELLED")
    return job


def _add_endings(rows: queue.Rows, batches: Sequence[Batch], cluster: str | None) -> None:
    """Only squeue says that a job is alive; sacct, which can lag, says better how one ended."""

    def has_ended(batch: Batch, job_id: str | None) -> bool:
        row = rows.get(batch.job_name, {}).get(job_id or "")
        return row is None or row.state in queue.ENDED

    ended = [b for b in batches if b.job_id and any(has_ended(b, each) for each in _ids(b))]
    if not ended:
        return
    # Accounting may be off. The jobs have ended all the same; only the cause is lost.
    with suppress(SchedulerError):
        accounted = queue.accounted(sorted({b.job_id for b in ended if b.job_id}), cluster)
        for batch in ended:
            for job_id, row in accounted.get(batch.job_name, {}).items():
                if has_ended(batch, job_id) and row.state in queue.ENDED:
                    rows.setdefault(batch.job_name, {})[job_id] = row


def _ids(batch: Batch) -> list[str | None]:
    if isinstance(batch, Submission):
        return [batch.job_of(index) for index in range(len(batch.packs))]
    return [batch.job_id]


def _local_row(submission: Submission, index: int) -> queue.Row:
    if submission.interrupted:
        return queue.Row("CANCELLED")
    if index >= len(submission.processes):
        return queue.Row("PENDING" if is_alive(submission.sender, submission) else VANISHED)
    return queue.Row("RUNNING" if is_alive(submission.processes[index], submission) else VANISHED)


def describe(pid: int) -> Process:
    # Counted from boot, because setting the clock moves a process's calendar start time.
    created = psutil.Process(pid).create_time() - psutil.boot_time()
    return Process(host=socket.gethostname(), pid=pid, created=created)


def user_name() -> str:
    return psutil.Process().username()


def is_alive(process: Process | None, batch: Batch) -> bool:
    """Whether a batch's sender, or one of its local jobs, still runs."""
    if process is None or batch.sender is None:
        return False
    if process.host != socket.gethostname():
        return now() - batch.updated < SILENCE_MEANS_DEAD
    try:
        is_same = abs(describe(process.pid).created - process.created) < 1
        return is_same and psutil.Process(process.pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
