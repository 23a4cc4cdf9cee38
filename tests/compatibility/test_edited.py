"""Sweeps of releases that recorded no dependencies are judged by the snapshots that they hold."""

import os
import shutil
import stat

import pytest
from edited_sweeps import EDITED

from lengen_hpc import api
from lengen_hpc.errors import InputError
from lengen_hpc.snapshot.frozen import Snapshot
from lengen_hpc.store.folder import SweepFolder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "name"), [("first", "function"), ("second", "function"), ("second", "command")]
)
def test_mixed_versions_are_apart_until_kept(project, tmp_path, release, name):
    shutil.copytree(EDITED / release, project.path, dirs_exist_ok=True)
    project.write("README.md", "New.")
    project.write("helper.py", "X = 2  # As before.")
    assert project.stale(name) == [["helper.py"], []]
    project.run("pull", project.path, name, "--root", pulled := tmp_path / "pulled")
    for root in (project.path, pulled):
        assert (
            "differ in code"
            in project.run("table", name, "--rows=a", "--root", root, status=2).stderr
        )
    assert "since 1 task ran" in project.run("resume", name, status=2).stderr

    project.run("submit", name, "--keep", "--set", "seed=1,2,3")
    (row,) = project.table(name, "summary")
    assert (float(row["mean_x"]), project.stale(name)) == (pytest.approx(5 / 3), [[]] * 3)
    (new,) = {each.parent for each in project.path.glob(f"checkpoints/{name}/code/*/project.json")}
    for path in project.path.glob(f"checkpoints/{name}/code/*/**/helper.py"):
        modes = [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)]
        assert path.is_relative_to(new) or min(mode & 0o077 for mode in modes) == 0


@pytest.mark.slow
def test_closing_earlier_snapshots_leaves_the_draft_of_another_submit_alone(project):
    shutil.copytree(EDITED / "second", project.path, dirs_exist_ok=True)
    snapshots = project.path / "checkpoints/command/code"
    paths = [snapshots / version / "project" for version in ("c4b89156153", ".draft.tmp")]
    for path in paths:
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(0o755)
    project.run("submit", "command", "--keep", "--set", "seed=1,2,3")
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o755]


def test_clean_spares_a_snapshot_that_a_task_has_saved_into(tmp_path):
    shutil.copytree(EDITED / "second", tmp_path, dirs_exist_ok=True)
    folder, versions = SweepFolder(tmp_path, "command"), []
    for text in (b"1", b"2"):
        (snapshot := Snapshot({"__main__.py": b"", "project/a.py": text})).write(folder)
        versions.append(folder.code(snapshot.version))
    (versions[0] / "project/weights.pt").touch()
    for path in versions:
        os.utime(path, (0, 0))
    assert [each.path for each in api.clean("command", root=tmp_path).leftovers] == versions[1:]
    with pytest.raises(InputError, match="differ in code"):
        api.table("command", rows="a", root=tmp_path)
