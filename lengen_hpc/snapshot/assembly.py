"""Putting a copy of the project together, from a snapshot and from what was not frozen."""

import os
import shutil
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lengen_hpc.errors import warn
from lengen_hpc.snapshot.fingerprints import SYMLINK, FolderCache, digest, listing, read_bytes
from lengen_hpc.snapshot.frozen import REPOSITORIES, Layout
from lengen_hpc.snapshot.names import absolute
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.snapshot.permissions import create_file, create_folder, effective_access
from lengen_hpc.snapshot.scan import Entries, Entry, scan
from lengen_hpc.snapshot.tree import Tree, exempt_paths, paths_of
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.out_files import read_out_files

MAX_NEIGHBOURS = 1000
"""The most entries that one of the two folders above the project may have, to be linked."""
# A copy starts with an access time this long ago, so that a later one shows that it was read.
UNREAD_FOR_NS = 3600 * 10**9


@dataclass(frozen=True)
class Placement:
    """Where a tree's copy is: below `folder`, each path has the place that it has below `base`."""

    tree: Tree
    folder: Path

    @cached_property
    def base(self) -> Path:
        return next(iter(self.tree.entries))

    def original(self, path: Path) -> Path:
        """Return the path that one in the copy stands for. Any other is returned as it is."""
        is_copy = path.is_relative_to(self.folder)
        return self.base / path.relative_to(self.folder) if is_copy else path

    def copy_of(self, path: Path) -> str:
        return f"{self.folder}/{str(path).removeprefix(str(self.base)).lstrip('/')}".rstrip("/")


def submitted_tree(
    folder: SweepFolder, snapshot: Path, layout: Layout, cache: FolderCache | None = None
) -> Tree:
    """Return what a copy has if it is made now, with the folders above the project."""
    workdir = absolute(layout.workdir, folder.root)
    tops = {absolute(top, workdir): snapshot / name for name, top in layout.tops.items()}
    main, package = next(iter(tops)), absolute(layout.package, workdir)
    exempt = exempt_paths(folder, workdir, layout.shared, package)
    shared = [absolute(name, workdir) for name in layout.shared]
    for path in shared:
        (path.parent if path.suffix else path).mkdir(parents=True, exist_ok=True)

    entries = {absolute(name, workdir): entry for name, entry in layout.entries.items()}
    unfrozen = {absolute(name, workdir) for name in layout.unfrozen}
    needed = {workdir, *tops, *(path.parent for path in entries if path.suffix == ".py")}
    ignored_files: set[Path] = set()
    tool_folders: set[Path] = set()
    for top in filter(Path.is_dir, tops):
        found = scan(top, needed, layout.rules(workdir, exempt.union(tops) - {top}))
        ignored_files |= found.ignored_files
        tool_folders |= found.tool_folders
        now = dict(_without_large(found.entries, entries, asks=layout.asks and top == main))
        _add_unfrozen(entries, {path: it for path, it in now.items() if path not in tops}, unfrozen)
    absent = (path for path in shared if path.parent in entries and not path.exists())
    entries |= dict.fromkeys(absent, Entry("exempt"))
    omit = paths_of(layout.omit, workdir)
    entries = {path: it for path, it in _surroundings(main, tops) if path not in omit} | entries
    return Tree(
        workdir=workdir,
        top=main,
        entries=_reachable(entries),
        exempt=exempt,
        modules=layout.modules,
        frozen=tops,
        outside_data=layout.outside_data(workdir),
        ignored_files=ignored_files,
        omitted=omit,
        tool_folders=tool_folders,
        out_files=read_out_files(folder.root),
        package=snapshot / PACKAGE.name,
        cache=cache or FolderCache(),
    )


def assemble(placement: Placement, snapshot: Path, layout: Layout, skip: Collection[Path]) -> None:
    """Create the copy but for the paths in `skip`, and give each file's entry its fingerprint."""
    tree, skipped = placement.tree, set(skip)
    unread = time.time_ns() - UNREAD_FOR_NS
    for path, entry in list(tree.entries.items()):
        if entry.kind == "file":
            try:
                content = read_bytes(tree.source(path))
            except FileNotFoundError:
                if entry.is_frozen:
                    raise
                del tree.entries[path]
                continue
            fingerprint = entry.fingerprint or digest(content)
            tree.entries[path] = entry._replace(size=len(content), fingerprint=fingerprint)
        if skipped and (path in skipped or path.parent in skipped):
            skipped.add(path)
            continue
        copy = placement.copy_of(path)
        if entry.kind == "folder":
            create_folder(Path(copy), entry.access)
        elif entry.kind == "file":
            create_file(copy, content, entry.access)
        else:
            os.symlink(link_target(path, entry), copy)
        times = unread, entry.mtime_ns if entry.kind == "file" else unread + UNREAD_FOR_NS
        os.utime(copy, ns=times, follow_symlinks=False)
    for index, name in enumerate(layout.repositories):
        path = absolute(name, tree.workdir)
        if path not in skipped and tree.is_copied_folder(path):
            repository = f"{placement.copy_of(path)}/.git"
            shutil.copytree(snapshot / REPOSITORIES / str(index), repository)
            os.utime(f"{repository}/HEAD", ns=(unread, unread + UNREAD_FOR_NS))


def keeps_access_times(folder: Path) -> bool:
    """Find out whether reading a new file in this folder moves its access time."""
    (probe := folder / "probe").write_bytes(b"probe")
    unread = time.time_ns() - UNREAD_FOR_NS
    os.utime(probe, ns=(unread, unread + UNREAD_FOR_NS))
    probe.read_bytes()
    return probe.stat().st_atime_ns > unread + UNREAD_FOR_NS // 2


def link_target(path: Path, entry: Entry) -> str:
    return entry.fingerprint.removeprefix(SYMLINK) if entry.kind == "symlink" else str(path)


def _without_large(now: Entries, frozen: Entries, *, asks: bool) -> Iterator[tuple[Path, Entry]]:
    """Leave out or link what has become too large to copy since the submit."""
    for path, entry in now.items():
        if entry.kind != "large":
            yield path, entry
        elif not asks:
            yield path, Entry("link")
        else:
            outcome = "has only what was frozen of it" if path in frozen else "starts without it"
            warn(f"{path} has become too large to copy, so the task {outcome}.")


def _add_unfrozen(entries: Entries, now: Entries, unfrozen: set[Path]) -> None:
    for path, entry in now.items():
        if entry.is_frozen and path in entries:
            continue
        if path.parent in unfrozen:
            unfrozen.add(path)
        if entry.is_frozen and path not in unfrozen:
            continue
        # A folder of data may have outgrown the limits since it was frozen.
        is_outgrown = path in entries and entries[path].kind == "folder" != entry.kind
        if path not in entries or (is_outgrown and entry.kind != "file"):
            entries[path] = entry._replace(is_frozen=False)
        while (path := path.parent) in now and path not in entries:
            entries[path] = now[path]


def _surroundings(main: Path, tops: Collection[Path]) -> Iterator[tuple[Path, Entry]]:
    """Yield the folders above the projects, and links to what the two above the main one hold."""
    highest = main.parent.parent
    base = Path(os.path.commonpath([highest, *(top.parent for top in tops)]))
    folders = {it for top in tops for it in top.parents if it.is_relative_to(base)}
    for folder in folders:
        is_near = folder.is_relative_to(highest) and not any(map(folder.is_relative_to, tops))
        if len(names := listing(folder) if is_near else {}) <= MAX_NEIGHBOURS:
            yield from ((folder / name, Entry("link")) for name in names)
        else:
            warn(f"{folder} has over {MAX_NEIGHBOURS:,} entries, so `../` does not reach them.")
    for folder in folders:
        is_there = folder.is_dir()
        yield (
            folder,
            Entry("folder", access=effective_access(folder)) if is_there else Entry("folder"),
        )


def _reachable(entries: Entries) -> Entries:
    """Put folders before what they hold, and drop what a link or a file has replaced."""
    base, *paths = sorted(entries, key=lambda path: path.parts)
    kept = {base: entries[base]}
    for path in paths:
        if (parent := kept.get(path.parent)) and parent.kind == "folder":
            kept[path] = entries[path]
    return kept
