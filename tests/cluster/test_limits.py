"""A sweep finishes within the limits that the site sets."""

import getpass

import pytest

from messages import mentions
from slurm_standin.sbatch import NO_SUCH_NODE
from waiting import wait_until

pytestmark = pytest.mark.slow


def spec_of(project, count, **sections):
    return project.spec(grid={"x": list(range(count))}, **sections)


def assert_finished_once(project, count):
    assert project.run_counts() == [1] * count
    assert len(project.table("toy", "runs")) == count


def test_a_sweep_is_split_by_max_array_size_and_one_finishing_job_waits_for_all(project, cluster):
    cluster.set(max_array_size=10, slots=0)
    project.run("submit", spec_of(project, 25))
    assert cluster.array_sizes() == [10, 10, 5]
    assert [job.options["dependency"] for job in cluster.finishers] == ["afterany:8812:8822:8832"]


def test_a_sweep_finishes_in_waves_under_an_unstated_submit_limit(project, cluster):
    cluster.set(max_array_size=3, max_submit_jobs=5, slots=0)
    project.site(mail="me@example.org", pack_seconds=0)
    stderr = project.run("submit", spec_of(project, 9)).stderr
    assert "allows more jobs: 5 tasks" in stderr
    assert "the finishing job submits them: 5 (tasks 4-8)" in project.run("status", "toy").stdout
    cluster.set(slots=2)
    cluster.drain()
    assert (cluster.array_sizes(), cluster.queue.most_queued) == ([3, 1, 3, 2], 5)
    assert_finished_once(project, 9)
    assert cluster.queue.mails == [["me@example.org", cluster.finishers[-1].id, "COMPLETED"]]


def test_a_stated_submit_limit_counts_the_users_other_jobs(project, cluster):
    cluster.set(slots=0)
    cluster.add_foreign_job(1, getpass.getuser())
    cluster.add_foreign_job(2, "somebody-else")
    project.site(max_submit_jobs=6)
    project.run("submit", spec_of(project, 9))
    assert project.states() == ["queued"] * 4 + ["new"] * 5


@pytest.mark.parametrize(
    "settings",
    [{"max_array_size": 4}, {"max_array_size": 0}, {"tests_limits": False}],
    ids=["one array fills it", "plain jobs", "only a real sbatch tells"],
)
def test_the_finishing_job_gets_its_slot_however_the_limit_is_found(project, cluster, settings):
    cluster.set(max_submit_jobs=4, slots=0, **settings)
    project.run("submit", spec_of(project, 4))
    assert project.states() == ["queued"] * 3 + ["new"]
    cluster.set(slots=2)
    cluster.drain()
    assert_finished_once(project, 4)


def test_when_other_jobs_leave_no_room_the_finishing_job_tries_again_later(project, cluster):
    cluster.set(max_submit_jobs=3)
    for job_id in (1, 2):
        cluster.add_foreign_job(job_id, getpass.getuser())
    cluster.set(slots=0)  # Or the task might start before its job makes way for the finishing job.
    project.run("submit", project.spec())
    cluster.set(slots=2)
    assert "is queued (BeginTime)" in project.run("status", "toy").stdout
    cluster.run("scancel", "1", "2")
    cluster.pass_time(300)
    cluster.drain()
    assert_finished_once(project, 1)


def test_a_limit_that_could_never_be_met_is_an_error(project, cluster):
    cluster.set(max_submit_jobs=1)
    assert "SubmitJobPerUser" in project.run("submit", spec_of(project, 2), status=1).stderr
    project.run("resume", "toy", "--wait")
    assert (cluster.finishers, cluster.array_sizes()) == ([], [1, 1])


def test_a_refusal_halfway_is_shown_and_the_next_submit_does_the_rest(project, cluster):
    cluster.set(max_array_size=2, slots=0, refusals={"2": "Invalid qos specification"})
    stderr = project.run("submit", spec_of(project, 6), status=1).stderr
    assert stderr.count("Invalid qos specification") == 1
    assert project.states() == ["queued"] * 2 + ["new"] * 4
    project.run("submit", "toy.yaml")
    assert (project.states(), cluster.array_sizes()) == (["queued"] * 6, [2, 2, 2])
    assert [job.state for job in cluster.finishers] == ["CANCELLED", "PENDING"]


def test_sbatch_is_asked_first_so_an_impossible_request_submits_nothing(project, cluster):
    spec = spec_of(project, 2, resources={"mem": "1T"})
    assert "configuration is not available" in project.run("submit", spec, status=1).stderr
    assert [call for call in cluster.take_calls() if "sbatch" in call] == ["sbatch --test-only"]
    assert project.states() == ["new", "new"]


def test_an_sbatch_that_has_no_cluster_points_to_local(project, cluster):
    cluster.set(broken={"sbatch": "Could not establish a configuration source"})
    spec = spec_of(project, 1)
    assert "--local runs the tasks here" in project.run("submit", spec, status=1).stderr
    project.run("submit", spec, "--local")
    assert project.states() == ["done"]


def test_a_job_too_long_for_its_partition_is_refused_before_sbatch_accepts_it(project, cluster):
    project.environment["SBATCH_PARTITION"] = "gpu"
    spec = project.spec(resources={"time": "11h", "gpus": 1})
    stderr = project.run("submit", spec, status=1).stderr
    assert mentions(stderr, "resources.time", "660", "gpu", "10:00:00")
    assert cluster.queue.jobs == []

    cluster.set(slots=0)
    project.site(qos="long", finishing_partition="main", finishing_time="3d")
    assert "finishing_time (4320 minutes)" in project.run("submit", spec, status=1).stderr
    assert (len(cluster.workers), cluster.finishers) == (1, [])


def test_jobs_that_slurm_accepts_and_will_never_start_are_reported(project, cluster):
    cluster.set(max_wall=20)
    project.run("submit", project.spec())
    shown = project.run("status", "toy", status=1).stdout
    assert mentions(shown, "never start", "QOSMaxWallDurationPerJobLimit")
    assert "finishing job 8813 will never start" in shown
    waiting = project.start("resume", "toy", "--wait")
    wait_until(lambda: "never start" in waiting.stderr.readline())
    project.run("cancel", "toy")
    waiting.wait()
    project.site(finishing_time=20)
    project.run("submit", project.spec(resources={"time": 20}))
    cluster.drain()
    assert project.states() == ["done"]


def test_the_record_that_a_refusal_leaves_is_not_taken_for_a_job(project, cluster):
    cluster.set(refusals={"1": NO_SUCH_NODE})
    project.run("submit", project.spec(), status=1)
    assert ([job.state for job in cluster.queue.jobs], project.states()) == (["FAILED"], ["new"])


def test_short_tasks_share_jobs_that_fit_the_time_limit(project, cluster):
    cluster.set(slots=0)
    project.run("submit", spec_of(project, 20, params={"seconds": 30}))
    project.run("submit", "toy.yaml", "--name", "brief", "--set", "time=4")
    assert cluster.array_sizes() == [2, 5]
    assert len(project.tasks("decode", "toy", "8812_1")) == 10


def test_the_cap_on_running_jobs_holds_over_arrays_and_submits(project, cluster):
    cluster.set(max_array_size=2, slots=9)
    project.site(max_running=3, finishing_job=False)
    project.hold()
    project.run("submit", spec_of(project, 3))
    project.run("submit", spec_of(project, 7))
    project.wait_at(1, 0, 1, 2)
    project.release()
    wait_until(lambda: len(project.run_counts()) == 7)
    cluster.drain()
    assert (cluster.queue.most_running, project.states()) == (3, ["done"] * 7)


def test_a_warning_as_long_as_the_time_limit_is_refused(project, cluster):
    project.site(warning_seconds=120)
    stderr = project.run("submit", project.spec(resources={"time": 2}), status=2).stderr
    assert "warning_seconds (120)" in stderr
    assert not (project.path / "checkpoints").exists()
    project.site()
    assert "--signal=USR2@30" in project.run("submit", "toy.yaml", "--dry-run").stdout
