"""A listing of the user's project, either as it is now or as it was copied for a task.

A `Tree` computes the current fingerprint of a dependency, such as a file's hash. Callers compare
that with the fingerprint that a task has recorded.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

from lengen_hpc.errors import InputError
from lengen_hpc.snapshot import git, own_source
from lengen_hpc.snapshot.file_states import FolderCache, folder_fingerprint, listing, read_bytes
from lengen_hpc.snapshot.mentions import programs_of
from lengen_hpc.snapshot.non_inputs import BYPRODUCT, LOG_SUFFIX, is_side_file, is_sweep_output
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.snapshot.scan import MAX_DATA_BYTES, Entries, Rules, Scan, scan
from lengen_hpc.spec.spec import SUFFIXES, Spec, is_spec
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import absolute, decode_name, kind_of_name, relative
from lengen_hpc.store.fingerprints import ABSENT, PRESENT, PRESENT_FOLDER
from lengen_hpc.store.folder import ANALYSIS, CHECKPOINTS, SweepFolder
from lengen_hpc.store.out_files import read_out_files
from lengen_hpc.store.provenance import Dependencies


def project_top(workdir: Path) -> Path:
    """Return the project's top folder: the git repository around `workdir`, or else `workdir`."""
    return git.repository_of(workdir) or workdir


def exempt_paths(
    folder: SweepFolder, workdir: Path, shared: Iterable[str], package: Path = PACKAGE
) -> set[Path]:
    """Return the paths that never count as a task's inputs.

    They are the sweep's output folders, lengen_hpc itself, and the spec's `shared` paths.
    """
    ours = {folder.path, folder.path.resolve(), folder.analysis, package}
    return ours | paths_of(shared, workdir)


def paths_of(names: Iterable[str], workdir: Path) -> frozenset[Path]:
    return frozenset(absolute(name, workdir) for name in names)


@dataclass(kw_only=True)
class Tree:
    """A listing of a project's files, which computes and caches their fingerprints.

    All paths are those of the user's original files, even if the tree describes a task's copy.
    """

    workdir: Path
    top: Path
    entries: Entries
    exempt: Collection[Path]
    """The paths that never count as inputs."""
    modules: Mapping[str, list[str]] = field(default_factory=dict)
    """The locations of each module that the spec names, if they are known."""
    frozen: Mapping[Path, Path] = field(default_factory=dict)
    """The folder in the snapshot that holds each project, by the project's top folder."""
    outside_data: Sequence[str] = ()
    """The paths under the spec's `data` that are in no project."""
    ignored_files: Collection[Path] = ()
    """The files that git ignores, except those under the spec's `data`."""
    omitted: Collection[Path] = ()
    """The paths under the spec's `omit`."""
    tool_folders: Collection[Path] = ()
    """The folders such as `wandb/` that have been left out of `entries`."""
    out_files: Collection[Path] = ()
    """The files that our commands have written into the project for `--out`."""
    package: Path = PACKAGE
    cache: FolderCache = field(default_factory=FolderCache)
    unchecked: set[str] = field(default_factory=set)
    """The dependencies outside the project that have turned out to be gone, or partly gone."""
    _fingerprints: dict[tuple[str, str], str] = field(default_factory=dict)
    _hashes: dict[Path, str] = field(default_factory=dict)
    _python_sources: dict[str, bytes] = field(default_factory=dict)
    _is_spec: dict[Path, bool] = field(default_factory=dict)

    @classmethod
    def present(cls, folder: SweepFolder, workdir: Path, spec: Spec) -> "Tree":
        """Scan the project that contains `workdir`, as it is on disk now."""
        top, exempt = project_top(workdir), exempt_paths(folder, workdir, spec.shared)
        data, omit = paths_of(spec.data, workdir), paths_of(spec.omit, workdir)
        programs = frozenset(programs_of(spec, workdir))
        rules = Rules(exempt=frozenset(exempt), data=data, omit=omit, programs=programs)
        try:
            scanned = scan(top, [workdir], rules)
        except InputError:  # The project is too large to copy, but its files can still be compared.
            scanned = Scan({}, set(), set())
        return cls(
            workdir=workdir,
            top=top,
            entries=scanned.entries,
            exempt=exempt,
            omitted=omit,
            tool_folders=scanned.tool_folders,
            out_files=read_out_files(folder.root),
        )

    @classmethod
    def empty(cls, workdir: Path, package: Path = PACKAGE) -> "Tree":
        """Return a tree without scanning the project. Files are read from disk on demand."""
        return cls(workdir=workdir, top=workdir, entries={}, exempt=(), package=package)

    def name(self, path: Path) -> str:
        """Return `path` relative to the working directory, which is how dependencies are named."""
        return relative(path, self.workdir)

    def content_path(self, path: Path) -> str:
        """Return where to read a file: in the snapshot if it is stored there, or else at `path`."""
        text, entry = str(path), self.entries.get(path)
        if entry and entry.is_frozen:
            # The main project comes first, and is the only one that may be inside another.
            for top, copy in self.frozen.items():
                if text.startswith(f"{top}/"):
                    return f"{copy}{text.removeprefix(str(top))}"
        return text

    def content(self, name: str, fingerprint: str) -> bytes | None:
        """Return the content of the file `name` if its hash is `fingerprint`, and else None."""
        if fingerprint in self._python_sources:
            return self._python_sources[fingerprint]
        kind, subject = decode_name(name)
        if kind == "package file":
            content = own_source.content_of(subject, self.package)
            is_match = content is not None and fingerprints.of_content(content) == fingerprint
            return content if is_match else None
        path = absolute(name, self.workdir)
        for location in dict.fromkeys([self.content_path(path), str(path)]):
            with suppress(OSError):
                content = read_bytes(location)
                if fingerprints.of_content(content) == fingerprint:
                    return content
        return None

    def current_fingerprints(self, dependencies: Dependencies) -> Dependencies:
        """Return the fingerprint that each of a task's dependencies has in this tree."""
        return {name: self.fingerprint(name, old) for name, old in dependencies.items()}

    def fingerprint(self, name: str, old: str = "") -> str:
        """Return a dependency's current fingerprint, of the same kind as the recorded one, `old`.

        Return `old` if the dependency cannot be checked, or can never make a task stale.
        """
        key = name, old
        if key not in self._fingerprints:
            self._fingerprints[key] = self._fingerprint(name, old)
        return self._fingerprints[key]

    def enclosing_entry(self, path: Path) -> Path | None:
        """Return `path` if the tree lists it, or else its nearest listed parent, or None."""
        candidates = chain([path], path.parents)
        return next((candidate for candidate in candidates if candidate in self.entries), None)

    def is_in_project(self, path: Path) -> bool:
        return any(map(path.is_relative_to, (self.top, *self.frozen)))

    def is_copied_folder(self, path: Path) -> bool:
        """Return whether a path is a folder of the project that tasks get a copy of, not a link."""
        is_folder = path in self.entries and self.entries[path].kind == "folder"
        return is_folder and self.is_in_project(path)

    def is_exempt(self, path: Path) -> bool:
        """Return whether a path never counts as an input, such as one in a virtual environment."""
        enclosing = self.enclosing_entry(path)
        if enclosing is not None and self.entries[enclosing].kind == "exempt":
            return True
        return any(candidate in self.exempt for candidate in (path, *path.parents))

    def may_be_input(self, path: Path) -> bool:
        """Return whether to assume that a program with no log of its reads may read this file."""
        name = relative(path, self.top)
        return not (name.startswith("../") or is_side_file(name) or path in self.out_files)

    def is_spec(self, path: Path) -> bool:
        if path not in self._is_spec:
            self._is_spec[path] = path.suffix in SUFFIXES and is_spec(Path(self.content_path(path)))
        return self._is_spec[path]

    @cached_property
    def children(self) -> dict[Path, list[Path]]:
        """The listed paths directly inside each folder."""
        children: dict[Path, list[Path]] = {}
        for path in self.entries:
            children.setdefault(path.parent, []).append(path)
        return children

    def _fingerprint(self, name: str, old: str) -> str:
        kind, subject = decode_name(name)
        if kind == "module":
            locations = self.modules.get(subject)
            return fingerprints.of_search_path(locations) if locations else old
        if old == PRESENT_FOLDER or fingerprints.kind_of(old) == "non-input":
            return old
        if kind == "package file":
            return own_source.fingerprint_in(subject, self.package) or old
        if kind == "all files":
            return self._of_all_files(old)
        if kind in ("path", "listing"):
            return self._of_path_or_listing(name, old)
        return old  # The other kinds are compared only between runs.

    def _of_all_files(self, old: str) -> str:
        files = {
            self.name(path): path
            for path, entry in self.entries.items()
            if entry.kind in ("file", "symlink", "data") and self.may_be_input(path)
        }
        return self._of_names(files, old)

    def _of_path_or_listing(self, name: str, old: str) -> str:
        path, is_listing = absolute(name, self.workdir), kind_of_name(name) == "listing"
        entry = self.entries.get(path)
        if entry and entry.kind in ("file", "symlink"):
            if not is_listing:
                return self._of_file(path, old)
        elif self.is_exempt(path):
            return old
        enclosing = self.enclosing_entry(path)
        if enclosing is None or not self.is_copied_folder(enclosing):
            return self._of_original(name, path, old)
        if is_listing:
            if not entry and _is_within(path, self.tool_folders):
                return old
            return self._of_listing(path, self.children.get(path, []), old)
        # The task may have had a file that this tree does not list: a link, or a file of a tool.
        was_in_tool_folder = old != ABSENT and _is_within(path, self.tool_folders)
        was_linked = fingerprints.kind_of(old) == "stamp"
        if (was_linked or was_in_tool_folder) and not _is_within(path, self.omitted):
            return self._of_original(name, path, old)
        return PRESENT_FOLDER if entry else ABSENT

    def _of_original(self, name: str, path: Path, old: str) -> str:
        """Return the current fingerprint of a path that tasks use in place, without a copy."""
        is_outside = not path.is_relative_to(self.top)
        if not os.path.exists(path):
            new, has_only_lost_files = ABSENT, old not in ("", ABSENT)
        elif kind_of_name(name) == "listing":
            new = self._of_listing(path, map(path.joinpath, listing(path)), old)
            has_only_lost_files = fingerprints.names_of(new) < fingerprints.names_of(old)
        elif fingerprints.kind_of(old) == "folder":
            new = folder_fingerprint(path, self.cache.files(path, self.exempt))
            has_only_lost_files = fingerprints.has_only_lost_files(old, new)
        elif old == ABSENT and path.is_dir():
            return PRESENT_FOLDER
        else:
            return self._of_file(path, old)
        if is_outside and has_only_lost_files:
            # The files may have been purged, or be on a disk that only the task's node has.
            self.unchecked.add(name)
            return old
        return new

    def _of_file(self, path: Path, old: str) -> str:
        if old == PRESENT:
            return PRESENT
        wants_stamp = fingerprints.kind_of(old) == "stamp"
        listed = self.entries[path].fingerprint if path in self.entries else ""
        if listed and (fingerprints.kind_of(listed) == "stamp") == wants_stamp:
            return listed
        with suppress(OSError):
            if not wants_stamp and (path in self._hashes or path.stat().st_size <= MAX_DATA_BYTES):
                return self._hash(path)
        return self.cache.stamp(path, self.exempt)

    def _hash(self, path: Path) -> str:
        if path not in self._hashes:
            content = read_bytes(self.content_path(path))
            self._hashes[path] = fingerprints.of_content(content)
            if path.suffix == ".py":
                self._python_sources[self._hashes[path]] = content
        return self._hashes[path]

    def _of_listing(self, folder: Path, children: Iterable[Path], old: str) -> str:
        """Return the fingerprint of the names in a folder, ignoring new logs and sweep outputs."""
        old_names = fingerprints.names_of(old)
        logs_may_be_inputs = folder != self.workdir and (
            not old or any(name.endswith(LOG_SUFFIX) for name in old_names)
        )

        def is_noise(path: Path) -> bool:
            if path.name in (CHECKPOINTS, ANALYSIS) or is_sweep_output(path):
                return True
            if path in self.exempt or path in self.out_files or BYPRODUCT.fullmatch(path.name):
                return True
            return path.name.endswith(LOG_SUFFIX) and not logs_may_be_inputs

        paths = {
            path.name: path for path in children if path.name in old_names or not is_noise(path)
        }
        for path in self.tool_folders:
            if path.parent == folder and path.name in old_names:
                paths[path.name] = path
        return self._of_names(paths, old)

    def _of_names(self, paths: Mapping[str, Path], old: str) -> str:
        """Return the fingerprint of file names, ignoring new sweep specs, which users often add."""
        old_names = fingerprints.names_of(old)
        return fingerprints.of_names(
            name for name, path in paths.items() if name in old_names or not self.is_spec(path)
        )


def _is_within(path: Path, folders: Collection[Path]) -> bool:
    return any(map(path.is_relative_to, folders))
