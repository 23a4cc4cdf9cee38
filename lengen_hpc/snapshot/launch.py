"""Making a process run in a copy of the project: its folder, environment, paths and imports."""

import importlib.util
import marshal
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lengen_hpc.snapshot.assembly import Placement
from lengen_hpc.snapshot.frozen import Layout
from lengen_hpc.snapshot.inventory import LOG, SETTINGS
from lengen_hpc.snapshot.reads import names_in_arguments
from lengen_hpc.snapshot.startup import sitecustomize
from lengen_hpc.snapshot.startup.sitecustomize import Importer, Locations, write_log
from lengen_hpc.snapshot.tree import PACKAGE, absolute
from lengen_hpc.sweep.own_code import locations_of, top_module

PATH_VARIABLES = ("PATH", "PYTHONPATH", "SLURM_SUBMIT_DIR")
GIT_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
PATH_START, NAME_END = re.compile(r"(?<![\w.~/}-])/"), re.compile(r"""[/\s:,;'")\]]|$""")


@dataclass(frozen=True)
class Launcher:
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
        copy, log = self.placement.folder.parent, self._settings["log"]
        Path(log).touch()
        settings = self._settings | {"named": list(self._log_named(arguments))}
        (copy / SETTINGS).write_bytes(marshal.dumps(settings, sitecustomize.MARSHAL_VERSION))
        os.chdir(self.workdir)
        for name in GIT_VARIABLES:
            os.environ.pop(name, None)
        os.environ |= {n: self.relocate(os.environ[n]) for n in PATH_VARIABLES if n in os.environ}
        folders = [str(Path(sitecustomize.__file__).parent), os.environ.get("PYTHONPATH")]
        if is_program:
            write_log(log, "program", str(self.placement.tree.workdir), list(arguments))
        else:
            folders[1:1] = self._extend_import_path()
            sys.path.insert(1, str(self.workdir))  # As under `python -m`, but after our own code.
            sitecustomize.watch(settings)
        os.environ |= {
            "PWD": str(self.workdir),
            "PYTHONPATH": os.pathsep.join(filter(None, folders)),
            # The copy may be inside the user's repository, which git must not find.
            "GIT_CEILING_DIRECTORIES": str(copy),
            sitecustomize.SETTINGS_VARIABLE: str(copy / SETTINGS),
        }

    def redirect_imports(self) -> None:
        """Import from the copy, and change nothing that a job submitted from here would inherit."""
        self._extend_import_path()
        Importer(Locations(self._settings), on_missing=lambda _: None).install()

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

    def _log_named(self, arguments: Sequence[str]) -> Iterator[str]:
        """Log the files that the arguments name, and the folders that they name by `../`."""
        tree, log = self.placement.tree, self._settings["log"]
        locations = Locations(self._settings)
        for name in names_in_arguments(arguments):
            copy = self.workdir / name
            path = Path(locations.original(str(copy))[0])
            if path.parent.name == "bin" and not path.is_relative_to(tree.top):
                continue  # A program of the system, or of an environment.
            if os.path.isfile(copy):
                write_log(log, "named", str(path), ((it := copy.stat()).st_size, it.st_mtime_ns))
                yield str(path)
            elif os.path.isdir(copy) and name.startswith("../"):
                holder = tree.holder(path)
                if holder and tree.entries[holder].kind == "link":
                    write_log(log, "folder", str(path))

    @cached_property
    def _tops(self) -> dict[tuple[int, int], Path]:
        found = ((top.stat(), top) for top in self.placement.tree.frozen if top.exists())
        return {(status.st_dev, status.st_ino): top for status, top in found}

    @cached_property
    def _exempt(self) -> tuple[str, ...]:
        tree = self.placement.tree
        linked = (path for path, entry in tree.entries.items() if entry.kind == "exempt")
        return tuple(f"{path}/" for path in (*tree.exempt, *linked))

    @cached_property
    def _settings(self) -> dict[str, Any]:
        tree, folder = self.placement.tree, self.placement.folder
        data = (str(path) for path, entry in tree.entries.items() if entry.kind == "data")
        return {
            "base": str(self.placement.base),
            "copy": str(folder),
            "tops": list(map(str, tree.frozen)),
            "unwatched": [*self._exempt, *data],
            "log": str(folder.with_name(LOG)),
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
