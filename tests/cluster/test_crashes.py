"""Submitters that are killed, lose a reply, or race each other."""

import itertools
import signal

import pytest

pytestmark = pytest.mark.slow


def alive(jobs, name):
    return [job for job in jobs if job.is_alive and job.name.startswith(f"{name}-")]


def test_a_submit_killed_before_any_of_its_writes_is_completed_by_the_next(project, cluster):
    cluster.set(slots=0, max_array_size=2)
    spec = project.spec(grid={"x": [1, 2, 3]})
    for point in itertools.count(1):
        name = f"at{point}"
        project.inject_faults(KILL_AT=point)
        if project.run("submit", spec, "--name", name, status=None).returncode != -signal.SIGKILL:
            break
        project.reset_environment()
        tasks = project.tasks("submit", spec, "--name", name)
        assert [task["job"] for task in tasks] == [job.id for job in alive(cluster.workers, name)]
        assert len(alive(cluster.finishers, name)) == 1
    assert point > 12


@pytest.mark.parametrize("has_run", [False, True], ids=["still queued", "run and forgotten"])
def test_jobs_whose_reply_was_lost_run_and_are_found_again(project, cluster, has_run):
    cluster.set(slots=2 * has_run, lost_replies=[1], forgets=True, accounting=False)
    assert (
        "Socket timed out"
        in project.run("submit", project.spec(grid={"x": [1, 2]}), status=1).stderr
    )
    if has_run:
        cluster.drain()
    project.run("submit", "toy.yaml")
    cluster.set(slots=2)
    cluster.drain()
    assert (project.run_counts(), cluster.array_sizes()) == ([1, 1], [2])
    assert [task["id"] for task in project.tasks("decode", "8812_1")] == ["task_0001"]
    assert len(project.table("toy", "runs")) == 2


@pytest.mark.parametrize("flock", ["working", "useless", "enosys"])
def test_concurrent_submits_never_duplicate_a_task_or_a_number(project, cluster, flock):
    cluster.set(slots=0, max_array_size=2)
    if flock != "working":
        project.inject_faults(FLOCK=flock)
    specs = [project.spec(f"s{n}", name="toy", grid={"x": [0, 1, 2, 10 + n]}) for n in (0, 0, 1, 2)]
    for process in [project.start("submit", spec) for spec in specs]:
        _, stderr = process.communicate()
        assert process.returncode == 0, stderr
    project.run("submit", project.spec(grid={"x": [0, 1, 2, 10, 11, 12]}))
    cluster.pass_time(300)  # A finishing job that lost a race may be waiting to find that out.
    cluster.set(slots=2)
    cluster.drain()
    assert (len(cluster.workers), project.run_counts()) == (6, [1] * 6)
    rows = project.table("toy", "runs")
    assert sorted((int(row["x"]), float(row["y"])) for row in rows) == [
        (x, x) for x in (0, 1, 2, 10, 11, 12)
    ]


def test_a_lock_left_by_a_dead_process_on_another_host_is_reported_and_skipped(project, cluster):
    cluster.set(slots=0)
    project.inject_faults(FLOCK="enosys", CLOCK=20)
    lock = project.path / "checkpoints/toy/.submit.lock"
    lock.parent.mkdir(parents=True)
    lock.write_text("4242\nanother-login-node\n")
    stderr = project.run("submit", project.spec()).stderr
    assert f"{lock} is still held" in stderr
    assert "flock" in stderr
    assert project.states() == ["queued"]


def test_a_damaged_result_is_reported_kept_and_made_again_without_training(project, cluster):
    project.run("submit", project.spec(params={"x": 3}), "--wait")
    cluster.drain()
    (project.folder(0) / "result.json").write_text("{")
    assert "its result.json is damaged" in project.run("status", "toy", status=1).stdout
    assert "damaged result.json" in project.run("aggregate", "toy", status=1).stderr
    project.run("resume", "toy", "--wait")
    assert (project.column("y", "toy"), project.run_counts()) == ([3], [1])
    assert (project.folder(0) / "result.json.damaged-0002").read_text() == "{"


def test_a_damaged_manifest_is_reported_and_no_finished_task_runs_again(project, cluster):
    project.run("submit", project.spec(grid={"x": [2, 1]}), "--wait")
    (project.path / "checkpoints/toy/manifest.json").write_text('{"form')
    assert "manifest.json is damaged" in project.run("status", "toy").stderr
    project.run("submit", project.spec(grid={"x": [1, 2, 3]}), "--wait")
    assert [row["x"] for row in project.table("toy", "runs")] == ["2", "1", "3"]
    assert (project.run_counts(), project.run("status", "toy").stderr) == ([1, 1, 1], "")
