"""A project's files, as they are now or as a task's copy has them, and their fingerprints."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

from lengen_hpc.errors import InputError
from lengen_hpc.snapshot import git
from lengen_hpc.snapshot.fingerprints import ABSENT, STAMP, digest, listing, read_bytes, stamp
from lengen_hpc.snapshot.kinds import BYPRODUCT, is_side_file, is_sweep_output
from lengen_hpc.snapshot.scan import MAX_DATA_BYTES, Entries, scan
from lengen_hpc.spec.spec import SUFFIXES, is_spec
from lengen_hpc.store.folder import ANALYSIS, CHECKPOINTS, SweepFolder
from lengen_hpc.store.provenance import Dependencies

PACKAGE = Path(__file__).parent.parent.resolve()
# The dependencies that are no single file. Their fingerprints are names, with NUL between them.
WHOLE = "**/"
"""All the files that a program other than Python may have read."""
LISTING = "/"
"""Ends the path of a folder that was listed."""
MODULE = "import "
"""Starts the name of a module of the spec, whose fingerprint is where it was found."""


def relative(path: Path, workdir: Path) -> str:
    if str(path).startswith(inside := f"{workdir}/"):
        return str(path).removeprefix(inside)
    return os.path.relpath(path, workdir).replace(os.sep, "/")


def absolute(name: str, workdir: Path) -> Path:
    return Path(os.path.normpath(os.path.join(workdir, name)))


def project_top(workdir: Path) -> Path:
    return git.repository_of(workdir) or workdir


def exempt_paths(
    folder: SweepFolder, workdir: Path, shared: Iterable[str], package: Path = PACKAGE
) -> set[Path]:
    """Return the paths that are linked, and that no task depends on."""
    own = {folder.path, folder.path.resolve(), folder.analysis, package}
    return own | {absolute(name, workdir) for name in shared}


def names_in(fingerprint: str) -> set[str]:
    return set(fingerprint.split("\0")) - {""}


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
    _known: dict[tuple[str, bool], str] = field(default_factory=dict)
    _python: dict[str, bytes] = field(default_factory=dict)
    _specs: dict[Path, bool] = field(default_factory=dict)

    @classmethod
    def present(cls, folder: SweepFolder, workdir: Path, shared: Iterable[str]) -> "Tree":
        """Return the project of `workdir` as it is now."""
        top, exempt = project_top(workdir), exempt_paths(folder, workdir, shared)
        try:
            entries = scan(top, [workdir], exempt)
        except InputError:  # It is too large to copy, but its files can still be compared.
            entries = {}
        return cls(workdir=workdir, top=top, entries=entries, exempt=exempt)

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

    def python_source(self, name: str, fingerprint: str) -> bytes | None:
        """Return a Python file's content, if it has this fingerprint."""
        if fingerprint not in self._python and name.endswith(".py"):
            with suppress(OSError):
                self._read(absolute(name, self.workdir))
        return self._python.get(fingerprint)

    def observe(self, dependencies: Dependencies) -> Dependencies:
        """Return the fingerprints that the same dependencies have in this tree."""
        return {name: self.fingerprint(name, old) for name, old in dependencies.items()}

    def fingerprint(self, name: str, old: str = "") -> str:
        """Return a dependency's fingerprint, of the same kind as `old`. Each file is read once."""
        if name.startswith(MODULE):
            found = self.modules.get(name.removeprefix(MODULE))
            return "\0".join(found) if found else old
        key = (name + old, False) if name.endswith(LISTING) else (name, old.startswith(STAMP))
        if key not in self._known:
            self._known[key] = self._fingerprint(name, old)
        return self._known[key] or old

    def holder(self, path: Path) -> Path | None:
        """Return the innermost entry that is `path` or contains it."""
        return next((each for each in chain([path], path.parents) if each in self.entries), None)

    def is_copied_folder(self, path: Path) -> bool:
        """Return whether the entries are all that a folder holds, and not those above a project."""
        is_inside = any(map(path.is_relative_to, (self.top, *self.frozen)))
        return is_inside and path in self.entries and self.entries[path].kind == "folder"

    def is_exempt(self, path: Path) -> bool:
        holder = self.holder(path)
        is_environment = holder is not None and self.entries[holder].kind == "exempt"
        return is_environment or any(each in self.exempt for each in (path, *path.parents))

    def may_be_input(self, path: Path) -> bool:
        """Return whether a program may depend on a file without being seen to read it."""
        name = relative(path, self.top)
        return not name.startswith("../") and not is_side_file(name)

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
        """Return an empty text for a dependency that cannot have changed."""
        path = absolute(name, self.workdir)
        if name == WHOLE:
            kinds = ("file", "symlink", "data")
            files = (each for each, entry in self.entries.items() if entry.kind in kinds)
            return self._names({self.name(it): it for it in files if self.may_be_input(it)}, old)
        if (entry := self.entries.get(path)) and entry.kind == "file":
            return self._file_fingerprint(path, by_time=old.startswith(STAMP))
        if self.is_exempt(path):
            return ""
        holder = self.holder(path)
        is_listed = holder is not None and self.is_copied_folder(holder)
        # Outside the project, it may be on a disk that only the task's node has.
        if not is_listed and not path.is_relative_to(self.top) and not path.exists():
            return "" if old else ABSENT
        if name.endswith(LISTING):
            inside = self.children.get(path, []) if is_listed else map(path.joinpath, listing(path))
            return self._names({it.name: it for it in inside if not self._is_noise(it)}, old)
        if is_listed:
            return stamp(path, self.exempt) if old.startswith(STAMP) else ABSENT
        return self._file_fingerprint(path, by_time=old.startswith(STAMP))

    def _file_fingerprint(self, path: Path, *, by_time: bool) -> str:
        known = self.entries[path].fingerprint if path in self.entries else ""
        if known and known.startswith(STAMP) == by_time:
            return known
        with suppress(OSError):
            if not by_time and path.stat().st_size <= MAX_DATA_BYTES:
                return self._read(path)
        return stamp(path, self.exempt)

    def _read(self, path: Path) -> str:
        fingerprint = digest(content := read_bytes(self.source(path)))
        if path.suffix == ".py":
            self._python[fingerprint] = content
        return fingerprint

    def _names(self, paths: Mapping[str, Path], old: str) -> str:
        """Join names, without the specs: a user adds and edits those between two submits."""
        known = names_in(old)
        kept = (name for name, path in paths.items() if name in known or not self.is_spec(path))
        return "\0" + "\0".join(sorted(kept))

    def _is_noise(self, path: Path) -> bool:
        """Return whether an entry comes and goes without the user's doing, as our outputs do."""
        is_ours = path.name in (CHECKPOINTS, ANALYSIS) or is_sweep_output(path)
        return is_ours or path in self.exempt or BYPRODUCT.fullmatch(path.name) is not None
