"""Storing the source files that tasks ran with, to compare them with the user's later edits."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.snapshot.frozen import Contents
from lengen_hpc.snapshot.permissions import Copied, write_copy
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import absolute, kind_of_name
from lengen_hpc.store.folder import CONTENTS, SweepFolder
from lengen_hpc.store.provenance import Dependencies

SOURCE_SUFFIX = ".py"


def store_sources(folder: SweepFolder, tree: Tree, dependencies: Dependencies) -> None:
    """Copy the user's Python files in `dependencies` to the sweep's folder, named by hash."""
    for name, fingerprint in dependencies.items():
        is_python_file = kind_of_name(name) == "path" and name.endswith(".py")
        if not (is_python_file and fingerprints.is_single_hash(fingerprint)):
            continue
        path = stored_path(folder, fingerprint)
        if not path.exists() and (content := tree.content(name, fingerprint)) is not None:
            original = Path(tree.content_path(absolute(name, tree.workdir)))
            write_copy(path, Copied.of(content, original))


def find_source(folder: SweepFolder, fingerprint: str) -> bytes | None:
    """Return the content with this hash from a sweep's stored sources or snapshots, or None."""
    if not fingerprints.is_single_hash(fingerprint):
        return None
    for path in _candidates(folder, fingerprint):
        with suppress(OSError):
            content = path.read_bytes()
            if fingerprints.of_content(content) == fingerprint:
                return content
    return None


def _candidates(folder: SweepFolder, fingerprint: str) -> Iterator[Path]:
    yield stored_path(folder, fingerprint)
    for snapshot in folder.snapshots.glob("[!.]*"):
        with suppress(DamagedFileError):
            if contents := Contents.read(snapshot / CONTENTS):
                for name, listed in contents.files.items():
                    if listed == fingerprint:
                        yield snapshot / name


def stored_path(folder: SweepFolder, fingerprint: str) -> Path:
    return folder.dependencies / f"{fingerprint}{SOURCE_SUFFIX}"
