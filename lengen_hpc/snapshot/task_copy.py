"""Making a task's copy of the project before an attempt, and collecting the outputs afterwards.

The copy does not exist between attempts, when the task's outputs are in its `files/` folder. Each
step can be repeated safely. So if a job is killed, the next attempt or `clean` completes the steps.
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
from lengen_hpc.snapshot.dependency_lists import DependencyLists
from lengen_hpc.snapshot.edits import Edits, changed_files
from lengen_hpc.snapshot.file_states import FolderCache
from lengen_hpc.snapshot.frozen import Contents, Layout
from lengen_hpc.snapshot.inventory import INVENTORY, OWN_FILES, TREE, Inventory, OwnFiles
from lengen_hpc.snapshot.large_files import spec_lines_for
from lengen_hpc.snapshot.launch import Launcher
from lengen_hpc.snapshot.outputs import TOP, examine_copy, move_outputs, outputs_to_restore
from lengen_hpc.snapshot.permissions import OWNER
from lengen_hpc.snapshot.saved_work import has_saved_work
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import (
    COMPONENTS,
    ENVIRONMENT_KINDS,
    absolute,
    encode_name,
    kind_of_name,
)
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
    """The copy of the user's project that one attempt of a task runs in."""

    launcher: Launcher
    has_other_inputs: bool
    """Whether the task's last attempt failed, and ran with other code or data than this one."""
    has_own_files: bool
    """Whether the copy contains files that earlier attempts have written."""


def make_copy(
    sweep: SweepFolder,
    study: str,
    task: StoredTask,
    attempt: Attempt,
    previous: Result | None,
    cache: FolderCache,
) -> TaskCopy | None:
    """Make the copy of the project for an attempt. Return None if the snapshot has no project.

    Raise ChangedInputError if the code or data has changed since the task saved its work.
    """
    folder, snapshot = (sweep.path / task.folder).resolve(), sweep.code(attempt.code)
    if (layout := Layout.read(snapshot / LAYOUT)) is None:
        return None
    tree = submitted_tree(sweep, snapshot, layout, cache)
    linked = links.stamp_linked_data(tree)
    lists, attempts = DependencyLists(sweep, tree.workdir, study), read_attempts(folder)
    earlier = lists.of_task(task.folder, previous)
    changed = changed_files(Edits(sweep, lists).changes(task.number, earlier, tree))
    has_work = previous is not None or (bool(earlier) and has_saved_work(folder))
    if changed and has_work:
        raise ChangedInputError(f"{first_few(changed)} has changed since the task began")
    links.start_using(sweep, task.number, tree, linked)

    current = tree.current_fingerprints(earlier)
    last_fault = attempts[-1].fault if attempts else None
    fixed = [name for name in earlier if current[name] != earlier[name]] if last_fault else []
    own_files = outputs_to_restore(folder, fixed, tree)
    # The attempt inherits the dependencies of the work that it goes on from.
    if has_work:
        inherited = current
    elif changed:
        inherited = {}
    else:
        inherited = {
            name: fingerprint
            for name, fingerprint in current.items()
            if kind_of_name(name) not in ENVIRONMENT_KINDS
        }
    for name, version in _installed_modules(snapshot, layout).items():
        inherited[name] = fingerprints.joined(inherited.get(name, version), version)

    placement = _new_placement(tree, folder)
    replaced = [absolute(name, tree.top) for name in (*own_files.written, *own_files.removed)]
    assemble(placement, snapshot, layout, skip=replaced)
    has_own_files = bool(own_files.written) and has_files(folder / FILES)
    move_outputs(own_files.written, folder, into_copy=True)
    Inventory(
        format=layout.format,
        task=task.number,
        attempt=attempt.number,
        workdir=str(tree.workdir),
        top=str(tree.top),
        entries={str(path): entry for path, entry in tree.entries.items()},
        exempt=list(map(str, tree.exempt)),
        frozen={str(top): str(in_snapshot) for top, in_snapshot in tree.frozen.items()},
        earlier=own_files,
        dependencies=inherited | _named_modules(tree, study, task) | linked,
        ignored_files=sorted(map(str, tree.ignored_files)),
        access_times="all" if keeps_access_times(folder / COPY) else "none",
        submitted_ns=(snapshot / LAYOUT).stat().st_ctime_ns,
    ).write(folder / COPY / INVENTORY)
    return TaskCopy(
        launcher=Launcher(sweep, placement, snapshot, layout),
        has_other_inputs=bool(changed) or last_fault == "changed input",
        has_own_files=has_own_files,
    )


def had_unchanged_data(sweep: SweepFolder, folder: Path, attempt: int, cache: FolderCache) -> bool:
    """Return whether the linked data stayed unchanged while a task's attempt ran."""
    inventory = Inventory.read(folder / COPY / INVENTORY)
    if inventory is None or inventory.attempt != attempt:
        return True
    return not links.stop_using(sweep, inventory.task, inventory.reads(sweep, folder / COPY, cache))


def collect_outputs(
    sweep: SweepFolder, folder: Path, attempt: int | None = None, cache: FolderCache | None = None
) -> Attempt | None:
    """Move a task's outputs and result.json out of its copy of the project, and delete the copy.

    If an input changed during the attempt, discard the result, mark the attempt as failed, and
    return the attempt. If `attempt` is given and the copy belongs to another attempt, do nothing.

    Anything in `cache` must have been read after the attempt ended.
    """
    copy = folder / COPY
    if not copy.exists():
        return None
    failed_attempt = None
    reused: list[str] = []
    if inventory := Inventory.read(copy / INVENTORY):
        if attempt not in (None, inventory.attempt):
            return None
        reads = inventory.reads(sweep, copy, cache)
        own_files, reused = examine_copy(sweep, reads, inventory.access_times)
        error = links.stop_using(sweep, inventory.task, reads)
        if reused and not error:
            error = _reuse_error(reused)
        if error:
            (copy / RESULT).unlink(missing_ok=True)
            failed_attempt = _mark_failed(folder, inventory.attempt, error)
        own_files.outside = own_files.outside or inventory.earlier.outside
        own_files.write(folder / OWN_FILES)
        (copy / INVENTORY).unlink()
    own_files = OwnFiles.read(folder / OWN_FILES) or OwnFiles()
    move_outputs(own_files.written, folder, into_copy=False)
    if reused and not (folder / RESULT).exists():
        _set_work_aside(sweep, folder)
    if result := FullResult.read(copy / RESULT):
        result.dependencies, result.disk_bytes = own_files.dependencies, disk_bytes(folder)
        result.write(folder / RESULT)
        (copy / RESULT).unlink()
    # On NFS, a file that a stray process has open cannot be removed yet.
    shutil.rmtree(copy, ignore_errors=True)
    return failed_attempt


@contextmanager
def submitted_project(sweep: SweepFolder, version: str, scratch: Path) -> Iterator[Path]:
    """Make imports load the user's code as it was submitted, from a temporary copy in `scratch`.

    Yield the working directory within that copy.
    """
    snapshot = sweep.code(version)
    if (layout := Layout.read(snapshot / LAYOUT)) is None:
        yield Path.cwd()
        return
    try:
        placement = _new_placement(submitted_tree(sweep, snapshot, layout), scratch.resolve())
        assemble(placement, snapshot, layout, skip=())
        launcher = Launcher(sweep, placement, snapshot, layout)
        launcher.redirect_imports()
        yield launcher.workdir
    finally:
        shutil.rmtree(scratch / COPY, ignore_errors=True)


def _named_modules(tree: Tree, study: str, task: StoredTask) -> Dependencies:
    """Return a dependency on the location of each module that a task's parameters name.

    The result also has a `COMPONENTS` entry. It lists the modules that only supply a component,
    such as a model, to a built-in study.
    """
    import_paths = filter(is_import_path, (study, *task.params.values()))
    modules = sorted(set(map(top_module, import_paths)).intersection(tree.modules))
    dependencies = tree.current_fingerprints({encode_name("module", name): "" for name in modules})
    takes_components = is_built_in(study) and not runs_program(study)
    paths = [path for name in modules for path in tree.modules[name]] if takes_components else []
    return dependencies | {COMPONENTS: fingerprints.of_names(paths)}


def _installed_modules(snapshot: Path, layout: Layout) -> Dependencies:
    """Return a library dependency for each `site-packages` module that a snapshot has stored.

    A hash of the module's files serves as the library's version.
    """
    contents = Contents.read(snapshot / CONTENTS) if layout.installed else None
    if contents is None:
        return {}
    hashes_by_module: dict[str, list[str]] = {}
    for path, fingerprint in sorted(contents.files.items()):
        snapshot_folder, _, inner_path = path.partition("/")
        if snapshot_folder in layout.installed:
            module = inner_path.partition("/")[0].removesuffix(".py")
            hashes_by_module.setdefault(module, []).append(fingerprint)
    return {
        encode_name("library", module): fingerprints.of_content(str(hashes).encode())[-6:]
        for module, hashes in hashes_by_module.items()
    }


def _reuse_error(names: list[str]) -> ChangedInputError:
    message = (
        f"{printable(first_few(names))} was read and then overwritten. Git ignores that file, so "
        "it may be the output of an earlier run, which every task would then continue from. List "
        "it under one of `data`, `shared` and `omit` in the spec, and submit again"
    )
    error = ChangedInputError(message)
    error.add_note("\n".join(spec_lines_for(names)))
    return error


def _set_work_aside(sweep: SweepFolder, folder: Path) -> None:
    """Move a task's files to `set_aside/`, so that the task starts afresh.

    The log and the records of the attempts stay in the task's folder.
    """
    target = sweep.new_set_aside() / folder.name
    target.mkdir(parents=True)
    for path in list(folder.iterdir()):
        if path.name not in (ATTEMPTS, COPY, LOG):
            path.rename(target / path.name)
    OwnFiles(dependencies=store_dependencies(sweep, {})).write(folder / OWN_FILES)


def _new_placement(tree: Tree, folder: Path) -> Placement:
    """Create an empty, private folder for a copy of the project, replacing any earlier one."""
    copy = folder / COPY
    shutil.rmtree(copy, ignore_errors=True)
    copy.mkdir(mode=OWNER, parents=True, exist_ok=True)
    (copy / ".gitignore").write_text("*\n")
    placement = Placement(tree, copy / TREE)
    (copy / TOP).symlink_to(os.path.relpath(placement.copy_of(tree.top), copy))
    return placement


def _mark_failed(folder: Path, number: int, error: ChangedInputError) -> Attempt | None:
    """Mark attempt `number` as failed, and add the error to the task's log. Return the attempt."""
    with (folder / LOG).open("a") as log:
        print(f"== {error}", *getattr(error, "__notes__", ()), sep="\n", file=log)
    for attempt in read_attempts(folder):
        if attempt.number == number:
            attempt.ending, attempt.fault, attempt.error = "failed", "changed input", str(error)
            attempt.save(folder)
            return attempt
    return None
