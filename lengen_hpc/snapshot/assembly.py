"""Building the copy of the user's project that a task runs in.

Most files come from the snapshot that `submit` has stored. The rest, such as files that git
ignores, come from the *live* project: the user's folder as it is now.
"""

import os
import shutil
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lengen_hpc.errors import warn
from lengen_hpc.snapshot.file_states import FolderCache, listing, read_bytes
from lengen_hpc.snapshot.frozen import REPOSITORIES, Layout
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.snapshot.permissions import create_file, create_folder, effective_access
from lengen_hpc.snapshot.scan import Entries, Entry, scan
from lengen_hpc.snapshot.tree import Tree, exempt_paths, paths_of
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import absolute
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.out_files import read_out_files

MAX_NEIGHBOURS = 1000
"""If a folder above the project has more entries than this, none is linked into the copy."""
ACCESS_TIME_SETBACK_NS = 3600 * 10**9
"""A copied file's access time is set back by this much, so that any read moves it forward."""


@dataclass(frozen=True)
class Placement:
    """Maps between the paths of the user's original files and their paths in a task's copy."""

    tree: Tree
    folder: Path
    """The folder in the copy that stands for `base`."""

    @cached_property
    def base(self) -> Path:
        """The highest folder above the project that is recreated in the task's copy."""
        return next(iter(self.tree.entries))

    def original(self, path: Path) -> Path:
        """Map a path in the task's copy to the user's own path. Leave other paths unchanged."""
        is_in_copy = path.is_relative_to(self.folder)
        return self.base / path.relative_to(self.folder) if is_in_copy else path

    def copy_of(self, path: Path) -> str:
        return f"{self.folder}/{str(path).removeprefix(str(self.base)).lstrip('/')}".rstrip("/")


def submitted_tree(
    folder: SweepFolder, snapshot: Path, layout: Layout, cache: FolderCache | None = None
) -> Tree:
    """List what a task's copy of the project would contain if it were made from `snapshot` now.

    The list has the snapshot's files, the project's files that are never stored (such as files that
    git ignores), and the project's parent folders.
    """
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
        scanned = scan(top, needed, layout.rules(workdir, exempt.union(tops) - {top}))
        ignored_files |= scanned.ignored_files
        tool_folders |= scanned.tool_folders
        live = _without_large(
            scanned.entries, entries, links_large=not (layout.asks and top == main)
        )
        _add_unfrozen(entries, {path: entry for path, entry in live if path not in tops}, unfrozen)
    absent = (path for path in shared if path.parent in entries and not path.exists())
    entries |= dict.fromkeys(absent, Entry("exempt"))
    omit = paths_of(layout.omit, workdir)
    surroundings = {path: entry for path, entry in _surroundings(main, tops) if path not in omit}
    return Tree(
        workdir=workdir,
        top=main,
        entries=_reachable(surroundings | entries),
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
    """Create a task's copy of the project on disk, except for the paths in `skip`.

    Also fill in the size and the hash of each file in the placement's tree.
    """
    tree, skipped = placement.tree, set(skip)
    now_ns = time.time_ns()
    atime_ns = now_ns - ACCESS_TIME_SETBACK_NS
    for path, entry in list(tree.entries.items()):
        if entry.kind == "file":
            try:
                content = read_bytes(tree.content_path(path))
            except FileNotFoundError:
                if entry.is_frozen:
                    raise
                del tree.entries[path]
                continue
            fingerprint = entry.fingerprint or fingerprints.of_content(content)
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
        mtime_ns = entry.mtime_ns if entry.kind == "file" else now_ns
        os.utime(copy, ns=(atime_ns, mtime_ns), follow_symlinks=False)
    for index, name in enumerate(layout.repositories):
        path = absolute(name, tree.workdir)
        if path not in skipped and tree.is_copied_folder(path):
            repository = f"{placement.copy_of(path)}/.git"
            shutil.copytree(snapshot / REPOSITORIES / str(index), repository)
            os.utime(f"{repository}/HEAD", ns=(atime_ns, now_ns))


def keeps_access_times(folder: Path) -> bool:
    """Return whether the file system updates access times, by reading a test file in `folder`."""
    probe = folder / "probe"
    probe.write_bytes(b"probe")
    now_ns = time.time_ns()
    os.utime(probe, ns=(now_ns - ACCESS_TIME_SETBACK_NS, now_ns))
    probe.read_bytes()
    return probe.stat().st_atime_ns > now_ns - ACCESS_TIME_SETBACK_NS // 2


def link_target(path: Path, entry: Entry) -> str:
    """Return the target for a link in a task's copy of the project.

    A symlink of the project keeps its target. Any other link points to the user's file at `path`.
    """
    return fingerprints.symlink_target(entry.fingerprint) if entry.kind == "symlink" else str(path)


def _without_large(
    live: Entries, frozen: Entries, *, links_large: bool
) -> Iterator[tuple[Path, Entry]]:
    """Yield the project's current entries, handling the paths that are now too large to copy.

    A large path becomes a link if `links_large` is true. Otherwise it is skipped with a warning.
    """
    for path, entry in live.items():
        if entry.kind != "large":
            yield path, entry
        elif links_large:
            yield path, Entry("link")
        else:
            outcome = "gets the submitted version" if path in frozen else "starts without it"
            warn(
                f"{path} has grown since the sweep was submitted, and is now too large to copy. "
                f"This task {outcome}. If tasks need that path, list it under `data` or `shared` "
                "in the spec."
            )


def _add_unfrozen(entries: Entries, live: Entries, unfrozen: set[Path]) -> None:
    """Add to `entries` the project's files that no snapshot stores, such as git-ignored files."""
    for path, entry in live.items():
        if entry.is_frozen and path in entries:
            continue
        if path.parent in unfrozen:
            unfrozen.add(path)
        if entry.is_frozen and path not in unfrozen:
            continue
        # A folder of data may have outgrown the limits since it was frozen, and is then linked.
        was_folder = path in entries and entries[path].kind == "folder"
        if path not in entries or (was_folder and entry.kind not in ("folder", "file")):
            entries[path] = entry._replace(is_frozen=False)
        parent = path.parent
        while parent in live and parent not in entries:
            entries[parent] = live[parent]
            parent = parent.parent


def _surroundings(main: Path, tops: Collection[Path]) -> Iterator[tuple[Path, Entry]]:
    """Yield the entries that make paths such as `../data` work in a task's copy of the project.

    Each parent folder of a project gets an entry. Everything else in `main/..` and `main/../..`
    gets a link.
    """
    highest = main.parent.parent
    base = Path(os.path.commonpath([highest, *(top.parent for top in tops)]))
    folders = {parent for top in tops for parent in top.parents if parent.is_relative_to(base)}
    for folder in folders:
        if not folder.is_relative_to(highest) or any(map(folder.is_relative_to, tops)):
            continue
        names = listing(folder)
        if len(names) <= MAX_NEIGHBOURS:
            yield from ((folder / name, Entry("link")) for name in names)
        else:
            warn(
                f"{folder} has over {MAX_NEIGHBOURS:,} entries, too many to link into a task's "
                "copy of the project. Tasks cannot reach them through `../`, so use absolute paths."
            )
    for folder in folders:
        if folder.is_dir():
            yield folder, Entry("folder", access=effective_access(folder))
        else:
            yield folder, Entry("folder")


def _reachable(entries: Entries) -> Entries:
    """Sort entries so that folders precede their contents. Drop paths under a link or a file."""
    base, *paths = sorted(entries, key=lambda path: path.parts)
    kept = {base: entries[base]}
    for path in paths:
        if (parent := kept.get(path.parent)) and parent.kind == "folder":
            kept[path] = entries[path]
    return kept
