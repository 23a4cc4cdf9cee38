"""Deciding which files of a project are copied, and which are linked."""

import os
import stat
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import first_few, size
from lengen_hpc.snapshot import git
from lengen_hpc.snapshot.fingerprints import SYMLINK, files_under, listing
from lengen_hpc.snapshot.kinds import BYPRODUCT, is_environment, is_sweep_output
from lengen_hpc.snapshot.permissions import EVERYONE, OWNER, Access, effective_access, is_private
from lengen_hpc.store.folder import ANALYSIS, CHECKPOINTS

MAX_BYTES, MAX_FILES = 100_000_000, 10_000
"""The limits for a whole project."""
MAX_DATA_BYTES, MAX_DATA_FILES = 10_000_000, 1000
"""The limits for one file, and for one folder without Python code."""
MAX_LINKS = 100
"""A folder that is too large to copy gets a link for each entry, if it has at most this many."""
LIMITS = (
    f"A copy holds {size(MAX_BYTES)} in {MAX_FILES:,} files; of these, one file or one "
    f"folder without Python may take {size(MAX_DATA_BYTES)} and {MAX_DATA_FILES:,} files"
)

Kind = Literal["folder", "file", "symlink", "data", "link", "exempt"]
"""What the copy has. The last three are links to the original: every task depends on `data`, only
one that is seen to read it on a `link`, and none on what is `exempt`."""


class Entry(NamedTuple):
    kind: Kind
    is_frozen: bool = False
    """Whether it comes from the snapshot, and not from the project as an attempt starts."""
    access: Access = Access(OWNER, -1)
    size: int = 0
    mtime_ns: int = 0
    fingerprint: str = ""
    """Empty until it is needed. That of a symlink has its target."""


Entries = dict[Path, Entry]
"""By the original's absolute path. A folder comes before what it holds."""


def scan(top: Path, needed: Collection[Path], exempt: Collection[Path]) -> Entries:
    """List a project. The `needed` paths are copied whatever their size, and even if ignored."""
    walk = _Walk(
        top=top,
        needed={each for path in needed for each in (path, *path.parents)} | {top},
        exempt=set(exempt),
        ignored=git.ignored_in(top, exempt) if (top / ".git").exists() else None,
    )
    entries = dict(walk.folder(top, effective_access(top)))
    return _within_limits(entries, walk)


@dataclass(frozen=True, kw_only=True)
class _Walk:
    """The settings of a scan, and what holds for the folder that it has come to."""

    top: Path
    needed: set[Path]
    exempt: set[Path]
    ignored: set[Path] | None
    """What git ignores, or None outside a repository."""
    is_frozen: bool = True
    is_data: bool = True
    """False among by-products and in hidden folders, which change for reasons of their own."""
    is_private: bool = False
    """Whether a symlink has led out of the project, to a place that is closed to others."""
    fits: bool = False
    """Whether a folder above has been found small enough."""
    followed: tuple[Path, ...] = ()

    @property
    def link(self) -> Entry:
        return Entry("data" if self.is_data else "link")

    def folder(self, path: Path, access: Access) -> Iterator[tuple[Path, Entry]]:
        if not (is_needed := path in self.needed) and is_sweep_output(path):
            yield path, Entry("link")
            return
        children = listing(path)
        # These two appear with a root's first sweep, which is no change to the project.
        is_frozen = self.is_frozen and path.name not in (CHECKPOINTS, ANALYSIS)
        own = path, Entry("folder", is_frozen, access)
        if not is_needed and is_environment(str(path), children):
            yield path, Entry("exempt")
        elif is_needed or self.fits or (self.is_frozen and self._has_python(path)):
            inner = self._inside(path)
            found = (pair for name in children for pair in inner.entry(path / name))
            inside = list(found if is_needed else islice(found, MAX_FILES + 1))
            is_too_large = not is_needed and len(inside) > MAX_FILES
            yield from [(path, self.link)] if is_too_large else [own, *inside]
        elif self.is_private or (len(children) > MAX_LINKS and self._share_of_limit(path) > 1):
            yield path, self.link
        else:
            yield own
            yield from self._as_many_as_fit([path / name for name in children])

    def entry(self, path: Path) -> Iterator[tuple[Path, Entry]]:
        if path in self.exempt:
            yield path, Entry("exempt")
            return
        try:
            found = os.lstat(path)
        except FileNotFoundError:
            return
        if stat.S_ISLNK(found.st_mode):
            yield from self.at(path, path.is_dir())._symlink(path)
        else:
            yield from self.at(path, stat.S_ISDIR(found.st_mode))._content(path, found)

    def _symlink(self, path: Path) -> Iterator[tuple[Path, Entry]]:
        """Keep a link within the project, and treat what is outside as if it were in its place."""
        target = Path(os.path.realpath(path))
        is_loop = self.top.is_relative_to(target) or target in self.followed
        if target.is_relative_to(self.top):
            text = os.path.relpath(target, path.parent)
            yield path, Entry("symlink", self.is_frozen, fingerprint=SYMLINK + text)
        elif is_loop or not os.path.exists(target):
            yield path, Entry("link")
        else:
            is_closed = self.is_private or is_private(target, self.top)
            outside = replace(self, is_private=is_closed, followed=(*self.followed, target))
            yield from outside._content(path, target.stat())

    def _content(self, path: Path, found: os.stat_result) -> Iterator[tuple[Path, Entry]]:
        access = Access(found.st_mode & (OWNER if self.is_private else EVERYONE), found.st_gid)
        is_too_large = found.st_size > MAX_DATA_BYTES and path not in self.needed
        if stat.S_ISDIR(found.st_mode) and os.access(path, os.R_OK | os.X_OK):
            yield from self.folder(path, access)
        elif not (stat.S_ISREG(found.st_mode) and os.access(path, os.R_OK)):
            yield path, Entry("link")
        elif is_too_large or (self.is_private and path.suffix != ".py"):
            yield path, self.link
        else:
            yield path, Entry("file", self.is_frozen, access, found.st_size, found.st_mtime_ns)

    def at(self, path: Path, is_folder: bool) -> "_Walk":
        """Return what holds for an entry of the current folder."""
        if path in self.needed:
            return self
        is_byproduct = BYPRODUCT.fullmatch(path.name) and path.name != ".gitignore"
        is_hidden = path.name.startswith(".")
        is_ignored = is_hidden and is_folder if self.ignored is None else path in self.ignored
        if not (is_byproduct or is_hidden or is_ignored):
            return self
        return replace(
            self,
            is_frozen=self.is_frozen and not (is_byproduct or is_ignored),
            is_data=self.is_data and not (is_byproduct or is_hidden),
        )

    def _as_many_as_fit(self, paths: list[Path]) -> Iterator[tuple[Path, Entry]]:
        """Copy the smallest entries of a folder without Python, and link the others."""
        shares = {path: self._share_of_limit(path) for path in paths}
        total, small = 0.0, replace(self, fits=True)
        for path in sorted(paths, key=shares.__getitem__):
            total += shares[path]
            if total <= 1 or len(paths) > MAX_LINKS:
                yield from small.entry(path)
            else:
                yield path, self.at(path, path.is_dir()).link

    def _share_of_limit(self, path: Path) -> float:
        """Return how much of the limit for a folder without Python a copy of `path` would take."""
        if path in self.exempt:
            return 0
        files: list[os.DirEntry[str]] | list[Path] = [path]
        if path.is_dir():
            files = list(islice(files_under(path, self.exempt), MAX_DATA_FILES + 1))
        if len(files) > MAX_DATA_FILES:
            return len(files)
        sizes = (file.stat().st_size for file in files if file.is_file())
        copied = sum(each for each in sizes if each <= MAX_DATA_BYTES)
        return max(len(files) / MAX_DATA_FILES, copied / MAX_DATA_BYTES)

    def _has_python(self, folder: Path) -> bool:
        return any(file.name.endswith(".py") for file in files_under(folder, self.exempt))

    def _inside(self, folder: Path) -> "_Walk":
        """A repository of its own, such as a submodule, says for itself what is ignored."""
        if self.is_frozen and folder != self.top and (folder / ".git").exists():
            return replace(self, ignored=git.ignored_in(folder, self.exempt))
        return self


def _within_limits(entries: Entries, walk: _Walk) -> Entries:
    """Link the largest parts until the rest fits, and first those that have no frozen file."""

    def part_of(path: Path) -> Path:
        return next(each for each in (path, *path.parents) if each.parent in walk.needed)

    def is_too_large() -> bool:
        return len(entries) > MAX_FILES or sum(each.size for each in entries.values()) > MAX_BYTES

    if not is_too_large():
        return entries
    parts = {path: part_of(path) for path in entries if path not in walk.needed}
    weights: Counter[Path] = Counter()
    for path, part in parts.items():
        if path != part or entries[path].size > MAX_BYTES // MAX_FILES:
            weights[part] += max(entries[path].size, MAX_BYTES // MAX_FILES)
    frozen = {part for path, part in parts.items() if entries[path].is_frozen}
    for part in sorted(weights, key=lambda part: (part in frozen, -weights[part])):
        entries = {path: each for path, each in entries.items() if parts.get(path) != part}
        entries[part] = walk.at(part, part.is_dir()).link
        if not is_too_large():
            return entries
    crowded = Counter(path.parent for path in entries).most_common(3)
    raise InputError(
        f"{walk.top} is too large to copy for the tasks. {LIMITS}. Move data into a folder of "
        f"its own; the most files are in {first_few(str(folder) for folder, _ in crowded)}"
    )
