"""Snapshots from before release 0.2.0, which have no `project.json` to describe the user's files.

In those releases a task ran inside the snapshot and recorded no dependencies. So an old task
depends on all of the user's files in its snapshot.

The file patterns here are duplicated on purpose: they must stay fixed when today's patterns change.
"""

import hashlib
import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path, PurePosixPath

from pydantic import Field

from lengen_hpc.spec.spec import is_spec
from lengen_hpc.store.dependency_names import absolute, relative
from lengen_hpc.store.files import Record
from lengen_hpc.store.folder import CONTENTS, LAYOUT, SweepFolder
from lengen_hpc.sweep.own_code import locations_of, top_module

ENTRY_POINT = "__main__.py"
ORIGINS = "layout.json"
OUR_FILES = (ENTRY_POINT, "lengen_hpc", ORIGINS, CONTENTS)
TOOL_FOLDER = re.compile(
    r"wandb|mlruns|lightning_logs|\.(aim|neptune|cometml-runs|idea|vscode|ipynb_checkpoints)"
    r"|\.(hypothesis|tox|nox|(mypy|pytest|ruff)_cache)"
)
BYPRODUCT = re.compile(
    r"(slurm-[\d_]+|nohup)\.out|.*~|\..*\.sw.|\.nfs\w+|\.DS_Store|\.gitignore|\.outputs"
)
SIDE_FILE_SUFFIXES = (
    *(".md", ".markdown", ".ipynb", ".log"),
    *(".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf"),
)


class _Origins(Record):
    origins: dict[str, str] = Field(default_factory=dict)
    """The path of each project relative to the root, by the name of its folder in the snapshot."""


def users_files(folder: SweepFolder, version: str, workdir: Path, study: str) -> dict[str, Path]:
    """Return `{path relative to workdir: path in the snapshot}` for the user's files in a snapshot.

    This is for snapshots from before 0.2.0. A snapshot with a `project.json` gives an empty dict.
    """
    snapshot = folder.code(version)
    if (snapshot / LAYOUT).exists():
        return {}
    if record := _Origins.read(snapshot / ORIGINS):
        tops = {snapshot / name: absolute(top, folder.root) for name, top in record.origins.items()}
        are_tops_known = True
    else:  # The first release put the study's module and its neighbours beside our package.
        module_folder = _folder_of_module(study, workdir)
        tops = {snapshot: module_folder or workdir}
        are_tops_known = module_folder is not None
    files = {}
    for copy, top in tops.items():
        for name in _files_in(copy):
            is_ours = copy == snapshot and name.parts[0] in OUR_FILES
            if not (is_ours or was_side_file(name.as_posix()) or is_spec(copy / name)):
                files[relative(top / name, workdir)] = copy / name
    if folder.journal.exists() and files and (not are_tops_known or has_outputs(snapshot)):
        # A file that the project lacks may never have been there, so it does not count as deleted.
        return {name: path for name, path in files.items() if absolute(name, workdir).exists()}
    return files


def was_side_file(name: str) -> bool:
    """Return whether release 0.2.0 ignored a path, as it did documents, images and logs."""
    parts = name.split("/")
    is_profile = parts[-2:-1] == ["slurm"] and name.endswith(".yaml")
    is_from_tool = any(TOOL_FOLDER.fullmatch(part) or BYPRODUCT.fullmatch(part) for part in parts)
    return is_profile or is_from_tool or name.lower().endswith(SIDE_FILE_SUFFIXES)


def has_outputs(snapshot: Path) -> bool:
    """Return whether tasks have written files into an old snapshot.

    A snapshot's name is the hash of its files, so any write makes the hash differ from the name.
    """
    if (snapshot / LAYOUT).exists() or not (snapshot / ENTRY_POINT).exists():
        return False
    hashed = hashlib.sha256()
    for name in sorted({path.as_posix() for path in _files_in(snapshot)} - {ORIGINS, CONTENTS}):
        content = (snapshot / name).read_bytes()
        hashed.update(os.fsencode(f"{name}\0{len(content)}\0") + content)
    return snapshot.name != f"c{hashed.hexdigest()[:10]}"


def snapshot_files_to_pull(paths: Sequence[PurePosixPath]) -> list[PurePosixPath]:
    """Select the files that `pull` must fetch from code snapshots that an earlier release stored.

    Such a snapshot has no list of hashes, so two of them are compared by their files' contents.
    Each path has the form `checkpoints/NAME/code/VERSION/...`.
    """
    versions = {path.parts[3] for path in paths if not path.parts[3].startswith(".")}
    old_versions = versions - {path.parts[3] for path in paths if path.parts[4:] == (LAYOUT,)}
    selected = []
    for path in paths:
        version, *inner = path.parts[3:]
        if version not in old_versions or not inner or "__pycache__" in path.parts:
            continue
        if inner[0] in OUR_FILES and inner[0] != ORIGINS:
            continue
        # A single version is compared only when a model is loaded, and then only by its code.
        if len(versions) > 1 or path.suffix == ".py" or path.name == ORIGINS:
            selected.append(path)
    return selected


def make_snapshots_private(folder: SweepFolder) -> None:
    """Make the user's files in old snapshots readable by the owner only.

    Releases before 0.2.0 copied these files without their permissions.
    """
    # A hidden folder is another submit's draft, which may vanish at any moment.
    for path in folder.snapshots.glob("[!.]*/*"):
        if path.name not in (*OUR_FILES, "__pycache__") and not path.with_name(LAYOUT).exists():
            with suppress(OSError):  # The file may belong to a colleague.
                path.chmod(path.stat().st_mode & stat.S_IRWXU)


def _files_in(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if "__pycache__" not in name.parts and not path.is_symlink() and path.is_file():
            yield name


def _folder_of_module(study: str, workdir: Path) -> Path | None:
    spec = PathFinder.find_spec(top_module(study), [str(workdir), *sys.path])
    return next((Path(location).parent for location in locations_of(spec)), None)
