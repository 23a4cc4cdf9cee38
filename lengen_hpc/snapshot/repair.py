"""Repairing an earlier snapshot, since a purge of scratch space deletes single files."""

import os
from pathlib import Path

from lengen_hpc.snapshot.frozen import ENTRY_POINT, Contents, Layout, Snapshot
from lengen_hpc.snapshot.names import absolute
from lengen_hpc.store.folder import CONTENTS, LAYOUT, SweepFolder


def repair(folder: SweepFolder, version: str, current: Snapshot) -> list[str]:
    """Write again what a snapshot has lost, where the current one has the same content.

    Return the names of the files that stay lost.
    """
    copy = folder.code(version)
    contents = Contents.read(copy / CONTENTS)
    expected = contents.files if contents else _known_without_contents(copy, folder.root)
    missing = [name for name in expected if not os.path.isfile(copy / name)]
    known = [name for name in missing if current.contents.files.get(name) == expected[name] != ""]
    current.restore(copy, known)
    lost = set(missing).difference(known)
    if missing and not contents:
        lost.add(CONTENTS)  # So more may be gone.
    return sorted(lost)


def _known_without_contents(copy: Path, root: Path) -> dict[str, str]:
    """Return the files that a snapshot must have had, by the description of its project."""
    expected = {ENTRY_POINT: ""}
    if layout := Layout.read(copy / LAYOUT):
        workdir = absolute(layout.workdir, root)
        tops = {name: absolute(top, workdir) for name, top in layout.tops.items()}
        for name, entry in layout.entries.items():
            path = absolute(name, workdir)
            holder = next(top for top in tops if path.is_relative_to(tops[top]))
            if entry.kind == "file":
                expected[(holder / path.relative_to(tops[holder])).as_posix()] = entry.fingerprint
    return expected
