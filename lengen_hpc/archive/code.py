"""The code of an export: each snapshot that made a result, and one copy of the project.

Of the user's project, only the Python files go in, and the files that the runs depended on.
"""

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lengen_hpc.archive.redaction import SECRET, Redactor
from lengen_hpc.archive.scanning import find_in_file
from lengen_hpc.archive.staging import Staging
from lengen_hpc.errors import InputError
from lengen_hpc.formatting import printable
from lengen_hpc.snapshot import git
from lengen_hpc.snapshot.frozen import ENTRY_POINT, MAIN_PROJECT, Layout, Snapshot
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.snapshot.permissions import Access
from lengen_hpc.snapshot.scan import Entry
from lengen_hpc.snapshot.sources import find_source, stored_path
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import absolute, decode_name, relative
from lengen_hpc.store.folder import CONTENTS, LAYOUT, SweepFolder
from lengen_hpc.store.provenance import Dependencies, read_choices
from lengen_hpc.store.secrets import SECRET_FILE

TOOL = "tool"
"""The archive's folder with the lengen_hpc that made it."""
CODE_SUFFIXES = (
    *(".py", ".sh", ".bash", ".r", ".jl", ".c", ".cpp", ".cu"),
    *(".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin", ".json"),
)
IGNORED, NOT_STORED = "git ignores it", "it is too large to store, or git ignores it"
OUTSIDE, HAS_SECRET = "it is outside the project", "it holds a secret"


class IdentityInCodeError(InputError):
    """A file of the user's holds something that an anonymous export must not."""


@dataclass(frozen=True)
class UsedCode:
    """A snapshot, and what the finished tasks that ran it have depended on."""

    version: str
    snapshot: Snapshot
    root: Path
    dependencies: Sequence[Dependencies]
    edited: frozenset[str]
    """The files whose later edits have made any of those tasks stale."""
    is_in_spec: bool
    """Whether the spec still has any of those tasks."""

    @property
    def workdir(self) -> Path:
        return absolute(self.snapshot.layout.workdir if self.snapshot.layout else ".", self.root)

    @cached_property
    def tops(self) -> dict[Path, str]:
        """The name of each project's folder, in the snapshot and in the archive, by its path."""
        layout = self.snapshot.layout
        tops = layout.tops if layout else {}
        return {absolute(top, self.workdir): name for name, top in tops.items()}

    @cached_property
    def needed(self) -> set[Path]:
        """The files and data that the runs have read."""
        paths = set()
        for name, fingerprint in (pair for one in self.dependencies for pair in one.items()):
            kind, subject = decode_name(name)
            is_there = fingerprint not in (fingerprints.ABSENT, fingerprints.PRESENT_FOLDER)
            if kind == "path" and is_there and fingerprints.kind_of(fingerprint) != "non-input":
                paths.add(absolute(subject, self.workdir))
        return paths

    @cached_property
    def entries(self) -> dict[Path, Entry]:
        """The snapshot's folders, its Python files, and what the runs have read or listed."""
        listed = {
            absolute(subject, self.workdir) / child
            for dependencies in self.dependencies
            for name, fingerprint in dependencies.items()
            for kind, subject in [decode_name(name)]
            if kind == "listing"
            for child in fingerprints.names_of(fingerprint)
        }
        wanted, layout = self.needed | listed, self.snapshot.layout
        entries = ((absolute(name, self.workdir), entry) for name, entry in _entries(layout))
        return {
            path: entry
            for path, entry in entries
            if entry.kind == "folder" or path.suffix == ".py" or path in wanted
        }

    def place_of(self, path: Path) -> Path | None:
        """Return where a path of the user's is in the snapshot, or None if it is in no project."""
        top = next((top for top in self.tops if path.is_relative_to(top)), None)
        return top and self.tops[top] / path.relative_to(top)

    def exported_name(self, name: str) -> str:
        """Return a dependency's name in the archive, where the projects lie side by side."""
        if decode_name(name)[0] != "path" or not self.tops:
            return name
        place, workdir = self.place_of(absolute(name, self.workdir)), self.place_of(self.workdir)
        return relative("/" / place, "/" / workdir) if place and workdir else name

    def source_text(self) -> Iterator[str]:
        """Yield the text of each script and configuration file of the user's that goes in."""
        for path in self.entries:
            content = self.snapshot.files.get(str(self.place_of(path)))
            if content and path.suffix.lower() in CODE_SUFFIXES:
                yield content.decode(errors="replace")


def _entries(layout: Layout | None) -> Iterator[tuple[str, Entry]]:
    yield from layout.entries.items() if layout else ()


def add_code(staging: Staging, code: UsedCode, redactor: Redactor) -> None:
    """Add a snapshot, and put its project's files over those of any earlier snapshot.

    Raise IdentityInCodeError, and add nothing, if the user's code cannot go in.
    """
    snapshot, layout = code.snapshot, code.snapshot.layout
    files = {
        name: content
        for name, content in snapshot.files.items()
        if name == ENTRY_POINT or name.startswith(f"{PACKAGE.name}/")
    }
    entries: dict[Path, Entry] = {}
    if layout:
        cleaner = _Cleaner(code, redactor)
        entries = cleaner.project_files(files)
        for name in (name for name in snapshot.files if name.split("/")[0] in layout.installed):
            with suppress(_LeftOutError):
                files[name] = cleaner.cleaned(name, snapshot.files[name])
        cleaner.finish(staging, entries)
        layout = _exported_layout(code, layout, entries, redactor)
    target = staging.folder.code(code.version)
    for name, content in files.items():
        staging.add(target / name, content)
    staging.add(target / CONTENTS, Snapshot(files, layout).contents.encode())
    if layout:
        staging.add(target / LAYOUT, layout.encode())
    _add_project(staging, code, entries, files)


def add_kept_sources(
    staging: Staging, folder: SweepFolder, code: UsedCode, redactor: Redactor
) -> None:
    """Add the edits that `--keep` has accepted. `load` compares the project's files with them."""
    for choice in read_choices(folder):
        for change in choice.changes if choice.action == "keep" else ():
            place = code.place_of(absolute(change.name, code.workdir))
            is_exported = place and place.suffix == ".py" and staging.root / place in staging.files
            if is_exported and (content := find_source(folder, change.new)):
                with suppress(_LeftOutError):
                    cleaner = _Cleaner(code, redactor)
                    if cleaner.without_secrets(change.name, content) == (content, None):
                        staging.add(stored_path(staging.folder, change.new), content)


def add_ignored_folders(staging: Staging, code: UsedCode, spec: str, redactor: Redactor) -> None:
    """Add the ignored folders that the code or the spec names, empty: a task may write in them."""
    layout, text = code.snapshot.layout, "\n".join([spec, *code.source_text()])
    for path in (absolute(name, code.workdir) for name in (layout.unfrozen if layout else ())):
        place = code.place_of(path)
        is_named = re.search(rf"(?<!\w){re.escape(path.name)}(?!\w)", text)
        if place and is_named and path.is_dir() and not redactor.find(str(place)):
            staging.folders.add(staging.root / place)


class _LeftOutError(Exception):
    """A file stays out of the archive, for the reason given."""


class _Cleaner:
    """Cleans the user's files of one snapshot, and collects what has to be said about them."""

    def __init__(self, code: UsedCode, redactor: Redactor) -> None:
        self._code, self._redactor = code, redactor
        self._left_out: dict[Path, str] = {}
        self._changed: dict[str, str] = {}
        self._refusals: list[str] = []

    def project_files(self, files: dict[str, bytes]) -> dict[Path, Entry]:
        """Add the project's cleaned files to `files`, and return the entries of all that go in."""
        code, entries = self._code, {}
        ignored = {
            path
            for top in filter(git.repository_of, filter(Path.is_dir, code.tops))
            for path in git.ignored_among(top, _inside(top, code.entries))
        }
        for path, entry in code.entries.items():
            place, mode = str(code.place_of(path)), 0o755 if entry.access.mode & 0o100 else 0o644
            if self._redactor.find(f"{place} {entry.fingerprint}"):
                if entry.kind != "folder":
                    self._refusals.append(f"{self._name(path)} has an identity in its name")
                continue
            if entry.kind == "file":
                try:
                    if path in ignored:
                        raise _LeftOutError(IGNORED)
                    files[place] = content = self._project_file(path, code.snapshot.files[place])
                except _LeftOutError as reason:
                    self._left_out[path] = str(reason)
                    continue
                new_hash = fingerprints.of_content(content)
                if new_hash != entry.fingerprint:
                    self._redactor.new_hashes[entry.fingerprint] = new_hash
                entry = entry._replace(size=len(content), fingerprint=new_hash)
            entries[path] = entry._replace(access=Access(mode, -1))
        return entries

    def cleaned(self, name: str, content: bytes) -> bytes:
        """Return a file without its secrets. If it holds an identity, note that for `finish`."""
        cleaned, identity = self.without_secrets(name, content)
        if identity:
            self._refusals.append(identity)
        return cleaned

    def finish(self, staging: Staging, entries: Mapping[Path, Entry]) -> None:
        if self._refusals:
            raise IdentityInCodeError("\n".join(self._refusals))
        staging.changed |= self._changed
        for path in sorted(self._code.needed.difference(entries)):
            is_inside = self._code.place_of(path) is not None
            reason = self._left_out.get(path, NOT_STORED if is_inside else OUTSIDE)
            staging.left_out[self._name(path) if is_inside else str(path)] = reason

    def _project_file(self, path: Path, content: bytes) -> bytes:
        """Clean a file. If the user has since removed an identity from it, take it as it is now."""
        name = self._name(path)
        cleaned, identity = self.without_secrets(name, content)
        if not identity:
            return cleaned
        if not path.is_file() and path not in self._code.needed:
            raise _LeftOutError("it has been deleted")
        if path.is_file() and name not in self._code.edited:
            cleaned, identity = self.without_secrets(name, path.read_bytes())
            self._changed[name] = "it has a later edit, which affects no result"
        if identity:
            self._refusals.append(identity)
        return cleaned

    def without_secrets(self, name: str, content: bytes) -> tuple[bytes, str | None]:
        """Return a file with its secrets masked, and a sentence on any identity in it."""
        path, redactor = Path(name), self._redactor
        if SECRET_FILE.fullmatch(path.name.lower()) or b"PRIVATE KEY-----" in content:
            raise _LeftOutError(HAS_SECRET)
        if b"\0" in content:
            finding = find_in_file(io.BytesIO(content), redactor.literals())
            if finding and finding.kind == SECRET:
                raise _LeftOutError(HAS_SECRET)
            return content, finding and f"{name} holds {finding.kind}: {printable(finding.text)}"
        text = content.decode(errors="surrogateescape")
        if path.suffix.lower() in CODE_SUFFIXES:
            masked = redactor.secrets.in_source(text, is_python=path.suffix == ".py")
        else:
            masked = redactor.secrets.in_data(text)
        if masked != text:
            self._changed[name] = "a secret in it is replaced with asterisks"
        identity = None
        if found := redactor.find(masked):
            (kind, quoted), line = found
            identity = f"{name}:{line} holds {kind}: {printable(quoted)}"
        return masked.encode(errors="surrogateescape"), identity

    def _name(self, path: Path) -> str:
        return relative(path, self._code.workdir)


def _inside(top: Path, entries: Mapping[Path, Entry]) -> Iterator[Path]:
    """Yield the files under `top` that git can be asked about: behind no link or submodule."""
    files = (path for path, entry in entries.items() if entry.kind == "file")
    for path in files:
        folders = [folder for folder in path.parents if top in folder.parents]
        if top in path.parents and not any(
            folder.is_symlink() or os.path.lexists(folder / ".git") for folder in folders
        ):
            yield path


def _exported_layout(
    code: UsedCode, layout: Layout, entries: Mapping[Path, Entry], redactor: Redactor
) -> Layout:
    """Return the layout with the archive's copy of the project in place of the user's."""

    def inside(names: Sequence[str]) -> list[str]:
        kept = (name for name in names if code.place_of(absolute(name, code.workdir)))
        return [redactor.text(code.exported_name(name)) for name in kept]

    workdir = code.place_of(code.workdir) or Path(MAIN_PROJECT)
    lists = ("unfrozen", "shared", "data", "omit", "programs", "import_path")
    return layout.model_copy(
        update={
            **{key: inside(getattr(layout, key)) for key in lists},
            "workdir": workdir.as_posix(),
            "tops": {name: code.exported_name(top) for name, top in layout.tops.items()},
            "entries": {code.exported_name(str(path)): entry for path, entry in entries.items()},
            "links": {new: kind for name, kind in layout.links.items() for new in inside([name])},
            "modules": {name: inside(paths) for name, paths in layout.modules.items()},
            "package": relative(Path("/", TOOL, PACKAGE.name), "/" / workdir),
            "repositories": [],
        }
    )


def _add_project(
    staging: Staging, code: UsedCode, entries: Mapping[Path, Entry], files: Mapping[str, bytes]
) -> None:
    for path, entry in entries.items():
        place = str(code.place_of(path))
        if entry.kind == "folder":
            staging.folders.add(staging.root / place)
        elif entry.kind == "symlink":
            staging.add_link(staging.root / place, fingerprints.symlink_target(entry.fingerprint))
        else:
            is_executable = bool(entry.access.mode & 0o100)
            staging.add(staging.root / place, files[place], is_executable=is_executable)
