"""What a real SLURM refuses, holds back, or takes and never starts."""

import pytest
import yaml

from messages import mentions
from waiting import wait_until


@pytest.mark.parametrize("stated", [None, 4], ids=["found by asking", "stated"])
def test_a_sweep_finishes_in_waves_under_a_submit_limit(project, slurm, accounting, stated):
    slurm.limit("MaxSubmitJobsPerUser=4")
    assert yaml.safe_load(project.run("doctor", "--timeout=0").stdout)["max_submit_jobs"] == 4
    project.site(max_submit_jobs=stated, mail="me@example.org", pack_seconds=0)
    slurm.pause()
    stderr = project.run("submit", project.spec(grid={"x": list(range(8))})).stderr
    assert "allows more jobs: 5 tasks" in stderr
    slurm.unpause()
    slurm.drain()
    assert (project.run_counts(), len(project.table("toy", "runs"))) == ([1] * 8, 8)
    wait_until(lambda: slurm.mails)
    assert len(slurm.mails) == 1


def test_the_finishing_job_gets_its_slot_when_an_array_fills_the_limit(project, slurm, accounting):
    slurm.limit("MaxSubmitJobsPerUser=5")
    project.site(pack_seconds=0)
    slurm.pause()
    project.run("submit", project.spec(grid={"x": list(range(6))}))
    assert project.states() == ["queued"] * 4 + ["new"] * 2
    slurm.unpause()
    slurm.drain()
    assert (project.run_counts(), len(project.table("toy", "runs"))) == ([1] * 6, 6)


def test_the_cap_on_running_jobs_holds_over_arrays(project, slurm):
    project.site(max_running=1)
    project.hold()
    project.run("submit", project.spec(grid={"x": list(range(7))}))
    project.wait_at(1, 0)
    wait_until(lambda: "JobArrayTaskLimit: 4" in project.run("status", "toy").stdout)
    assert project.states() == ["running"] + ["queued"] * 6
    project.release()
    slurm.drain()
    assert project.states() == ["done"] * 7


def test_an_impossible_request_submits_nothing(project, slurm):
    stderr = project.run("submit", project.spec(resources={"mem": "100G"}), status=1).stderr
    assert "Requested node configuration is not available" in stderr
    assert (project.states(), slurm.jobs) == (["new"], [])


def test_a_refused_finishing_job_is_not_taken_for_one_that_died(project, slurm):
    slurm.pause()
    project.site(finishing_mem="100G")
    assert "refused the finishing job" in project.run("submit", project.spec(), status=1).stderr
    assert "No finishing job is queued" in project.run("status", "toy").stdout


def test_a_job_too_long_for_its_partition_is_not_submitted(project, slurm):
    project.site(partition="urgent")
    stderr = project.run("submit", project.spec(resources={"time": 31}), status=1).stderr
    assert mentions(stderr, "resources.time", "31", "urgent")
    assert slurm.jobs == []


def test_a_job_over_the_time_limit_of_its_qos_is_reported_as_never_starting(
    project, slurm, accounting
):
    slurm.limit("MaxWall=45")
    project.run("submit", project.spec())
    never = "never start jobs that are pending for QOSMaxWallDurationPerJobLimit"
    wait_until(lambda: never in project.run("status", "toy", status=None).stdout, pause=1)
    project.run("cancel", "toy")
    project.run("submit", project.spec(resources={"time": 45}), "--wait")
