"""Finding what a task has written into its copy of the project, and keeping it between attempts.

Those outputs are moved to the task's `files/` folder after an attempt, and back before the next.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lengen_hpc.snapshot.assembly import ACCESS_TIME_SETBACK_NS, Placement, link_target
from lengen_hpc.snapshot.file_states import listing, read_bytes
from lengen_hpc.snapshot.inventory import ACCESSED, OWN_FILES, AccessedPaths, AccessTimes, OwnFiles
from lengen_hpc.snapshot.permissions import OWNER, Access, create_folder
from lengen_hpc.snapshot.reads import Reads
from lengen_hpc.snapshot.scan import Entry
from lengen_hpc.snapshot.sources import store_sources
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.snapshot.unrecorded_reads import Accessed, add_unrecorded_reads
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import absolute, relative
from lengen_hpc.store.files import rename_with_time
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import store_dependencies
from lengen_hpc.store.task_files import COPY, FILES

MAX_OUTSIDE_FILES = 100
TOP = "top"
"""In the folder COPY, a symlink to the copy of the project's top folder."""
PARENT = "__parent__"
"""The folder in `files/` that stands for `..`."""


class AttemptOutputs(NamedTuple):
    own_files: OwnFiles
    reused: list[str]
    """The files that git ignores, and that the attempt has read and then overwritten."""


def examine_copy(sweep: SweepFolder, reads: Reads, access_times: AccessTimes) -> AttemptOutputs:
    """Find what an ended attempt has written and removed, and store the task's dependency list."""
    tree = reads.tree
    written, removed, accessed = _compare_with_inventory(reads)
    if access_times == "none":
        accessed = Accessed(None)
    elif access_times == "files":
        # If no file shows a read, the file system presumably keeps no access times.
        accessed = Accessed(accessed.device if accessed.files else None, accessed.files)
    outputs = set(written)
    add_unrecorded_reads(reads, accessed, outputs)

    def is_written(name: str) -> bool:
        path = absolute(name, tree.workdir)
        return not outputs.isdisjoint((path, *path.parents))

    was_read = reads.read_as_copied | (accessed.files - reads.rewritten)
    reused = [
        tree.name(path) for path in written if path in tree.ignored_files and path in was_read
    ]
    # A task that looks for a file, and then creates it, does not depend on the file's absence.
    dependencies = {
        name: fingerprint
        for name, fingerprint in reads.dependencies.items()
        if fingerprint != fingerprints.ABSENT or not is_written(name)
    }
    store_sources(sweep, tree, dependencies)
    own_files = OwnFiles(
        written=[relative(path, tree.top) for path in written],
        removed=[relative(path, tree.top) for path in removed if path != reads.placement.base],
        dependencies=store_dependencies(sweep, dependencies),
        outside=_written_outside(reads),
    )
    return AttemptOutputs(own_files, reused)


def _written_outside(reads: Reads) -> list[str]:
    logged = (
        path
        for path, _ in reads.records_of("write")
        if reads.kind_at(Path(path)) in ("link", "outside")
    )
    paths = dict.fromkeys([*logged, *(file.path for file in reads.outside.outputs)])
    return list(islice(filter(os.path.isfile, paths), MAX_OUTSIDE_FILES))


def _compare_with_inventory(reads: Reads) -> tuple[list[Path], list[Path], Accessed]:
    """Return the paths that an attempt has written, removed and read in its copy of the project."""
    placement, tree = reads.placement, reads.tree
    written: list[Path] = []
    removed: list[Path] = []
    accessed = Accessed(placement.folder.parent.stat().st_dev)
    accessed_by_kind = {"file": accessed.files, "folder": accessed.folders}
    read_after_ns = reads.started_ns - ACCESS_TIME_SETBACK_NS // 2
    accessed_paths = _accessed_paths(placement, read_after_ns)
    with suppress(OSError):
        head = os.stat(f"{placement.copy_of(tree.top)}/.git/HEAD")
        accessed.has_run_git = head.st_atime_ns > read_after_ns
    folders = [placement.base]
    for folder in folders:
        present = listing(placement.copy_of(folder))
        removed += [path for path in tree.children.get(folder, []) if path.name not in present]
        for name, on_disk in present.items():
            path = folder / name
            entry = None if path in reads.earlier_outputs else tree.entries.get(path)
            if entry and str(path) in accessed_paths:
                accessed_by_kind.get(entry.kind, accessed.links).add(path)
            if not (entry and _is_unmodified(path, entry, on_disk, reads.started_ns)):
                written.append(path)
            elif entry.kind == "folder":
                folders.append(path)
    return written, removed, accessed


def _accessed_paths(placement: Placement, read_after_ns: int) -> set[str]:
    """Return the original paths of the files, folders and links that an attempt has accessed.

    Examining a copy moves its access times. So the answer is stored before that, and serves again
    if the examination is interrupted and repeated.
    """
    path = placement.folder.with_name(ACCESSED)
    if stored := AccessedPaths.read(path):
        return set(stored.paths)
    accessed = []
    for original in placement.tree.entries:
        with suppress(OSError):  # The task may have removed the file.
            if os.lstat(placement.copy_of(original)).st_atime_ns > read_after_ns:
                accessed.append(str(original))
    AccessedPaths(paths=accessed).write(path)
    return set(accessed)


def _is_unmodified(path: Path, entry: Entry, on_disk: os.DirEntry[str], started_ns: int) -> bool:
    if entry.kind == "folder":
        return on_disk.is_dir(follow_symlinks=False)
    if entry.kind != "file":
        return on_disk.is_symlink() and os.readlink(on_disk) == link_target(path, entry)
    status = on_disk.stat(follow_symlinks=False)
    if not on_disk.is_file(follow_symlinks=False) or status.st_size != entry.size:
        return False
    if status.st_mtime_ns == entry.mtime_ns and status.st_ctime_ns <= started_ns:
        return True
    if status.st_mtime_ns >= started_ns:
        return False  # A file that the task has rewritten is its output, whatever the content.
    return fingerprints.of_content(read_bytes(on_disk.path)) == entry.fingerprint


def move_outputs(names: Iterable[str], task_folder: Path, *, into_copy: bool) -> None:
    """Move a task's outputs from its `files/` folder into its copy of the project, or back.

    Missing parent folders are created with the permissions that they have at the source.
    """
    top = task_folder / COPY / TOP
    for name in names:
        in_copy, kept = top / name, _kept_path(task_folder, name)
        source, target = (kept, in_copy) if into_copy else (in_copy, kept)
        if not os.path.lexists(source):
            continue
        for depth in reversed(range(len(Path(name).parts))):
            if not (parent := target.parents[depth]).exists():
                create_folder(parent, Access.of(source.parents[depth].stat()))
        rename_with_time(target)
        for path in (source.parent, source):  # A program may have write-protected its results.
            if not path.is_symlink() and path.is_dir() and not os.access(path, os.W_OK):
                path.chmod(path.stat().st_mode | OWNER)
        source.rename(target)
        if not into_copy:
            _relink(target, task_folder)


def _relink(output: Path, task_folder: Path) -> None:
    """Fix the symlinks in an output that has just moved to the task's `files/` folder.

    An absolute link into the task's copy of the project is changed to point into `files/`.
    """
    copy, top = task_folder.resolve() / COPY, (task_folder / COPY / TOP).resolve()
    paths = [output]
    if not output.is_symlink():
        for parent, folders, files in os.walk(output):
            paths += [Path(parent, name) for name in (*folders, *files)]
    for link in filter(Path.is_symlink, paths):
        if (target := link.readlink()).is_relative_to(copy):
            name = relative(Path(os.path.normpath(target)), top)
            link.unlink()
            link.symlink_to(os.path.relpath(_kept_path(task_folder, name), link.parent))


def _kept_path(task_folder: Path, name: str) -> Path:
    parts = (PARENT if part == ".." else part for part in name.split("/"))
    return task_folder.joinpath(FILES, *parts)


def outputs_to_restore(task_folder: Path, fixed: list[str], tree: Tree) -> OwnFiles:
    """Return the outputs of earlier attempts that a task's next attempt should start with.

    Two kinds of path are dropped, also from the stored record: paths under a folder that is now
    linked, and the `fixed` files, which the user has edited since the task failed.
    """
    earlier = OwnFiles.read(task_folder / OWN_FILES) or OwnFiles()
    fixed_paths = {absolute(name, tree.workdir) for name in fixed}

    def is_restored(name: str) -> bool:
        path = absolute(name, tree.top)
        enclosing = tree.enclosing_entry(path.parent)
        is_linked = enclosing is not None and tree.entries[enclosing].kind != "folder"
        has_frozen_fix = path in fixed_paths and tree.content_path(path) != str(path)
        return not (is_linked or has_frozen_fix or path in tree.exempt)

    written = list(filter(is_restored, earlier.written))
    removed = list(filter(is_restored, earlier.removed))
    revised = earlier.model_copy(update={"written": written, "removed": removed})
    if revised != earlier:
        revised.write(task_folder / OWN_FILES)
    return revised
