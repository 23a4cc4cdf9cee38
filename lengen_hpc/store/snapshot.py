"""Having a job import a user's modules from the snapshot, by whatever path it looks for them."""

import hashlib
import importlib.util
import os
import pkgutil
import re
import site
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from lengen_hpc.errors import warn
from lengen_hpc.formatting import first_few
from lengen_hpc.store.files import OvertakenError, Record, claim
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.project_files import LIMITS, ProjectFiles, project_files, repository_of
from lengen_hpc.sweep.spec import Spec

LAYOUT = "layout.json"

PACKAGE = Path(__file__).parent.parent
IMPORT_PATH = re.compile(r"(\w+)(?:\.\w+)*:[\w.]+")
# Python runs a folder by this file, with the folder first on its path, in a container too.
MAIN = b'''"""Jobs start here."""

import signal

# These wait until there are handlers for them.
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR2})

from lengen_hpc.job import main

if __name__ == "__main__":
    raise SystemExit(main())
'''


class Layout(Record):
    """Where a snapshot's projects came from. Folders within the snapshot are relative to it."""

    origins: dict[str, str] = Field(default_factory=dict)
    """For each project's copy, the original's path from the root."""
    import_path: list[str] = Field(default_factory=list)
    """The copies of the folders that were on `sys.path`."""
    last_resorts: list[str] = Field(default_factory=list)
    """The copies of those that an editable install or the current folder makes importable."""

    def add(self, name: str, top: Path, root: Path, homes: Sequence[Path]) -> None:
        """Note that `name` is a copy of `top`, whose named modules lie in the folders `homes`."""

        def copies(folders: Sequence[Path]) -> list[str]:
            inside = (each.relative_to(top) for each in folders if each.is_relative_to(top))
            return list(dict.fromkeys((name / each).as_posix() for each in inside))

        on_path = [Path(entry).resolve() for entry in sys.path]
        self.origins[name] = os.path.relpath(top, root)
        self.import_path += copies([each for each in on_path if each != Path.cwd()])
        self.last_resorts += copies([Path.cwd(), *homes, top, top / "src"])


def import_from_snapshot(snapshot: Path, root: Path) -> None:
    """From now on, a folder of a project that is on `sys.path` stands for its copy."""
    layout = Layout.read(snapshot / LAYOUT)
    if layout is None:
        return
    origins = {snapshot / name: (root / path).resolve() for name, path in layout.origins.items()}

    def finder_of_the_copy(entry: str) -> Any:
        folder = Path(entry).resolve()
        for copy, origin in origins.items():
            if folder.is_relative_to(origin):
                twin = copy / folder.relative_to(origin)
                if twin.is_dir() and twin.resolve() != folder:
                    return pkgutil.get_importer(str(twin))
        raise ImportError(f"the snapshot has no copy of {entry}")

    sys.path_hooks.insert(0, finder_of_the_copy)
    sys.path_importer_cache.clear()
    first, last = (
        [str(snapshot / name) for name in names if (snapshot / name).is_dir()]
        for names in (layout.import_path, layout.last_resorts)
    )
    sys.path[1:] = [*first, *sys.path[1:], *last]
    if first:  # For any Python that a task starts.
        inherited = os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = os.pathsep.join([*first, inherited] if inherited else first)


@dataclass(frozen=True)
class Snapshot:
    """Its files and links are named by their paths within it."""

    files: dict[str, bytes]
    programs: list[str] = field(default_factory=list)
    """The files that are executable."""
    links: dict[str, Path] = field(default_factory=dict)
    """To what is not copied and the code may look for beside itself, such as a data set."""
    layout: Layout = field(default_factory=Layout)

    @cached_property
    def version(self) -> str:
        digest = hashlib.sha256()
        for name, content in sorted(self.files.items()):
            digest.update(os.fsencode(f"{name}\0{len(content)}\0") + content)
        # The letter keeps a spreadsheet from reading one such as 1234e56789 as a number.
        return f"c{digest.hexdigest()[:10]}"

    def write(self, folder: SweepFolder) -> None:
        copy = folder.code(self.version)
        if not copy.exists():
            with suppress(OvertakenError):
                claim(copy, self.files)
        # The version does not count these, so they may have changed since the copy was made.
        for name in self.programs:
            (copy / name).chmod((copy / name).stat().st_mode | stat.S_IXUSR)
        for name, target in self.links.items():
            (link := copy / name).parent.mkdir(parents=True, exist_ok=True)
            if not link.exists():
                link.unlink(missing_ok=True)
                with suppress(FileExistsError):
                    link.symlink_to(os.path.relpath(target, link.parent.resolve()))
        if self.layout != Layout():
            self.layout.write(copy / LAYOUT)

    def add_project(self, name: str, top: Path, found: ProjectFiles) -> None:
        """Take in a project, as the folder `name`."""

        def within(path: Path) -> str:
            return f"{name}/{path.relative_to(top).as_posix()}"

        contents = {within(path): path.read_bytes() for path in found.sizes}
        self.files.update(contents)
        self.programs.extend(within(path) for path in found.sizes if os.access(path, os.X_OK))
        # Only what the code names: a tool that follows links would copy the rest, secrets too.
        code = b" ".join(content for path, content in contents.items() if path.endswith(".py"))
        words = set(re.findall(r"\w+", code.decode(errors="replace")))
        for path in (*found.ignored, *found.too_large):
            if words.intersection(re.findall(r"(?:^|/)\W*(\w+)", path.relative_to(top).as_posix())):
                self.links[within(path)] = path


def own_files() -> dict[str, bytes]:
    paths = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".jinja")]
    contents = {path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in paths}
    return {"__main__.py": MAIN, **contents}


def take_snapshot(spec: Spec, folder: SweepFolder) -> Snapshot:
    """This package, and the project around each module that the spec names as `module:name`."""
    snapshot = Snapshot(own_files())
    outputs = {PACKAGE.resolve(), folder.path.parent, folder.analysis, *_site_profiles(folder.root)}
    sources = sorted({source for name in _modules_named(spec) for source in _sources(name)})
    for index, (top, own) in enumerate(_projects(sources).items()):
        name = f"project{index + 1}" if index else "project"
        if _is_installed(top):
            # The neighbours of an installed module are other libraries.
            found = project_files(top, own, outputs | set(top.iterdir()))
            snapshot.layout.import_path.append(name)
        else:
            found = project_files(top, own, outputs)
            snapshot.layout.add(name, top, folder.root, [source.parent for source in own])
        snapshot.add_project(name, top, found)
        if found.too_large:
            names = first_few(str(path.relative_to(top)) for path in found.too_large)
            warn(
                f"Too large to copy from {top}, so jobs read them as they are by then: {names}\n"
                f"{LIMITS}. What git ignores is left out without this message."
            )
    return snapshot


def _site_profiles(root: Path) -> Iterator[Path]:
    """Like a spec, a profile says how to run the code, and is no part of it."""
    return (root / "slurm").glob("*.yaml")


def _modules_named(spec: Spec) -> Iterator[str]:
    """The top-level modules of the study, and of parameters such as `my_module:build`."""
    rows = [row for block in (spec.grid, *spec.include) for row in block.values()]
    for value in (spec.study, *spec.params.values(), *(each for row in rows for each in row)):
        if isinstance(value, str) and (match := IMPORT_PATH.fullmatch(value)):
            is_library = value != spec.study and all(
                _is_installed(source.parent) for source in _sources(match[1])
            )
            if not is_library:
                yield match[1]


def _sources(name: str) -> list[Path]:
    """A top-level module's file, or a package's folders. There are none for our own or Python's."""
    if name in (PACKAGE.name, "__main__"):
        return []
    spec = importlib.util.find_spec(name)
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    paths = [Path(place).absolute() for place in places if place]
    library = Path(os.__file__).parent
    return [p.parent.resolve() / p.name for p in paths if p.exists() and p.parent != library]


def _projects(sources: list[Path]) -> dict[Path, list[Path]]:
    """The sources by their project: a git repository, else the current folder, else their own."""
    projects: dict[Path, list[Path]] = {}
    for source in sources:
        top = source.parent
        if not _is_installed(top):
            top = repository_of(source) or (Path.cwd() if top.is_relative_to(Path.cwd()) else top)
        projects.setdefault(top, []).append(source)
    return projects


def _is_installed(folder: Path) -> bool:
    places = (*site.getsitepackages(), site.getusersitepackages())
    return folder in (Path(place).resolve() for place in places)
