"""What an attempt depends on among the files that were not copied for it.

Such a file may be an input, or an output of the sweep's own tasks. Python is seen to write one.
What other code has written is taken to be whatever changed, while a task ran, in its places.
"""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

from lengen_hpc.snapshot.fingerprints import (
    ABSENT,
    MISSING,
    OWN,
    PRESENT_FOLDER,
    FileState,
    digest,
    folder_fingerprint,
    listing,
    read_bytes,
    states_under,
)
from lengen_hpc.snapshot.kinds import CACHE_MARKER, ENVIRONMENT_MARKERS
from lengen_hpc.snapshot.mentions import MAX_TEXT_BYTES
from lengen_hpc.snapshot.names import INPUTS_IN, LISTING, joined_names
from lengen_hpc.snapshot.startup.sitecustomize import MAX_LOGGED_FILES, append, written_line
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store.provenance import Dependencies

MAX_FOLDERS = 100
"""Of more folders than this, their parents count."""
FILES_TO_JUDGE_BY = 10
# With `relatime`, Linux renews an access time that is older than this.
DAY_NS = 24 * 3600 * 10**9

Seen = tuple[int, int, int] | None
"""A file's size, mtime and ctime when it was used, or None if it was absent."""
Use = Literal["input", "mention", "output"]
"""Why a folder is looked at: all its files count, some may, or a task may have written there."""


class WrittenFiles:
    """The sweep's list of what its tasks have written outside their copies."""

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
        """List files that no task was seen to write. A later change of one is the user's."""
        lines = {written_line(file.path, file.stamp) for file in files if not self.has(file)}
        if lines:
            append(str(self._path), b"".join(lines))


@dataclass(kw_only=True)
class Outside:
    """Adds to `found`. A path is named from the working directory if a link has led to it."""

    tree: Tree
    found: Dependencies
    written: WrittenFiles
    is_watched: Callable[[str], bool]
    submitted_ns: int
    started_ns: int
    device: int | None = None
    """One that is known to keep access times."""
    sees_lookups: bool = True
    """False if a program may have tested for a file unseen, which moves no access time."""
    used: set[Path] = field(default_factory=set)
    """What Python was seen to read, look for, list or write."""
    outputs: list[FileState] = field(default_factory=list)
    """What has changed during the attempt, and may have been written by it."""
    _folders: dict[tuple[Path, Use], bool] = field(default_factory=dict)
    """Each with whether a link has led to it."""
    _is_cache: dict[Path, bool] = field(default_factory=dict)

    def name(self, path: Path, *, is_linked: bool) -> str:
        return self.tree.name(path) if is_linked or self.tree.is_in_project(path) else str(path)

    def is_own(self, name: str) -> bool:
        """Return whether the task is already taken to have written a file."""
        return self.found.get(name, MISSING) != MISSING and self.found[name].startswith(OWN)

    def add_file(self, path: Path, seen: Seen, *, is_linked: bool, is_read: bool) -> None:
        """Add a file that was read, or that may have been, or that was looked for."""
        name, now = self.name(path, is_linked=is_linked), FileState.of(path)
        if self.tree.top.is_relative_to(path) or self._is_in_cache(path.parent):
            return
        if now and os.path.isdir(path):
            is_made = not seen and self._is_new(now.ctime_ns)
            self.found.setdefault(name, PRESENT_FOLDER if seen or is_made else ABSENT)
            if is_made:
                self.add_folder(path, "output", is_linked=is_linked)
            return
        before = FileState(str(path), *seen) if seen else None
        is_same = before is not None and now is not None and before.stamp == now.stamp
        # A file that was read and has then changed, with no sign of a write, is an edited input.
        witness = before if before and is_read else now or before
        is_own = witness and (self._is_new(witness.ctime_ns) or self.written.has(witness))
        if is_own or self.is_own(name):
            self._add_output(name, now)
        elif now and is_same:
            self.found[name] = self._fingerprint(now)
        elif is_read or not before:
            self.found[name] = before.stamp if before else ABSENT

    def add_listing(self, path: Path, *, is_linked: bool) -> None:
        if self._is_in_cache(path):
            return
        name, folder = self.name(path, is_linked=is_linked) + LISTING, FileState.of(path)
        files = islice(listing(path).values(), MAX_LOGGED_FILES)
        has_outputs = any(map(self.written.has, filter(None, map(FileState.of, files))))
        if has_outputs or (folder and self._is_new(folder.ctime_ns)):
            self.found.pop(name, None)
            self._add_names_of_inputs(path, is_linked=is_linked)
            self.add_folder(path, "output", is_linked=is_linked)
        elif folder:
            self.found[name] = self.tree.fingerprint(name)
        else:
            self.add_file(path, None, is_linked=is_linked, is_read=True)

    def add_folder(self, path: Path, use: Use, *, is_linked: bool) -> None:
        """Note a folder, which `finish` looks into."""
        self._folders[path, use] = is_linked

    def add_mention(self, path: Path, *, is_linked: bool) -> None:
        """Add a path that the task's code names, or whose link it has followed."""
        if os.path.isdir(path):
            self.add_folder(path, "mention", is_linked=is_linked)
        elif path not in self.used and os.path.isfile(path):
            file = FileState.of(path)
            if file and (self._is_new(file.ctime_ns) or not self._is_unused(file)):
                self.add_file(path, file[1:4], is_linked=is_linked, is_read=False)
            folder = None if self.sees_lookups else FileState.of(path.parent)
            if folder and folder.device == self.device and self._has_recent_access(folder):
                self.add_folder(path.parent, "mention", is_linked=is_linked)  # It has been listed.

    def finish(self) -> None:
        """Look into the folders, and add to the sweep's list what the attempt may have written."""
        folders = {key: how for key, how in self._folders.items() if self._may_hold_inputs(key[0])}
        inputs = {path: is_linked for (path, use), is_linked in folders.items() if use == "input"}
        for (path, use), is_linked in folders.items():
            if use == "input" or any(map(path.is_relative_to, inputs)):
                continue
            if use == "output" or any(used.is_relative_to(path) for used in self.used):
                files = list(islice(states_under(path, self.tree.exempt), MAX_LOGGED_FILES))
                self._note_outputs(files)
                self._add_files(
                    self._perhaps_read(files) if use == "mention" else (), is_linked=is_linked
                )
            elif self.sees_lookups and all(map(self._is_unused, files := self._files(path))):
                # A run that has used this folder may have found another file there.
                name = self.name(path, is_linked=is_linked)
                self.found.setdefault(name, OWN + folder_fingerprint(path, files))
            else:
                inputs[path] = is_linked
        for path, is_linked in self._outermost(inputs).items():
            self._add_input_folder(path, is_linked=is_linked)
        self.written.add(self.outputs)

    def _add_input_folder(self, path: Path, *, is_linked: bool) -> None:
        """Add a whole folder, or if tasks write there, those of its parts where they do not."""
        files = self._files(path)
        if not any(self._is_new(file.ctime_ns) or self.written.has(file) for file in files):
            self.found[self.name(path, is_linked=is_linked)] = folder_fingerprint(path, files)
            return
        self.found.pop(self.name(path, is_linked=is_linked), None)
        self._add_names_of_inputs(path, is_linked=is_linked)
        parts: dict[str, list[FileState]] = {}
        for file in files:
            parts.setdefault(file.path[len(str(path)) + 1 :].partition("/")[0], []).append(file)
        for part, inside in islice(parts.items(), MAX_LOGGED_FILES):
            if inside[0].path == f"{path}/{part}":
                self._add_files(inside, is_linked=is_linked)
            elif any(map(self._is_earlier_input, inside)):
                self._add_input_folder(path / part, is_linked=is_linked)
            else:
                self._note_outputs(inside)

    def _add_names_of_inputs(self, folder: Path, *, is_linked: bool) -> None:
        """Note what a folder holds beside the tasks' outputs. A subfolder's first files decide."""

        def is_input(entry: os.DirEntry[str]) -> bool:
            inside = states_under(Path(entry), self.tree.exempt) if os.path.isdir(entry) else ()
            files = [*islice(inside, FILES_TO_JUDGE_BY)] if inside else [FileState.of(entry)]
            return any(map(self._is_earlier_input, filter(None, files)))

        names = (name for name, entry in listing(folder).items() if is_input(entry))
        self.found[INPUTS_IN + self.name(folder, is_linked=is_linked)] = joined_names(names)

    def _note_outputs(self, files: Iterable[FileState]) -> None:
        """`add_file` has already decided about those that Python was seen to use."""
        new = (file for file in files if self._is_new(file.ctime_ns))
        self.outputs += [file for file in new if Path(file.path) not in self.used]

    def _add_files(self, files: Iterable[FileState], *, is_linked: bool) -> None:
        """Add the files of a folder that tasks may write to, which none was seen to use."""
        for file in files:
            if (path := Path(file.path)) in self.used or not self.is_watched(file.path):
                continue
            if self._is_new(file.ctime_ns):
                self._add_output(self.name(path, is_linked=is_linked), file)
            elif self._is_earlier_input(file):
                self.found[self.name(path, is_linked=is_linked)] = self._fingerprint(file)

    def _add_output(self, name: str, file: FileState | None) -> None:
        """Keep its fingerprint, since a task that found it otherwise has met another version."""
        self.found[name] = OWN + self._fingerprint(file) if file else MISSING
        self.outputs += [file] if file else []

    def _perhaps_read(self, files: Iterable[FileState]) -> list[FileState]:
        """Select by access times, or without those, the files beside one that Python has used."""
        beside = {str(path.parent) for path in self.used}
        return [
            file
            for file in files
            if (file.device != self.device and os.path.dirname(file.path) in beside)
            or (file.device == self.device and self._has_recent_access(file))
        ]

    def _has_recent_access(self, file: FileState) -> bool:
        """A read moves an access time only if that is old, or is from before the last change."""
        is_recent = file.atime_ns > max(file.ctime_ns, self.started_ns - DAY_NS)
        return is_recent or file.atime_ns >= self.started_ns

    def _files(self, folder: Path) -> list[FileState]:
        return self.tree.cache.files(folder, self.tree.exempt)

    def _is_unused(self, file: FileState) -> bool:
        """Return whether access times show that the attempt has had no use for a file."""
        is_known = self.sees_lookups and file.device == self.device
        return is_known and not self._has_recent_access(file)

    def _outermost(self, folders: dict[Path, bool]) -> dict[Path, bool]:
        if len(folders) > MAX_FOLDERS:
            parents = {path.parent: is_linked for path, is_linked in folders.items()}
            folders |= {path: how for path, how in parents.items() if self._may_hold_inputs(path)}
        return {path: how for path, how in folders.items() if _has_none(folders, path.parents)}

    def _may_hold_inputs(self, folder: Path) -> bool:
        """A folder above the project has much else, and is rather a base for other paths."""
        is_above = self.tree.top.is_relative_to(folder)
        is_place = not is_above and self.is_watched(str(folder)) and os.path.isdir(folder)
        return is_place and not self._is_in_cache(folder)

    def _is_in_cache(self, folder: Path) -> bool:
        """Return whether a folder is in an environment or a cache that says so itself."""
        if folder not in self._is_cache:
            markers = (folder / name for name in (*ENVIRONMENT_MARKERS, CACHE_MARKER))
            self._is_cache[folder] = not self.tree.top.is_relative_to(folder) and (
                any(map(os.path.exists, markers)) or self._is_in_cache(folder.parent)
            )
        return self._is_cache[folder]

    def _is_new(self, ctime_ns: int) -> bool:
        """Unlike an mtime, a ctime cannot have been set ahead."""
        return ctime_ns >= self.started_ns

    def _is_earlier_input(self, file: FileState) -> bool:
        """A later file may be the output of a task that is still running."""
        return file.ctime_ns <= self.submitted_ns and not self.written.has(file)

    def _fingerprint(self, file: FileState) -> str:
        with suppress(OSError):
            is_small = file.size <= MAX_TEXT_BYTES or file.path.endswith(".py")
            if is_small and os.path.isfile(file.path):
                return digest(read_bytes(file.path))
        return file.stamp


def _has_none(folders: Collection[Path], paths: Iterable[Path]) -> bool:
    return not any(path in folders for path in paths)
