"""Listing a project: what is copied, what the spec has linked or omitted, and what is too large."""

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
from lengen_hpc.snapshot.fingerprints import SYMLINK, files_under, listing
from lengen_hpc.snapshot.kinds import (
    BYPRODUCT,
    LOG_SUFFIX,
    is_environment,
    is_sweep_output,
    is_tool_folder,
)
from lengen_hpc.snapshot.permissions import EVERYONE, OWNER, Access, effective_access, is_private
from lengen_hpc.store.folder import ANALYSIS, CHECKPOINTS

MAX_BYTES, MAX_FILES = 100_000_000, 10_000
"""The limits for a whole project."""
MAX_DATA_BYTES, MAX_DATA_FILES = 10_000_000, 1000
"""The limits for one file, and for one folder without Python code."""
MAX_LARGE_PARTS = 3
"""A folder without Python that has more parts which are too large is named as a whole."""
LIMITS = (
    f"A copy holds {size(MAX_BYTES)} in {MAX_FILES:,} files; of these, one file or one "
    f"folder without Python may take {size(MAX_DATA_BYTES)} and {MAX_DATA_FILES:,} files"
)

Kind = Literal["folder", "file", "symlink", "data", "link", "exempt", "large"]
"""What the copy has. Three kinds are links to the original: every task depends on `data`, only one
that uses it on a `link`, and none on what is `exempt`. What is `large` is in no copy."""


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


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What is known about a project's paths before it is scanned."""

    exempt: frozenset[Path] = frozenset()
    data: frozenset[Path] = frozenset()
    omit: frozenset[Path] = frozenset()
    programs: frozenset[Path] = frozenset()
    """The programs that the command names, which are never omitted."""
    links: Mapping[Path, Kind] = field(default_factory=dict)
    """What `submit` has found too large and has linked, so that no task measures it again."""
    omits_tool_folders: bool = True


class Scan(NamedTuple):
    entries: Entries
    ignored_files: set[Path]
    """The files that git ignores, except those under `data`."""
    tool_folders: set[Path]
    """Those that are omitted by default."""


def scan(top: Path, needed: Collection[Path], rules: Rules) -> Scan:
    """List a project. The `needed` paths are copied whatever their size, and even if ignored."""
    result = Scan({}, set(), set())
    kept = {*needed, *rules.data, *rules.programs, *rules.exempt, *rules.links}
    walk = _Walk(
        top=top,
        rules=rules,
        result=result,
        needed=_parents(needed) | {*needed, top},
        kept=kept,
        above_kept=_parents(kept),
        above_omitted=_parents(rules.omit),
    )
    entries = dict(walk.in_repository(top).folder(top, effective_access(top)))
    result.entries.update(_within_limits(entries, walk))
    return result


def _parents(paths: Iterable[Path]) -> set[Path]:
    return {parent for path in paths for parent in path.parents}


@dataclass(frozen=True, kw_only=True)
class _Walk:
    """The settings of a scan, and what holds for the path that it has come to."""

    top: Path
    rules: Rules
    result: Scan
    needed: set[Path]
    kept: set[Path]
    """The paths that a task gets even if a folder above them is omitted."""
    above_kept: set[Path]
    above_omitted: set[Path]
    ignored: set[Path] | None = None
    """What git ignores, or None outside a repository."""
    is_frozen: bool = True
    is_ignored: bool = False
    is_data: bool = False
    is_omitted: bool = False
    is_private: bool = False
    """Whether a symlink has led out of the project, to a place that is closed to others."""
    followed: tuple[Path, ...] = ()

    @property
    def too_large(self) -> Entry:
        return Entry("data" if self.is_data else "large")

    def folder(self, path: Path, access: Access) -> Iterator[tuple[Path, Entry]]:
        is_needed = path in self.needed
        if not (is_needed or self.is_data) and is_sweep_output(path):
            yield path, Entry("link")
            return
        children = listing(path)
        if not is_needed and is_environment(str(path), children):
            yield path, Entry("exempt")
            return
        inner = self
        is_wanted = is_needed or self.is_data
        if self.rules.omits_tool_folders and not is_wanted and is_tool_folder(path, children):
            self.result.tool_folders.add(path)
            if path not in self.above_kept:
                return
            inner = replace(self, is_omitted=True)
        if self.is_frozen and path != self.top and (path / ".git").exists():
            inner = inner.in_repository(path)
        found = (pair for name in children for pair in inner.entry(path / name))
        if is_needed or inner.is_omitted or (self.is_data and path in self.above_omitted):
            inside: list[tuple[Path, Entry]] | None = list(found)
        elif self.is_frozen and not self.is_data and self._has_python(path):
            inside = list(islice(found, MAX_FILES + 1))
            inside = inside if len(inside) <= MAX_FILES else None
        elif len(children) > MAX_DATA_FILES + len(self.kept) + len(self.rules.omit):
            inside = None
        else:
            inside = self._within_data_limits(found)
        if inside is None:
            yield path, self.too_large
        elif inside or not inner.is_omitted:
            # These two appear with a root's first sweep, which is no change to the project.
            is_frozen = self.is_frozen and path.name not in (CHECKPOINTS, ANALYSIS)
            yield path, Entry("folder", is_frozen, access)
            yield from inside

    def entry(self, path: Path) -> Iterator[tuple[Path, Entry]]:
        if path in self.rules.exempt:
            yield path, Entry("exempt")
            return
        try:
            found = os.lstat(path)
        except FileNotFoundError:
            return
        is_symlink = stat.S_ISLNK(found.st_mode)
        here = self._at(path, path.is_dir() if is_symlink else stat.S_ISDIR(found.st_mode))
        if here.is_omitted and path not in self.above_kept:
            return
        if kind := self.rules.links.get(path):
            yield path, Entry(kind)
        elif is_symlink:
            yield from here._symlink(path)
        else:
            yield from here._content(path, found)

    def in_repository(self, folder: Path) -> "_Walk":
        """A repository of its own, such as a submodule, says for itself what is ignored."""
        if not (folder / ".git").exists():
            return self
        skipped = {*self.rules.exempt, *self.rules.links}
        return replace(self, ignored=git.ignored_in(folder, skipped))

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
        if stat.S_ISDIR(found.st_mode) and os.access(path, os.R_OK | os.X_OK):
            yield from self.folder(path, access)
        elif not (stat.S_ISREG(found.st_mode) and os.access(path, os.R_OK)):
            yield path, Entry("link")
        elif found.st_size > MAX_DATA_BYTES and path not in self.needed:
            yield path, self.too_large
        else:
            if self.is_ignored and not self.is_data:
                self.result.ignored_files.add(path)
            # Of a private place, only code is stored with the sweep.
            is_frozen = self.is_frozen and (path.suffix == ".py" or not self.is_private)
            yield path, Entry("file", is_frozen, access, found.st_size, found.st_mtime_ns)

    def _at(self, path: Path, is_folder: bool) -> "_Walk":
        """Return what holds for an entry of the current folder."""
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
        self, found: Iterable[tuple[Path, Entry]]
    ) -> list[tuple[Path, Entry]] | None:
        """Return what a folder without Python holds, or None as soon as that is too much."""
        inside, kinds, byte_count = [], Counter[Kind](), 0
        for path, entry in found:
            inside.append((path, entry))
            if path not in self.rules.links and (self.is_data or not self.is_under_data(path)):
                kinds[entry.kind] += 1
                byte_count += entry.size
            has_too_many = kinds["file"] + kinds["symlink"] > MAX_DATA_FILES
            has_large_parts = kinds["data"] > 0 or kinds["large"] > MAX_LARGE_PARTS
            if has_too_many or has_large_parts or byte_count > MAX_DATA_BYTES:
                return None
        return inside

    def is_under_data(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.rules.data))

    def _has_python(self, folder: Path) -> bool:
        declared = {*self.rules.exempt, *self.rules.data, *self.rules.omit, *self.rules.links}
        return any(file.name.endswith(".py") for file in files_under(folder, declared))


def _within_limits(entries: Entries, walk: _Walk) -> Entries:
    """Take out the largest parts until the rest fits: data first, and frozen files last."""

    def part_of(path: Path) -> Path:
        line = (path, *path.parents)
        declared = (part for part in line if part in walk.rules.data and part not in walk.needed)
        return next(declared, None) or next(part for part in line if part.parent in walk.needed)

    def is_too_large() -> bool:
        byte_count = sum(entry.size for entry in entries.values())
        return len(entries) > MAX_FILES or byte_count > MAX_BYTES

    if not is_too_large():
        return entries
    parts = {path: part_of(path) for path in entries if path not in walk.needed}
    weights: Counter[Path] = Counter()
    for path, part in parts.items():
        if path != part or entries[path].size > MAX_BYTES // MAX_FILES:
            weights[part] += max(entries[path].size, MAX_BYTES // MAX_FILES)
    frozen = {part for path, part in parts.items() if entries[path].is_frozen}
    data = set(filter(walk.is_under_data, weights))
    for part in sorted(
        weights, key=lambda part: (part not in data, part in frozen, -weights[part])
    ):
        entries = {path: entry for path, entry in entries.items() if not path.is_relative_to(part)}
        entries[part] = Entry("data" if part in data else "large")
        if not is_too_large():
            return entries
    crowded = Counter(path.parent for path in entries).most_common(3)
    raise InputError(
        f"{walk.top} is too large to copy for the tasks. {LIMITS}. Move data into a folder of "
        f"its own; the most files are in {first_few(str(folder) for folder, _ in crowded)}"
    )
