"""A purge of scratch space deletes single files of a snapshot."""

import shutil

import pytest

pytestmark = pytest.mark.slow

CODE = "import helper\ndef run(x: int = 0): return {'y': x + helper.OFFSET}\n"


@pytest.fixture
def spec(project):
    project.write("helper.py", "OFFSET = 1\n")
    (project.path / "helper.py").chmod(0o600)
    return project.study(CODE, grid={"x": [1]})


def snapshot_files(project):
    paths = (project.path / "checkpoints/mine/code").rglob("*")
    files = (path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    # The description of the project also lists what has appeared since, such as checkpoints/.
    return {
        path: (path.name == "project.json" or path.read_bytes(), path.stat().st_mode)
        for path in files
    }


@pytest.mark.parametrize("purged", ["every file", "every folder"])
def test_resume_writes_a_purged_snapshot_again_as_private_as_it_was(project, cluster, spec, purged):
    project.git("init")
    cluster.set(slots=0)
    project.run("submit", spec)
    before = snapshot_files(project)
    for path in before:
        path.unlink()
    if purged == "every folder":
        for folder in project.path.glob("checkpoints/mine/code/*/*"):
            shutil.rmtree(folder)
    assert "lost" not in project.run("resume", "mine").stderr
    assert snapshot_files(project) == before
    assert {path.stat().st_mode & 0o77 for path in project.path.glob("*/*/code/*/git")} == {0}
    cluster.set(slots=1)
    cluster.drain()
    assert project.column("y") == [2]


def test_an_earlier_snapshot_of_queued_jobs_gets_back_what_is_unchanged(project, cluster, spec):
    cluster.set(slots=0)
    project.run("submit", spec)
    (old,) = project.path.glob("checkpoints/mine/code/*")
    for path in (old / "project/helper.py", old / "lengen_hpc/job.py", old / "__main__.py"):
        path.unlink()
    project.write("notes.py", "")
    assert "lost" not in project.run("submit", spec, "--set", "x=1,2").stderr
    cluster.set(slots=1)
    cluster.drain()
    assert [len(project.attempts(number, "mine")) for number in (0, 1)] == [1, 1]
    assert project.column("y") == [2, 3]


@pytest.mark.parametrize("has_its_list", [True, False])
def test_what_has_changed_since_is_named_as_lost(project, cluster, spec, has_its_list):
    cluster.set(slots=0)
    project.run("submit", spec)
    (old,) = project.path.glob("checkpoints/mine/code/*")
    (old / "project/helper.py").unlink()
    if not has_its_list:
        (old / ".contents.json").unlink()
    project.write("helper.py", "OFFSET = 10\n")
    stderr = project.run("resume", "mine").stderr
    assert "project/helper.py\nJobs that were submitted with it may fail" in stderr
    assert not (old / "project/helper.py").exists()
    project.run("cancel", "mine")
    cluster.set(slots=1)
    project.run("resume", "mine", "--wait")
    assert project.column("y") == [11]
