"""Working out an attempt's dependencies from the log of what its processes have used.

`log.py` lists the kinds of record. `outside_files.py` handles the files that were not copied.
"""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, Literal

from lengen_hpc.snapshot import own_source
from lengen_hpc.snapshot.assembly import Placement, link_target
from lengen_hpc.snapshot.file_states import FileState
from lengen_hpc.snapshot.log import Logged
from lengen_hpc.snapshot.mentions import names_in_arguments
from lengen_hpc.snapshot.outside_files import LoggedState, OutsideFiles
from lengen_hpc.snapshot.scan import Entry, EntryKind
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import ALL_FILES, absolute, encode_name
from lengen_hpc.store.fingerprints import ABSENT, MENTIONED_BUT_ABSENT, PRESENT, PRESENT_FOLDER
from lengen_hpc.store.provenance import Dependencies

MAX_SYMLINKS = 40
PATH_RECORDS = ("file", "original", "status", "lookup", "named", "listing", "folder")


@dataclass(kw_only=True)
class Reads:
    """Builds an attempt's dependency list from its log records.

    All paths are those of the user's original files, not of the task's copy.
    """

    placement: Placement
    outside: OutsideFiles
    earlier_outputs: Collection[Path]
    """What the task's earlier attempts have written into the copy."""
    records: list[Logged]
    linked_stamps: Dependencies = field(default_factory=dict)
    """The size and time of each data file that the attempt has read in place, not from its copy."""
    runs_other_program: bool = False
    """Whether a program without the recorder, such as a shell, may have used the copy."""
    rewritten: set[Path] = field(default_factory=set)
    """The files of the copy that had been written by the time Python read them."""
    read_as_copied: set[Path] = field(default_factory=set)
    """The files of the copy that Python read while they were still unmodified."""
    _assumed: set[str] = field(default_factory=set)
    """The files that count as dependencies although no read of them has been recorded."""

    def __post_init__(self) -> None:
        for kind, text, detail in self.records:
            if kind in ("program", "child"):
                self._add_program(Path(text), detail, is_child=kind == "child")
            elif kind == "own source":
                self.dependencies.update(own_source.dependencies_on(Path(text)))
            elif kind in ("write", "new folder"):
                self._add_write(Path(text), is_folder=kind == "new folder")
            elif kind in PATH_RECORDS and (path := self.follow_symlinks(Path(text))):
                self._add_path_record(kind, path, detail)
        if self.runs_other_program:
            self.add_whole_copy(with_python=True)

    @property
    def tree(self) -> Tree:
        return self.placement.tree

    @property
    def dependencies(self) -> Dependencies:
        return self.outside.dependencies

    @property
    def started_ns(self) -> int:
        """When the attempt's copy of the project was ready, on the file system's clock."""
        return self.outside.started_ns

    def records_of(self, kind: str) -> list[tuple[str, Any]]:
        """Return the text and the detail of each log record of one kind."""
        return [(record.text, record.detail) for record in self.records if record.kind == kind]

    def add_entry(self, path: Path, *, is_assumed: bool = False) -> None:
        """Make the attempt depend on a copied file or symlink, as it was when the attempt began.

        Set `is_assumed` if no read was logged. `drop_unread` may then remove the dependency again.
        """
        name, entry = self.tree.name(path), self.tree.entries.get(path)
        is_counted = self.dependencies.get(name, PRESENT) not in (PRESENT, MENTIONED_BUT_ABSENT)
        if not is_assumed:
            self._assumed.discard(name)
        elif not is_counted:
            self._assumed.add(name)
        if entry and entry.kind != "folder" and not is_counted:
            self.dependencies[name] = entry.fingerprint

    def add_listing(self, path: Path) -> None:
        """Make the attempt depend on the file names in a copied folder."""
        name = encode_name("listing", self.tree.name(path))
        self.dependencies[name] = self.tree.fingerprint(name)

    def add_whole_copy(self, *, with_python: bool) -> None:
        """Make the attempt depend on every possible input in the project, even on new files."""
        names = fingerprints.names_of(self.tree.fingerprint(ALL_FILES))
        if not with_python:
            names = {name for name in names if not name.endswith(".py")}
        earlier_names = fingerprints.names_of(self.dependencies.get(ALL_FILES, ""))
        self.dependencies[ALL_FILES] = fingerprints.of_names(names | earlier_names)
        for name in names:
            self.add_entry(absolute(name, self.tree.workdir), is_assumed=True)

    def drop_unread(self, path: Path) -> None:
        """Remove a file from the dependencies if it was added with `is_assumed`."""
        if (name := self.tree.name(path)) in self._assumed:
            del self.dependencies[name]

    def follow_symlinks(self, path: Path) -> Path | None:
        """Resolve the project's symlinks in a path, and make the attempt depend on each symlink.

        Return None if the path is not an input, such as the task's own output or a `shared` file.
        """
        for _ in range(MAX_SYMLINKS):
            if any(candidate in self.earlier_outputs for candidate in (path, *path.parents)):
                return None
            link = self.tree.enclosing_entry(path)
            if link is None or self.tree.entries[link].kind != "symlink":
                return None if self.tree.is_exempt(path) else path
            self.add_entry(link)
            target = absolute(link_target(link, self.tree.entries[link]), link.parent)
            path = target / path.relative_to(link)
        return None

    def may_be_data(self, path: Path) -> bool:
        """Return whether a project file may be data, as opposed to Python, a spec or a document."""
        return path.suffix != ".py" and self.tree.may_be_input(path) and not self.tree.is_spec(path)

    def kind_at(self, path: Path) -> EntryKind | Literal["outside"]:
        """Return whether a path is a file, folder or link in the task's copy, or is `outside`.

        A path that the tree does not list gets the kind of its nearest listed parent.
        """
        enclosing = self.tree.enclosing_entry(path)
        if enclosing is None:
            return "outside"
        kind = self.tree.entries[enclosing].kind
        return "outside" if kind == "folder" and not self.tree.is_in_project(enclosing) else kind

    def _add_path_record(self, kind: str, path: Path, detail: Any) -> None:
        """Add the dependency that follows from a log record about a file or a folder."""
        place = self.kind_at(path)
        if place == "data":
            return  # Every task depends on the linked data anyway.
        if kind in ("file", "original"):
            state, via_copy = detail, kind == "file"
        elif kind in ("listing", "folder"):
            state, via_copy = None, detail
        else:
            state, via_copy = detail
        if place in ("link", "outside"):
            # A new path beside the project is created in the copy, so it is the task's own.
            if place == "link" or not via_copy:
                self._add_outside(kind, path, state, is_linked=via_copy)
        elif kind == "named" and place == "folder":
            self._add_named_folder(path)
        elif kind in ("listing", "folder"):
            self._add_copied_folder(path, with_files=kind == "folder")
        elif (entry := self.tree.entries.get(path)) is None:
            self._add_unlisted(kind, path, state, via_copy=via_copy)
        elif kind == "lookup" or entry.kind == "folder":
            presence = PRESENT_FOLDER if entry.kind == "folder" else PRESENT
            self.dependencies.setdefault(self.tree.name(path), presence)
        else:
            self._add_copied_file(kind, path, entry, state, via_copy=via_copy)

    def _add_copied_file(
        self, kind: str, path: Path, entry: Entry, state: LoggedState, *, via_copy: bool
    ) -> None:
        is_unmodified = state is not None and state[:2] == (entry.size, entry.mtime_ns)
        if is_unmodified:
            self.add_entry(path, is_assumed=kind == "named")
            if kind == "file" and path not in self.rewritten:
                self.read_as_copied.add(path)
        elif via_copy:
            self.rewritten.add(path)
        else:  # The task read the original, which has been edited since the submit.
            self.outside.add_file(path, state, is_linked=False, is_read=True)

    def _add_unlisted(self, kind: str, path: Path, state: LoggedState, *, via_copy: bool) -> None:
        """Add a dependency on a project path that was not in the task's copy at the start."""
        if not via_copy:
            self._add_outside(kind, path, state, is_linked=False)
        elif not state:
            self.dependencies.setdefault(self.tree.name(path), ABSENT)

    def _add_copied_folder(self, path: Path, *, with_files: bool) -> None:
        # A folder that the task itself has created is no input.
        if path in self.tree.entries or not os.path.lexists(self.placement.copy_of(path)):
            self.add_listing(path)
        if with_files:
            for child in self.tree.children.get(path, []):
                target = self.follow_symlinks(child)
                if target and self.kind_at(target) == "file":
                    self.add_entry(target)

    def _add_named_folder(self, path: Path) -> None:
        for inner, entry in self.tree.entries.items():
            if inner.is_relative_to(path) and entry.kind == "file" and self.may_be_data(inner):
                self.add_entry(inner, is_assumed=True)

    def _add_outside(self, kind: str, path: Path, state: LoggedState, *, is_linked: bool) -> None:
        outside = self.outside
        is_folder = state is not None and os.path.isdir(path)
        if kind == "folder" or (kind == "named" and is_folder):
            outside.add_folder(path, "input", is_linked=is_linked)
            return
        if kind == "listing":
            outside.used.add(path)
            outside.add_listing(path, is_linked=is_linked)
            return
        # Resolving a path looks at each folder above it, which is no use of those folders.
        if kind != "named" and not is_folder:
            outside.used.add(path)
        if state and kind == "file" and path.suffix != ".py":
            file, name = FileState(str(path), *state), outside.name(path, is_linked=is_linked)
            is_input = file.ctime_ns < self.started_ns and not outside.is_output(name)
            if is_input and os.path.isfile(path):
                self.linked_stamps[name] = file.stamp
        outside.add_file(path, state, is_linked=is_linked, is_read=kind in ("file", "original"))

    def _add_write(self, path: Path, *, is_folder: bool) -> None:
        place = self.kind_at(path)
        if place in ("link", "outside"):
            self.outside.used.add(path)
            if is_folder:
                self.outside.add_folder(path, "output", is_linked=place == "link")
        elif path not in self.read_as_copied:
            self.rewritten.add(path)

    def _add_program(self, folder: Path, command: list[str], *, is_child: bool) -> None:
        """Add the dependencies of a program that the task has started.

        A Python command is skipped if that Python logs its own reads. A child process is skipped
        unless its arguments name a project file, because libraries run tools such as `nvidia-smi`.
        """
        for _, (arguments, _) in self.records_of("python"):
            is_this_python = arguments and _ends_with(command, arguments)
            if is_this_python and not self._copied_files_in(command[: -len(arguments)], folder):
                return
        named = self._copied_files_in(command, folder)
        if named or not is_child:
            self.runs_other_program = True
        for path in named:
            self.add_entry(path, is_assumed=True)

    def _copied_files_in(self, arguments: Iterable[str], folder: Path) -> list[Path]:
        """Return the copied files that `arguments` name. Relative paths start from `folder`."""
        files = []
        for name in names_in_arguments(arguments):
            path = self.follow_symlinks(self.placement.original(absolute(name, folder)))
            if path and self.kind_at(path) == "file":
                files.append(path)
        return files


def _ends_with(command: list[str], arguments: list[str]) -> bool:
    """Return whether a command line ends with the arguments that a Python process received.

    The first argument is compared by file name only, since its folder may have come from PATH.
    """
    if len(command) < len(arguments):
        return False
    first, *rest = command[-len(arguments) :]
    return rest == arguments[1:] and PurePath(first).name == PurePath(arguments[0]).name
