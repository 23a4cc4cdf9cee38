"""Repairing a stored snapshot after a purge of scratch space has deleted some of its files."""

import os
from pathlib import Path

from lengen_hpc.snapshot.frozen import ENTRY_POINT, Contents, Layout, Snapshot
from lengen_hpc.store.dependency_names import absolute
from lengen_hpc.store.folder import CONTENTS, LAYOUT, SweepFolder


def repair(folder: SweepFolder, version: str, current: Snapshot) -> list[str]:
    """Restore the files that are missing from the stored snapshot `version`.

    A file is taken from the snapshot `current` if it has the right hash there. Return the names of
    the files that could not be restored.
    """
    snapshot = folder.code(version)
    contents = Contents.read(snapshot / CONTENTS)
    expected = contents.files if contents else _files_in_layout(snapshot, folder.root)
    missing = [name for name in expected if not os.path.isfile(snapshot / name)]
    restorable = [
        name
        for name in missing
        if expected[name] and current.contents.files.get(name) == expected[name]
    ]
    current.restore(snapshot, restorable)
    lost = set(missing).difference(restorable)
    if missing and not contents:
        lost.add(CONTENTS)  # Without that list, more files may be missing than we know of.
    return sorted(lost)


def _files_in_layout(snapshot: Path, root: Path) -> dict[str, str]:
    """Return `{name: hash}` for the files that a snapshot's `project.json` says it should have."""
    expected = {ENTRY_POINT: ""}
    if layout := Layout.read(snapshot / LAYOUT):
        workdir = absolute(layout.workdir, root)
        tops = {project: absolute(top, workdir) for project, top in layout.tops.items()}
        for name, entry in layout.entries.items():
            if entry.kind == "file":
                path = absolute(name, workdir)
                project = next(project for project in tops if path.is_relative_to(tops[project]))
                expected[(project / path.relative_to(tops[project])).as_posix()] = entry.fingerprint
    return expected
