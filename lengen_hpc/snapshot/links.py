"""Noticing that a linked file has changed under running tasks, and stopping the sweep then.

Each running task has a record of the linked data that it started with. A task removes its record
only if that data is still the same, and none starts while any record differs from the data.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from lengen_hpc.errors import ChangedInputError, DamagedFileError
from lengen_hpc.formatting import first_few, printable
from lengen_hpc.snapshot.fingerprints import STAMP, FolderCache, states_under
from lengen_hpc.snapshot.frozen import Layout
from lengen_hpc.snapshot.names import absolute
from lengen_hpc.snapshot.reads import Reads
from lengen_hpc.snapshot.tree import Tree, exempt_paths, paths_of
from lengen_hpc.store.files import PathRecord, numbers_in
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import Dependencies


class _InUse(PathRecord):
    stamps: Dependencies


def look_at_data(folder: SweepFolder, layout: Layout, cache: FolderCache) -> None:
    """Fill the cache with what `linked_data` needs, for the tasks that are forked from here."""
    workdir = absolute(layout.workdir, folder.root)
    exempt = exempt_paths(folder, workdir, layout.shared, absolute(layout.package, workdir))
    linked = (name for name, kind in layout.links.items() if kind == "data")
    for path in paths_of([*linked, *layout.outside_data(workdir)], workdir):
        cache.stamp(path, exempt)


def linked_data(tree: Tree) -> Dependencies:
    """Give each linked file and folder of data its present fingerprint, and return those."""
    found = {
        name: tree.cache.stamp(absolute(name, tree.workdir), tree.exempt)
        for name in tree.outside_data
    }
    for path, entry in tree.entries.items():
        if entry.kind == "data":
            found[tree.name(path)] = fingerprint = tree.fingerprint(tree.name(path), STAMP)
            tree.entries[path] = entry._replace(fingerprint=fingerprint)
    return found


def start_using(folder: SweepFolder, task: int, tree: Tree, stamps: Dependencies) -> None:
    """Record that a task starts with this data, or raise if another one started with other data."""
    for number in numbers_in(folder.links):
        with suppress(FileNotFoundError, DamagedFileError):  # That task may just have ended.
            since_ns = (path := _record_path(folder, number)).stat().st_mtime_ns
            theirs = record.stamps if (record := _InUse.read(path)) else {}
            if _changed(tree, theirs):
                tree.cache.clear()  # The other task may have had the later look.
            if changed := _changed(tree, theirs):
                raise _error(tree, changed, since_ns)
    if stamps:
        _InUse(stamps=stamps).write(_record_path(folder, task))


def stop_using(folder: SweepFolder, task: int, reads: Reads) -> ChangedInputError | None:
    """Return the error for a task whose data has changed since it started, if it has."""
    path, tree = _record_path(folder, task), reads.tree
    stamps = reads.through_links | (record.stamps if (record := _InUse.read(path)) else {})
    if changed := _changed(tree, stamps):
        if not record:
            _InUse(stamps=stamps).write(path)
        return _error(tree, changed, reads.started_ns)
    path.unlink(missing_ok=True)
    return None


def accept_changes(folder: SweepFolder, running: Iterable[int]) -> None:
    """Let tasks start again, by removing the records of those that have ended."""
    recorded = set(numbers_in(folder.links))
    for number in recorded and recorded.difference(running):
        _record_path(folder, number).unlink(missing_ok=True)


def _changed(tree: Tree, stamps: Dependencies) -> list[str]:
    now = {name: tree.cache.stamp(absolute(name, tree.workdir), tree.exempt) for name in stamps}
    return [name for name in stamps if now[name] != stamps[name]]


def _record_path(folder: SweepFolder, task: int) -> Path:
    return folder.links / f"{task:04d}.json"


def _error(tree: Tree, names: list[str], since_ns: int) -> ChangedInputError:
    def files() -> Iterator[str]:
        for name in names:
            inside = states_under(absolute(name, tree.workdir), tree.exempt)
            newer = [tree.name(Path(file.path)) for file in inside if file.ctime_ns >= since_ns]
            yield from newer or [name]

    return ChangedInputError(
        f"{printable(first_few(files()))} changed under running tasks. It is linked and not "
        "copied, so they all use the original. If the program writes it, have it write to {dir} or "
        "another new path. Or list it in the spec: under `shared:` if all tasks may write it, or "
        "under `omit:` if it is an old output"
    )
