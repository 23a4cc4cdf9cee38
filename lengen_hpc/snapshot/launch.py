"""Making a process run in a task's copy of the project: its folder, environment and imports."""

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
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.snapshot.places import watched_prefixes
from lengen_hpc.snapshot.startup import sitecustomize
from lengen_hpc.snapshot.startup.sitecustomize import Importer, Locations, state_of, write_log
from lengen_hpc.snapshot.variables import hashed_environment
from lengen_hpc.store.dependency_names import absolute
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.task_files import LOG as OUTPUT
from lengen_hpc.sweep.own_code import locations_of, top_module

PATH_VARIABLES = ("PATH", "PYTHONPATH", "SLURM_SUBMIT_DIR")
GIT_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
PATH_START = re.compile(r"(?<![\w.~/}-])/")
NAME_END = re.compile(r"""[/\s:,;'")\]]|$""")


@dataclass(frozen=True)
class Launcher:
    """Redirects a process, and the paths in its arguments, to a task's copy of the project."""

    sweep: SweepFolder
    placement: Placement
    snapshot: Path
    layout: Layout

    @property
    def workdir(self) -> Path:
        return Path(self.placement.copy_of(self.placement.tree.workdir))

    def relocate(self, text: str) -> str:
        """Replace each absolute project path in `text` with the same path in the task's copy."""
        for start in reversed([match.start() for match in PATH_START.finditer(text)]):
            if project := self._project_at(text, start):
                end, top = project
                if not f"{top}{text[end:]}/".startswith(self._exempt_prefixes):
                    text = f"{text[:start]}{self.placement.copy_of(top)}{text[end:]}"
        return text

    def enter(self, arguments: Sequence[str], *, is_program: bool) -> None:
        """Move this process into the task's copy of the project, and start logging what it reads.

        With `is_program`, `arguments` is the command line of a program that is about to start.
        Without `is_program`, this process will run the user's code itself, and `arguments` holds
        the task's parameter values. The caller must already have applied `relocate` to `arguments`.
        """
        executable = shutil.which(arguments[0]) if is_program and "/" not in arguments[0] else None
        named = self._named_paths([*arguments, executable or ""])
        copy, settings = self.placement.folder.parent, self._recorder_settings(named)
        log, locations = settings["log"], Locations(settings)
        write_log(log, "environment", "", hashed_environment())
        for path, detail in named.items():
            if locations.is_watched(str(path)):
                write_log(log, "named", str(path), detail)
        (copy / SETTINGS).write_bytes(marshal.dumps(settings, sitecustomize.MARSHAL_VERSION))
        os.chdir(self.workdir)
        for name in (*GIT_VARIABLES, sitecustomize.PARENT_VARIABLE):
            os.environ.pop(name, None)
        for name in PATH_VARIABLES:
            if name in os.environ:
                os.environ[name] = self.relocate(os.environ[name])
        startup = str(Path(sitecustomize.__file__).parent)
        python_path = [startup]
        if is_program:
            write_log(log, "program", str(self.placement.tree.workdir), list(arguments))
        else:
            python_path += self._extend_import_path()
            sys.path.insert(1, str(self.workdir))  # As under `python -m`, but after our own code.
            for folder, (installed, modules) in libraries.preloaded().items():
                write_log(log, "installed", folder, installed)
                write_log(log, "preloaded", folder, modules)
        python_path.append(os.environ.get("PYTHONPATH", ""))
        os.environ |= {
            "PWD": str(self.workdir),
            "PYTHONPATH": os.pathsep.join(filter(None, python_path)),
            # The copy may be inside the user's repository, which git must not find.
            "GIT_CEILING_DIRECTORIES": str(copy),
            sitecustomize.SETTINGS_VARIABLE: str(copy / SETTINGS),
            sitecustomize.STARTUP_VARIABLE: startup,
        }
        if not is_program:
            sitecustomize.watch(settings)

    def redirect_imports(self) -> None:
        """Make this process import the user's modules from the copy of the project.

        The working directory and the environment are left unchanged, because any job that this
        process submits would inherit them.
        """
        self._extend_import_path()
        Importer(Locations(self._recorder_settings(())), on_missing=lambda *_: None).install()

    def _project_at(self, text: str, start: int) -> tuple[int, Path] | None:
        """Check whether `text[start:]` begins with the path of a project's top folder.

        If so, return the index in `text` where the path ends, and the top folder. Else return None.
        """
        # A path may have spaces, and may lead to the project through a symlink.
        for boundary in NAME_END.finditer(text, start + 1):
            try:
                status = os.stat(text[start : boundary.start()])
            except (OSError, ValueError):
                if boundary[0] == "/":
                    return None
                continue
            if top := self._tops_by_inode.get((status.st_dev, status.st_ino)):
                return boundary.start(), top
        return None

    def _extend_import_path(self) -> list[str]:
        """Add to `sys.path` the copies of the folders that were importable at `submit`.

        Return the folders that were put at the front.
        """
        tree, copy_of = self.placement.tree, self.placement.copy_of
        first = [str(self.snapshot / name) for name in self.layout.installed]
        first += [copy_of(absolute(name, tree.workdir)) for name in self.layout.import_path]
        module_folders = dict.fromkeys(
            absolute(location, tree.workdir).parent
            for locations in tree.modules.values()
            for location in locations
        )
        sys.path[1:] = [*first, *sys.path[1:], *map(copy_of, module_folders)]
        return first

    def _named_paths(self, arguments: Sequence[str]) -> dict[Path, tuple[Any, bool]]:
        """Find the files and folders that a task's arguments name.

        Return `{original path: (state, via_copy)}`. The state is the size, mtime and ctime.
        `via_copy` is true if the argument points into the task's copy of the project.
        """
        tree, named = self.placement.tree, {}
        for name in map(os.path.expanduser, names_in_arguments(arguments)):
            as_named = absolute(name, self.workdir)
            path = self.placement.original(as_named)
            via_copy, entry = path != as_named, tree.entries.get(path)
            if entry and entry.kind == "file":
                named[path] = state_of(str(self.workdir / name)), via_copy
                continue
            is_copied = tree.is_copied_folder(tree.enclosing_entry(path) or path)
            # Look at the original, since going through the copy would move a link's access time.
            state = None if is_copied else state_of(str(path))
            if state or (entry and not tree.workdir.is_relative_to(path)):
                named[path] = state, via_copy
        return named

    @cached_property
    def _tops_by_inode(self) -> dict[tuple[int, int], Path]:
        statuses = {top: top.stat() for top in self.placement.tree.frozen if top.exists()}
        return {(status.st_dev, status.st_ino): top for top, status in statuses.items()}

    @cached_property
    def _exempt_prefixes(self) -> tuple[str, ...]:
        tree = self.placement.tree
        linked = (path for path, entry in tree.entries.items() if entry.kind == "exempt")
        return tuple(f"{path}/" for path in (*tree.exempt, *linked))

    def _recorder_settings(self, named: Collection[Path]) -> dict[str, Any]:
        """Return the settings for `startup/sitecustomize.py`, in types that `marshal` can store."""
        tree, folder, layout = self.placement.tree, self.placement.folder, self.layout
        data = [path for path, entry in tree.entries.items() if entry.kind == "data"]
        data += [absolute(name, tree.workdir) for name in tree.outside_data]
        read_only = set(data)
        if layout.protects_links:
            read_only.update(absolute(name, tree.workdir) for name in layout.links)
        unwatched = [*map(Path, self._exempt_prefixes), *data]
        return {
            "base": str(self.placement.base),
            "copy": str(folder),
            "tops": list(map(str, tree.frozen)),
            "places": watched_prefixes(tree.frozen, named, unwatched),
            "named_folders": {str(path.parent) for path in named},
            "read_only": list(map(os.path.realpath, read_only)),
            "exempt": list(map(os.path.realpath, tree.exempt)),
            "installed": [str(self.snapshot / name) for name in layout.installed],
            "log": str(folder.with_name(LOG)),
            "output": str(folder.parent.with_name(OUTPUT)),
            "written": str(self.sweep.written),
        }


def is_users_module(name: str, root: Path, layout: Layout) -> bool:
    """Return whether `import name` would now load a file from the user's own project folder."""
    top_name, workdir = top_module(name), absolute(layout.workdir, root)
    spec = None if top_name == PACKAGE.name else importlib.util.find_spec(top_name)
    tops = [absolute(top, workdir) for top in layout.tops.values()]
    for location in filter(os.path.isabs, locations_of(spec)):
        is_library = any(folder in location for folder in sitecustomize.LIBRARY_FOLDERS)
        if not is_library and any(map(Path(location).resolve().is_relative_to, tops)):
            return True
    return False
