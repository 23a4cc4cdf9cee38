"""A task's own copy of the project: making it for an attempt, and putting it away afterwards.

Between attempts, only what the task has written exists, in `files/`. Each step can be repeated, so
the next attempt, or `clean`, puts away a copy whose job was killed.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lengen_hpc.errors import ChangedInputError
from lengen_hpc.formatting import first_few
from lengen_hpc.snapshot import links
from lengen_hpc.snapshot.assembly import (
    UNREAD_FOR_NS,
    Placement,
    assemble,
    link_target,
    submitted_tree,
)
from lengen_hpc.snapshot.edits import Edits, awaits_fix, changed_files, store_sources
from lengen_hpc.snapshot.fingerprints import ABSENT, digest, listing, read_bytes
from lengen_hpc.snapshot.frozen import Layout
from lengen_hpc.snapshot.inventory import INVENTORY, OWN_FILES, TREE, Inventory, OwnFiles
from lengen_hpc.snapshot.launch import Launcher
from lengen_hpc.snapshot.permissions import OWNER, Access, create_folder
from lengen_hpc.snapshot.reads import Reads, linked_data
from lengen_hpc.snapshot.scan import Entry
from lengen_hpc.snapshot.tree import MODULE, Tree, absolute, relative
from lengen_hpc.store.files import now
from lengen_hpc.store.folder import LAYOUT, SweepFolder
from lengen_hpc.store.manifest import StoredTask
from lengen_hpc.store.provenance import store_dependencies
from lengen_hpc.store.task_files import (
    COPY,
    FILES,
    LOG,
    RESULT,
    Attempt,
    FullResult,
    Result,
    disk_bytes,
    read_attempts,
)
from lengen_hpc.sweep.own_code import is_import_path

TOP = "top"
"""In the folder COPY, a link to the copy of the project's top."""
PARENT = "__parent__"
"""Stands for `..` in `files/`."""


@dataclass(frozen=True)
class TaskCopy:
    launcher: Launcher
    has_other_inputs: bool
    """Whether the task's last attempt had other code or data, and failed."""


def make_copy(
    sweep: SweepFolder, study: str, task: StoredTask, attempt: Attempt, previous: Result | None
) -> TaskCopy | None:
    """Make the copy for an attempt, or return None if its snapshot has no project.

    Raise ChangedInputError if it would mix earlier work with other code or data.
    """
    folder, snapshot = (sweep.path / task.folder).resolve(), sweep.code(attempt.code)
    if (layout := Layout.read(snapshot / LAYOUT)) is None:
        return None
    tree = submitted_tree(sweep, snapshot, layout)
    linked = linked_data(tree)
    edits, attempts = Edits(sweep, tree.workdir, study), read_attempts(folder)
    earlier = (
        edits.of_result(previous, task.folder) if previous else edits.of_unfinished(task.folder)
    )
    changed = changed_files(edits.changes(task.number, earlier, tree))
    if changed and (previous or not awaits_fix(attempts)):
        raise ChangedInputError(f"{first_few(changed)} has changed since the task began")
    links.start_using(sweep, task.number, tree, linked)
    if changed and not any(each.was_useful for each in attempts):
        earlier = {}

    own = _still_own(OwnFiles.read(folder / OWN_FILES) or OwnFiles(), changed, tree, folder)
    placement = _new_placement(tree, folder)
    assemble(
        placement, snapshot, layout, [absolute(n, tree.top) for n in own.written + own.removed]
    )
    _move(own.written, folder, into_copy=True)
    named = (re.split("[.:]", it)[0] for it in (study, *task.params.values()) if is_import_path(it))
    modules = {MODULE + name: "" for name in named if name in tree.modules}
    Inventory(
        task=task.number,
        attempt=attempt.number,
        workdir=str(tree.workdir),
        top=str(tree.top),
        entries={str(path): entry for path, entry in tree.entries.items()},
        exempt=list(map(str, tree.exempt)),
        frozen={str(top): str(each) for top, each in tree.frozen.items()},
        earlier=own,
        dependencies=tree.observe(earlier | modules) | linked,
    ).write(folder / COPY / INVENTORY)
    was_refused = bool(attempts) and attempts[-1].fault == "changed input"
    return TaskCopy(Launcher(placement, snapshot, layout), bool(changed) or was_refused)


def has_kept_its_links(sweep: SweepFolder, folder: Path, attempt: int) -> bool:
    """Return whether an ended attempt's linked data is unchanged, so that other tasks may start."""
    inventory = Inventory.read(folder / COPY / INVENTORY)
    if inventory is None or inventory.attempt != attempt:
        return True
    return not links.stop_using(sweep, inventory.task, inventory.reads(folder / COPY))


def put_away(sweep: SweepFolder, folder: Path, attempt: int | None = None) -> Attempt | None:
    """Keep what a task has written into its copy, remove the rest, and publish its result.

    With `attempt`, a later attempt's copy is left alone. If linked data has changed, the result is
    dropped and the attempt is returned, as failed.
    """
    copy, failed = folder / COPY, None
    if not copy.exists():
        return None
    if inventory := Inventory.read(copy / INVENTORY):
        if attempt not in (None, inventory.attempt):
            return None
        reads = inventory.reads(copy)
        own = _take_stock(sweep, reads)
        if error := links.stop_using(sweep, inventory.task, reads):
            (copy / RESULT).unlink(missing_ok=True)
            failed = _fail(folder, inventory.attempt, error)
        own.write(folder / OWN_FILES)
        (copy / INVENTORY).unlink()
    own = OwnFiles.read(folder / OWN_FILES) or OwnFiles()
    _move(own.written, folder, into_copy=False)
    if result := FullResult.read(copy / RESULT):
        result.dependencies, result.disk_bytes = own.dependencies, disk_bytes(folder)
        result.write(folder / RESULT)
        (copy / RESULT).unlink()
    # On NFS, a file that a stray process has open cannot be removed yet.
    shutil.rmtree(copy, ignore_errors=True)
    return failed


@contextmanager
def submitted_project(sweep: SweepFolder, version: str, scratch: Path) -> Iterator[Path]:
    """Within the block, import the user's code as it was submitted. Yield its working directory."""
    snapshot = sweep.code(version)
    if (layout := Layout.read(snapshot / LAYOUT)) is None:
        yield Path.cwd()
        return
    try:
        placement = _new_placement(submitted_tree(sweep, snapshot, layout), scratch.resolve())
        assemble(placement, snapshot, layout, skip=())
        (launcher := Launcher(placement, snapshot, layout)).redirect_imports()
        yield launcher.workdir
    finally:
        shutil.rmtree(scratch / COPY, ignore_errors=True)


def _new_placement(tree: Tree, folder: Path) -> Placement:
    copy = folder / COPY
    shutil.rmtree(copy, ignore_errors=True)
    copy.mkdir(mode=OWNER, parents=True, exist_ok=True)
    (copy / ".gitignore").write_text("*\n")
    placement = Placement(tree, copy / TREE)
    (copy / TOP).symlink_to(os.path.relpath(placement.copy_of(tree.top), copy))
    return placement


def _take_stock(sweep: SweepFolder, reads: Reads) -> OwnFiles:
    """Find what has been written and removed, and store what the attempts depend on."""
    placement, tree = reads.placement, reads.tree
    written: list[Path] = []
    removed: list[Path] = []
    accessed, folders = set(), [placement.base]
    for folder in folders:
        present = listing(placement.copy_of(folder))
        removed += [path for path in tree.children.get(folder, []) if path.name not in present]
        for name, found in present.items():
            entry = None if (path := folder / name) in reads.own else tree.entries.get(path)
            if entry and entry.kind == "file" and _was_accessed(found, reads.started_ns):
                accessed.add(path)
            if not (entry and _is_as_copied(path, entry, found, reads.started_ns)):
                written.append(path)
            elif entry.kind == "folder":
                folders.append(path)
    for path in accessed.difference(written):
        reads.add_unseen(path)
    # With none, this file system may keep no access times.
    for path in set(written) - accessed if accessed.difference(written) else ():
        reads.drop_unread(path)

    def is_written(name: str) -> bool:
        path = absolute(name, tree.workdir)
        return not own.isdisjoint((path, *path.parents))

    own = set(written)
    read = {name: it for name, it in reads.found.items() if it != ABSENT or not is_written(name)}
    store_sources(sweep, tree, read)
    return OwnFiles(
        written=[relative(path, tree.top) for path in written],
        removed=[relative(path, tree.top) for path in removed if path != placement.base],
        dependencies=store_dependencies(sweep, read),
    )


def _was_accessed(found: os.DirEntry[str], started_ns: int) -> bool:
    return found.stat(follow_symlinks=False).st_atime_ns > started_ns - UNREAD_FOR_NS // 2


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


def _move(names: Iterable[str], folder: Path, *, into_copy: bool) -> None:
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
        _set_aside(target)
        source.rename(target)


def _kept_path(folder: Path, name: str) -> Path:
    return folder.joinpath(FILES, *(PARENT if part == ".." else part for part in name.split("/")))


def _set_aside(path: Path) -> None:
    if os.path.lexists(path):
        path.rename(path.with_name(f"{path.name}.{now():%Y-%m-%dT%H-%M-%S.%f}"))


def _still_own(own: OwnFiles, fixed: list[str], tree: Tree, folder: Path) -> OwnFiles:
    """Leave out what the user has since fixed in the project, and what is now behind a link."""
    fixes = {absolute(name, tree.workdir) for name in fixed}

    def is_own(name: str) -> bool:
        path = absolute(name, tree.top)
        holder = tree.holder(path.parent)
        is_linked = holder is not None and tree.entries[holder].kind != "folder"
        is_fixed = path in fixes and tree.source(path) != str(path)
        return not (is_linked or is_fixed or path in tree.exempt)

    written, removed = (list(filter(is_own, names)) for names in (own.written, own.removed))
    revised = OwnFiles(written=written, removed=removed, dependencies=own.dependencies)
    if revised != own:
        revised.write(folder / OWN_FILES)
    return revised


def _fail(folder: Path, number: int, error: ChangedInputError) -> Attempt | None:
    with (folder / LOG).open("a") as log:
        print(f"== {error}", file=log)
    attempt = next((each for each in read_attempts(folder) if each.number == number), None)
    if attempt:
        attempt.ending, attempt.fault, attempt.error = "failed", "changed input", str(error)
        attempt.save(folder)
    return attempt
