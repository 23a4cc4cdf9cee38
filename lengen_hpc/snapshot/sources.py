"""Earlier contents of the files that tasks depend on, to judge an edit and to show it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.snapshot.fingerprints import DIGEST, digest
from lengen_hpc.snapshot.frozen import Contents
from lengen_hpc.snapshot.names import absolute, is_path
from lengen_hpc.snapshot.permissions import Copied, write_copy
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store.folder import CONTENTS, SweepFolder
from lengen_hpc.store.provenance import Dependencies

SOURCE_SUFFIX = ".py"


def store_sources(folder: SweepFolder, tree: Tree, dependencies: Dependencies) -> None:
    """Keep the user's Python files among these, so that a later edit can be compared with them."""
    for name, fingerprint in dependencies.items():
        if not (is_path(name) and name.endswith(".py") and is_digest(fingerprint)):
            continue
        path = _stored_path(folder, fingerprint)
        if not path.exists() and (content := tree.content(name, fingerprint)) is not None:
            write_copy(path, Copied.of(content, Path(tree.source(absolute(name, tree.workdir)))))


def find_source(folder: SweepFolder, fingerprint: str) -> bytes | None:
    """Return a file's content with this fingerprint, if it is stored or is in a snapshot."""
    if not is_digest(fingerprint):
        return None
    for path in _candidates(folder, fingerprint):
        with suppress(OSError):
            if digest(content := path.read_bytes()) == fingerprint:
                return content
    return None


def is_digest(fingerprint: str) -> bool:
    return fingerprint.startswith(DIGEST) and fingerprint.removeprefix(DIGEST).isalnum()


def _candidates(folder: SweepFolder, fingerprint: str) -> Iterator[Path]:
    yield _stored_path(folder, fingerprint)
    for snapshot in folder.snapshots.glob("[!.]*"):
        with suppress(DamagedFileError):
            if contents := Contents.read(snapshot / CONTENTS):
                yield from (snapshot / n for n, new in contents.files.items() if new == fingerprint)


def _stored_path(folder: SweepFolder, fingerprint: str) -> Path:
    return folder.dependencies / f"{fingerprint}{SOURCE_SUFFIX}"
