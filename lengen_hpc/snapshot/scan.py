"""Scanning the user's project, to decide for each path whether tasks get a copy, a link or nothing.

A *frozen* file is stored in the snapshot at `submit`. Other files, such as those that git ignores,
are copied from the live project when an attempt starts. Paths that are too large are never copied.
"""

import os
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import first_few, size
from lengen_hpc.snapshot import git
from lengen_hpc.snapshot.file_states import files_under, listing
from lengen_hpc.snapshot.non_inputs import (
    BYPRODUCT,
    LOG_SUFFIX,
    is_environment,
    is_sweep_output,
    is_tool_folder,
)
from lengen_hpc.snapshot.permissions import EVERYONE, OWNER, Access, effective_access, is_private
from lengen_hpc.store import fingerprints
from lengen_hpc.store.folder import ANALYSIS, CHECKPOINTS

MAX_BYTES, MAX_FILES = 100_000_000, 10_000
"""The limits for a whole project."""
MAX_DATA_BYTES, MAX_DATA_FILES = 10_000_000, 1000
"""The limits for one file, and for one folder without Python code."""
MAX_LARGE_PARTS = 3
"""A folder without Python code counts as too large if it has more oversized paths than this."""
LIMITS = (
    f"A task's copy of the project is limited to {size(MAX_BYTES)} and {MAX_FILES:,} files. A "
    f"single file, or a folder without Python code, is limited to {size(MAX_DATA_BYTES)} and "
    f"{MAX_DATA_FILES:,} files"
)

EntryKind = Literal[
    "folder",
    "file",
    "symlink",  # One of the project's own symlinks, whose target is inside the project.
    "data",  # A link to the original, on which every task depends.
    "link",  # A link to the original, on which a task depends only if it uses the link.
    "exempt",  # A link to the original, on which no task depends.
    "large",  # Too large to copy, and not declared in the spec.
]


class Entry(NamedTuple):
    """How one path of the user's project appears in a task's copy of the project."""

    kind: EntryKind
    is_frozen: bool = False
    """True if the entry comes from the snapshot, and False if it comes from the live project."""
    access: Access = Access(OWNER, -1)
    size: int = 0
    mtime_ns: int = 0
    fingerprint: str = ""
    """Empty until it is needed. A symlink's fingerprint contains its target."""


Entries = dict[Path, Entry]
"""By the original's absolute path. Each folder comes before its contents."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The paths that a scan of the project treats specially, mostly as the spec declares them."""

    exempt: frozenset[Path] = frozenset()
    data: frozenset[Path] = frozenset()
    omit: frozenset[Path] = frozenset()
    programs: frozenset[Path] = frozenset()
    """The programs that the command names, which are never omitted."""
    links: Mapping[Path, EntryKind] = field(default_factory=dict)
    """The paths that `submit` has linked for being too large. Tasks do not measure them again."""
    omits_tool_folders: bool = True


class Scan(NamedTuple):
    entries: Entries
    ignored_files: set[Path]
    """The files that git ignores, except those under `data`."""
    tool_folders: set[Path]
    """The folders such as `wandb/` that were left out."""


def scan(top: Path, needed: Collection[Path], rules: Rules) -> Scan:
    """List the paths under `top`, and decide for each whether tasks get a copy or a link.

    The `needed` paths are copied whatever their size, and even if git ignores them.
    """
    result = Scan({}, set(), set())
    kept = {*needed, *rules.data, *rules.programs, *rules.exempt, *rules.links}
    walk = _Walk(
        top=top,
        rules=rules,
        result=result,
        needed=_parents(needed) | {*needed, top},
        kept=kept,
        parents_of_kept=_parents(kept),
        parents_of_omitted=_parents(rules.omit),
    )
    entries = dict(walk.in_repository(top).folder(top, effective_access(top)))
    result.entries.update(_within_limits(entries, walk))
    return result


def _parents(paths: Iterable[Path]) -> set[Path]:
    return {parent for path in paths for parent in path.parents}


@dataclass(frozen=True, kw_only=True)
class _Walk:
    """A scan in progress: its settings, and the flags that the current path has inherited."""

    top: Path
    rules: Rules
    result: Scan
    needed: set[Path]
    kept: set[Path]
    """The paths that a task gets even if a folder above them is omitted."""
    parents_of_kept: set[Path]
    parents_of_omitted: set[Path]
    ignored: set[Path] | None = None
    """The paths that git ignores, or None outside a repository."""
    is_frozen: bool = True
    is_ignored: bool = False
    is_data: bool = False
    is_omitted: bool = False
    is_private: bool = False
    """Whether a symlink has led out of the project, to a folder that other users cannot enter."""
    followed: tuple[Path, ...] = ()
    """The targets of the symlinks that led here."""

    @property
    def too_large(self) -> Entry:
        return Entry("data" if self.is_data else "large")

    def folder(self, path: Path, access: Access) -> Iterator[tuple[Path, Entry]]:
        """Yield the entries for a folder and its contents. A linked folder gives a single entry."""
        is_needed = path in self.needed
        is_wanted = is_needed or self.is_data
        if not is_wanted and is_sweep_output(path):
            yield path, Entry("link")
            return
        children = listing(path)
        if not is_needed and is_environment(str(path), children):
            yield path, Entry("exempt")
            return
        inner = self
        if self.rules.omits_tool_folders and not is_wanted and is_tool_folder(path, children):
            self.result.tool_folders.add(path)
            if path not in self.parents_of_kept:
                return
            inner = replace(self, is_omitted=True)
        if self.is_frozen and path != self.top and (path / ".git").exists():
            inner = inner.in_repository(path)
        # This is lazy, so that the walk stops as soon as the folder turns out to be too large.
        descendants = (pair for name in children for pair in inner.entry(path / name))
        if is_needed or inner.is_omitted or (self.is_data and path in self.parents_of_omitted):
            inside: list[tuple[Path, Entry]] | None = list(descendants)
        elif self.is_frozen and not self.is_data and self._has_python(path):
            inside = list(islice(descendants, MAX_FILES + 1))
            if len(inside) > MAX_FILES:
                inside = None
        elif len(children) > MAX_DATA_FILES + len(self.kept) + len(self.rules.omit):
            inside = None
        else:
            inside = self._within_data_limits(descendants)
        if inside is None:
            yield path, self.too_large
        elif inside or not inner.is_omitted:
            # These two folders appear with the first sweep, which must not change the snapshot.
            is_frozen = self.is_frozen and path.name not in (CHECKPOINTS, ANALYSIS)
            yield path, Entry("folder", is_frozen, access)
            yield from inside

    def entry(self, path: Path) -> Iterator[tuple[Path, Entry]]:
        """Yield the entries for one child of the current folder, and for everything inside it."""
        if path in self.rules.exempt:
            yield path, Entry("exempt")
            return
        try:
            status = os.lstat(path)
        except FileNotFoundError:
            return
        is_symlink = stat.S_ISLNK(status.st_mode)
        here = self._at(path, path.is_dir() if is_symlink else stat.S_ISDIR(status.st_mode))
        if here.is_omitted and path not in self.parents_of_kept:
            return
        if kind := self.rules.links.get(path):
            yield path, Entry(kind)
        elif is_symlink:
            yield from here._symlink(path)
        else:
            yield from here._content(path, status)

    def in_repository(self, folder: Path) -> "_Walk":
        """Return the walk with the ignore rules of `folder`, if that is a git repository."""
        if not (folder / ".git").exists():
            return self
        skipped = {*self.rules.exempt, *self.rules.links}
        return replace(self, ignored=git.ignored_in(folder, skipped))

    def is_under_data(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.rules.data))

    def _symlink(self, path: Path) -> Iterator[tuple[Path, Entry]]:
        """Yield the entries for a symlink.

        A symlink that points into the project stays a symlink. If it points outside, the target is
        scanned as if it stood at the symlink's path.
        """
        target = Path(os.path.realpath(path))
        is_loop = self.top.is_relative_to(target) or target in self.followed
        if target.is_relative_to(self.top):
            fingerprint = fingerprints.of_symlink(os.path.relpath(target, path.parent))
            yield path, Entry("symlink", self.is_frozen, fingerprint=fingerprint)
        elif is_loop or not os.path.exists(target):
            yield path, Entry("link")
        else:
            is_closed = self.is_private or is_private(target, self.top)
            outside = replace(self, is_private=is_closed, followed=(*self.followed, target))
            yield from outside._content(path, target.stat())

    def _content(self, path: Path, status: os.stat_result) -> Iterator[tuple[Path, Entry]]:
        access = Access(status.st_mode & (OWNER if self.is_private else EVERYONE), status.st_gid)
        if stat.S_ISDIR(status.st_mode) and os.access(path, os.R_OK | os.X_OK):
            yield from self.folder(path, access)
        elif not (stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK)):
            yield path, Entry("link")
        elif status.st_size > MAX_DATA_BYTES and path not in self.needed:
            yield path, self.too_large
        else:
            if self.is_ignored and not self.is_data:
                self.result.ignored_files.add(path)
            # From a private folder, only code is stored with the sweep.
            is_frozen = self.is_frozen and (path.suffix == ".py" or not self.is_private)
            yield path, Entry("file", is_frozen, access, status.st_size, status.st_mtime_ns)

    def _at(self, path: Path, is_folder: bool) -> "_Walk":
        """Return the walk with its flags updated for a child of the current folder."""
        here = self
        if path in self.kept:
            here = replace(here, is_omitted=False, is_data=self.is_data or path in self.rules.data)
        elif path in self.rules.omit:
            here = replace(here, is_omitted=True, is_data=False)
        if path in self.needed:
            return here
        name = path.name
        if self.ignored is not None and path in self.ignored:
            return replace(here, is_frozen=False, is_ignored=True)
        is_byproduct = name.endswith(LOG_SUFFIX) or (
            BYPRODUCT.fullmatch(name) and name != ".gitignore"
        )
        is_hidden_folder = self.ignored is None and is_folder and name.startswith(".")
        return replace(here, is_frozen=False) if is_byproduct or is_hidden_folder else here

    def _within_data_limits(
        self, descendants: Iterable[tuple[Path, Entry]]
    ) -> list[tuple[Path, Entry]] | None:
        """Collect the entries of a folder without Python code. Return None if it is too large."""
        inside, counts, byte_count = [], Counter[EntryKind](), 0
        for path, entry in descendants:
            inside.append((path, entry))
            if path not in self.rules.links and (self.is_data or not self.is_under_data(path)):
                counts[entry.kind] += 1
                byte_count += entry.size
            has_too_many = counts["file"] + counts["symlink"] > MAX_DATA_FILES
            has_large_parts = counts["data"] > 0 or counts["large"] > MAX_LARGE_PARTS
            if has_too_many or has_large_parts or byte_count > MAX_DATA_BYTES:
                return None
        return inside

    def _has_python(self, folder: Path) -> bool:
        declared = {*self.rules.exempt, *self.rules.data, *self.rules.omit, *self.rules.links}
        return any(file.name.endswith(".py") for file in files_under(folder, declared))


def _within_limits(entries: Entries, walk: _Walk) -> Entries:
    """Mark a project's largest files and folders as not copied, until the rest fits the limits.

    Paths under the spec's `data` are marked first, and files that the snapshot would store are
    marked last. Raise InputError if the project still does not fit.
    """

    def part_of(path: Path) -> Path:
        """Return the file or folder around `path` that is linked or copied as one unit."""
        ancestry = (path, *path.parents)
        for part in ancestry:
            if part in walk.rules.data and part not in walk.needed:
                return part
        return next(part for part in ancestry if part.parent in walk.needed)

    def is_too_large() -> bool:
        byte_count = sum(entry.size for entry in entries.values())
        return len(entries) > MAX_FILES or byte_count > MAX_BYTES

    if not is_too_large():
        return entries
    parts = {path: part_of(path) for path in entries if path not in walk.needed}
    # Each file counts as at least this many bytes, so that one number covers both limits.
    least_weight = MAX_BYTES // MAX_FILES
    weights: Counter[Path] = Counter()
    for path, part in parts.items():
        if path != part or entries[path].size > least_weight:
            weights[part] += max(entries[path].size, least_weight)
    frozen = {part for path, part in parts.items() if entries[path].is_frozen}
    data = set(filter(walk.is_under_data, weights))
    order = sorted(weights, key=lambda part: (part not in data, part in frozen, -weights[part]))
    for part in order:
        entries = {path: entry for path, entry in entries.items() if not path.is_relative_to(part)}
        entries[part] = Entry("data" if part in data else "large")
        if not is_too_large():
            return entries
    fullest = Counter(str(path.parent) for path in entries).most_common(3)
    raise InputError(
        f"{walk.top} is too large to copy for each task. {LIMITS}. Move data files into a folder "
        f"of their own. These folders have the most files: {first_few(name for name, _ in fullest)}"
    )
