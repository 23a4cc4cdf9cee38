"""The finishing job, `--wait` and `cancel`."""

import json
import signal

import pytest

from waiting import wait_until

pytestmark = pytest.mark.slow


def finishing_job(project):
    return json.loads(project.run("status", "toy", "--json", status=None).stdout)["finishing_job"]


def test_there_is_one_finishing_job_and_it_waits_for_every_array(project, cluster):
    cluster.set(slots=0)
    for values in ([1], [1], [1, 2]):
        project.run("submit", project.spec(grid={"x": values}))
    assert [(job.state, job.options["dependency"]) for job in cluster.finishers] == [
        ("CANCELLED", "afterany:8812"),
        ("PENDING", "afterany:8812:8814"),
    ]
    assert finishing_job(project) == {"job": "8815", "state": "queued"}


def test_the_finishing_job_needs_no_gpu_and_can_have_its_own_partition(project, cluster):
    cluster.set(slots=0)
    project.site(partition="gpu", constraint="a100")
    spec = project.spec(params={"fault": "gpu hungry", "micro_batch": 4}, resources={"gpus": 1})
    stderr = project.run("submit", spec, status=1).stderr
    assert "refused the finishing job" in stderr
    assert "finishing_partition" in stderr
    assert finishing_job(project) == {"job": None, "state": "absent"}
    cluster.set(slots=2)

    project.site(finishing_partition="main", constraint="a100")
    project.environment.update(SBATCH_PARTITION="gpu", SBATCH_GRES="gpu:2")
    project.run("resume", "toy")
    cluster.drain()
    assert {job.options["partition"] for job in cluster.workers} == {"gpu"}
    for job in cluster.finishers:
        assert job.options["partition"] == "main"
        assert not {"gres", "constraint"} & set(job.options)
    assert len(project.table("toy", "runs")) == 1


def test_the_finishing_job_and_resume_keep_to_the_requested_tasks(project, cluster):
    project.run("submit", project.spec(grid={"x": [1, 2]}), "--where", "x=2")
    cluster.drain()
    project.run("resume", "toy")
    assert project.states() == ["new", "done"]


def test_a_task_that_was_queued_when_the_settings_changed_is_scored_again(project, cluster):
    cluster.set(slots=0)
    project.run("submit", project.spec(params={"x": 2}))
    project.run("submit", "toy.yaml", "--set", "scale=10")
    cluster.set(slots=2)
    cluster.drain()
    assert [row["y"] for row in project.table("toy", "runs")] == ["20"]
    assert project.run_counts() == [1]


def test_status_reports_a_finishing_job_that_died_and_resume_aggregates(project, cluster):
    cluster.set(slots=0)
    project.run("submit", project.spec())
    cluster.end("8813", "NODE_FAIL")
    cluster.set(slots=1)
    cluster.drain()
    assert (
        "The finishing job 8813 died (NODE_FAIL)" in project.run("status", "toy", status=1).stdout
    )
    project.run("resume", "toy")
    assert (finishing_job(project), len(project.table("toy", "runs"))) == (None, 1)


def test_if_jobs_may_not_submit_status_says_so_and_resume_submits_the_rest(project, cluster):
    cluster.set(allows_sbatch_in_jobs=False, max_submit_jobs=3, slots=0)
    project.site(mail="me@example.org")
    project.run("submit", project.spec(grid={"x": [1, 2, 3]}))
    cluster.set(slots=2)
    cluster.drain()
    shown = project.run("status", "toy", status=1).stdout
    assert "could not submit the remaining tasks" in shown
    assert "Access/permission denied" in shown
    assert "permission denied" in project.run("logs", "toy", cluster.finishers[0].id).stdout
    assert (len(project.table("toy", "runs")), len(cluster.queue.mails)) == (2, 1)
    project.run("resume", "toy")
    cluster.drain()
    assert len(project.table("toy", "runs")) == 3


@pytest.mark.parametrize("lost", [3, 4], ids=["its array's", "its successor's"])
def test_the_finishing_job_recovers_from_a_lost_reply_of_sbatch(project, cluster, lost):
    cluster.set(lost_replies=[lost])
    project.run("submit", project.spec(params={"fault": "gpu hungry", "micro_batch": 4}))
    cluster.drain()
    assert (len(cluster.workers), len(cluster.finishers) <= 2) == (2, True)
    assert (finishing_job(project)["state"], len(project.table("toy", "runs"))) == ("done", 1)


def test_wait_submits_retries_and_held_back_tasks_in_the_foreground(project, cluster):
    cluster.set(max_submit_jobs=2)
    spec = project.spec(grid={"fault": ["gpu hungry", "none", "nan"]}, params={"micro_batch": 4})
    project.run("submit", spec, "--wait")
    assert (project.run_counts(), cluster.finishers) == ([2, 1, 1], [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_an_interrupted_wait_hands_over_to_a_finishing_job(project, cluster, number):
    project.hold()
    process = project.start("submit", project.spec(), "--wait")
    wait_until(lambda: "%" in process.stderr.readline())
    process.send_signal(number)
    assert process.wait() == 130
    project.release()
    cluster.drain()
    assert len(project.table("toy", "runs")) == 1


def test_cancel_stops_the_finishing_job_first_and_no_other_sweep(project, cluster):
    cluster.set(slots=1)
    project.site(max_submit_jobs=3)
    project.hold()
    project.run("submit", project.spec(grid={"x": [1, 2, 3]}))
    project.site()
    project.run("submit", project.spec("toy-too"))
    project.wait_at(1, 0)
    cluster.take_calls()
    assert "Cancelled tasks 0-2" in project.run("cancel", "toy").stderr
    assert [c for c in cluster.take_calls() if "scancel" in c] == ["scancel 8814", "scancel 8812"]
    wait_until(lambda: cluster.workers[0].is_gone)
    project.release()
    cluster.drain()
    assert (project.states(), project.states("toy-too")) == (["cancelled"] * 3, ["done"])
    assert finishing_job(project) is None
    project.run("resume", "toy", "--wait")
    assert project.first_steps(0) == [0, 1]


def test_cancel_where_keeps_the_rest_of_a_pack_and_the_finishing_job(project, cluster):
    cluster.set(slots=0)
    project.run("submit", project.spec(params={"seconds": 100}, grid={"x": [0, 1, 2, 3]}))
    project.run("cancel", "toy", "--where", "x=0,1,2")
    assert [job.state for job in cluster.queue.jobs] == ["CANCELLED", "PENDING", "PENDING"]
    cluster.set(slots=2)
    cluster.drain()
    assert (project.states(), project.run_counts()) == (["cancelled"] * 3 + ["done"], [1])
    assert len(project.table("toy", "runs")) == 1


def test_a_cancel_holds_even_when_squeue_is_down(project, cluster):
    cluster.set(slots=0)
    project.run("submit", project.spec())
    cluster.set(broken={"squeue": "Socket timed out"})
    assert "marked as cancelled" in project.run("cancel", "toy", status=1).stderr
    cluster.set(slots=1, broken={})
    cluster.drain()
    assert (project.states(), project.run_counts()) == (["cancelled"], [])
