"""Each cause of failure is retried automatically in its own way, or not at all."""

import json
import signal

import pytest

pytestmark = pytest.mark.slow


def test_a_task_out_of_memory_gets_more_and_the_rest_of_its_pack_runs(project, cluster):
    spec = project.spec(params={"seconds": 1}, grid={"fault": ["hungry", "none"]})
    project.run("submit", spec)
    cluster.drain()
    assert [job.options.get("mem") for job in cluster.workers] == [None, "4G", "8G"]
    assert (project.states(), project.run_counts()) == (["done", "done"], [3, 1])


@pytest.mark.parametrize(
    "settings",
    [{"polls_memory": True}, {"accounting": False, "forgets": True}],
    ids=["no cgroups", "no accounting"],
)
def test_a_kill_for_memory_is_recognized_from_the_jobs_log(project, cluster, settings):
    cluster.set(**settings)
    project.run("submit", project.spec(params={"fault": "hungry"}, resources={"mem": "3G"}))
    cluster.drain()
    assert [job.options["mem"] for job in cluster.workers] == ["3G", "6G"]


def test_memory_stops_at_the_sites_cap(project, cluster):
    project.site(max_mem="3G")
    project.run("submit", project.spec(params={"fault": "hungry"}), "--wait", status=1)
    assert [job.options.get("mem") for job in cluster.workers] == [None, "3G"]
    assert project.causes() == ["out of memory"]
    project.site()
    assert "at least 6G of memory: 1 (task 0)" in project.run("resume", "toy", "--wait").stderr


def test_a_task_out_of_gpu_memory_gets_smaller_micro_batches(project, cluster):
    project.run("submit", project.spec(params={"fault": "gpu hungry"}))
    cluster.drain()
    assert [attempt["fault"] for attempt in project.attempts(0)] == ["out of GPU memory"] * 2 + [
        None
    ]
    assert (
        json.loads((project.folder(0) / "result.json").read_text())["details"]["micro_batch"] == 2
    )


def test_a_broken_gpu_moves_its_whole_pack_to_another_node(project, cluster):
    spec = project.spec(params={"seconds": 1, "fault": "bad gpu"}, grid={"x": [1, 2, 3]})
    project.site(sbatch_args=["--exclude=node3"])
    project.run("submit", spec)
    cluster.drain()
    assert {job.options["exclude"] for job in cluster.workers[1:]} == {"node3,node1"}
    hosts = [[attempt["host"] for attempt in project.attempts(number)] for number in range(3)]
    assert hosts == [["node1", "node2"], ["node2"], ["node2"]]
    assert project.states() == ["done"] * 3


def test_failed_nodes_are_avoided_until_there_is_no_other(project, cluster):
    project.hold()
    project.run("submit", project.spec())
    for runs in (1, 2, 3):
        project.wait_for_runs(runs)
        cluster.end(cluster.workers[-1].id, "NODE_FAIL", signal.SIGKILL)
    project.release()
    cluster.drain()
    assert [job.node for job in cluster.workers] == ["node1", "node2", "node3", "node1"]
    assert project.states() == ["done"]


def test_an_exception_is_not_retried_and_is_shown_once_for_all_that_share_it(project, cluster):
    spec = project.spec(params={"seconds": 1}, grid={"x": [1, 2], "fault": ["raise", "none"]})
    project.run("submit", spec)
    cluster.drain()
    assert (project.run_counts(), len(cluster.workers)) == ([1, 1, 1, 1], 1)
    shown = project.run("status", "toy", status=1).stdout
    assert "ValueError: the toy broke at 1: 2 (tasks 0, 2)" in shown
    assert "at 2" not in shown


def test_attempts_are_bounded_and_recorded_and_resume_grants_more(project, cluster):
    project.site(max_attempts=2)
    project.run("submit", project.spec(params={"fault": "kill"}))
    cluster.drain()
    assert "Failed 2 times in a row" in project.run("status", "toy", status=1).stdout
    project.run("resume", "toy", "--wait", status=1)
    (task,) = project.tasks("decode", "toy", 0)
    assert [attempt["job"] for attempt in task["attempts"]] == [job.id for job in cluster.workers]
    assert len(task["attempts"]) == 4
    for attempt in task["attempts"]:
        assert (attempt["host"], attempt["device"], attempt["fault"]) == ("node1", "cpu", "killed")
        assert {"python", "torch", "lengen_hpc"} <= set(attempt["packages"])
        assert (project.path / "checkpoints/toy/code" / attempt["code"]).is_dir()
        assert attempt["started"] <= attempt["updated"]


def test_a_diverged_run_is_finished_counted_and_shown(project, cluster):
    project.run("submit", project.spec(grid={"fault": ["none", "nan"]}))
    cluster.drain()
    assert [row["diverged"] for row in project.table("toy", "runs")] == ["False", "True"]
    notes = (project.path / "analysis/toy/notes.txt").read_text()
    assert notes.splitlines() == [
        "2 of 2 runs are in these tables.",
        "Diverged, and counted as 0 in y: task 1",
    ]
    assert "Diverged: task 1" in project.run("status", "toy").stdout
