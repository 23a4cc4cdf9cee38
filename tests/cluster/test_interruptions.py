"""Time limits, preemption, signals and failing disks: a task resumes from its checkpoint."""

import json
import signal

import pytest

from waiting import wait_until

pytestmark = pytest.mark.slow


def start_held(project, step=2, **sections):
    project.hold(step)
    project.run("submit", project.spec(resources={"time": 10}, **sections))
    project.wait_at(step, 0)


def assert_finished_from(project, cluster, first_steps):
    project.release()
    cluster.drain()
    assert project.first_steps(0) == first_steps
    rows = (project.folder(0) / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(row)["step"] for row in rows] == [1, 2, 3, 4, 5]
    assert not list(project.folder(0).glob("resume_*"))
    assert set(project.states()) == {"done"}


def test_a_job_saves_and_requeues_itself_for_as_long_as_it_makes_progress(project, cluster):
    project.site(max_attempts=1, finishing_job=False)
    start_held(project, 1, params={"seconds": 1}, grid={"x": [1, 2]})
    for step in (2, 3, 4):
        cluster.pass_time(490)
        wait_until(lambda step=step: project.run_counts() == [step])
        project.hold(step)
        project.wait_at(step, 0)
    assert_finished_from(project, cluster, [0, 1, 2, 3])
    assert [job.restarts for job in cluster.workers] == [3]


def test_a_job_that_makes_no_progress_is_not_requeued(project, cluster):
    project.site(max_attempts=1, finishing_job=False)
    start_held(project)
    cluster.pass_time(490)
    project.wait_for_runs(2)
    cluster.pass_time(490)
    cluster.drain()
    assert (project.causes(), cluster.workers[0].restarts) == (["timed out"], 1)


def test_the_last_element_requeues_itself_and_not_its_array(project, cluster):
    project.site(finishing_job=False)
    start_held(project, grid={"x": [1, 2]})
    project.wait_at(2, 1)
    cluster.workers[1].send(signal.SIGUSR2)
    project.wait_for_runs(3)
    assert [job.restarts for job in cluster.workers] == [0, 1]


def test_where_requeueing_is_refused_the_finishing_job_continues_the_task(project, cluster):
    cluster.set(allows_requeue=False)
    start_held(project)
    cluster.pass_time(490)
    project.wait_for_runs(2)
    assert_finished_from(project, cluster, [0, 2])


@pytest.mark.parametrize("state", ["PREEMPTED", "PENDING", "TIMEOUT"])
def test_on_sigterm_with_no_warning_a_task_saves_and_is_continued(project, cluster, state):
    start_held(project)
    cluster.end("8812", state)
    project.wait_for_runs(2)
    assert_finished_from(project, cluster, [0, 2])
    assert [attempt["ending"] for attempt in project.attempts(0)] == ["interrupted", "done"]


def test_a_time_out_that_slurm_has_forgotten_is_read_from_the_jobs_log(project, cluster):
    cluster.set(accounting=False, forgets=True)
    start_held(project)
    cluster.end("8812", "TIMEOUT")
    project.wait_for_runs(2)
    assert_finished_from(project, cluster, [0, 2])


def test_a_task_killed_soon_after_sigterm_resumes_from_its_periodic_checkpoint(project, cluster):
    cluster.set(kill_wait=0.5)
    project.site(finishing_job=False)
    start_held(project, 3, params={"fault": "deaf", "save_every_seconds": 0})
    cluster.end("8812", "PREEMPTED")
    cluster.drain()
    shown = project.run("status", "toy", status=1).stdout
    assert "preempted: 1" in shown
    assert "DUE TO PREEMPTION" in shown
    project.run("resume", "toy")
    assert_finished_from(project, cluster, [0, 2])


def test_an_exception_caused_by_sigterm_is_retried(project, cluster):
    project.run("submit", project.spec(params={"fault": "helper"}))
    wait_until((project.marks / "helping").exists)
    (project.marks / "fixed").touch()
    cluster.end("8812", "PREEMPTED")
    assert_finished_from(project, cluster, [0, 0])


def test_a_kill_during_a_save_loses_only_that_save(project, cluster):
    project.inject_faults(SAVE=project.path / "kill-once")
    start_held(project, 3, params={"fault": "deaf", "save_every_seconds": 0})
    (project.path / "kill-once").touch()
    assert_finished_from(project, cluster, [0, 2])
    assert "half-written" in project.run("clean", "toy").stdout


def test_a_truncated_checkpoint_is_reported_and_the_previous_one_is_used(project, cluster):
    project.site(finishing_job=False)
    start_held(project, 4, params={"fault": "deaf", "save_every_seconds": 0})
    cluster.end("8812", "NODE_FAIL", signal.SIGKILL)
    cluster.drain()
    newest = max(project.folder(0).glob("resume_*"))
    newest.write_bytes(b"")
    project.run("resume", "toy")
    assert_finished_from(project, cluster, [0, 2])
    assert f"{newest.name} is damaged" in project.run("logs", "toy", 0).stdout


def test_a_full_disk_is_reported_and_no_checkpoint_is_lost(project, cluster):
    project.run("submit", project.spec(grid={"x": [9]}), "--wait")
    project.inject_faults(FULL=project.path / "full")
    project.hold(3)
    params = {"seconds": 1, "save_every_seconds": 0}
    project.run("submit", project.spec(params=params, grid={"x": [9, 1, 2]}))
    project.wait_at(3, 1)
    wait_until(lambda: list(project.folder(1).glob("resume_0000003_*")))
    (project.path / "full").touch()
    cluster.drain()
    assert project.causes() == [None, "disk full", "disk full"]
    assert "No space left on device" in project.run("resume", "toy", status=1).stderr

    (project.path / "full").unlink()
    project.release()
    project.run("resume", "toy", "--wait")
    assert [project.first_steps(number) for number in range(3)] == [[0], [0, 3], [0]]


@pytest.mark.parametrize("is_forgotten", [False, True], ids=["accounted", "forgotten"])
def test_a_users_scancel_is_never_requeued_or_retried(project, cluster, is_forgotten):
    cluster.set(slots=1, accounting=not is_forgotten, forgets=is_forgotten)
    start_held(project, grid={"x": [1, 2]})
    cluster.run("scancel", "8812")
    cluster.drain()
    assert project.states() == ["failed" if is_forgotten else "cancelled"] * 2
    assert [job.restarts for job in cluster.workers] == [0, 0]
    project.run("resume", "toy")
    assert_finished_from(project, cluster, [0, 2])


def test_a_cancel_that_comes_just_before_the_requeue_still_holds(project, cluster):
    cluster.set(cancel_seconds=0.5)
    scontrol = cluster.bin / "scontrol"
    cancel_first = '[ "$1" = requeue ] && trap "" TERM && scancel "$SLURM_JOB_ID"\nexec '
    scontrol.write_text(scontrol.read_text().replace("exec ", cancel_first))
    start_held(project)
    cluster.pass_time(490)
    cluster.drain()
    assert (project.states(), project.run_counts()) == (["cancelled"], [1])


def test_a_requeued_pack_repeats_neither_what_finished_nor_what_raised(project, cluster):
    spec = project.spec(params={"seconds": 1}, include=[{"fault": "raise"}, {"x": 1}, {"x": 2}])
    project.site(finishing_job=False)
    project.run("submit", spec)
    cluster.drain()
    cluster.run("scontrol", "requeue", "8812")
    cluster.drain()
    assert (cluster.workers[0].restarts, project.run_counts()) == (1, [1, 1, 1])
    assert project.states() == ["failed", "done", "done"]


def test_a_requeued_old_job_skips_tasks_that_were_submitted_again(project, cluster):
    start_held(project)
    cluster.end("8812", "PREEMPTED")
    project.wait_for_runs(2)
    cluster.run("scontrol", "requeue", "8812")
    wait_until(lambda: cluster.workers[0].state == "COMPLETED")
    assert_finished_from(project, cluster, [0, 2])
