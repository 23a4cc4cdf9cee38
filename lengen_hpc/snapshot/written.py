"""Finding what a task has written into its copy, and moving that to `files/` and back."""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lengen_hpc.snapshot.assembly import UNREAD_FOR_NS, link_target
from lengen_hpc.snapshot.fingerprints import ABSENT, digest, listing, read_bytes
from lengen_hpc.snapshot.inventory import OWN_FILES, OwnFiles
from lengen_hpc.snapshot.names import absolute, relative
from lengen_hpc.snapshot.permissions import OWNER, Access, create_folder
from lengen_hpc.snapshot.reads import Reads
from lengen_hpc.snapshot.scan import Entry
from lengen_hpc.snapshot.sources import store_sources
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.snapshot.unseen import Accessed, add_unseen
from lengen_hpc.store.files import rename_with_time
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import store_dependencies
from lengen_hpc.store.task_files import COPY, FILES

MAX_OUTSIDE_FILES = 100
TOP = "top"
"""In the folder COPY, a link to the copy of the project's top."""
PARENT = "__parent__"
"""Stands for `..` in `files/`."""


class Stock(NamedTuple):
    own: OwnFiles
    reused: list[str]
    """The files that git ignores, and that the attempt has read and then overwritten."""


def take_stock(sweep: SweepFolder, reads: Reads, *, keeps_access_times: bool | None) -> Stock:
    """Find what has been written and removed, and store what the attempts depend on."""
    tree = reads.tree
    written, removed, accessed = _compare_with_inventory(reads)
    if keeps_access_times is None:  # Release 0.2.0 set back the access times of files alone.
        accessed = Accessed(accessed.device if accessed.files else None, accessed.files)
    elif not keeps_access_times:
        accessed = Accessed(None)
    add_unseen(reads, accessed, own := set(written))

    def is_written(name: str) -> bool:
        path = absolute(name, tree.workdir)
        return not own.isdisjoint((path, *path.parents))

    was_read = reads.seen_read | (accessed.files - reads.rewritten)
    reused = [
        tree.name(path) for path in written if path in tree.ignored_files and path in was_read
    ]
    read = {name: it for name, it in reads.found.items() if it != ABSENT or not is_written(name)}
    store_sources(sweep, tree, read)
    files = OwnFiles(
        written=[relative(path, tree.top) for path in written],
        removed=[relative(path, tree.top) for path in removed if path != reads.placement.base],
        dependencies=store_dependencies(sweep, read),
        outside=_written_outside(reads),
    )
    return Stock(files, reused)


def _written_outside(reads: Reads) -> list[str]:
    seen = (
        path
        for path, _ in reads.details("write")
        if reads.kind_at(Path(path)) in ("link", "outside")
    )
    paths = dict.fromkeys([*seen, *(file.path for file in reads.outside.outputs)])
    return list(islice(filter(os.path.isfile, paths), MAX_OUTSIDE_FILES))


def _compare_with_inventory(reads: Reads) -> tuple[list[Path], list[Path], Accessed]:
    """Return what has been written, removed and read. Each access time is taken before a look."""
    placement, tree = reads.placement, reads.tree
    written: list[Path] = []
    removed: list[Path] = []
    accessed, folders = Accessed(placement.folder.parent.stat().st_dev), [placement.base]
    by_kind = {"file": accessed.files, "folder": accessed.folders}
    read_after_ns = reads.started_ns - UNREAD_FOR_NS // 2
    with suppress(OSError):
        head = os.stat(f"{placement.copy_of(tree.top)}/.git/HEAD")
        accessed.has_run_git = head.st_atime_ns > read_after_ns
    for folder in folders:
        present = listing(placement.copy_of(folder))
        removed += [path for path in tree.children.get(folder, []) if path.name not in present]
        for name, found in present.items():
            entry = None if (path := folder / name) in reads.own else tree.entries.get(path)
            if entry and found.stat(follow_symlinks=False).st_atime_ns > read_after_ns:
                by_kind.get(entry.kind, accessed.links).add(path)
            if not (entry and _is_as_copied(path, entry, found, reads.started_ns)):
                written.append(path)
            elif entry.kind == "folder":
                folders.append(path)
    return written, removed, accessed


def _is_as_copied(path: Path, entry: Entry, found: os.DirEntry[str], started_ns: int) -> bool:
    if entry.kind == "folder":
        return found.is_dir(follow_symlinks=False)
    if entry.kind != "file":
        return found.is_symlink() and os.readlink(found) == link_target(path, entry)
    status = found.stat(follow_symlinks=False)
    if not found.is_file(follow_symlinks=False) or status.st_size != entry.size:
        return False
    if status.st_mtime_ns == entry.mtime_ns and status.st_ctime_ns <= started_ns:
        return True
    # Written again with the same content, it is still the task's own output.
    return status.st_mtime_ns < started_ns and digest(read_bytes(found.path)) == entry.fingerprint


def move_outputs(names: Iterable[str], folder: Path, *, into_copy: bool) -> None:
    """Move a task's own files between `files/` and its copy, with their folders' permissions."""
    top = folder / COPY / TOP
    for name in names:
        in_copy, kept = top / name, _kept_path(folder, name)
        source, target = (kept, in_copy) if into_copy else (in_copy, kept)
        if not os.path.lexists(source):
            continue
        for depth in reversed(range(len(Path(name).parts))):
            if not (parent := target.parents[depth]).exists():
                create_folder(parent, Access.of(source.parents[depth].stat()))
        rename_with_time(target)
        for each in (source.parent, source):  # A program may have write-protected its results.
            if not each.is_symlink() and each.is_dir() and not os.access(each, os.W_OK):
                each.chmod(each.stat().st_mode | OWNER)
        source.rename(target)
        if not into_copy:
            _relink(target, folder)


def _relink(kept: Path, folder: Path) -> None:
    """Make each absolute symlink into the copy lead to the task's own file in `files/`."""
    copy, top = folder.resolve() / COPY, (folder / COPY / TOP).resolve()
    inside = (
        Path(parent, name)
        for parent, folders, files in (() if kept.is_symlink() else os.walk(kept))
        for name in (*folders, *files)
    )
    for link in filter(Path.is_symlink, (kept, *inside)):
        if (target := link.readlink()).is_relative_to(copy):
            name = relative(Path(os.path.normpath(target)), top)
            link.unlink()
            link.symlink_to(os.path.relpath(_kept_path(folder, name), link.parent))


def _kept_path(folder: Path, name: str) -> Path:
    return folder.joinpath(FILES, *(PARENT if part == ".." else part for part in name.split("/")))


def still_own(own: OwnFiles, fixed: list[str], tree: Tree, folder: Path) -> OwnFiles:
    """Leave out what the user has since fixed in the project, and what is now behind a link."""
    fixes = {absolute(name, tree.workdir) for name in fixed}

    def is_own(name: str) -> bool:
        path = absolute(name, tree.top)
        holder = tree.holder(path.parent)
        is_linked = holder is not None and tree.entries[holder].kind != "folder"
        is_fixed = path in fixes and tree.source(path) != str(path)
        return not (is_linked or is_fixed or path in tree.exempt)

    written, removed = (list(filter(is_own, names)) for names in (own.written, own.removed))
    revised = own.model_copy(update={"written": written, "removed": removed})
    if revised != own:
        revised.write(folder / OWN_FILES)
    return revised
