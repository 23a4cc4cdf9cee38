"""Finding an attempt's dependencies among the files outside its copy of the project.

The task reaches these files through a link or by an absolute path. Each file is either an input, or
an output of one of the sweep's tasks. Only inputs are dependencies.

Python's writes are logged, but writes by C code or a shell are not. So a file also counts as an
output if it changed while the task ran, and lies in a folder that the task used.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

from lengen_hpc.snapshot.file_states import (
    FileState,
    folder_fingerprint,
    listing,
    read_bytes,
    states_under,
)
from lengen_hpc.snapshot.mentions import MAX_TEXT_BYTES
from lengen_hpc.snapshot.non_inputs import CACHE_MARKER, ENVIRONMENT_MARKERS
from lengen_hpc.snapshot.startup.sitecustomize import MAX_LOGGED_FILES, append, written_line
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import encode_name
from lengen_hpc.store.fingerprints import ABSENT, MENTIONED_BUT_ABSENT, PRESENT_FOLDER
from lengen_hpc.store.provenance import Dependencies

MAX_FOLDERS = 100
"""If a task has more input folders than this, it depends on their parents instead."""
FILES_SAMPLED_PER_FOLDER = 10
# With `relatime`, Linux renews an access time that is older than this.
DAY_NS = 24 * 3600 * 10**9

LoggedState = tuple[int, int, int] | None
"""A file's size, mtime and ctime when the task used it, or None if the file was absent."""
FolderUse = Literal["input", "mention", "output"]
"""How a task has used a folder: as an input, by naming it in code, or as a place to write."""


class WrittenFiles:
    """A sweep's list of the files that its tasks have written outside their project copies."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @cached_property
    def _lines(self) -> set[bytes]:
        with suppress(OSError):
            return set(self._path.read_bytes().splitlines(keepends=True))
        return set()

    def has(self, file: FileState) -> bool:
        lines = (written_line(file.path, stamp) for stamp in ("", file.stamp))
        return bool(self._lines) and not self._lines.isdisjoint(lines)

    def add(self, files: Iterable[FileState]) -> None:
        """Append files that a task has presumably written, each with its present size and mtime.

        If a listed file later has another size or mtime, we assume that the user has edited it.
        """
        lines = {written_line(file.path, file.stamp) for file in files if not self.has(file)}
        if lines:
            append(str(self._path), b"".join(lines))


@dataclass(kw_only=True)
class OutsideFiles:
    """Adds to an attempt's `dependencies` the files used outside the task's copy of the project.

    In each method, `is_linked` says whether the task reached the path through a link in the copy.
    """

    tree: Tree
    dependencies: Dependencies
    written: WrittenFiles
    is_watched: Callable[[str], bool]
    """Tells whether a path can be an input at all. System folders and caches cannot."""
    submitted_ns: int
    started_ns: int
    atime_device: int | None = None
    """A device that is known to keep access times."""
    records_lookups: bool = True
    """False if an unrecorded program may have tested for a file, which moves no access time."""
    used: set[Path] = field(default_factory=set)
    """The paths that Python has read, looked for, listed or written."""
    outputs: list[FileState] = field(default_factory=list)
    """The files that changed during the attempt, and that it may have written."""
    _pending_folders: dict[tuple[Path, FolderUse], bool] = field(default_factory=dict)
    """The folders for `finish` to examine. Each value is the folder's `is_linked`."""
    _is_cache: dict[Path, bool] = field(default_factory=dict)

    def name(self, path: Path, *, is_linked: bool) -> str:
        """Return the name for a path in the dependency list.

        The name is relative if the path is linked or is in the project. Otherwise it is absolute.
        """
        return self.tree.name(path) if is_linked or self.tree.is_in_project(path) else str(path)

    def is_output(self, name: str) -> bool:
        """Return whether the dependency list already marks a file as written by the task."""
        fingerprint = self.dependencies.get(name, MENTIONED_BUT_ABSENT)
        is_non_input = fingerprints.kind_of(fingerprint) == "non-input"
        return is_non_input and fingerprint != MENTIONED_BUT_ABSENT

    def add_file(self, path: Path, state: LoggedState, *, is_linked: bool, is_read: bool) -> None:
        """Record a file that the task has read, may have read, or has looked for.

        The file becomes an input, unless a task of the sweep seems to have written it.
        """
        name, now = self.name(path, is_linked=is_linked), FileState.of(path)
        if self.tree.top.is_relative_to(path) or self._is_in_cache(path.parent):
            return
        if now and os.path.isdir(path):
            was_created = not state and self._is_new(now)
            self.dependencies.setdefault(name, PRESENT_FOLDER if state or was_created else ABSENT)
            if was_created:
                self.add_folder(path, "output", is_linked=is_linked)
            return
        before = FileState(str(path), *state) if state else None
        # A file that was read, and then changed with no sign of a write, is an edited input.
        evidence = before if before and is_read else now or before
        is_written = evidence and (self._is_new(evidence) or self.written.has(evidence))
        if is_written or self.is_output(name):
            self._add_output(name, now)
        elif before and now and before.stamp == now.stamp:
            self.dependencies[name] = self._fingerprint(now)
        elif not before:
            self.dependencies[name] = ABSENT
        elif is_read:
            self.dependencies[name] = before.stamp

    def add_listing(self, path: Path, *, is_linked: bool) -> None:
        """Make the task depend on the file names in a folder, except for outputs of tasks."""
        if self._is_in_cache(path):
            return
        name = encode_name("listing", self.name(path, is_linked=is_linked))
        folder = FileState.of(path)
        files = filter(None, map(FileState.of, islice(listing(path).values(), MAX_LOGGED_FILES)))
        if any(map(self.written.has, files)) or (folder and self._is_new(folder)):
            self.dependencies.pop(name, None)
            self._add_input_names(path, is_linked=is_linked)
            self.add_folder(path, "output", is_linked=is_linked)
        elif folder:
            self.dependencies[name] = self.tree.fingerprint(name)
        else:
            self.add_file(path, None, is_linked=is_linked, is_read=True)

    def add_folder(self, path: Path, use: FolderUse, *, is_linked: bool) -> None:
        """Remember a folder that the task has used, for `finish` to examine."""
        self._pending_folders[path, use] = is_linked

    def add_mention(self, path: Path, *, is_linked: bool) -> None:
        """Record a path that the task may have used, unless access times rule that out.

        Call this for a path that appears in the task's code, or for a link that the task followed.
        """
        if os.path.isdir(path):
            self.add_folder(path, "mention", is_linked=is_linked)
        elif path not in self.used and os.path.isfile(path):
            file = FileState.of(path)
            if file and (self._is_new(file) or not self._is_unused(file)):
                state = file.size, file.mtime_ns, file.ctime_ns
                self.add_file(path, state, is_linked=is_linked, is_read=False)
            folder = None if self.records_lookups else FileState.of(path.parent)
            if folder and folder.device == self.atime_device and self._has_recent_access(folder):
                # A program has listed the folder around the file.
                self.add_folder(path.parent, "mention", is_linked=is_linked)

    def finish(self) -> None:
        """Examine the folders that the task used, and append the task's outputs to `written`."""
        folders = [
            (path, use, is_linked)
            for (path, use), is_linked in self._pending_folders.items()
            if self._may_hold_inputs(path)
        ]
        inputs = {path: is_linked for path, use, is_linked in folders if use == "input"}
        for path, use, is_linked in folders:
            if use == "input" or any(map(path.is_relative_to, inputs)):
                continue
            if use == "output" or any(used.is_relative_to(path) for used in self.used):
                files = list(islice(states_under(path, self.tree.exempt), MAX_LOGGED_FILES))
                self._note_outputs(files)
                if use == "mention":
                    self._add_unrecorded_files(self._perhaps_read(files), is_linked=is_linked)
            elif self.records_lookups and all(map(self._is_unused, self._files(path))):
                # The fingerprint is kept for comparison with a run that did use the folder.
                fingerprint = fingerprints.as_non_input(folder_fingerprint(path, self._files(path)))
                self.dependencies.setdefault(self.name(path, is_linked=is_linked), fingerprint)
            else:
                inputs[path] = is_linked
        for path, is_linked in self._outermost(inputs).items():
            self._add_input_folder(path, is_linked=is_linked)
        self.written.add(self.outputs)

    def _add_input_folder(self, path: Path, *, is_linked: bool) -> None:
        """Add a whole folder as one dependency.

        If tasks write into the folder, add its input files and input subfolders separately instead.
        """
        name, files = self.name(path, is_linked=is_linked), self._files(path)
        if not any(self._is_new(file) or self.written.has(file) for file in files):
            self.dependencies[name] = folder_fingerprint(path, files)
            return
        self.dependencies.pop(name, None)
        self._add_input_names(path, is_linked=is_linked)
        files_by_child: dict[str, list[FileState]] = {}
        for file in files:
            child = file.path.removeprefix(f"{path}/").partition("/")[0]
            files_by_child.setdefault(child, []).append(file)
        for child, inside in islice(files_by_child.items(), MAX_LOGGED_FILES):
            is_plain_file = inside[0].path == f"{path}/{child}"
            if is_plain_file:
                self._add_unrecorded_files(inside, is_linked=is_linked)
            elif any(map(self._is_earlier_input, inside)):
                self._add_input_folder(path / child, is_linked=is_linked)
            else:
                self._note_outputs(inside)

    def _add_input_names(self, folder: Path, *, is_linked: bool) -> None:
        """Make the task depend on the names of the inputs in a folder that also holds outputs.

        A subfolder counts as an input if any of its first few files is an input.
        """

        def is_input(entry: os.DirEntry[str]) -> bool:
            if os.path.isdir(entry):
                files = states_under(Path(entry), self.tree.exempt)
                return any(map(self._is_earlier_input, islice(files, FILES_SAMPLED_PER_FOLDER)))
            file = FileState.of(entry)
            return file is not None and self._is_earlier_input(file)

        input_names = (name for name, entry in listing(folder).items() if is_input(entry))
        dependency = encode_name("input names", self.name(folder, is_linked=is_linked))
        self.dependencies[dependency] = fingerprints.of_names(input_names)

    def _note_outputs(self, files: Iterable[FileState]) -> None:
        """Add to `outputs` each file that changed during the attempt and is not in Python's log."""
        # `add_file` has already decided about the files that Python has used.
        self.outputs += [
            file for file in files if self._is_new(file) and Path(file.path) not in self.used
        ]

    def _add_unrecorded_files(self, files: Iterable[FileState], *, is_linked: bool) -> None:
        """Add the files that are not in Python's log: new files as outputs, old ones as inputs."""
        for file in files:
            path = Path(file.path)
            if path in self.used or not self.is_watched(file.path):
                continue
            if self._is_new(file):
                self._add_output(self.name(path, is_linked=is_linked), file)
            elif self._is_earlier_input(file):
                self.dependencies[self.name(path, is_linked=is_linked)] = self._fingerprint(file)

    def _add_output(self, name: str, file: FileState | None) -> None:
        """Record a file as an output of the task. `file` is None if it no longer exists."""
        if file:
            # The fingerprint is kept for comparison with a run that has read the file as an input.
            self.dependencies[name] = fingerprints.as_non_input(self._fingerprint(file))
            self.outputs.append(file)
        else:
            self.dependencies[name] = MENTIONED_BUT_ABSENT

    def _perhaps_read(self, files: Iterable[FileState]) -> list[FileState]:
        """Select the files that the task may have read, judging by their access times.

        If access times are unreliable, select every file in a folder where Python has used a file.
        """
        used_folders = {str(path.parent) for path in self.used}

        def is_perhaps_read(file: FileState) -> bool:
            if file.device == self.atime_device:
                return self._has_recent_access(file)
            return os.path.dirname(file.path) in used_folders

        return list(filter(is_perhaps_read, files))

    def _has_recent_access(self, file: FileState) -> bool:
        """Return whether a file's access time is consistent with a read during the attempt."""
        # With `relatime`, a read moves only an access time that is old or before the last change.
        would_not_move = file.atime_ns > max(file.ctime_ns, self.started_ns - DAY_NS)
        return would_not_move or file.atime_ns >= self.started_ns

    def _files(self, folder: Path) -> list[FileState]:
        return self.tree.cache.files(folder, self.tree.exempt)

    def _is_unused(self, file: FileState) -> bool:
        """Return whether a file's access time proves that the attempt has not used the file."""
        is_reliable = self.records_lookups and file.device == self.atime_device
        return is_reliable and not self._has_recent_access(file)

    def _outermost(self, folders: dict[Path, bool]) -> dict[Path, bool]:
        """Return the folders that are not inside another of the `folders`.

        If there are more than `MAX_FOLDERS`, first replace the folders by their parents.
        """
        if len(folders) > MAX_FOLDERS:
            parents = {path.parent: is_linked for path, is_linked in folders.items()}
            folders = folders | {
                path: is_linked
                for path, is_linked in parents.items()
                if self._may_hold_inputs(path)
            }
        return {
            path: is_linked
            for path, is_linked in folders.items()
            if folders.keys().isdisjoint(path.parents)
        }

    def _may_hold_inputs(self, folder: Path) -> bool:
        # Code that names a folder above the project uses it as a base for other paths.
        if self.tree.top.is_relative_to(folder) or not self.is_watched(str(folder)):
            return False
        return os.path.isdir(folder) and not self._is_in_cache(folder)

    def _is_in_cache(self, folder: Path) -> bool:
        """Return whether a folder is in a virtual environment, or in a cache with CACHEDIR.TAG."""
        if folder not in self._is_cache:
            markers = (folder / name for name in (*ENVIRONMENT_MARKERS, CACHE_MARKER))
            self._is_cache[folder] = not self.tree.top.is_relative_to(folder) and (
                any(map(os.path.exists, markers)) or self._is_in_cache(folder.parent)
            )
        return self._is_cache[folder]

    def _is_new(self, file: FileState) -> bool:
        """Return whether a file has been created or changed since the attempt started."""
        return file.ctime_ns >= self.started_ns  # Unlike an mtime, a ctime cannot be set ahead.

    def _is_earlier_input(self, file: FileState) -> bool:
        """Return whether a file dates from before the submit, and was not written by any task."""
        # A later file may be the output of a task that is still running.
        return file.ctime_ns <= self.submitted_ns and not self.written.has(file)

    def _fingerprint(self, file: FileState) -> str:
        with suppress(OSError):
            is_small = file.size <= MAX_TEXT_BYTES or file.path.endswith(".py")
            if is_small and os.path.isfile(file.path):
                return fingerprints.of_content(read_bytes(file.path))
        return file.stamp
