"""Stopping a sweep if its shared data changes while tasks are running.

Large data is linked into each task's copy of the project, not copied. When a task starts, it
records the data's file sizes and times. When the task ends, it deletes the record, unless the data
has changed. No new task starts while any record disagrees with the data.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lengen_hpc.errors import ChangedInputError, DamagedFileError
from lengen_hpc.formatting import first_few, printable
from lengen_hpc.snapshot.file_states import FolderCache, states_under
from lengen_hpc.snapshot.frozen import Layout
from lengen_hpc.snapshot.reads import Reads
from lengen_hpc.snapshot.tree import Tree, exempt_paths, paths_of
from lengen_hpc.store.dependency_names import absolute
from lengen_hpc.store.files import PathRecord, numbers_in
from lengen_hpc.store.fingerprints import EMPTY_STAMP
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import Dependencies


class _InUse(PathRecord):
    stamps: Dependencies


def cache_linked_data(folder: SweepFolder, layout: Layout, cache: FolderCache) -> None:
    """Put the sizes and times of the linked data into `cache`, for forked tasks to share."""
    workdir = absolute(layout.workdir, folder.root)
    exempt = exempt_paths(folder, workdir, layout.shared, absolute(layout.package, workdir))
    linked = (name for name, kind in layout.links.items() if kind == "data")
    for path in paths_of([*linked, *layout.outside_data(workdir)], workdir):
        cache.stamp(path, exempt)


def stamp_linked_data(tree: Tree) -> Dependencies:
    """Return a size-and-time fingerprint of each linked data path, and store these in `tree`."""
    stamps = {name: _stamp(tree, name) for name in tree.outside_data}
    for path, entry in tree.entries.items():
        if entry.kind == "data":
            name = tree.name(path)
            stamps[name] = tree.fingerprint(name, EMPTY_STAMP)
            tree.entries[path] = entry._replace(fingerprint=stamps[name])
    return stamps


def start_using(folder: SweepFolder, task: int, tree: Tree, stamps: Dependencies) -> None:
    """Record the state of the linked data that a task starts with.

    Raise ChangedInputError if the data has changed since another running task started.
    """
    for number in numbers_in(folder.links):
        with suppress(FileNotFoundError, DamagedFileError):  # That task may just have ended.
            path = _record_path(folder, number)
            started_ns, record = path.stat().st_mtime_ns, _InUse.read(path)
            other_stamps = record.stamps if record else {}
            if _changed(tree, other_stamps):
                tree.cache.clear()  # Our cache may be older than the other task's record.
            if changed := _changed(tree, other_stamps):
                raise _changed_data_error(tree, changed, started_ns)
    if stamps:
        _InUse(stamps=stamps).write(_record_path(folder, task))


def stop_using(folder: SweepFolder, task: int, reads: Reads) -> ChangedInputError | None:
    """Check that the linked data has not changed while a task ran.

    If the data is unchanged, delete the task's record of the data and return None. Otherwise return
    an error for the task, and keep the record, which stops other tasks from starting.
    """
    path = _record_path(folder, task)
    record = _InUse.read(path)
    stamps = reads.linked_stamps | (record.stamps if record else {})
    if changed := _changed(reads.tree, stamps):
        if not record:
            _InUse(stamps=stamps).write(path)
        return _changed_data_error(reads.tree, changed, reads.started_ns)
    path.unlink(missing_ok=True)
    return None


def accept_changes(folder: SweepFolder, running: Iterable[int]) -> None:
    """Let tasks start again after linked data has changed.

    This deletes the data's recorded sizes and times for every task that is not `running`.
    """
    # `running` may be costly to iterate, and there usually are no records.
    if recorded := set(numbers_in(folder.links)):
        for number in recorded.difference(running):
            _record_path(folder, number).unlink(missing_ok=True)


def _stamp(tree: Tree, name: str) -> str:
    return tree.cache.stamp(absolute(name, tree.workdir), tree.exempt)


def _changed(tree: Tree, stamps: Dependencies) -> list[str]:
    return [name for name, stamp in stamps.items() if _stamp(tree, name) != stamp]


def _record_path(folder: SweepFolder, task: int) -> Path:
    return folder.links / f"{task:04d}.json"


def _changed_data_error(tree: Tree, names: list[str], since_ns: int) -> ChangedInputError:
    files = []
    for name in names:
        inside = states_under(absolute(name, tree.workdir), tree.exempt)
        newer = [tree.name(Path(file.path)) for file in inside if file.ctime_ns >= since_ns]
        files += newer or [name]
    return ChangedInputError(
        f"{printable(first_few(files))} changed under running tasks. That path is linked, not "
        "copied, so all tasks share the original. If your program writes there, make it write to "
        "{dir} or another new path. Or list the path in the spec: under `shared:` if all tasks may "
        "write it, or under `omit:` if it is an old output"
    )
