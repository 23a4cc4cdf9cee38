"""A copy of the code for jobs to run, so that a later edit or upgrade does not reach them."""

import hashlib
import importlib.util
import os
import re
import site
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from lengen_hpc.errors import warn
from lengen_hpc.store.atomic import OvertakenError, claim
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.project_files import LIMITS, ProjectFiles, project_files, repository_of
from lengen_hpc.store.snapshot_imports import LAYOUT, Layout
from lengen_hpc.sweep.spec import Spec
from lengen_hpc.wording import some_of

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
            names = some_of(str(path.relative_to(top)) for path in found.too_large)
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
