"""The journal: all that was asked of a sweep or sent for it, in numbered entries.

Whoever acts reads the journal, decides, and claims the next number. Whoever loses that claim has
decided on old news, and starts again. So no task is sent twice, with or without a working lock.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from lengen_hpc.errors import DamagedFileError, warn
from lengen_hpc.store.files import Record, claim, now, numbers_in, read_record
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.job_files import job_id_from_logs
from lengen_hpc.sweep.resources import Resources

ENTRY = "entry.json"


class Process(BaseModel):
    host: str
    pid: int
    created: float
    """Tells the process from a later one with the same ID."""


class Terms(BaseModel):
    """What a task's failures so far have changed for its next attempt."""

    model_config = ConfigDict(frozen=True)

    strikes: int = 0
    """Attempts in a row that failed with no progress."""
    mem: str | None = None
    """Set once the spec's has proved too little."""
    gpu_savings: int = 0
    """How often the study is asked to use less GPU memory."""
    needs_own_gpu: bool = False
    """Set once it has run out of memory beside other tasks."""


class _Entry(Record):
    number: int = 0
    updated: datetime = Field(default_factory=now)


class Request(_Entry):
    """A person's `submit`, `resume` or `redo`."""

    kind: Literal["request"] = "request"
    tasks: list[int]
    """The unfinished tasks that it covers, which may from now on be retried unasked."""
    owed: list[int]
    """Those of them that are to be sent, at once or when the site's limits allow."""
    redone: list[int] = Field(default_factory=list)
    """Those whose past no longer counts."""
    code: str
    site: dict[str, Any] | None
    """None for a local run."""
    profile: str | None = None
    """The site's file, from the root."""


class Cancellation(_Entry):
    kind: Literal["cancellation"] = "cancellation"
    tasks: list[int]
    """The unfinished tasks that it covers, which are no longer retried unasked."""
    stopped: list[int]
    """Those of them that were alive or owed."""


class Batch(_Entry):
    """What becomes jobs. It is recorded first, so a job can always be found again by its name."""

    is_local: bool = False
    job_name: str
    user: str
    code: str
    sender: Process | None
    """Who is still starting its jobs, and alone may rewrite the entry."""
    job_id: str | None = None
    """What sbatch answered."""
    cluster: str | None = None
    """The `--clusters` that it was sent with, without which SLURM does not find its jobs."""


class Submission(Batch):
    """One job array, one plain job, or one local run."""

    kind: Literal["submission"] = "submission"
    resources: Resources
    """Of one task, with the `tasks_per_gpu` that really hold."""
    packs: list[list[int]]
    """The task numbers of each job."""
    terms: dict[int, Terms] = Field(default_factory=dict)
    """By task number, where they are not the default."""
    is_array: bool = False
    bad_nodes: list[str] = Field(default_factory=list)
    """Where its tasks met a fault of the node."""
    processes: list[Process] = Field(default_factory=list)
    """A local run's jobs so far, in the order of `packs`."""
    interrupted: bool = False
    """Whether Ctrl-C ended the local run."""

    @property
    def tasks(self) -> list[int]:
        return [number for pack in self.packs for number in pack]

    def job_of(self, index: int) -> str | None:
        """The ID of a pack's job, once it has one."""
        if self.is_local:
            return str(self.processes[index].pid) if index < len(self.processes) else None
        return f"{self.job_id}_{index}" if self.job_id and self.is_array else self.job_id


class Finisher(Batch):
    """A finishing job."""

    kind: Literal["finisher"] = "finisher"
    site: dict[str, Any]
    after: list[int]
    """The submissions that it waits for."""


Entry = Request | Cancellation | Submission | Finisher
_READER: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="kind")])


def read_entry(folder: SweepFolder, number: int) -> Entry | None:
    try:
        entry = read_record(folder.entry(number) / ENTRY, _READER.validate_json)
    except DamagedFileError as error:
        warn(f"{error}; it is left out, so its unfinished tasks may be sent again")
        return None
    if isinstance(entry, Batch) and not entry.is_local and not entry.job_id:
        entry.job_id = job_id_from_logs(folder.entry(number))
    return entry


@dataclass
class Journal:
    folder: SweepFolder
    entries: list[Entry]
    next_number: int

    @property
    def next_path(self) -> Path:
        return self.folder.entry(self.next_number)

    @property
    def last_request(self) -> Request | None:
        return next((each for each in reversed(self.entries) if isinstance(each, Request)), None)

    @property
    def last_slurm_request(self) -> Request | None:
        requests = (each for each in reversed(self.entries) if isinstance(each, Request))
        return next((request for request in requests if request.site is not None), None)

    def append(self, entry: Entry, files: Mapping[str, bytes] | None = None) -> None:
        """Raises OvertakenError if anybody else has appended since this journal was read."""
        entry.number = self.next_number
        claim(self.next_path, {ENTRY: entry.encode(), **(files or {})})
        self.entries.append(entry)
        self.next_number += 1

    def rewrite(self, entry: Batch) -> None:
        entry.updated = now()
        entry.write(self.folder.entry(entry.number) / ENTRY)


def read_journal(folder: SweepFolder) -> Journal:
    numbers = numbers_in(folder.journal)
    entries = [entry for number in numbers if (entry := read_entry(folder, number))]
    return Journal(folder, entries, max(numbers, default=0) + 1)


class Slot(NamedTuple):
    submission: Submission
    pack: int
    is_first: bool


@dataclass
class History:
    """Each is by task number."""

    slots: dict[int, Slot] = field(default_factory=dict)
    """Where it was last sent."""
    asked: dict[int, Request] = field(default_factory=dict)
    """The last request for it, unless that was cancelled."""
    owed: set[int] = field(default_factory=set)
    """Asked to be sent, and not sent since."""
    stopped: set[int] = field(default_factory=set)
    """Cancelled, and not sent since."""


def replay(entries: Iterable[Entry]) -> History:
    history = History()
    for entry in entries:
        if isinstance(entry, Request):
            history.asked.update(dict.fromkeys(entry.tasks, entry))
            history.owed.update(entry.owed)
            history.stopped.difference_update(entry.redone)
            for number in entry.redone:
                history.slots.pop(number, None)
        elif isinstance(entry, Cancellation):
            history.stopped.update(entry.stopped)
            history.owed.difference_update(entry.tasks)
            for number in entry.tasks:
                history.asked.pop(number, None)
        elif isinstance(entry, Submission):
            for index, pack in enumerate(entry.packs):
                history.slots.update(dict.fromkeys(pack, Slot(entry, index, is_first=False)))
                history.slots[pack[0]] = Slot(entry, index, is_first=True)
                history.owed.difference_update(pack)
                history.stopped.difference_update(pack)
    return history


def taken_away(entry: Entry) -> set[int]:
    """The tasks that an earlier job must leave alone, once this entry exists."""
    if isinstance(entry, Submission):
        return set(entry.tasks)
    if isinstance(entry, Cancellation):
        return set(entry.stopped)
    return set(entry.redone) if isinstance(entry, Request) else set()
