"""`redo`, `clean`, `logs` and `status --watch`."""

import os

import pytest

from waiting import wait_until

pytestmark = pytest.mark.slow


def test_redo_sets_results_aside_and_runs_only_those_again(project, cluster):
    project.run("submit", project.spec(grid={"x": [1, 2, 3]}), "--wait", "--where", "x=1,2")
    old = (project.folder(1) / "result.json").read_text()
    cluster.set(slots=0)
    project.run("redo", "toy", "--where", "x=2,3")
    assert project.states() == ["done", "queued", "new"]
    (kept,) = project.path.glob("checkpoints/toy/set_aside/*/task_0001/result.json")
    assert kept.read_text() == old
    assert "Cancel a task before" in project.run("redo", "toy", "--where", "x=2", status=2).stderr
    cluster.set(slots=2)
    cluster.drain()
    assert (project.states(), project.run_counts()) == (["done", "done", "new"], [1, 1])


def test_resume_does_not_fall_back_on_the_login_node(project, cluster):
    cluster.set(slots=0)
    project.run("submit", project.spec())
    (cluster.bin / "sbatch").unlink()
    assert "sbatch is not on the PATH" in project.run("resume", "toy", status=2).stderr


def test_clean_shows_first_and_removes_only_what_no_result_needs(project):
    project.run("submit", project.spec(grid={"x": [1, 2, 3]}), "--where", "x=1,2", "--workers", 1)
    project.run("redo", "toy", "--where", "x=1")
    project.run("submit", project.spec(grid={"x": [1, 3]}), "--where", "x=1")
    sweep = project.path / "checkpoints/toy"
    old, young, save = f".{'a' * 32}.tmp", f".{'b' * 32}.tmp", "resume_0000001_0123abcd.pt"
    junk = ["code/c0000000000/a.py", old, f"task_0000/{young}", f"task_0000/{save}"]
    needed = [young, f"task_0002/{save}", "task_0000/Checkpoint_1.pt"]
    needed += ["task_0000/resume_1_best.pt", "task_0000/.own.tmp", "task_0000/files/.own.tmp"]
    for name in junk + needed:
        (sweep / name).parent.mkdir(exist_ok=True)
        (sweep / name).write_text("x" * 1000)
    for path in (*sweep.glob("code/*"), sweep / old):
        os.utime(path, (0, 0))

    before, reply = project.files(), project.run("clean", "toy")
    assert (project.files(), "Nothing was removed" in reply.stderr) == (before, True)
    assert project.run("clean", "toy", "--yes").stdout == reply.stdout
    gone = {path.removeprefix("checkpoints/toy/") for path in {*before} - {*project.files()}}
    assert {path for path in gone if not path.startswith("set_aside/")} == {
        *junk,
        "code/c0000000000",
    }
    assert list(sweep.glob("set_aside/*")) == []
    assert "nothing to remove" in project.run("clean", "toy").stderr


def test_logs_and_status_follow_a_task_to_its_end(project, cluster):
    cluster.set(slots=0)
    project.hold(2)
    project.run("submit", project.spec(params={"save_every_seconds": 0}, grid={"x": [1, 2]}))
    assert "no log yet" in project.run("logs", "toy", 0, status=1).stderr
    assert "choose one of tasks 0-1" in project.run("logs", "toy", "0-1", status=2).stderr
    follower = project.start("logs", "toy", "8812_0", "--follow")
    watcher = project.start("status", "toy", "--watch", "--every", "0.5")
    assert watcher.stdout.readline() == "toy: 2 tasks: 2 queued\n"
    cluster.set(slots=1)
    assert follower.stdout.readline() == "== attempt 1, job 8812_0 on node1\n"
    wait_until(lambda: "About 0:" in watcher.stdout.readline())
    wait_until(lambda: "x=1  step 2/5  0:" in watcher.stdout.readline())
    project.release()
    assert (follower.stdout.read(), follower.wait()) == ("== done at step 5\n", 0)
    assert watcher.stdout.read().endswith("2 done\nThe finishing job 8814 has ended.\n")
