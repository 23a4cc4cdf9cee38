"""What earlier releases have stored. The first two recorded no dependencies, so their tasks depend
on all of their snapshots. The third linked large files unasked.
"""

import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path, PurePosixPath

from pydantic import Field

from lengen_hpc.snapshot.fingerprints import STAMP
from lengen_hpc.snapshot.kinds import TOOL_FOLDER, is_side_file
from lengen_hpc.snapshot.log import Logged
from lengen_hpc.snapshot.names import absolute, relative
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.snapshot.permissions import OWNER
from lengen_hpc.snapshot.scan import MAX_DATA_BYTES, Kind
from lengen_hpc.spec.spec import is_spec
from lengen_hpc.store.files import Record
from lengen_hpc.store.folder import CONTENTS, LAYOUT, SweepFolder
from lengen_hpc.store.provenance import read_dependencies
from lengen_hpc.sweep.own_code import locations_of, top_module

ORIGINS = "layout.json"
OURS = ("__main__.py", PACKAGE.name, ORIGINS, CONTENTS)
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf")


class _Origins(Record):
    origins: dict[str, str] = Field(default_factory=dict)
    """The path of each project relative to the root, by the name of its copy."""


def users_files(folder: SweepFolder, version: str, workdir: Path, study: str) -> dict[str, Path]:
    """Return such a snapshot's copy of each of the user's files, by its path from `workdir`."""
    snapshot = folder.code(version)
    if (snapshot / LAYOUT).exists():
        return {}
    is_certain = True
    if layout := _Origins.read(snapshot / ORIGINS):
        tops = {snapshot / name: absolute(it, folder.root) for name, it in layout.origins.items()}
    else:  # The first release put the study's module and its neighbours beside our package.
        home = _folder_of_module(study, workdir)
        tops, is_certain = {snapshot: home or workdir}, home is not None
    found = {
        relative(top / name, workdir): copy / name
        for copy, top in tops.items()
        for name in _files_in(copy)
        if not (copy == snapshot and name.parts[0] in OURS)
        if not was_side_file(name.as_posix()) and not is_spec(copy / name)
    }
    # Then a file's absence from the project does not show that it has been deleted.
    if folder.journal.exists() and found and (not is_certain or has_outputs(snapshot)):
        return {name: path for name, path in found.items() if absolute(name, workdir).exists()}
    return found


def was_side_file(name: str) -> bool:
    """Return whether a file counted only if Python was seen to read it."""
    is_of_tool = any(map(TOOL_FOLDER.fullmatch, name.split("/")))
    return is_of_tool or is_side_file(name) or name.lower().endswith(PICTURE_SUFFIXES)


def links_in_lists(folder: SweepFolder) -> list[str]:
    """Return the folders and large files that a sweep's tasks have had as linked data."""
    lists = (read_dependencies(folder, path.stem) for path in folder.dependencies.glob("*.json"))
    names = {name for found in lists for name, old in found.items() if old.startswith(STAMP)}
    present = filter(os.path.exists, sorted(names))
    large = (n for n in present if os.path.isdir(n) or os.path.getsize(n) > MAX_DATA_BYTES)
    return [name for name in large if kind_of_link(name) == "data"]


def kind_of_link(name: str) -> Kind:
    """Hidden folders and those of tools were no data, and tasks could write there."""
    parts = [part for part in name.split("/") if part != ".."]
    return "link" if any(p.startswith(".") or TOOL_FOLDER.fullmatch(p) for p in parts) else "data"


def as_present_record(record: Logged) -> Logged:
    """Convert a record from the log of a task that was killed, or that is still running."""
    kind, _, detail = record
    if kind in ("file", "original", "named"):
        state = detail and (*detail, detail[1])
        return record._replace(detail=(state, kind == "named") if kind == "named" else state)
    if kind in ("listing", "folder"):
        return record._replace(detail=True)
    return record._replace(detail=(detail, 0)) if kind == "python" else record


def has_outputs(snapshot: Path) -> bool:
    """Return whether tasks have written into such a snapshot, so that its name no longer fits."""
    if (snapshot / LAYOUT).exists() or not (snapshot / "__main__.py").exists():
        return False
    hashed = hashlib.sha256()
    for name in sorted({path.as_posix() for path in _files_in(snapshot)} - {ORIGINS, CONTENTS}):
        content = (snapshot / name).read_bytes()
        hashed.update(os.fsencode(f"{name}\0{len(content)}\0") + content)
    return snapshot.name != f"c{hashed.hexdigest()[:10]}"


def files_to_judge_by(paths: Sequence[PurePosixPath]) -> list[PurePosixPath]:
    """Select what `pull` needs of the files `checkpoints/NAME/code/VERSION/...`."""
    versions = {path.parts[3] for path in paths if not path.parts[3].startswith(".")}
    earlier = versions - {path.parts[3] for path in paths if path.parts[4:] == (LAYOUT,)}
    inside = (path for path in paths if path.parts[3] in earlier and path.parts[4:])
    users = (path for path in inside if path.parts[4] == ORIGINS or path.parts[4] not in OURS)
    # With one version, nothing is mixed, and only a model's code is ever compared.
    needed = (it for it in users if len(versions) > 1 or it.suffix == ".py" or it.name == ORIGINS)
    return [path for path in needed if "__pycache__" not in path.parts]


def close_to_others(folder: SweepFolder) -> None:
    """Make such snapshots private, since they did not keep their originals' permissions."""
    # A hidden folder is another submit's draft, which may vanish at any moment.
    for path in folder.snapshots.glob("[!.]*/*"):
        if path.name not in (*OURS, "__pycache__") and not path.with_name(LAYOUT).exists():
            with suppress(OSError):  # It may be a colleague's.
                path.chmod(path.stat().st_mode & OWNER)


def _files_in(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if "__pycache__" not in name.parts and not path.is_symlink() and path.is_file():
            yield name


def _folder_of_module(study: str, workdir: Path) -> Path | None:
    spec = PathFinder.find_spec(top_module(study), [str(workdir), *sys.path])
    return next((Path(location).parent for location in locations_of(spec)), None)
