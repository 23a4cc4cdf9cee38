"""A task's own copy of the project: making it for an attempt, and putting it away afterwards.

Between attempts, only what the task has written exists, in `files/`. Each step can be repeated, so
the next attempt, or `clean`, puts away a copy whose job was killed.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lengen_hpc.errors import ChangedInputError
from lengen_hpc.formatting import first_few
from lengen_hpc.snapshot import links
from lengen_hpc.snapshot.assembly import Placement, assemble, submitted_tree
from lengen_hpc.snapshot.edits import Edits, awaits_fix, changed_files
from lengen_hpc.snapshot.frozen import Layout
from lengen_hpc.snapshot.inventory import INVENTORY, OWN_FILES, TREE, Inventory, OwnFiles
from lengen_hpc.snapshot.launch import Launcher
from lengen_hpc.snapshot.permissions import OWNER
from lengen_hpc.snapshot.reads import linked_data
from lengen_hpc.snapshot.tree import MODULE, Tree, absolute
from lengen_hpc.snapshot.written import TOP, move_outputs, still_own, take_stock
from lengen_hpc.store.files import has_files
from lengen_hpc.store.folder import LAYOUT, SweepFolder
from lengen_hpc.store.manifest import StoredTask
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
from lengen_hpc.sweep.own_code import is_import_path, top_module


@dataclass(frozen=True)
class TaskCopy:
    launcher: Launcher
    has_other_inputs: bool
    """Whether the task's last attempt had other code or data, and failed."""
    has_own_files: bool
    """Whether earlier attempts have left files in it."""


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
    earlier = edits.dependencies(task.folder, previous)
    changed = changed_files(edits.changes(task.number, earlier, tree))
    if changed and (previous or not awaits_fix(attempts)):
        raise ChangedInputError(f"{first_few(changed)} has changed since the task began")
    links.start_using(sweep, task.number, tree, linked)
    if changed and not any(each.was_useful for each in attempts):
        earlier = {}

    own = still_own(OwnFiles.read(folder / OWN_FILES) or OwnFiles(), changed, tree, folder)
    placement = _new_placement(tree, folder)
    replaced = [absolute(name, tree.top) for name in (*own.written, *own.removed)]
    assemble(placement, snapshot, layout, skip=replaced)
    has_own_files = bool(own.written) and has_files(folder / FILES)
    move_outputs(own.written, folder, into_copy=True)
    named = (top_module(it) for it in (study, *task.params.values()) if is_import_path(it))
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
    return TaskCopy(
        Launcher(placement, snapshot, layout), bool(changed) or was_refused, has_own_files
    )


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
        own = take_stock(sweep, reads)
        if error := links.stop_using(sweep, inventory.task, reads):
            (copy / RESULT).unlink(missing_ok=True)
            failed = _fail(folder, inventory.attempt, error)
        own.write(folder / OWN_FILES)
        (copy / INVENTORY).unlink()
    own = OwnFiles.read(folder / OWN_FILES) or OwnFiles()
    move_outputs(own.written, folder, into_copy=False)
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


def _fail(folder: Path, number: int, error: ChangedInputError) -> Attempt | None:
    with (folder / LOG).open("a") as log:
        print(f"== {error}", file=log)
    attempt = next((each for each in read_attempts(folder) if each.number == number), None)
    if attempt:
        attempt.ending, attempt.fault, attempt.error = "failed", "changed input", str(error)
        attempt.save(folder)
    return attempt
