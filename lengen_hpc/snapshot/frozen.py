"""Taking a snapshot: a stored copy of lengen_hpc and of the user's project, as of a `submit`.

A file that is stored in the snapshot is *frozen*. Jobs run the snapshot, so later edits of the
project do not reach them.
"""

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
from typing import Any

from pydantic import Field

from lengen_hpc.errors import InputError
from lengen_hpc.snapshot import git, large_files
from lengen_hpc.snapshot.mentions import programs_of
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.snapshot.permissions import EVERYONE, OWNER, create_file, create_folder
from lengen_hpc.snapshot.scan import Entries, Entry, EntryKind, Rules, scan
from lengen_hpc.snapshot.tree import exempt_paths, paths_of, project_top
from lengen_hpc.spec.spec import Spec
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import absolute, relative
from lengen_hpc.store.files import ConcurrentWriteError, PathRecord, claiming, temporary_sibling
from lengen_hpc.store.folder import CONTENTS, LAYOUT, SweepFolder
from lengen_hpc.store.formats import FORMAT
from lengen_hpc.store.git_state import GitState
from lengen_hpc.store.journal import read_journal
from lengen_hpc.store.upgrade import project_copies as upgrade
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
    """A snapshot's description of the user's project, from which each task's copy is built.

    `workdir` is relative to the sweep's root, and all other paths are relative to `workdir`.
    """

    format: int = FORMAT
    workdir: str
    tops: dict[str, str] = Field(default_factory=dict)
    """The top folder of each project, by the name of its folder in the snapshot.

    The main project comes first. Any other holds a module that the spec names.
    """
    installed: list[str] = Field(default_factory=list)
    """The snapshot's folders with packages from `site-packages`, which tasks import from there."""
    entries: dict[str, Entry] = Field(default_factory=dict)
    """The frozen files, folders and symlinks."""
    unfrozen: list[str] = Field(default_factory=list)
    """The ignored or large paths, which are taken from the live project when an attempt starts."""
    shared: list[str]
    data: list[str] = Field(default_factory=list)
    omit: list[str] = Field(default_factory=list)
    programs: list[str] = Field(default_factory=list)
    """The programs that the command names, which are copied even from an omitted folder."""
    links: dict[str, EntryKind] = Field(default_factory=dict)
    """The paths that were too large to copy, each with the kind of link that tasks get instead."""
    asks: bool = False
    """Whether a path that is too large to copy must be under `data`, `shared` or `omit`."""
    guesses_data: bool = False
    """Whether an undeclared large path is linked as `data` if its name suggests that it is data."""
    omits_tool_folders: bool = True
    """Whether tasks start without folders such as `wandb/`."""
    protects_links: bool = True
    """Whether Python may not write through any of the `links`. Linked data is always protected."""
    package: str
    """Where lengen_hpc itself was. That folder is no part of the project."""
    modules: dict[str, list[str]] = Field(default_factory=dict)
    """Where each top-level module that the spec names was found."""
    import_path: list[str] = Field(default_factory=list)
    """The projects' folders that were on `sys.path`."""
    repositories: list[str] = Field(default_factory=list)
    """The folders that get a `.git`. The snapshot has the one at index N as `git/N`."""

    @classmethod
    def from_format_1(cls, stored: dict[str, Any], path: Path) -> dict[str, Any]:
        return upgrade.layout_from_format_1(stored)

    def outside_data(self, workdir: Path) -> list[str]:
        """Return the spec's `data` paths that lie outside the snapshot's project folders."""
        tops = paths_of(self.tops.values(), workdir)
        return [
            name for name in self.data if not any(map(absolute(name, workdir).is_relative_to, tops))
        ]

    def rules(self, workdir: Path, exempt: Collection[Path]) -> Rules:
        """Return the `scan` rules, which say what this snapshot's tasks get copied or linked."""
        return Rules(
            exempt=frozenset(exempt),
            data=paths_of(self.data, workdir),
            omit=paths_of(self.omit, workdir),
            programs=paths_of(self.programs, workdir),
            links={absolute(name, workdir): kind for name, kind in self.links.items()},
            omits_tool_folders=self.omits_tool_folders,
        )


class Contents(PathRecord):
    """The list of a snapshot's files, used to notice when a purge of scratch space deletes some."""

    files: dict[str, str]
    """Each file's hash, or an empty string for a file that no other snapshot can replace."""


@dataclass(frozen=True)
class Snapshot:
    """A copy of lengen_hpc and of the user's project in memory, ready to be stored for jobs."""

    files: dict[str, bytes]
    """The content of each file, by its path within the snapshot."""
    layout: Layout | None = None
    """None if the tasks run none of the user's code."""
    entries: dict[str, Entry] = field(default_factory=dict)
    """The user's files and folders, by their paths within the snapshot."""
    git: GitState | None = None
    """This is recorded with the request, since a commit alone makes no new snapshot."""

    @cached_property
    def version(self) -> str:
        """The snapshot's name: a short hash of the files, the file permissions and the layout."""
        hashed = hashlib.sha256()
        for name, content in sorted(self.files.items()):
            if not _is_git_index(name):
                hashed.update(os.fsencode(f"{name}\0{len(content)}\0") + content)
        if self.layout:
            entries = [
                (name, entry.access, entry.fingerprint) for name, entry in self.entries.items()
            ]
            settings = self.layout.model_dump(exclude={"entries", "unfrozen"})
            hashed.update(ascii([entries, settings]).encode())
        # The letter keeps a spreadsheet from reading a version such as 1234e56789 as a number.
        return f"c{hashed.hexdigest()[:10]}"

    @cached_property
    def contents(self) -> Contents:
        files = {
            name: fingerprints.of_content(content)
            for name, content in self.files.items()
            if not _is_git_index(name)
        }
        if self.layout:
            files[LAYOUT] = ""
        return Contents(files=files)

    def write(self, folder: SweepFolder) -> None:
        """Store the snapshot in a sweep's folder. If it is already there, restore missing files."""
        target = folder.code(self.version)
        if target.exists():
            self.restore(target, [name for name in self.files if not os.path.isfile(target / name)])
        else:
            with suppress(ConcurrentWriteError), claiming(target) as draft:
                self._create_folders(draft, self.files.keys() | self.entries.keys())
                for name in self.files:
                    self._create_file(name, draft / name)
        if not (target / CONTENTS).exists():
            self.contents.write(target / CONTENTS)
        # The version does not cover the whole layout, so the stored layout may be out of date.
        if self.layout:
            self.layout.write(target / LAYOUT)

    def restore(self, target: Path, names: Collection[str]) -> None:
        """Write the files `names` into the stored snapshot at `target`.

        Each write is atomic, since jobs may be reading the snapshot.
        """
        self._create_folders(target, names)
        for name in names:
            draft = temporary_sibling(target / name)
            self._create_file(name, draft)
            draft.replace(target / name)

    def _create_folders(self, target: Path, names: Collection[str]) -> None:
        """Create the parent folders of the files `names`, with the user's folder permissions."""
        for folder in sorted({parent for name in names for parent in Path(name).parents}):
            entry = self.entries.get(folder.as_posix())
            if entry:
                create_folder(target / folder, entry.access)
            else:
                mode = OWNER if folder == Path(REPOSITORIES) else EVERYONE
                (target / folder).mkdir(mode, exist_ok=True)

    def _create_file(self, name: str, path: Path) -> None:
        if name in self.entries:
            create_file(path, self.files[name], self.entries[name].access, sync=True)
            return
        with path.open("xb") as file:
            file.write(self.files[name])
            file.flush()
            os.fsync(file.fileno())


def take_snapshot(spec: Spec, folder: SweepFolder, *, is_resumed: bool = False) -> Snapshot:
    """Make a snapshot of lengen_hpc, and of the user's project if the spec runs the user's code.

    Raise InputError if a path is too large to copy and is not under `data`, `shared` or `omit`.
    """
    modules, workdir = dict(_users_modules(spec)), Path.cwd()
    git_state = git.state_of(workdir, folder.root)
    if not (spec.program or modules or spec.study in spec.import_paths()):
        return Snapshot(package_files(), git=git_state)
    layout = _new_layout(spec, folder, modules, is_resumed=is_resumed)
    snapshot = Snapshot(package_files(), layout, git=git_state)
    exempt = exempt_paths(folder, workdir, spec.shared)
    projects = _projects(workdir, [path for paths in modules.values() for path in paths])
    for index, (top, needed) in enumerate(projects.items()):
        is_main = index == 0
        name = MAIN_PROJECT if is_main else f"{MAIN_PROJECT}{index + 1}"
        is_installed = not is_main and _is_site_packages(top)
        # The other files beside an installed module belong to other libraries.
        others = set(top.iterdir() if is_installed else projects).difference(needed)
        entries = scan(top, needed, layout.rules(workdir, exempt | others)).entries
        large = [path for path, entry in entries.items() if entry.kind == "large"]
        if large and layout.asks and is_main:
            raise large_files.too_large_error(large, workdir, exempt)
        frozen = _freeze(snapshot, name, entries)
        if is_installed:
            layout.installed.append(name)
        else:
            _add_project_to_layout(layout, name, entries, frozen)
        if is_main:
            _add_repositories(snapshot, layout, frozen)
    return snapshot


def package_files() -> dict[str, bytes]:
    """Return the files of a snapshot that holds only lengen_hpc and the jobs' entry point."""
    paths = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".c", ".jinja")]
    contents = {path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in paths}
    return {ENTRY_POINT: MAIN, **contents}


def _new_layout(
    spec: Spec, folder: SweepFolder, modules: dict[str, list[Path]], *, is_resumed: bool
) -> Layout:
    """Return a new `Layout` that has the spec's settings and lists no files yet."""
    workdir, journal = Path.cwd(), read_journal(folder)
    top = project_top(workdir) if spec.data else workdir
    for name in spec.data:
        # A path outside the project may be on a disk that only the nodes have.
        if (path := absolute(name, workdir)).is_relative_to(top) and not os.path.lexists(path):
            raise InputError(
                f"the spec lists {name} under `data`, but {path} does not exist; correct the path, "
                "or remove it from `data`"
            )
    layout = Layout(
        format=journal.format,
        workdir=relative(workdir, folder.root),
        shared=spec.shared,
        data=spec.data,
        omit=spec.omit,
        programs=sorted({relative(path, workdir) for path in programs_of(spec, workdir)}),
        asks=bool(spec.program) or not is_built_in(spec.study),
        package=relative(PACKAGE, workdir),
        modules={
            name: [relative(path, workdir) for path in paths]
            for name, paths in modules.items()
            if not _is_site_packages(paths[0].parent)
        },
    )
    if is_resumed and (request := journal.last_request):
        return layout.model_copy(update=upgrade.resumed_layout_settings(folder, request.code))
    return layout


def _is_git_index(name: str) -> bool:
    """Return whether a snapshot's file is a git index. The snapshot's hash skips git indexes."""
    # Git rewrites its index whenever it looks at the files.
    return re.fullmatch(rf"{REPOSITORIES}/\d+/{git.INDEX}", name) is not None


def _freeze(snapshot: Snapshot, name: str, entries: Entries) -> Entries:
    """Read one project's files into the snapshot, under the folder `name`.

    Only files marked `is_frozen` are read. Return the entries of these files and their folders.
    """
    top, frozen = next(iter(entries)), {}
    parents = {path.parent for path, entry in entries.items() if entry.is_frozen} | {top}
    folders = parents.union(*(folder.parents for folder in parents))
    for path, entry in entries.items():
        if entry.is_frozen or path in folders:
            in_snapshot = (name / path.relative_to(top)).as_posix()
            if entry.kind == "file":
                snapshot.files[in_snapshot] = content = path.read_bytes()
                fingerprint = fingerprints.of_content(content)
                entry = entry._replace(size=len(content), fingerprint=fingerprint)
            frozen[path] = snapshot.entries[in_snapshot] = entry._replace(is_frozen=True)
    return frozen


def _add_project_to_layout(layout: Layout, name: str, entries: Entries, frozen: Entries) -> None:
    name_of = partial(relative, workdir=Path.cwd())
    layout.tops[name] = name_of(next(iter(entries)))
    layout.entries |= {name_of(path): entry for path, entry in frozen.items()}
    layout.unfrozen += [
        name_of(path) for path in entries if path not in frozen and path.parent in frozen
    ]
    for path, entry in entries.items():
        if entry.kind == "data":
            layout.links[name_of(path)] = "data"
        elif entry.kind == "large" and layout.guesses_data and name == MAIN_PROJECT:
            layout.links[name_of(path)] = upgrade.guess_link_kind(name_of(path))
        elif entry.kind == "large":
            layout.links[name_of(path)] = "link"
    import_path = dict.fromkeys(Path(entry).resolve() for entry in sys.path)
    layout.import_path += [
        name_of(path) for path in import_path if path in entries and path != Path.cwd()
    ]


def _add_repositories(snapshot: Snapshot, layout: Layout, frozen: Entries) -> None:
    """Add a small stand-in `.git` for the project, and for each repository nested in it."""
    top, *folders = (path for path, entry in frozen.items() if entry.kind == "folder")
    nested = [folder for folder in folders if (folder / ".git").exists()]
    for repository in (top, *nested):
        if files := git.stand_in_files(repository):
            prefix = f"{REPOSITORIES}/{len(layout.repositories)}"
            snapshot.files.update({f"{prefix}/{name}": content for name, content in files.items()})
            layout.repositories.append(relative(repository, Path.cwd()))


def _users_modules(spec: Spec) -> Iterator[tuple[str, list[Path]]]:
    """Yield the name and locations of each top-level module that the snapshot must contain.

    The study's module is always included. A module in a parameter value, such as `my_module:build`,
    is included unless it is an installed library.
    """
    for import_path in spec.import_paths():
        name = top_module(import_path)
        locations = _module_locations(name)
        is_library = all(_is_site_packages(location.parent) for location in locations)
        if locations and (import_path == spec.study or not is_library):
            yield name, locations


def _module_locations(name: str) -> list[Path]:
    """Return a module's file or a package's folders. Skip lengen_hpc and the standard library."""
    if name in (PACKAGE.name, "__main__"):
        return []
    paths = [Path(location).absolute() for location in locations_of(importlib.util.find_spec(name))]
    standard_library = Path(os.__file__).parent
    return [
        path.parent.resolve() / path.name
        for path in paths
        if path.exists() and path.parent != standard_library
    ]


def _projects(workdir: Path, modules: list[Path]) -> dict[Path, list[Path]]:
    """Return `{project's top folder: paths that must be copied}` for each project to snapshot.

    The project around `workdir` comes first. If a module lies outside that project, the module's
    repository or folder counts as another project.
    """
    main = project_top(workdir)
    projects = {main: [workdir]}
    for module in sorted(modules):
        if _is_site_packages(module.parent):
            top = module.parent
        elif module.is_relative_to(main):
            top = main
        else:
            top = git.repository_of(module) or module.parent
        projects.setdefault(top, []).append(module)
    return projects


def _is_site_packages(folder: Path) -> bool:
    locations = (*site.getsitepackages(), site.getusersitepackages())
    return folder in (Path(location).resolve() for location in locations)
