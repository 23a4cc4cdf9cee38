"""The records of a task's copy: what it started with, and what is left of it between attempts."""

import os
from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from lengen_hpc.snapshot.assembly import Placement
from lengen_hpc.snapshot.reads import Reads
from lengen_hpc.snapshot.scan import Entry
from lengen_hpc.snapshot.tree import Tree, absolute
from lengen_hpc.store.files import PathRecord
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

    def reads(self, copy: Path) -> Reads:
        """Return what the attempt, whose copy is in the folder `copy`, has read so far."""
        tree = Tree(
            workdir=Path(self.workdir),
            top=Path(self.top),
            entries={Path(name): entry for name, entry in self.entries.items()},
            exempt=set(map(Path, self.exempt)),
            frozen={Path(top): Path(each) for top, each in self.frozen.items()},
        )
        own = {absolute(name, tree.top) for name in self.earlier.written}
        started_ns = (copy / INVENTORY).stat().st_ctime_ns
        reads = Reads(Placement(tree, copy / TREE), own, started_ns, dict(self.dependencies))
        reads.add_log(copy / LOG)
        return reads


def files_written(task_folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the files that a running attempt has written into its copy so far."""
    copy = task_folder / COPY
    if not (copy / INVENTORY).exists():
        return
    started_ns = (copy / INVENTORY).stat().st_ctime_ns
    for parent, folders, files in os.walk(copy / TREE):
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        for name in files:
            try:
                found = os.lstat(path := f"{parent}/{name}")
            except OSError:  # The task may just have removed it.
                continue
            # A copy has its original's time, and a link is older than the inventory.
            if found.st_mtime_ns >= started_ns and not os.path.islink(path):
                yield path, found
