"""Snapshots: this package and the user's project, as they were at a `submit`."""

import hashlib
import importlib.util
import os
import re
import site
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from pydantic import Field

from lengen_hpc.errors import InputError
from lengen_hpc.snapshot import git, large_files, released
from lengen_hpc.snapshot.fingerprints import digest
from lengen_hpc.snapshot.mentions import programs_of
from lengen_hpc.snapshot.names import absolute, relative
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.snapshot.permissions import EVERYONE, OWNER, create_file, create_folder
from lengen_hpc.snapshot.scan import Entries, Entry, Kind, Rules, scan
from lengen_hpc.snapshot.tree import exempt_paths, paths_of, project_top
from lengen_hpc.spec.spec import Spec
from lengen_hpc.store.files import ConcurrentWriteError, PathRecord, claiming, temporary_sibling
from lengen_hpc.store.folder import CONTENTS, LAYOUT, SweepFolder
from lengen_hpc.store.journal import read_journal
from lengen_hpc.sweep.loader import is_built_in
from lengen_hpc.sweep.own_code import locations_of, top_module

MAIN_PROJECT = "project"
REPOSITORIES = "git"
ENTRY_POINT = "__main__.py"
# The snapshot's entry point. Running the folder puts it first on sys.path, also in a container.
MAIN = b'''"""Jobs start here."""

import signal

# Blocked until their handlers are installed.
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR2})

from lengen_hpc.job import main

if __name__ == "__main__":
    raise SystemExit(main())
'''


class Layout(PathRecord):
    """What a snapshot has of the user's. Paths are relative to `workdir`, and that to the root."""

    workdir: str
    tops: dict[str, str] = Field(default_factory=dict)
    """The project, and then any other that holds a module of the spec, by the name of its copy."""
    installed: list[str] = Field(default_factory=list)
    """The copies of packages from `site-packages`, which tasks import from the snapshot."""
    entries: dict[str, Entry] = Field(default_factory=dict)
    unfrozen: list[str] = Field(default_factory=list)
    """What was ignored or too large, and is taken from the project as an attempt starts."""
    shared: list[str]
    data: list[str] = Field(default_factory=list)
    omit: list[str] = Field(default_factory=list)
    programs: list[str] = Field(default_factory=list)
    """The programs that the command names, which are copied even from an omitted folder."""
    links: dict[str, Kind] = Field(default_factory=dict)
    """What was too large to copy, and is linked."""
    asks: bool = False
    """Whether anything that is too large to copy must be under one of the spec's keys."""
    is_from_earlier_release: bool = True
    """Then its tasks get the folders of tools, and may write through a link that is no data."""
    package: str
    """Where `lengen_hpc` itself was, which is no part of the project."""
    modules: dict[str, list[str]] = Field(default_factory=dict)
    """Where each top-level module of the spec was found."""
    import_path: list[str] = Field(default_factory=list)
    """The projects' folders that were on `sys.path`."""
    repositories: list[str] = Field(default_factory=list)
    """The folders that get a `.git`, which the snapshot has as `git/INDEX`."""

    def outside_data(self, workdir: Path) -> list[str]:
        """Return the paths under `data` that are in no project."""
        tops = paths_of(self.tops.values(), workdir)
        return [n for n in self.data if not any(map(absolute(n, workdir).is_relative_to, tops))]

    def rules(self, workdir: Path, exempt: Collection[Path]) -> Rules:
        return Rules(
            exempt=frozenset(exempt),
            data=paths_of(self.data, workdir),
            omit=paths_of(self.omit, workdir),
            programs=paths_of(self.programs, workdir),
            links={absolute(name, workdir): kind for name, kind in self.links.items()},
            omits_tool_folders=not self.is_from_earlier_release,
        )


class Contents(PathRecord):
    """The files that a snapshot was written with, by which a purge is found."""

    files: dict[str, str]
    """Each one's fingerprint, or an empty text for one that no other snapshot can supply."""


@dataclass(frozen=True)
class Snapshot:
    """A snapshot in memory. Files are keyed by their paths within it."""

    files: dict[str, bytes]
    layout: Layout | None = None
    """None if the tasks run none of the user's code."""
    entries: dict[str, Entry] = field(default_factory=dict)
    """The user's files and folders, by their paths within the snapshot."""

    @cached_property
    def version(self) -> str:
        hashed = hashlib.sha256()
        for name, content in sorted(self.files.items()):
            if not _is_git_index(name):
                hashed.update(os.fsencode(f"{name}\0{len(content)}\0") + content)
        if self.layout:
            entries = [(name, it.access, it.fingerprint) for name, it in self.entries.items()]
            settings = self.layout.model_dump(exclude={"entries", "unfrozen"})
            hashed.update(ascii([entries, settings]).encode())
        # The letter keeps a spreadsheet from reading a version such as 1234e56789 as a number.
        return f"c{hashed.hexdigest()[:10]}"

    @cached_property
    def contents(self) -> Contents:
        files = {name: digest(it) for name, it in self.files.items() if not _is_git_index(name)}
        return Contents(files=files | {LAYOUT: ""} if self.layout else files)

    def write(self, folder: SweepFolder) -> None:
        """Store the snapshot, or those of its files that an existing copy has lost."""
        copy = folder.code(self.version)
        if copy.exists():
            self.restore(copy, [name for name in self.files if not os.path.isfile(copy / name)])
        else:
            with suppress(ConcurrentWriteError), claiming(copy) as draft:
                self._create_folders(draft, self.files.keys() | self.entries.keys())
                for name in self.files:
                    self._create_file(name, draft / name)
        if not (copy / CONTENTS).exists():
            self.contents.write(copy / CONTENTS)
        # The version does not cover all of it, so it may differ from the existing copy's.
        if self.layout:
            self.layout.write(copy / LAYOUT)

    def restore(self, copy: Path, names: Collection[str]) -> None:
        """Write these files into an existing snapshot, each atomically: jobs may be reading it."""
        self._create_folders(copy, names)
        for name in names:
            self._create_file(name, draft := temporary_sibling(copy / name))
            draft.replace(copy / name)

    def _create_folders(self, copy: Path, names: Collection[str]) -> None:
        """Create the folders that hold these paths, each as private as its original."""
        for folder in sorted({parent for name in names for parent in Path(name).parents}):
            entry = self.entries.get(folder.as_posix())
            if entry:
                create_folder(copy / folder, entry.access)
            else:
                mode = OWNER if folder == Path(REPOSITORIES) else EVERYONE
                (copy / folder).mkdir(mode, exist_ok=True)

    def _create_file(self, name: str, path: Path) -> None:
        if name in self.entries:
            create_file(path, self.files[name], self.entries[name].access, sync=True)
            return
        with path.open("xb") as file:
            file.write(self.files[name])
            file.flush()
            os.fsync(file.fileno())


def take_snapshot(spec: Spec, folder: SweepFolder, *, is_resumed: bool = False) -> Snapshot:
    """Snapshot this package, and the current folder's project if the spec runs the user's code.

    Raise InputError if the spec must first say what to do with something that is too large.
    """
    modules = dict(_own_modules(spec))
    if not (spec.program or modules or spec.study in spec.import_paths()):
        return Snapshot(package_files())
    workdir = Path.cwd()
    layout = _new_layout(spec, folder, modules)
    if is_resumed:
        _keep_earlier_links(layout, folder)
    snapshot, exempt = Snapshot(package_files(), layout), exempt_paths(folder, workdir, spec.shared)
    projects = _projects(workdir, [source for found in modules.values() for source in found])
    for index, (top, needed) in enumerate(projects.items()):
        name = f"{MAIN_PROJECT}{index + 1}" if index else MAIN_PROJECT
        is_installed = index > 0 and _is_installed(top)
        # The other files beside an installed module belong to other libraries.
        others = set(top.iterdir() if is_installed else projects).difference(needed)
        entries = scan(top, needed, layout.rules(workdir, exempt | others)).entries
        large = [path for path, entry in entries.items() if entry.kind == "large"]
        if large and layout.asks and name == MAIN_PROJECT:
            raise large_files.question(large, workdir, exempt)
        frozen = _freeze(snapshot, name, entries)
        if is_installed:
            layout.installed.append(name)
        else:
            _describe(layout, name, entries, frozen)
        if name == MAIN_PROJECT:
            _add_repositories(snapshot, layout, frozen)
    return snapshot


def _new_layout(spec: Spec, folder: SweepFolder, modules: dict[str, list[Path]]) -> Layout:
    workdir = Path.cwd()
    top = project_top(workdir) if spec.data else workdir
    for name in spec.data:
        # One outside the project may be on a disk that only the nodes have.
        if (path := absolute(name, workdir)).is_relative_to(top) and not os.path.lexists(path):
            raise InputError(f"data has {name}, but there is no {path}")
    return Layout(
        workdir=relative(workdir, folder.root),
        shared=spec.shared,
        data=spec.data,
        omit=spec.omit,
        programs=sorted({relative(path, workdir) for path in programs_of(spec, workdir)}),
        asks=bool(spec.program) or not is_built_in(spec.study),
        is_from_earlier_release=False,
        package=relative(PACKAGE, workdir),
        modules={
            name: [relative(source, workdir) for source in found]
            for name, found in modules.items()
            if not _is_installed(found[0].parent)
        },
    )


def _keep_earlier_links(layout: Layout, folder: SweepFolder) -> None:
    """Let a sweep that an earlier release has submitted resume with the links that it has."""
    if (request := read_journal(folder).last_request) is None:
        return
    copy = folder.code(request.code)
    earlier, contents = Layout.read(copy / LAYOUT), Contents.read(copy / CONTENTS)
    # A snapshot without a layout is of one of the first two releases, unless it was purged.
    is_purged = not (copy / ENTRY_POINT).exists() or (contents and LAYOUT in contents.files)
    if earlier.is_from_earlier_release if earlier else not is_purged:
        layout.asks, layout.is_from_earlier_release = False, True
        names = earlier.links if earlier and earlier.links else released.links_in_lists(folder)
        layout.links = {name: released.kind_of_link(name) for name in names}


def package_files() -> dict[str, bytes]:
    """Return the files of a snapshot that holds only this package."""
    paths = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".c", ".jinja")]
    contents = {path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in paths}
    return {ENTRY_POINT: MAIN, **contents}


def _is_git_index(name: str) -> bool:
    """Git rewrites its index whenever it looks at the files, so it is no part of a version."""
    return re.fullmatch(rf"{REPOSITORIES}/\d+/{git.INDEX}", name) is not None


def _freeze(snapshot: Snapshot, name: str, entries: Entries) -> Entries:
    """Read a project's frozen files into the snapshot's folder `name`, and return their entries."""
    top, frozen = next(iter(entries)), {}
    parents = {path.parent for path, entry in entries.items() if entry.is_frozen} | {top}
    folders = parents.union(*(folder.parents for folder in parents))
    for path, entry in entries.items():
        if entry.is_frozen or path in folders:
            within = (name / path.relative_to(top)).as_posix()
            if entry.kind == "file":
                snapshot.files[within] = content = path.read_bytes()
                entry = entry._replace(size=len(content), fingerprint=digest(content))
            frozen[path] = snapshot.entries[within] = entry._replace(is_frozen=True)
    return frozen


def _describe(layout: Layout, name: str, entries: Entries, frozen: Entries) -> None:
    name_of = partial(relative, workdir=Path.cwd())
    layout.tops[name] = name_of(next(iter(entries)))
    layout.entries |= {name_of(path): entry for path, entry in frozen.items()}
    layout.unfrozen += [name_of(it) for it in entries if it not in frozen and it.parent in frozen]
    is_inherited = layout.is_from_earlier_release and name == MAIN_PROJECT
    for path, entry in entries.items():
        if entry.kind == "data":
            layout.links[name_of(path)] = "data"
        elif entry.kind == "large":
            kind = released.kind_of_link(name_of(path)) if is_inherited else "link"
            layout.links[name_of(path)] = kind
    on_path = dict.fromkeys(Path(entry).resolve() for entry in sys.path)
    layout.import_path += [name_of(it) for it in on_path if it in entries and it != Path.cwd()]


def _add_repositories(snapshot: Snapshot, layout: Layout, frozen: Entries) -> None:
    top, *folders = (path for path, entry in frozen.items() if entry.kind == "folder")
    for folder in (top, *(each for each in folders if (each / ".git").exists())):
        if files := git.stand_in_files(folder):
            prefix = f"{REPOSITORIES}/{len(layout.repositories)}"
            snapshot.files.update({f"{prefix}/{name}": it for name, it in files.items()})
            layout.repositories.append(relative(folder, Path.cwd()))


def _own_modules(spec: Spec) -> Iterator[tuple[str, list[Path]]]:
    """Yield the top-level modules of the study, and of parameters such as `my_module:build`."""
    for path in spec.import_paths():
        name = top_module(path)
        sources = _sources(name)
        if sources and (path == spec.study or not all(_is_installed(it.parent) for it in sources)):
            yield name, sources


def _sources(name: str) -> list[Path]:
    """Return a module's file or a package's folders. Ours and Python's own give none."""
    if name in (PACKAGE.name, "__main__"):
        return []
    paths = [Path(each).absolute() for each in locations_of(importlib.util.find_spec(name))]
    library = Path(os.__file__).parent
    return [p.parent.resolve() / p.name for p in paths if p.exists() and p.parent != library]


def _projects(workdir: Path, sources: list[Path]) -> dict[Path, list[Path]]:
    """Return the top of the project and of any other with a module, and what each must have."""
    main = project_top(workdir)
    projects = {main: [workdir]}
    for source in sorted(sources):
        top = source.parent
        if not _is_installed(top):
            top = main if source.is_relative_to(main) else git.repository_of(source) or top
        projects.setdefault(top, []).append(source)
    return projects


def _is_installed(folder: Path) -> bool:
    locations = (*site.getsitepackages(), site.getusersitepackages())
    return folder in (Path(each).resolve() for each in locations)
