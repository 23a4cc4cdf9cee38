"""Working out what an attempt depends on, from the log of what its processes have used."""

import marshal
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from lengen_hpc.snapshot.assembly import Placement, link_target
from lengen_hpc.snapshot.fingerprints import ABSENT, STAMP, file_stamp, stamp, stats_under
from lengen_hpc.snapshot.scan import Entry
from lengen_hpc.snapshot.tree import LISTING, WHOLE, Tree, absolute, names_in
from lengen_hpc.store.provenance import Dependencies

SEPARATORS = re.compile(r"""[\s=,:;@'"()\[\]]+""")
MAX_NAME_BYTES, MAX_SYMLINKS = 255, 40


def names_in_arguments(arguments: Sequence[str]) -> list[str]:
    """Return each argument, and each part of one, that may be a path, as in `--config=a.yaml`."""
    parts = (it for a in arguments for it in (a, a.partition("=")[2], *SEPARATORS.split(a)))
    return [
        part
        for part in dict.fromkeys(parts)
        if part and "\0" not in part
        if all(len(ascii(name)) < MAX_NAME_BYTES for name in part.split("/"))
    ]


@dataclass
class Reads:
    """Collects an attempt's dependencies. Paths are those of the originals."""

    placement: Placement
    own: Collection[Path]
    """What earlier attempts have written."""
    started_ns: int
    """When the copy was ready, by the file system's clock."""
    found: Dependencies = field(default_factory=dict)
    through_links: Dependencies = field(default_factory=dict)
    """Those of them that are data which the attempt has read through a link."""
    _supposed: set[str] = field(default_factory=set)
    """Those of them that count although nothing has been seen to read them."""

    @property
    def tree(self) -> Tree:
        return self.placement.tree

    def add_log(self, log: Path) -> None:
        records = list(_records(log))
        pythons = [detail for kind, _, detail in records if kind == "python" and detail]
        for kind, path, detail in records:
            if kind in ("program", "child"):
                self._add_program(path, detail, pythons, is_child=kind == "child")
            elif kind != "python" and (target := self._follow(path)):
                self._add(kind, target, detail)

    def add_unseen(self, path: Path) -> None:
        """Add a file that was read, perhaps by a C library, or by `git diff`, which reads all."""
        if path.suffix != ".py" and self.tree.may_be_input(path) and not self.tree.is_spec(path):
            self._add_entry(path)

    def drop_unread(self, path: Path) -> None:
        """Leave out a file that is known not to have been read, unless the log says otherwise."""
        if (name := self.tree.name(path)) in self._supposed:
            del self.found[name]

    def _add(self, kind: str, path: Path, seen: tuple[int, int] | None) -> None:
        """Add what a record of the log says. `seen` is a file's size and time as it was read.

        A `file` was read by way of the copy, an `original` by its own absolute path, and `named`
        is one that an argument names. Of a `folder`, any file may have been read.
        """
        tree, holder = self.tree, self.tree.holder(path)
        entry = tree.entries[holder] if holder else Entry("link")
        is_copied = holder is not None and tree.is_copied_folder(holder)
        is_older = seen is not None and seen[1] < self.started_ns  # Or the task has written it.
        if entry.kind == "data":
            return  # Every task depends on that.
        if kind == "listing":
            self._add_listing(path, is_linked=entry.kind == "link", is_copied=is_copied)
        elif kind == "folder":
            self._add_folder(path, is_linked=entry.kind == "link")
        elif entry.kind == "file" and (kind != "original" or seen == (entry.size, entry.mtime_ns)):
            self._add_entry(path, is_supposed=kind == "named")
        elif kind == "file" and is_copied:
            if not seen and not os.path.exists(self.placement.copy_of(path)):
                self.found[tree.name(path)] = ABSENT
        elif seen and (is_older or entry.kind == "file") and not path.is_dir():
            self._add_original(kind, path, file_stamp(*seen))

    def _add_entry(self, path: Path, *, is_supposed: bool = False) -> None:
        name, entry = self.tree.name(path), self.tree.entries.get(path)
        if not is_supposed:
            self._supposed.discard(name)
        elif name not in self.found:
            self._supposed.add(name)
        if entry and entry.kind != "folder":
            self.found.setdefault(name, entry.fingerprint)

    def _add_folder(self, path: Path, *, is_linked: bool) -> None:
        tree = self.tree
        for each in tree.children.get(path, []) if tree.is_copied_folder(path) else ():
            if (target := self._follow(each)) and target in tree.entries:
                self._add("file", target, None)
        times = (found.st_mtime_ns for _, found in stats_under(path, tree.exempt))
        if is_linked and all(each < self.started_ns for each in times):
            self.found[tree.name(path)] = stamp(path, tree.exempt)

    def _add_original(self, kind: str, path: Path, seen: str) -> None:
        name, is_same = self.tree.name(path), stamp(path, ()) == seen
        if kind == "named" and not is_same:
            return  # Unless it is also seen to be read, it is an output.
        is_code = path.suffix == ".py"
        self.found[name] = self.tree.fingerprint(name) if is_code and is_same else seen
        if kind == "file" and not is_code:
            self.through_links[name] = seen

    def _add_listing(self, path: Path, *, is_linked: bool, is_copied: bool) -> None:
        if is_linked:
            is_input = path.is_dir() and path.stat().st_mtime_ns < self.started_ns
        else:  # A folder that the task has made is its own.
            is_made = path not in self.tree.entries and os.path.exists(self.placement.copy_of(path))
            is_input = is_copied and not is_made
        if is_input:
            name = self.tree.name(path) + LISTING
            self.found[name] = self.tree.fingerprint(name)

    def _add_program(
        self, folder: Path, words: list[str], pythons: list[list[str]], *, is_child: bool
    ) -> None:
        """Add the whole copy for a program that may have read it unseen.

        Libraries run tools such as `nvidia-smi`, so a child counts only if it is given a file.
        """

        def files_in(some: list[str]) -> list[Path]:
            paths = (self._follow(absolute(name, folder)) for name in names_in_arguments(some))
            entries = ((path, self.tree.entries.get(path)) for path in paths if path)
            return [path for path, entry in entries if entry and entry.kind == "file"]

        launchers = [words[: -len(each)] for each in pythons if _ends_with(words, each)]
        if any(not files_in(each) for each in launchers):
            return
        named = files_in(words)
        if named or not is_child:
            self.found[WHOLE] = self.tree.fingerprint(WHOLE)
            inputs = (absolute(name, self.tree.workdir) for name in names_in(self.found[WHOLE]))
            for path in (*named, *inputs):
                self._add_entry(path, is_supposed=True)

    def _follow(self, path: Path) -> Path | None:
        """Resolve and add the project's own symlinks. Return None for a path that never counts."""
        for _ in range(MAX_SYMLINKS):
            holder = self.tree.holder(path)
            if any(each in self.own for each in (path, *path.parents)):
                break
            if holder is None or (entry := self.tree.entries[holder]).kind != "symlink":
                return None if self.tree.is_exempt(path) else path
            self._add_entry(holder)
            path = absolute(link_target(holder, entry), holder.parent) / path.relative_to(holder)
        return None


def linked_data(tree: Tree) -> Dependencies:
    """Give each linked file and folder of data its present fingerprint, and return those."""
    found = {}
    for path, entry in tree.entries.items():
        if entry.kind == "data":
            found[tree.name(path)] = fingerprint = tree.fingerprint(tree.name(path), STAMP)
            tree.entries[path] = entry._replace(fingerprint=fingerprint)
    return found


def _records(log: Path) -> Iterator[tuple[str, Path, Any]]:
    """Yield each record once. The last may be cut off, by a kill or since it is being written."""
    seen = set()
    with suppress(FileNotFoundError, EOFError, ValueError), log.open("rb") as file:
        while True:
            kind, path, detail = record = marshal.load(file)
            if (key := repr(record)) not in seen:
                seen.add(key)
                yield kind, Path(path), detail


def _ends_with(words: list[str], arguments: list[str]) -> bool:
    """Return whether a command ends with a Python's arguments. PATH may have found the first."""
    if len(words) < len(arguments):
        return False
    first, *rest = words[-len(arguments) :]
    return rest == arguments[1:] and PurePath(first).name == PurePath(arguments[0]).name
