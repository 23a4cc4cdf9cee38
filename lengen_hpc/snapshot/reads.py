"""Working out what an attempt depends on, from the log of what its processes have used."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from lengen_hpc.snapshot import own_source
from lengen_hpc.snapshot.assembly import Placement, link_target
from lengen_hpc.snapshot.fingerprints import ABSENT, MISSING, PRESENT, PRESENT_FOLDER, FileState
from lengen_hpc.snapshot.log import Logged
from lengen_hpc.snapshot.mentions import names_in_arguments
from lengen_hpc.snapshot.names import EVERYTHING, LISTING, absolute, joined_names, names_in
from lengen_hpc.snapshot.outside import Outside, Seen
from lengen_hpc.snapshot.scan import Entry
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store.provenance import Dependencies

MAX_SYMLINKS = 40
PATH_RECORDS = ("file", "original", "status", "lookup", "named", "listing", "folder")


@dataclass(kw_only=True)
class Reads:
    """Collects an attempt's dependencies. Paths are those of the originals."""

    placement: Placement
    outside: Outside
    own: Collection[Path]
    """What earlier attempts have written."""
    records: list[Logged]
    through_links: Dependencies = field(default_factory=dict)
    """The data that the attempt has read through a link, by size and time."""
    runs_other_program: bool = False
    """Whether a program that no recorder sees into may have used the copy."""
    rewritten: set[Path] = field(default_factory=set)
    """The files of the copy that Python wrote, or found new, before it read them."""
    seen_read: set[Path] = field(default_factory=set)
    """The files of the copy that Python read as they had been copied."""
    _supposed: set[str] = field(default_factory=set)
    """The files that count although nothing has been seen to read them."""

    def __post_init__(self) -> None:
        for kind, text, detail in self.records:
            if kind in ("program", "child"):
                self._add_program(Path(text), detail, is_child=kind == "child")
            elif kind == "own source":
                self.found.update(own_source.dependencies_on(Path(text)))
            elif kind in ("write", "new folder"):
                self._add_write(Path(text), is_folder=kind == "new folder")
            elif kind in PATH_RECORDS and (path := self.follow(Path(text))):
                self._add(kind, path, detail)
        if self.runs_other_program:
            self.add_whole_copy(with_python=True)

    @property
    def tree(self) -> Tree:
        return self.placement.tree

    @property
    def found(self) -> Dependencies:
        return self.outside.found

    @property
    def started_ns(self) -> int:
        """When the copy was ready, by the file system's clock."""
        return self.outside.started_ns

    def details(self, kind: str) -> list[tuple[str, Any]]:
        return [(record.text, record.detail) for record in self.records if record.kind == kind]

    def add_entry(self, path: Path, *, is_supposed: bool = False) -> None:
        name, entry = self.tree.name(path), self.tree.entries.get(path)
        is_known = self.found.get(name, PRESENT) not in (PRESENT, MISSING)
        if not is_supposed:
            self._supposed.discard(name)
        elif not is_known:
            self._supposed.add(name)
        if entry and entry.kind != "folder" and not is_known:
            self.found[name] = entry.fingerprint

    def add_listing(self, path: Path) -> None:
        name = self.tree.name(path) + LISTING
        self.found[name] = self.tree.fingerprint(name)

    def add_whole_copy(self, *, with_python: bool) -> None:
        """Add all that may have been read unseen, and the absence of any other file."""
        names = names_in(self.tree.fingerprint(EVERYTHING))
        names = {name for name in names if with_python or not name.endswith(".py")}
        self.found[EVERYTHING] = joined_names(names | names_in(self.found.get(EVERYTHING, "")))
        for name in names:
            self.add_entry(absolute(name, self.tree.workdir), is_supposed=True)

    def drop_unread(self, path: Path) -> None:
        """Leave out a file that is known not to have been read, unless the log says otherwise."""
        if (name := self.tree.name(path)) in self._supposed:
            del self.found[name]

    def follow(self, path: Path) -> Path | None:
        """Resolve and add the project's own symlinks. Return None for a path that never counts."""
        for _ in range(MAX_SYMLINKS):
            holder = self.tree.holder(path)
            if any(each in self.own for each in (path, *path.parents)):
                break
            if holder is None or (entry := self.tree.entries[holder]).kind != "symlink":
                return None if self.tree.is_exempt(path) else path
            self.add_entry(holder)
            path = absolute(link_target(holder, entry), holder.parent) / path.relative_to(holder)
        return None

    def may_be_data(self, path: Path) -> bool:
        """Return whether C code may have use for a file of the copy."""
        return path.suffix != ".py" and self.tree.may_be_input(path) and not self.tree.is_spec(path)

    def kind_at(self, path: Path) -> str:
        """Return the kind of the entry that holds a path, or `outside`."""
        if (holder := self.tree.holder(path)) is None:
            return "outside"
        kind = self.tree.entries[holder].kind
        return "outside" if kind == "folder" and not self.tree.is_in_project(holder) else kind

    def _add(self, kind: str, path: Path, detail: Any) -> None:
        """Add what a record of the log says about a path. `log.py` explains the kinds."""
        place = self.kind_at(path)
        if place == "data":
            return  # Every task depends on that.
        if kind in ("file", "original"):
            seen, is_copy = detail, kind == "file"
        else:
            seen, is_copy = (None, detail) if kind in ("listing", "folder") else detail
        if place in ("link", "outside"):
            # A new path beside the project is in the copy, and so the task's own.
            if place == "link" or not is_copy:
                self._add_outside(kind, path, seen, is_linked=is_copy)
        elif kind == "named" and place == "folder":
            self._add_named_folder(path)
        elif kind in ("listing", "folder"):
            self._add_copied_folder(path, with_files=kind == "folder")
        elif (entry := self.tree.entries.get(path)) is None:
            self._add_unlisted(kind, path, seen, is_copy=is_copy)
        elif kind == "lookup" or entry.kind == "folder":
            presence = PRESENT_FOLDER if entry.kind == "folder" else PRESENT
            self.found.setdefault(self.tree.name(path), presence)
        else:
            self._add_copied_file(kind, path, entry, seen, is_copy=is_copy)

    def _add_copied_file(
        self, kind: str, path: Path, entry: Entry, seen: Seen, *, is_copy: bool
    ) -> None:
        is_as_copied = seen is not None and seen[:2] == (entry.size, entry.mtime_ns)
        if is_as_copied:
            self.add_entry(path, is_supposed=kind == "named")
            if kind == "file" and path not in self.rewritten:
                self.seen_read.add(path)
        elif is_copy:
            self.rewritten.add(path)
        else:  # The original was read, and has been edited since the submit.
            self.outside.add_file(path, seen, is_linked=False, is_read=True)

    def _add_unlisted(self, kind: str, path: Path, seen: Seen, *, is_copy: bool) -> None:
        """Add a path in the project that the copy began without."""
        if not is_copy:
            self._add_outside(kind, path, seen, is_linked=False)
        elif not seen:
            self.found.setdefault(self.tree.name(path), ABSENT)

    def _add_copied_folder(self, path: Path, *, with_files: bool) -> None:
        # A folder that the task has made is its own.
        if path in self.tree.entries or not os.path.lexists(self.placement.copy_of(path)):
            self.add_listing(path)
        for child in self.tree.children.get(path, []) if with_files else ():
            if (target := self.follow(child)) and self.kind_at(target) == "file":
                self.add_entry(target)

    def _add_named_folder(self, path: Path) -> None:
        for inner, entry in self.tree.entries.items():
            if inner.is_relative_to(path) and entry.kind == "file" and self.may_be_data(inner):
                self.add_entry(inner, is_supposed=True)

    def _add_outside(self, kind: str, path: Path, seen: Seen, *, is_linked: bool) -> None:
        outside = self.outside
        if kind == "folder" or (kind == "named" and seen and os.path.isdir(path)):
            outside.add_folder(path, "input", is_linked=is_linked)
            return
        if kind == "listing":
            outside.used.add(path)
            outside.add_listing(path, is_linked=is_linked)
            return
        # Resolving a path looks at each folder above it.
        if kind != "named" and not (seen and os.path.isdir(path)):
            outside.used.add(path)
        name = outside.name(path, is_linked=is_linked)
        is_input = seen and seen[2] < self.started_ns and not outside.is_own(name)
        if seen and is_input and kind == "file" and path.suffix != ".py" and os.path.isfile(path):
            self.through_links[name] = FileState(str(path), *seen).stamp
        outside.add_file(path, seen, is_linked=is_linked, is_read=kind in ("file", "original"))

    def _add_write(self, path: Path, *, is_folder: bool) -> None:
        if (place := self.kind_at(path)) in ("link", "outside"):
            self.outside.used.add(path)
            if is_folder:
                self.outside.add_folder(path, "output", is_linked=place == "link")
        elif path not in self.seen_read:
            self.rewritten.add(path)

    def _add_program(self, folder: Path, words: list[str], *, is_child: bool) -> None:
        """Libraries run tools such as `nvidia-smi`, so a child counts only if it gets a file."""

        def files_in(some: Iterable[str]) -> list[Path]:
            named = (absolute(name, folder) for name in names_in_arguments(some))
            paths = map(self.follow, map(self.placement.original, named))
            return [path for path in paths if path and self.kind_at(path) == "file"]

        pythons = (arguments for _, (arguments, _) in self.details("python") if arguments)
        launchers = [words[: -len(python)] for python in pythons if _ends_with(words, python)]
        if any(not files_in(launcher) for launcher in launchers):
            return
        named = files_in(words)
        self.runs_other_program |= bool(named) or not is_child
        for path in named:
            self.add_entry(path, is_supposed=True)


def _ends_with(words: list[str], arguments: list[str]) -> bool:
    """Return whether a command ends with a Python's arguments. PATH may have found the first."""
    if len(words) < len(arguments):
        return False
    first, *rest = words[-len(arguments) :]
    return rest == arguments[1:] and PurePath(first).name == PurePath(arguments[0]).name
