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
from lengen_hpc.formatting import first_few, printable
from lengen_hpc.snapshot import links
from lengen_hpc.snapshot.assembly import Placement, assemble, keeps_access_times, submitted_tree
from lengen_hpc.snapshot.edits import Edits, changed_files
from lengen_hpc.snapshot.fingerprints import FolderCache, digest, joined
from lengen_hpc.snapshot.frozen import Contents, Layout
from lengen_hpc.snapshot.inventory import INVENTORY, OWN_FILES, TREE, Inventory, OwnFiles
from lengen_hpc.snapshot.large_files import key_lines
from lengen_hpc.snapshot.launch import Launcher
from lengen_hpc.snapshot.names import (
    COMPONENTS,
    ENVIRONMENT,
    LIBRARY,
    MODULE,
    absolute,
    joined_names,
)
from lengen_hpc.snapshot.permissions import OWNER
from lengen_hpc.snapshot.saved_work import has_saved_work
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.snapshot.written import TOP, move_outputs, still_own, take_stock
from lengen_hpc.store.files import has_files
from lengen_hpc.store.folder import CONTENTS, LAYOUT, SweepFolder
from lengen_hpc.store.manifest import StoredTask
from lengen_hpc.store.provenance import Dependencies, store_dependencies
from lengen_hpc.store.task_files import (
    ATTEMPTS,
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
from lengen_hpc.sweep.loader import is_built_in, runs_program
from lengen_hpc.sweep.own_code import is_import_path, top_module


@dataclass(frozen=True)
class TaskCopy:
    launcher: Launcher
    has_other_inputs: bool
    """Whether the task's last attempt had other code or data, and failed."""
    has_own_files: bool
    """Whether earlier attempts have left files in it."""


def make_copy(
    sweep: SweepFolder,
    study: str,
    task: StoredTask,
    attempt: Attempt,
    previous: Result | None,
    cache: FolderCache,
) -> TaskCopy | None:
    """Make the copy for an attempt, or return None if its snapshot has no project.

    Raise ChangedInputError if it would mix earlier work with other code or data.
    """
    folder, snapshot = (sweep.path / task.folder).resolve(), sweep.code(attempt.code)
    if (layout := Layout.read(snapshot / LAYOUT)) is None:
        return None
    tree = submitted_tree(sweep, snapshot, layout, cache)
    linked = links.linked_data(tree)
    edits, attempts = Edits(sweep, tree.workdir, study), read_attempts(folder)
    earlier = edits.dependencies(task.folder, previous)
    changed = changed_files(edits.changes(task.number, earlier, tree))
    has_work = previous is not None or (bool(earlier) and has_saved_work(folder))
    if changed and has_work:
        raise ChangedInputError(f"{first_few(changed)} has changed since the task began")
    links.start_using(sweep, task.number, tree, linked)

    carried = tree.observe(earlier)
    has_failed = bool(attempts) and attempts[-1].fault is not None
    fixed = [name for name in earlier if has_failed and carried[name] != earlier[name]]
    own = still_own(OwnFiles.read(folder / OWN_FILES) or OwnFiles(), fixed, tree, folder)
    if not has_work:
        carried = (
            {} if changed else {n: carried[n] for n in carried if not n.startswith(ENVIRONMENT)}
        )
    for name, version in _installed_modules(snapshot, layout).items():
        carried[name] = joined(carried.get(name, version), version)

    placement = _new_placement(tree, folder)
    replaced = [absolute(name, tree.top) for name in (*own.written, *own.removed)]
    assemble(placement, snapshot, layout, skip=replaced)
    has_own_files = bool(own.written) and has_files(folder / FILES)
    move_outputs(own.written, folder, into_copy=True)
    Inventory(
        task=task.number,
        attempt=attempt.number,
        workdir=str(tree.workdir),
        top=str(tree.top),
        entries={str(path): entry for path, entry in tree.entries.items()},
        exempt=list(map(str, tree.exempt)),
        frozen={str(top): str(each) for top, each in tree.frozen.items()},
        earlier=own,
        dependencies=carried | _named_modules(tree, study, task) | linked,
        ignored_files=sorted(map(str, tree.ignored_files)),
        keeps_access_times=keeps_access_times(folder / COPY),
        submitted_ns=(snapshot / LAYOUT).stat().st_ctime_ns,
    ).write(folder / COPY / INVENTORY)
    was_refused = has_failed and attempts[-1].fault == "changed input"
    launcher = Launcher(sweep, placement, snapshot, layout)
    return TaskCopy(launcher, bool(changed) or was_refused, has_own_files)


def has_kept_its_links(sweep: SweepFolder, folder: Path, attempt: int, cache: FolderCache) -> bool:
    """Return whether an ended attempt's linked data is unchanged, so that other tasks may start."""
    inventory = Inventory.read(folder / COPY / INVENTORY)
    if inventory is None or inventory.attempt != attempt:
        return True
    return not links.stop_using(sweep, inventory.task, inventory.reads(sweep, folder / COPY, cache))


def put_away(
    sweep: SweepFolder, folder: Path, attempt: int | None = None, cache: FolderCache | None = None
) -> Attempt | None:
    """Keep what a task has written into its copy, remove the rest, and publish its result.

    With `attempt`, a later attempt's copy is left alone. `cache` must have been filled since the
    attempt ended. If its inputs are in doubt, this drops the result and returns the failed attempt.
    """
    copy, failed, reused = folder / COPY, None, list[str]()
    if not copy.exists():
        return None
    if inventory := Inventory.read(copy / INVENTORY):
        if attempt not in (None, inventory.attempt):
            return None
        reads = inventory.reads(sweep, copy, cache)
        own, reused = take_stock(sweep, reads, keeps_access_times=inventory.keeps_access_times)
        error = links.stop_using(sweep, inventory.task, reads)
        if error := error or (_reuse_error(reused) if reused else None):
            (copy / RESULT).unlink(missing_ok=True)
            failed = _fail(folder, inventory.attempt, error)
        own.outside = own.outside or inventory.earlier.outside
        own.write(folder / OWN_FILES)
        (copy / INVENTORY).unlink()
    own = OwnFiles.read(folder / OWN_FILES) or OwnFiles()
    move_outputs(own.written, folder, into_copy=False)
    if reused and not (folder / RESULT).exists():
        _start_afresh(sweep, folder)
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
        (launcher := Launcher(sweep, placement, snapshot, layout)).redirect_imports()
        yield launcher.workdir
    finally:
        shutil.rmtree(scratch / COPY, ignore_errors=True)


def _named_modules(tree: Tree, study: str, task: StoredTask) -> Dependencies:
    """Return where the modules are that the task names, and which of them only give components."""
    named = {top_module(it) for it in (study, *task.params.values()) if is_import_path(it)}
    modules = sorted(named.intersection(tree.modules))
    is_trained = is_built_in(study) and not runs_program(study)
    components = joined_names(path for name in modules for path in tree.modules[name] if is_trained)
    return tree.observe({MODULE + name: "" for name in modules}) | {COMPONENTS: components}


def _installed_modules(snapshot: Path, layout: Layout) -> Dependencies:
    """Return a version for each installed module that the spec names, by its frozen files."""
    contents = Contents.read(snapshot / CONTENTS) if layout.installed else None
    files: dict[str, list[str]] = {}
    for path, fingerprint in sorted(contents.files.items()) if contents else ():
        copy, _, inner = path.partition("/")
        if copy in layout.installed:
            files.setdefault(inner.partition("/")[0].removesuffix(".py"), []).append(fingerprint)
    return {LIBRARY + name: digest(str(found).encode())[-6:] for name, found in files.items()}


def _reuse_error(names: list[str]) -> ChangedInputError:
    message = (
        f"{printable(first_few(names))} was read and then overwritten. Git ignores it, so it may "
        "be the output of an earlier run, from which every task would go on. Put it under one of "
        "`data`, `shared` and `omit` in the spec, and submit"
    )
    error = ChangedInputError(message)
    error.add_note("\n".join(key_lines(names)))
    return error


def _start_afresh(sweep: SweepFolder, folder: Path) -> None:
    """Set a task's work aside, and keep the record of its attempts."""
    (target := sweep.new_set_aside() / folder.name).mkdir(parents=True)
    for path in list(folder.iterdir()):
        if path.name not in (ATTEMPTS, COPY, LOG):
            path.rename(target / path.name)
    OwnFiles(dependencies=store_dependencies(sweep, {})).write(folder / OWN_FILES)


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
        print(f"== {error}", *getattr(error, "__notes__", ()), sep="\n", file=log)
    attempt = next((each for each in read_attempts(folder) if each.number == number), None)
    if attempt:
        attempt.ending, attempt.fault, attempt.error = "failed", "changed input", str(error)
        attempt.save(folder)
    return attempt
