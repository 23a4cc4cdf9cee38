"""Code snapshots: copies of this package and the user's project, which jobs run from."""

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
from lengen_hpc.store.files import ConcurrentWriteError, Record, claim
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.program_files import editable_folders, module_of, originals_run_by, scripts_of
from lengen_hpc.store.project_files import LIMITS, ProjectFiles, project_files, repository_of
from lengen_hpc.sweep.spec import Spec

LAYOUT = "layout.json"
PACKAGE = Path(__file__).parent.parent
# The snapshot's __main__.py. Running the folder puts it first on sys.path, also in a container.
MAIN = b'''"""Jobs start here."""

import signal

# Blocked until their handlers are installed.
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR2})

from lengen_hpc.job import main

if __name__ == "__main__":
    raise SystemExit(main())
'''
# In a job, the folder that each project of its snapshot is a copy of.
_ORIGINS: dict[Path, Path] = {}


class Layout(Record):
    """Where a snapshot's projects came from, and which of its folders go on `sys.path`."""

    origins: dict[str, str] = Field(default_factory=dict)
    """The path of each project relative to the root, by the name of its copy."""
    import_path: list[str] = Field(default_factory=list)
    """The copies of the folders that were on `sys.path`."""
    last_resorts: list[str] = Field(default_factory=list)
    """Copies of the folders that were importable otherwise. They go last on `sys.path`."""

    def add(self, name: str, top: Path, root: Path, module_folders: Sequence[Path]) -> None:
        """Record that `name` is a copy of `top`, with the spec's modules in `module_folders`."""

        def copies(folders: Sequence[Path]) -> list[str]:
            inside = (each.relative_to(top) for each in folders if each.is_relative_to(top))
            return list(dict.fromkeys((name / each).as_posix() for each in inside))

        on_path = [Path(entry).resolve() for entry in sys.path]
        self.origins[name] = os.path.relpath(top, root)
        self.import_path += copies([each for each in on_path if each != Path.cwd()])
        self.last_resorts += copies([Path.cwd(), *module_folders, top, top / "src"])


@dataclass(frozen=True)
class Snapshot:
    """A snapshot in memory. Files and links are keyed by their paths within it."""

    files: dict[str, bytes]
    programs: list[str] = field(default_factory=list)
    """The files that are executable."""
    links: dict[str, Path] = field(default_factory=dict)
    """Links to files that are not copied but that the code may need, such as a data set."""
    layout: Layout = field(default_factory=Layout)

    @cached_property
    def version(self) -> str:
        digest = hashlib.sha256()
        for name, content in sorted(self.files.items()):
            digest.update(os.fsencode(f"{name}\0{len(content)}\0") + content)
        # The letter keeps a spreadsheet from reading a version such as 1234e56789 as a number.
        return f"c{digest.hexdigest()[:10]}"

    def write(self, folder: SweepFolder) -> None:
        copy = folder.code(self.version)
        if not copy.exists():
            with suppress(ConcurrentWriteError):
                claim(copy, self.files)
        # The version does not cover modes and links, so they may differ from the existing copy.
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
        """Add a project's files under the folder `name`."""

        def within(path: Path) -> str:
            return f"{name}/{path.relative_to(top).as_posix()}"

        contents = {within(path): path.read_bytes() for path in found.sizes}
        self.files.update(contents)
        self.programs.extend(within(path) for path in found.sizes if os.access(path, os.X_OK))
        # Link only what the code mentions: a tool that follows links might otherwise copy secrets.
        code = b" ".join(content for path, content in contents.items() if path.endswith(".py"))
        words = set(re.findall(r"\w+", code.decode(errors="replace")))
        for path in (*found.ignored, *found.too_large):
            if words.intersection(re.findall(r"(?:^|/)\W*(\w+)", path.relative_to(top).as_posix())):
                self.links[within(path)] = path


def take_snapshot(spec: Spec, folder: SweepFolder) -> Snapshot:
    """Snapshot this package, and the project of each script or `module:name` in the spec."""
    snapshot = Snapshot(package_files())
    outputs = {PACKAGE.resolve(), folder.path.parent, folder.analysis, *_site_profiles(folder.root)}
    modules = (source for name in _modules_named(spec) for source in _sources(name))
    sources = sorted({*_program_sources(spec), *modules})
    # A program's own Python would otherwise find the originals of these.
    editable = list(editable_folders()) if spec.program else []
    for index, (top, own) in enumerate(_projects(sources).items()):
        name = f"project{index + 1}" if index else "project"
        if _is_installed(top):
            # The other files beside an installed module belong to other libraries.
            found = project_files(top, own, outputs | set(top.iterdir()))
            snapshot.layout.import_path.append(name)
        else:
            found = project_files(top, own, outputs)
            snapshot.layout.add(name, top, folder.root, [source.parent for source in own])
            inner = (it.relative_to(top) for it in editable if it.is_relative_to(top))
            snapshot.layout.import_path += [(name / it).as_posix() for it in inner]
        snapshot.add_project(name, top, found)
        if found.too_large:
            names = first_few(str(path.relative_to(top)) for path in found.too_large)
            warn(
                f"Too large to copy from {top}, so jobs read the originals: {names}\n"
                f"{LIMITS}. What git ignores is left out without this message."
            )
    return snapshot


def package_files() -> dict[str, bytes]:
    """Return the files of a snapshot that holds only this package."""
    paths = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".c", ".jinja")]
    contents = {path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in paths}
    return {"__main__.py": MAIN, **contents}


def import_from_snapshot(snapshot: Path, root: Path) -> None:
    """Redirect all later imports from the user's project to its copy in the snapshot."""
    layout = Layout.read(snapshot / LAYOUT)
    if layout is None:
        return
    _ORIGINS.update({snapshot / name: (root / it).resolve() for name, it in layout.origins.items()})

    def find_in_snapshot(entry: str) -> Any:
        folder = Path(entry).resolve()
        for copy in _copies(folder):
            if copy.is_dir() and copy.resolve() != folder:
                return pkgutil.get_importer(str(copy))
        raise ImportError(f"the snapshot has no copy of {entry}")

    sys.path_hooks.insert(0, find_in_snapshot)
    sys.path_importer_cache.clear()
    first, last = (
        [str(snapshot / name) for name in names if (snapshot / name).is_dir()]
        for names in (layout.import_path, layout.last_resorts)
    )
    sys.path[1:] = [*first, *sys.path[1:], *last]
    if first:  # For Python subprocesses of a task.
        inherited = os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = os.pathsep.join([*first, inherited] if inherited else first)


def snapshot_copy(path: Path) -> Path | None:
    """In a job, return the copy of a file or folder of the user's project, if there is one."""
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    return next((copy for copy in _copies(path) if copy.exists()), None)


def _copies(path: Path) -> Iterator[Path]:
    for copy, origin in _ORIGINS.items():
        if path.is_relative_to(origin):
            yield copy / path.relative_to(origin)


def _program_sources(spec: Spec) -> Iterator[Path]:
    """Yield the scripts or the module that the spec's command runs, also from its parameters."""
    if not (arguments := spec.program.get("command")):
        return
    texts = [value for value in spec.values() if isinstance(value, str)]
    for script in scripts_of([*arguments, *texts]):
        for name in originals_run_by(script):
            warn(
                f"Warning: {script.name} runs {name} as it is when a task starts. For the copy "
                'that is taken now, give its path from "$(dirname "$0")".'
            )
        yield script
    if module := module_of(arguments):
        here = [path for name in (module, f"{module}.py") if (path := Path.cwd() / name).exists()]
        yield from here or (it for it in _sources(module) if not _is_installed(it.parent))


def _site_profiles(root: Path) -> Iterator[Path]:
    """List the site profiles. Like specs, they are not code, so they are left out."""
    return (root / "slurm").glob("*.yaml")


def _modules_named(spec: Spec) -> Iterator[str]:
    """Yield the top-level modules of the study, and of parameters such as `my_module:build`."""
    for path in spec.import_paths():
        module = re.split("[.:]", path)[0]
        if path == spec.study or not all(_is_installed(each.parent) for each in _sources(module)):
            yield module


def _sources(name: str) -> list[Path]:
    """Return a module's file or a package's folders. Ours and Python's own give none."""
    if name in (PACKAGE.name, "__main__"):
        return []
    spec = importlib.util.find_spec(name)
    locations = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    paths = [Path(each).absolute() for each in locations if each]
    library = Path(os.__file__).parent
    return [p.parent.resolve() / p.name for p in paths if p.exists() and p.parent != library]


def _projects(sources: list[Path]) -> dict[Path, list[Path]]:
    """Group sources by project: their git repository, else the current folder, else their own."""
    projects: dict[Path, list[Path]] = {}
    for source in sources:
        top = source.parent
        if not _is_installed(top):
            top = repository_of(source) or (Path.cwd() if top.is_relative_to(Path.cwd()) else top)
        projects.setdefault(top, []).append(source)
    return projects


def _is_installed(folder: Path) -> bool:
    locations = (*site.getsitepackages(), site.getusersitepackages())
    return folder in (Path(each).resolve() for each in locations)
