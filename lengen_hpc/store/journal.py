"""The journal: a numbered entry for every request, cancellation and submitted job of a sweep.

A process reads the journal, decides what to do, and atomically claims the next number. If another
process has claimed it first, the decision is out of date, and the process starts over. So no task
is submitted twice, even without a working lock.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from lengen_hpc.errors import DamagedFileError, warn
from lengen_hpc.spec.resources import Resources
from lengen_hpc.store.files import Record, claim, now, numbers_in, parse_stored, read_if_exists
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.formats import FORMAT
from lengen_hpc.store.git_state import GitState
from lengen_hpc.store.job_files import job_id_from_logs
from lengen_hpc.store.upgrade import records as upgrade

ENTRY = "entry.json"


class Process(BaseModel):
    host: str
    pid: int
    created: float
    """The start time, which distinguishes the process from a later process with the same PID."""


class RetryState(BaseModel, frozen=True):
    """A task's count of failures, and the changes to its resources for the next attempt."""

    failures: int = 0
    """How many attempts in a row have failed without progress."""
    mem: str | None = None
    """The memory to ask for, once the spec's amount has proved too little."""
    gpu_memory_halvings: int = 0
    """How many times to apply `Study.with_less_gpu_memory`."""
    needs_own_gpu: bool = False
    """Whether the task has run out of memory while sharing a GPU."""


class _Entry(Record):
    format: int = FORMAT
    number: int = 0
    updated: datetime = Field(default_factory=now)

    @classmethod
    def from_format_1(cls, stored: dict[str, Any], path: Path) -> dict[str, Any]:
        return upgrade.journal_entry(stored)

    def encode(self) -> bytes:
        return upgrade.encode_journal_entry(super().encode(), self.format)


class Request(_Entry):
    """A journal entry that records the user's `submit`, `resume` or `redo`."""

    kind: Literal["request"] = "request"
    tasks: list[int]
    """The unfinished tasks that the request covers. They may now be retried automatically."""
    pending: list[int]
    """The tasks to submit, now or as soon as the site's limits allow."""
    redone: list[int] = Field(default_factory=list)
    """The tasks whose earlier submissions no longer count."""
    code: str
    site: dict[str, Any] | None
    """The site profile's contents, or None for a local run."""
    profile: str | None = None
    """The site profile's path, relative to the root."""
    git: GitState | None = Field(default=None, exclude_if=lambda git: git is None)


class Halt(BaseModel):
    """The reason why a job cancelled the sweep's queued jobs: no task so far could use its GPU."""

    cause: str
    is_final: bool
    """If False, the stopped tasks will be submitted again, to run on other nodes."""


class Cancellation(_Entry):
    kind: Literal["cancellation"] = "cancellation"
    tasks: list[int]
    """The unfinished tasks that were cancelled. They are no longer retried automatically."""
    stopped: list[int]
    """The cancelled tasks that were queued, running or waiting to be submitted."""
    halt: Halt | None = Field(default=None, exclude_if=lambda halt: halt is None)
    """Set if the tasks were cancelled by a job, and not by the user."""


class JobEntry(_Entry):
    """A journal entry that records the submission of jobs.

    The entry is written before the jobs are submitted, so that they can be found by `job_name`
    even if the submitting process dies.
    """

    is_local: bool = False
    job_name: str
    user: str
    code: str
    submitter: Process | None
    """The process that is still starting the jobs. No other may rewrite the entry meanwhile."""
    job_id: str | None = None
    """The ID that sbatch returned."""
    cluster: str | None = None
    """The value of `--clusters`, which SLURM needs to find the jobs again."""


class Submission(JobEntry):
    """A journal entry for tasks that were submitted as a job array, a single job or a local run."""

    kind: Literal["submission"] = "submission"
    resources: Resources
    """The resources of one task, with the `tasks_per_gpu` actually used."""
    packs: list[list[int]]
    """The task numbers of each job."""
    retry_states: dict[int, RetryState] = Field(default_factory=dict)
    """The retry state of each task whose state is not the default, by task number."""
    is_array: bool = False
    bad_nodes: list[str] = Field(default_factory=list)
    """The nodes on which these tasks have met a hardware fault before."""
    processes: list[Process] = Field(default_factory=list)
    """The jobs that a local run has started so far, in the order of `packs`."""
    interrupted: bool = False
    """Whether Ctrl-C ended the local run."""

    @property
    def tasks(self) -> list[int]:
        return [number for pack in self.packs for number in pack]

    def job_of(self, index: int) -> str | None:
        """Return the ID of the submission's job number `index`, or None if it has no ID yet."""
        if self.is_local:
            return str(self.processes[index].pid) if index < len(self.processes) else None
        return f"{self.job_id}_{index}" if self.job_id and self.is_array else self.job_id


class Finisher(JobEntry):
    """A journal entry for a job that runs after the others, to retry tasks or make the tables."""

    kind: Literal["finisher"] = "finisher"
    site: dict[str, Any]
    after: list[int]
    """The entry numbers of the submissions that the job waits for."""


Entry = Request | Cancellation | Submission | Finisher
ENTRY_CLASSES: dict[str, type[Entry]] = {
    "request": Request,
    "cancellation": Cancellation,
    "submission": Submission,
    "finisher": Finisher,
}


@dataclass
class Journal:
    folder: SweepFolder
    entries: list[Entry]
    next_number: int

    @property
    def format(self) -> int:
        """The file format of the first entry, or the newest format if the journal is empty.

        All later entries, and the records that their jobs write, use the same format.
        """
        return self.entries[0].format if self.entries else FORMAT

    @property
    def next_path(self) -> Path:
        return self.folder.entry(self.next_number)

    @property
    def last_request(self) -> Request | None:
        return next((entry for entry in reversed(self.entries) if isinstance(entry, Request)), None)

    @property
    def last_slurm_request(self) -> Request | None:
        requests = (entry for entry in reversed(self.entries) if isinstance(entry, Request))
        return next((request for request in requests if request.site is not None), None)

    @property
    def halts(self) -> list[tuple[int, Halt]]:
        """Each cancellation caused by an unusable GPU, with its entry number, oldest first."""
        cancellations = (entry for entry in self.entries if isinstance(entry, Cancellation))
        return [(entry.number, entry.halt) for entry in cancellations if entry.halt]

    def git_state_of(self, code: str) -> GitState | None:
        """Return the repository's state when the snapshot `code` was last submitted."""
        requests = (entry for entry in reversed(self.entries) if isinstance(entry, Request))
        return next((request.git for request in requests if request.code == code), None)

    def append(self, entry: Entry, files: Mapping[str, bytes] | None = None) -> None:
        """Add an entry, or raise ConcurrentWriteError if another process has added one first."""
        entry.number, entry.format = self.next_number, self.format
        claim(self.next_path, {ENTRY: entry.encode(), **(files or {})})
        self.entries.append(entry)
        self.next_number += 1

    def rewrite(self, entry: JobEntry) -> None:
        entry.updated = now()
        entry.write(self.folder.entry(entry.number) / ENTRY)


def read_journal(folder: SweepFolder) -> Journal:
    numbers = numbers_in(folder.journal)
    entries = [entry for number in numbers if (entry := read_entry(folder, number))]
    return Journal(folder, entries, max(numbers, default=0) + 1)


def read_entry(folder: SweepFolder, number: int) -> Entry | None:
    try:
        entry = _read_entry_file(folder.entry(number) / ENTRY)
    except DamagedFileError as error:
        warn(f"{error}. This journal entry is ignored, so its unfinished tasks may be resubmitted.")
        return None
    if isinstance(entry, JobEntry) and not entry.is_local and not entry.job_id:
        entry.job_id = job_id_from_logs(folder.entry(number))
    return entry


def _read_entry_file(path: Path) -> Entry | None:
    if (content := read_if_exists(path)) is None:
        return None
    stored = parse_stored(content, path)
    if (entry_class := ENTRY_CLASSES.get(str(stored.get("kind")))) is None:
        raise DamagedFileError(f'{path} is damaged: its "kind" field has an unknown value')
    return entry_class.from_stored(stored, path)


class Slot(NamedTuple):
    """A task's place in a submission: the index of its job, and whether it is first in that job."""

    submission: Submission
    pack: int
    is_first: bool


@dataclass
class History:
    """What the journal says about each task, by task number."""

    slots: dict[int, Slot] = field(default_factory=dict)
    """Where each task was last submitted."""
    requests: dict[int, Request] = field(default_factory=dict)
    """The last request that covers each task, unless the task was cancelled since."""
    pending: set[int] = field(default_factory=set)
    """The tasks that were requested, and have not been submitted since."""
    stopped: set[int] = field(default_factory=set)
    """The tasks that were cancelled, and have not been submitted since."""


def replay(entries: Iterable[Entry]) -> History:
    """Go through journal entries in order, to find each task's last request and submission."""
    history = History()
    for entry in entries:
        if isinstance(entry, Request):
            history.requests.update(dict.fromkeys(entry.tasks, entry))
            history.pending.update(entry.pending)
            history.stopped.difference_update(entry.redone)
            for number in entry.redone:
                history.slots.pop(number, None)
        elif isinstance(entry, Cancellation) and entry.halt and not entry.halt.is_final:
            history.pending.update(entry.stopped)
            for number in entry.stopped:
                history.slots.pop(number, None)
        elif isinstance(entry, Cancellation):
            history.stopped.update(entry.stopped)
            history.pending.difference_update(entry.tasks)
            for number in entry.tasks:
                history.requests.pop(number, None)
        elif isinstance(entry, Submission):
            for index, pack in enumerate(entry.packs):
                history.slots.update(dict.fromkeys(pack, Slot(entry, index, is_first=False)))
                history.slots[pack[0]] = Slot(entry, index, is_first=True)
                history.pending.difference_update(pack)
                history.stopped.difference_update(pack)
    return history


def revoked_tasks(entry: Entry) -> set[int]:
    """Return the tasks that this entry cancels or resubmits. Earlier jobs must skip these tasks."""
    if isinstance(entry, Submission):
        return set(entry.tasks)
    if isinstance(entry, Cancellation):
        return set(entry.stopped)
    return set(entry.redone) if isinstance(entry, Request) else set()
