"""A project's files, as they are now or as a task's copy has them, and their fingerprints."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

from lengen_hpc.errors import InputError
from lengen_hpc.snapshot import git, own_source
from lengen_hpc.snapshot.fingerprints import (
    ABSENT,
    FOLDER,
    OWN,
    PRESENT,
    PRESENT_FOLDER,
    STAMP,
    FolderCache,
    digest,
    folder_fingerprint,
    has_only_lost_files,
    listing,
    read_bytes,
)
from lengen_hpc.snapshot.kinds import BYPRODUCT, LOG_SUFFIX, is_side_file, is_sweep_output
from lengen_hpc.snapshot.mentions import programs_of
from lengen_hpc.snapshot.names import (
    COMPONENTS,
    ENVIRONMENT,
    EVERYTHING,
    INPUTS_IN,
    LISTING,
    MODULE,
    OWN_SOURCE,
    WHOLE,
    absolute,
    joined_names,
    names_in,
    relative,
)
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.snapshot.scan import MAX_DATA_BYTES, Entries, Rules, Scan, scan
from lengen_hpc.spec.spec import SUFFIXES, Spec, is_spec
from lengen_hpc.store.folder import ANALYSIS, CHECKPOINTS, SweepFolder
from lengen_hpc.store.out_files import read_out_files
from lengen_hpc.store.provenance import Dependencies


def project_top(workdir: Path) -> Path:
    return git.repository_of(workdir) or workdir


def exempt_paths(
    folder: SweepFolder, workdir: Path, shared: Iterable[str], package: Path = PACKAGE
) -> set[Path]:
    """Return the paths that are linked, and that no task depends on."""
    own = {folder.path, folder.path.resolve(), folder.analysis, package}
    return own | paths_of(shared, workdir)


def paths_of(names: Iterable[str], workdir: Path) -> frozenset[Path]:
    return frozenset(absolute(name, workdir) for name in names)


@dataclass(kw_only=True)
class Tree:
    workdir: Path
    top: Path
    entries: Entries
    exempt: Collection[Path]
    modules: Mapping[str, list[str]] = field(default_factory=dict)
    """Where the spec's modules are, if that is known."""
    frozen: Mapping[Path, Path] = field(default_factory=dict)
    """The snapshot's copy of each project, by its top."""
    outside_data: Sequence[str] = ()
    """The names of the paths under `data` that are in no project."""
    ignored_files: Collection[Path] = ()
    omitted: Collection[Path] = ()
    tool_folders: Collection[Path] = ()
    out_files: Collection[Path] = ()
    """What our own commands have written into the project."""
    package: Path = PACKAGE
    cache: FolderCache = field(default_factory=FolderCache)
    unchecked: set[str] = field(default_factory=set)
    """The dependencies outside the project that were found to be gone, or partly so."""
    _known: dict[tuple[str, str], str] = field(default_factory=dict)
    _digests: dict[Path, str] = field(default_factory=dict)
    _python: dict[str, bytes] = field(default_factory=dict)
    _specs: dict[Path, bool] = field(default_factory=dict)

    @classmethod
    def present(cls, folder: SweepFolder, workdir: Path, spec: Spec) -> "Tree":
        """Return the project of `workdir` as it is now."""
        top, exempt = project_top(workdir), exempt_paths(folder, workdir, spec.shared)
        data, omit = paths_of(spec.data, workdir), paths_of(spec.omit, workdir)
        programs = frozenset(programs_of(spec, workdir))
        rules = Rules(exempt=frozenset(exempt), data=data, omit=omit, programs=programs)
        try:
            found = scan(top, [workdir], rules)
        except InputError:  # It is too large to copy, but its files can still be compared.
            found = Scan({}, set(), set())
        return cls(
            workdir=workdir,
            top=top,
            entries=found.entries,
            exempt=exempt,
            omitted=omit,
            tool_folders=found.tool_folders,
            out_files=read_out_files(folder.root),
        )

    @classmethod
    def empty(cls, workdir: Path, package: Path = PACKAGE) -> "Tree":
        """Return a tree that lists nothing, and so looks at each file where it is."""
        return cls(workdir=workdir, top=workdir, entries={}, exempt=(), package=package)

    def name(self, path: Path) -> str:
        return relative(path, self.workdir)

    def source(self, path: Path) -> str:
        """Return where a file's content is: in the snapshot if it is frozen there."""
        name, entry = str(path), self.entries.get(path)
        # The main project comes first, and is the only one that may be inside another.
        for top, copy in self.frozen.items() if entry and entry.is_frozen else ():
            if name.startswith(f"{top}/"):
                return f"{copy}{name.removeprefix(str(top))}"
        return name

    def content(self, name: str, fingerprint: str) -> bytes | None:
        """Return a dependency's content, if it is a file that has this fingerprint."""
        if fingerprint in self._python:
            return self._python[fingerprint]
        if name.startswith(OWN_SOURCE):
            content = own_source.content_of(name, self.package)
            return content if content is not None and digest(content) == fingerprint else None
        path = absolute(name, self.workdir)
        for place in dict.fromkeys([self.source(path), str(path)]):
            with suppress(OSError):
                if digest(content := read_bytes(place)) == fingerprint:
                    return content
        return None

    def observe(self, dependencies: Dependencies) -> Dependencies:
        """Return the fingerprints that the same dependencies have in this tree."""
        return {name: self.fingerprint(name, old) for name, old in dependencies.items()}

    def fingerprint(self, name: str, old: str = "") -> str:
        """Return a dependency's fingerprint, of the same kind as `old`. Each file is read once."""
        if name.startswith(MODULE):
            found = self.modules.get(name.removeprefix(MODULE))
            return "\0".join(found) if found else old
        if name.startswith((*ENVIRONMENT, COMPONENTS, INPUTS_IN)) or old.startswith(
            (OWN, PRESENT_FOLDER)
        ):
            return old
        if (name, old) not in self._known:
            self._known[name, old] = self._fingerprint(name, old)
        return self._known[name, old] or old

    def holder(self, path: Path) -> Path | None:
        """Return the innermost entry that is `path` or contains it."""
        return next((each for each in chain([path], path.parents) if each in self.entries), None)

    def is_in_project(self, path: Path) -> bool:
        return any(map(path.is_relative_to, (self.top, *self.frozen)))

    def is_copied_folder(self, path: Path) -> bool:
        """Return whether the entries are all that a folder holds, and not those above a project."""
        is_folder = path in self.entries and self.entries[path].kind == "folder"
        return is_folder and self.is_in_project(path)

    def is_exempt(self, path: Path) -> bool:
        holder = self.holder(path)
        is_environment = holder is not None and self.entries[holder].kind == "exempt"
        return is_environment or any(each in self.exempt for each in (path, *path.parents))

    def may_be_input(self, path: Path) -> bool:
        """Return whether a program may depend on a file without being seen to read it."""
        name = relative(path, self.top)
        return not (name.startswith("../") or is_side_file(name) or path in self.out_files)

    def is_spec(self, path: Path) -> bool:
        if path not in self._specs:
            self._specs[path] = path.suffix in SUFFIXES and is_spec(Path(self.source(path)))
        return self._specs[path]

    @cached_property
    def children(self) -> dict[Path, list[Path]]:
        """What each folder holds."""
        found: dict[Path, list[Path]] = {}
        for path in self.entries:
            found.setdefault(path.parent, []).append(path)
        return found

    def _fingerprint(self, name: str, old: str) -> str:
        """Return an empty text for a dependency that cannot have changed, or cannot be checked."""
        if name.startswith(OWN_SOURCE):
            return own_source.fingerprint_in(name, self.package)
        if name in (WHOLE, EVERYTHING):
            kinds = ("file", "symlink", "data")
            files = (path for path, entry in self.entries.items() if entry.kind in kinds)
            return self._names(
                {self.name(path): path for path in filter(self.may_be_input, files)}, old
            )
        path = absolute(name, self.workdir)
        if (entry := self.entries.get(path)) and entry.kind in ("file", "symlink"):
            if not name.endswith(LISTING):
                return PRESENT if old == PRESENT else self._of_file(path, old)
        elif self.is_exempt(path):
            return ""
        if (holder := self.holder(path)) is None or not self.is_copied_folder(holder):
            return self._of_original(name, path, old)
        if name.endswith(LISTING):
            is_left_out = not entry and _is_within(path, self.tool_folders)
            return "" if is_left_out else self._listing(path, self.children.get(path, []), old)
        # Earlier releases gave their tasks the folders of tools.
        is_unlisted = old != ABSENT and _is_within(path, self.tool_folders)
        if (old.startswith(STAMP) or is_unlisted) and not _is_within(path, self.omitted):
            return self._of_original(name, path, old)
        return PRESENT_FOLDER if entry else ABSENT

    def _of_original(self, name: str, path: Path, old: str) -> str:
        """Return the fingerprint of a path that is in no copy."""
        is_outside = not path.is_relative_to(self.top)
        if not os.path.exists(path):
            # It may have been purged, or be on a disk that only the task's node has.
            return self._unchecked(name) if is_outside and old not in ("", ABSENT) else ABSENT
        if name.endswith(LISTING):
            new = self._listing(path, map(path.joinpath, listing(path)), old)
            return self._unchecked(name) if is_outside and names_in(new) < names_in(old) else new
        if old.startswith(FOLDER):
            new = folder_fingerprint(path, self.cache.files(path, self.exempt))
            return self._unchecked(name) if is_outside and has_only_lost_files(old, new) else new
        if old == ABSENT and path.is_dir():
            return PRESENT_FOLDER
        return PRESENT if old == PRESENT else self._of_file(path, old)

    def _unchecked(self, name: str) -> str:
        self.unchecked.add(name)
        return ""

    def _of_file(self, path: Path, old: str) -> str:
        by_time = old.startswith(STAMP)
        known = self.entries[path].fingerprint if path in self.entries else ""
        if known and known.startswith(STAMP) == by_time:
            return known
        with suppress(OSError):
            if not by_time and (path in self._digests or path.stat().st_size <= MAX_DATA_BYTES):
                return self._digest(path)
        return self.cache.stamp(path, self.exempt)

    def _digest(self, path: Path) -> str:
        if path not in self._digests:
            self._digests[path] = digest(content := read_bytes(self.source(path)))
            if path.suffix == ".py":
                self._python[self._digests[path]] = content
        return self._digests[path]

    def _listing(self, folder: Path, inside: Iterable[Path], old: str) -> str:
        """Leave out what comes and goes without the user's doing, as our outputs and logs do."""
        known = names_in(old)
        has_logs = not old or any(name.endswith(LOG_SUFFIX) for name in known)

        def is_noise(path: Path) -> bool:
            is_ours = path.name in (CHECKPOINTS, ANALYSIS) or is_sweep_output(path)
            is_ours = is_ours or path in self.exempt or path in self.out_files
            is_log = path.name.endswith(LOG_SUFFIX) and (folder == self.workdir or not has_logs)
            return is_ours or is_log or BYPRODUCT.fullmatch(path.name) is not None

        paths = {path.name: path for path in inside if path.name in known or not is_noise(path)}
        tools = (path for path in self.tool_folders if path.parent == folder and path.name in known)
        return self._names(paths | {path.name: path for path in tools}, old)

    def _names(self, paths: Mapping[str, Path], old: str) -> str:
        """Join names, without the specs: a user adds and edits those between two submits."""
        known = names_in(old)
        return joined_names(n for n, path in paths.items() if n in known or not self.is_spec(path))


def _is_within(path: Path, folders: Collection[Path]) -> bool:
    return any(map(path.is_relative_to, folders))
