"""Making a process run in a copy of the project: its folder, environment, paths and imports."""

import importlib.util
import marshal
import os
import re
import shutil
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lengen_hpc.snapshot import libraries
from lengen_hpc.snapshot.assembly import Placement
from lengen_hpc.snapshot.frozen import Layout
from lengen_hpc.snapshot.inventory import LOG, SETTINGS
from lengen_hpc.snapshot.mentions import names_in_arguments
from lengen_hpc.snapshot.names import absolute
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.snapshot.places import places
from lengen_hpc.snapshot.startup import sitecustomize
from lengen_hpc.snapshot.startup.sitecustomize import Importer, Locations, state_of, write_log
from lengen_hpc.snapshot.variables import hashed_environment
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.task_files import LOG as OUTPUT
from lengen_hpc.sweep.own_code import locations_of, top_module

PATH_VARIABLES = ("PATH", "PYTHONPATH", "SLURM_SUBMIT_DIR")
GIT_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
PATH_START, NAME_END = re.compile(r"(?<![\w.~/}-])/"), re.compile(r"""[/\s:,;'")\]]|$""")


@dataclass(frozen=True)
class Launcher:
    sweep: SweepFolder
    placement: Placement
    snapshot: Path
    layout: Layout

    @property
    def workdir(self) -> Path:
        return Path(self.placement.copy_of(self.placement.tree.workdir))

    def relocate(self, text: str) -> str:
        """Make each absolute path in a text that leads into the project lead into the copy."""
        for start in reversed([match.start() for match in PATH_START.finditer(text)]):
            if found := self._top_at(text, start):
                end, top = found
                if not f"{top}{text[end:]}/".startswith(self._exempt):
                    text = f"{text[:start]}{self.placement.copy_of(top)}{text[end:]}"
        return text

    def _top_at(self, text: str, start: int) -> tuple[int, Path] | None:
        """Return the project, if any, whose path begins at `start`, with where that path ends."""
        # A path may have spaces, and may lead to the project through a symlink.
        for boundary in NAME_END.finditer(text, start + 1):
            try:
                found = os.stat(text[start : boundary.start()])
            except (OSError, ValueError):
                if boundary[0] == "/":
                    return None
                continue
            if top := self._tops.get((found.st_dev, found.st_ino)):
                return boundary.start(), top
        return None

    def enter(self, arguments: Sequence[str], *, is_program: bool) -> None:
        """Move this process into the copy, for a program that it starts or for its own code.

        `arguments` are the program's, or the values that the code is given, after `relocate`.
        """
        on_path = shutil.which(arguments[0]) if is_program and "/" not in arguments[0] else None
        copy, named = self.placement.folder.parent, self._named([*arguments, on_path or ""])
        settings = self._settings(named)
        write_log(log := settings["log"], "environment", "", hashed_environment())
        for path in filter(Locations(settings).is_watched, map(str, named)):
            write_log(log, "named", path, named[Path(path)])
        (copy / SETTINGS).write_bytes(marshal.dumps(settings, sitecustomize.MARSHAL_VERSION))
        os.chdir(self.workdir)
        for name in (*GIT_VARIABLES, sitecustomize.PARENT_VARIABLE):
            os.environ.pop(name, None)
        os.environ |= {n: self.relocate(os.environ[n]) for n in PATH_VARIABLES if n in os.environ}
        folders = [
            startup := str(Path(sitecustomize.__file__).parent),
            os.environ.get("PYTHONPATH"),
        ]
        if is_program:
            write_log(log, "program", str(self.placement.tree.workdir), list(arguments))
        else:
            folders[1:1] = self._extend_import_path()
            sys.path.insert(1, str(self.workdir))  # As under `python -m`, but after our own code.
            for folder, (installed, modules) in libraries.preloaded().items():
                write_log(log, "installed", folder, installed)
                write_log(log, "preloaded", folder, modules)
        os.environ |= {
            "PWD": str(self.workdir),
            "PYTHONPATH": os.pathsep.join(filter(None, folders)),
            # The copy may be inside the user's repository, which git must not find.
            "GIT_CEILING_DIRECTORIES": str(copy),
            sitecustomize.SETTINGS_VARIABLE: str(copy / SETTINGS),
            sitecustomize.STARTUP_VARIABLE: startup,
        }
        if not is_program:
            sitecustomize.watch(settings)

    def redirect_imports(self) -> None:
        """Import from the copy, and change nothing that a job submitted from here would inherit."""
        self._extend_import_path()
        Importer(Locations(self._settings(())), on_missing=lambda *_: None).install()

    def _extend_import_path(self) -> list[str]:
        """Make importable what was at `submit`. Return the folders that come first."""
        tree = self.placement.tree
        sources = [absolute(it, tree.workdir) for each in tree.modules.values() for it in each]
        on_path = [absolute(name, tree.workdir) for name in self.layout.import_path]
        first = [str(self.snapshot / name) for name in self.layout.installed]
        first += map(self.placement.copy_of, on_path)
        last = map(self.placement.copy_of, dict.fromkeys(source.parent for source in sources))
        sys.path[1:] = [*first, *sys.path[1:], *last]
        return first

    def _named(self, arguments: Sequence[str]) -> dict[Path, tuple[Any, bool]]:
        """Return the paths that the arguments name, each as the log's record `named` has it."""
        tree, found = self.placement.tree, {}
        for name in map(os.path.expanduser, names_in_arguments(arguments)):
            path = self.placement.original(given := absolute(name, self.workdir))
            is_copy, entry = path != given, tree.entries.get(path)
            if entry and entry.kind == "file":
                found[path] = state_of(str(self.workdir / name)), is_copy
            # Looking by way of the copy would move the access time of a link.
            elif not tree.is_copied_folder(tree.holder(path) or path) and (
                state := state_of(str(path))
            ):
                found[path] = state, is_copy
            elif entry and not tree.workdir.is_relative_to(path):
                found[path] = None, is_copy
        return found

    @cached_property
    def _tops(self) -> dict[tuple[int, int], Path]:
        found = ((top.stat(), top) for top in self.placement.tree.frozen if top.exists())
        return {(status.st_dev, status.st_ino): top for status, top in found}

    @cached_property
    def _exempt(self) -> tuple[str, ...]:
        tree = self.placement.tree
        linked = (path for path, entry in tree.entries.items() if entry.kind == "exempt")
        return tuple(f"{path}/" for path in (*tree.exempt, *linked))

    def _settings(self, named: Collection[Path]) -> dict[str, Any]:
        """Return what the recorder needs to know, in types that `marshal` can store."""
        tree, folder, layout = self.placement.tree, self.placement.folder, self.layout
        data = [path for path, entry in tree.entries.items() if entry.kind == "data"]
        data += [absolute(name, tree.workdir) for name in tree.outside_data]
        links = () if layout.is_from_earlier_release else layout.links
        read_only = {*data, *(absolute(name, tree.workdir) for name in links)}
        return {
            "base": str(self.placement.base),
            "copy": str(folder),
            "tops": list(map(str, tree.frozen)),
            "places": places(tree.frozen, named, [*map(Path, self._exempt), *data]),
            "named_folders": {str(path.parent) for path in named},
            "read_only": list(map(os.path.realpath, read_only)),
            "exempt": list(map(os.path.realpath, tree.exempt)),
            "installed": [str(self.snapshot / name) for name in layout.installed],
            "log": str(folder.with_name(LOG)),
            "output": str(folder.parent.with_name(OUTPUT)),
            "written": str(self.sweep.written),
        }


def is_users_module(name: str, root: Path, layout: Layout) -> bool:
    """Return whether a module would be imported from the originals of a snapshot's projects."""
    top_name, workdir = top_module(name), absolute(layout.workdir, root)
    spec = None if top_name == PACKAGE.name else importlib.util.find_spec(top_name)
    tops = [absolute(top, workdir) for top in layout.tops.values()]
    return any(
        any(map(Path(place).resolve().is_relative_to, tops))
        for place in locations_of(spec)
        if os.path.isabs(place) and not any(it in place for it in sitecustomize.LIBRARY_FOLDERS)
    )
