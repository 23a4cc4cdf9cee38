"""Records of what a task's copy of the project held at the start, and of what the task wrote."""

import marshal
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from lengen_hpc.snapshot.assembly import Placement
from lengen_hpc.snapshot.file_states import FolderCache
from lengen_hpc.snapshot.log import LOG_FORMAT, Logged, read_log
from lengen_hpc.snapshot.non_inputs import NEVER_COPIED
from lengen_hpc.snapshot.outside_files import OutsideFiles, WrittenFiles
from lengen_hpc.snapshot.reads import Reads
from lengen_hpc.snapshot.scan import Entry
from lengen_hpc.snapshot.startup.sitecustomize import Locations
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store.dependency_names import absolute
from lengen_hpc.store.files import PathRecord
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.formats import FORMAT
from lengen_hpc.store.out_files import read_out_files
from lengen_hpc.store.provenance import Dependencies
from lengen_hpc.store.task_files import ATTEMPTS, COPY
from lengen_hpc.store.upgrade import project_copies as upgrade

# In the folder COPY.
TREE, INVENTORY, LOG, SETTINGS = "tree", "inventory.json", "reads", "settings"
ACCESSED = "accessed.json"
# In the task's folder.
OWN_FILES = f"{ATTEMPTS}/own-files"

AccessTimes = Literal["all", "files", "none"]
"""Which paths in a task's copy have access times that reveal a read: all, only files, or none."""


class OwnFiles(PathRecord):
    """What a task's attempts have written and removed in its copy of the project.

    Paths are relative to the project's top folder.
    """

    written: list[str] = Field(default_factory=list)
    """The files, and whole new folders, that are kept in the task's `files/` between attempts."""
    removed: list[str] = Field(default_factory=list)
    dependencies: str | None = None
    """The name of the stored list of what the attempts depended on."""
    outside: list[str] = Field(default_factory=list)
    """The absolute paths of the first few files that the task seems to have written elsewhere."""


class AccessedPaths(PathRecord):
    """The original paths whose copies an attempt has accessed, according to their access times."""

    paths: list[str]


class Inventory(PathRecord):
    """What a task's copy of the project held when an attempt started.

    The record is deleted once the attempt's outputs are collected. Most fields mirror `Tree`.
    """

    format: int = FORMAT
    task: int
    attempt: int
    workdir: str
    top: str
    entries: dict[str, Entry]
    exempt: list[str]
    frozen: dict[str, str]
    earlier: OwnFiles
    """What the task's earlier attempts have written and removed."""
    dependencies: Dependencies
    """The dependencies that are known before the attempt runs."""
    ignored_files: list[str] = Field(default_factory=list)
    access_times: AccessTimes
    log_format: int = LOG_FORMAT
    submitted_ns: int = 0

    @classmethod
    def from_format_1(cls, stored: dict[str, Any], path: Path) -> dict[str, Any]:
        return upgrade.inventory_from_format_1(stored)

    def reads(self, sweep: SweepFolder, copy: Path, cache: FolderCache | None = None) -> Reads:
        """Return what the attempt has used so far, according to the log in the folder `copy`."""
        tree = Tree(
            workdir=Path(self.workdir),
            top=Path(self.top),
            entries={Path(name): entry for name, entry in self.entries.items()},
            exempt=set(map(Path, self.exempt)),
            frozen={Path(top): Path(in_snapshot) for top, in_snapshot in self.frozen.items()},
            ignored_files=set(map(Path, self.ignored_files)),
            out_files=read_out_files(sweep.root),
            cache=cache or FolderCache(),
        )
        settings = {"base": "", "copy": "", "tops": [], "places": {"/": False}}
        with suppress(FileNotFoundError, EOFError):  # The attempt may not have written them yet.
            settings |= marshal.loads((copy / SETTINGS).read_bytes())
        outside = OutsideFiles(
            tree=tree,
            dependencies=dict(self.dependencies),
            written=WrittenFiles(sweep.written),
            is_watched=Locations(settings).is_watched,
            submitted_ns=self.submitted_ns,
            started_ns=(copy / INVENTORY).stat().st_ctime_ns,
        )
        return Reads(
            placement=Placement(tree, copy / TREE),
            outside=outside,
            earlier_outputs={absolute(name, tree.top) for name in self.earlier.written},
            records=[
                Logged(*upgrade.log_record(record, self.log_format))
                for record in read_log(copy / LOG)
            ],
        )


def files_written(task_folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path and `stat` of each file that a running attempt has written into its copy."""
    try:
        started_ns = (task_folder / COPY / INVENTORY).stat().st_ctime_ns
    except FileNotFoundError:
        return
    folders = [str(task_folder / COPY / TREE)]
    for folder in folders:
        with suppress(OSError):  # The task may just have removed the folder.
            # O_NOATIME, since access times must show only what the task itself has read.
            descriptor = os.open(folder, os.O_RDONLY | getattr(os, "O_NOATIME", 0))
            try:
                for entry in list(os.scandir(descriptor)):
                    if entry.is_dir(follow_symlinks=False):
                        if entry.name not in NEVER_COPIED:
                            folders.append(f"{folder}/{entry.name}")
                    elif entry.is_file(follow_symlinks=False):
                        status = entry.stat()
                        # A copied file has its original's mtime, which may lie in the future.
                        if status.st_mtime_ns >= started_ns and status.st_ctime_ns >= started_ns:
                            yield f"{folder}/{entry.name}", status
            finally:
                os.close(descriptor)
