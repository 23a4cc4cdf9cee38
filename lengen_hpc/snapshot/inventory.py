"""The records of a task's copy: what it started with, and what is left of it between attempts."""

import marshal
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from lengen_hpc.snapshot.assembly import Placement
from lengen_hpc.snapshot.fingerprints import FolderCache
from lengen_hpc.snapshot.kinds import NEVER_COPIED
from lengen_hpc.snapshot.log import Logged, read_log
from lengen_hpc.snapshot.names import absolute
from lengen_hpc.snapshot.outside import Outside, WrittenFiles
from lengen_hpc.snapshot.reads import Reads
from lengen_hpc.snapshot.released import as_present_record
from lengen_hpc.snapshot.scan import Entry
from lengen_hpc.snapshot.startup.sitecustomize import Locations
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store.files import PathRecord
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.out_files import read_out_files
from lengen_hpc.store.provenance import Dependencies
from lengen_hpc.store.task_files import ATTEMPTS, COPY

# In the folder COPY.
TREE, INVENTORY, LOG, SETTINGS = "tree", "inventory.json", "reads", "settings"
# In the task's folder.
OWN_FILES = f"{ATTEMPTS}/own-files"


class OwnFiles(PathRecord):
    """How a task's attempts have changed its copy. Paths are from the project's top."""

    written: list[str] = Field(default_factory=list)
    """The files, and the whole new folders, that are in `files/`."""
    removed: list[str] = Field(default_factory=list)
    dependencies: str | None = None
    """The name of the list of what those attempts depended on."""
    outside: list[str] = Field(default_factory=list)
    """The first few files that they seem to have written outside the copy, by absolute paths."""


class Inventory(PathRecord):
    """A copy as its attempt found it. It exists from the attempt's start until it is put away."""

    task: int
    attempt: int
    workdir: str
    top: str
    entries: dict[str, Entry]
    exempt: list[str]
    frozen: dict[str, str]
    earlier: OwnFiles
    dependencies: Dependencies
    """Those that are known before it runs."""
    ignored_files: list[str] = Field(default_factory=list)
    """The copied files that git ignores, and that are not under `data`."""
    keeps_access_times: bool | None = None
    """None in a copy of release 0.2.0, which did not find that out."""
    submitted_ns: int = 0

    def reads(self, sweep: SweepFolder, copy: Path, cache: FolderCache | None = None) -> Reads:
        """Return what the attempt, whose copy is in the folder `copy`, has read so far."""
        tree = Tree(
            workdir=Path(self.workdir),
            top=Path(self.top),
            entries={Path(name): entry for name, entry in self.entries.items()},
            exempt=set(map(Path, self.exempt)),
            frozen={Path(top): Path(each) for top, each in self.frozen.items()},
            ignored_files=set(map(Path, self.ignored_files)),
            out_files=read_out_files(sweep.root),
            cache=cache or FolderCache(),
        )
        settings = {"base": "", "copy": "", "tops": [], "places": {"/": False}}
        with suppress(FileNotFoundError, EOFError):  # The attempt has not come that far.
            settings |= marshal.loads((copy / SETTINGS).read_bytes())
        outside = Outside(
            tree=tree,
            found=dict(self.dependencies),
            written=WrittenFiles(sweep.written),
            is_watched=Locations(settings).is_watched,
            submitted_ns=self.submitted_ns,
            started_ns=(copy / INVENTORY).stat().st_ctime_ns,
        )
        records: list[Logged] = read_log(copy / LOG)
        return Reads(
            placement=Placement(tree, copy / TREE),
            outside=outside,
            own={absolute(name, tree.top) for name in self.earlier.written},
            records=list(map(as_present_record, records))
            if self.keeps_access_times is None
            else records,
        )


def files_written(task_folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the files that a running attempt has written into its copy so far."""
    try:
        started_ns = (task_folder / COPY / INVENTORY).stat().st_ctime_ns
    except FileNotFoundError:
        return
    folders = [str(task_folder / COPY / TREE)]
    for folder in folders:
        # The task may just have removed it. Access times must show only what the task has read.
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | getattr(os, "O_NOATIME", 0))
            try:
                entries = list(os.scandir(descriptor))
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders += [] if entry.name in NEVER_COPIED else [f"{folder}/{entry.name}"]
                    elif entry.is_file(follow_symlinks=False):
                        found = entry.stat()
                        # A copy has its original's mtime, which may be ahead.
                        if found.st_mtime_ns >= started_ns and found.st_ctime_ns >= started_ns:
                            yield f"{folder}/{entry.name}", found
            finally:
                os.close(descriptor)
