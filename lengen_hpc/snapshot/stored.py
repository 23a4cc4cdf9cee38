"""Reading a snapshot back from a sweep's folder, to run or export the code that a task ran with."""

import os
from contextlib import suppress

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.formatting import first_few
from lengen_hpc.snapshot import git
from lengen_hpc.snapshot.frozen import ENTRY_POINT, REPOSITORIES, Contents, Layout, Snapshot
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.store import fingerprints
from lengen_hpc.store.folder import CONTENTS, LAYOUT, SweepFolder


def read_snapshot(folder: SweepFolder, version: str, *, has_project: bool) -> Snapshot:
    """Return a stored snapshot, or raise DamagedFileError if it is not as it was submitted.

    `has_project` says whether the tasks ran code of the user's, which the snapshot must then have.
    """
    path, files, lost = folder.code(version), {}, []
    layout, contents = Layout.read(path / LAYOUT), Contents.read(path / CONTENTS)
    if contents:
        expected = contents.files
    else:
        names = (file.relative_to(path) for file in path.rglob("*") if file.is_file())
        listed = (name.as_posix() for name in names if "__pycache__" not in name.parts)
        expected = dict.fromkeys([ENTRY_POINT, f"{PACKAGE.name}/job.py", *listed], "")
    for name, fingerprint in expected.items():
        if not os.path.isfile(path / name):
            lost.append(name)
        elif name != LAYOUT:
            files[name] = (path / name).read_bytes()
            if fingerprint not in ("", fingerprints.of_content(files[name])):
                lost.append(name)
    subject = f"the snapshot {folder.relative(path)}"
    if not path.exists():
        raise DamagedFileError(f"{subject} is not here")
    if lost:
        raise DamagedFileError(f"{subject} has lost or changed {first_few(dict.fromkeys(lost))}")
    if has_project and not layout:
        raise DamagedFileError(f"{subject} has no {LAYOUT} to tell your code from what tasks wrote")
    for index in range(len(layout.repositories) if layout else 0):
        with suppress(FileNotFoundError):
            name = f"{REPOSITORIES}/{index}/{git.INDEX}"
            files[name] = (path / name).read_bytes()
    return Snapshot(files, layout)
