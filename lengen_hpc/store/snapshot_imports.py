"""Having a job import a user's modules from the snapshot, by whatever path it looks for them."""

import os
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from lengen_hpc.store.records import Record

LAYOUT = "layout.json"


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
