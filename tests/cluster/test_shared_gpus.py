"""Several tasks at once on one GPU, each of which still fails and resumes on its own."""

import json
import signal

import pytest

from lengen_hpc import api
from waiting import wait_until

pytestmark = pytest.mark.slow

SHARED = {"gpus": 1, "tasks_per_gpu": 3, "cpus": 2, "mem": "1G", "time": 10}


def start_held(project, tasks=3, **params):
    project.hold(2)
    spec = project.spec(params=params, grid={"x": list(range(tasks))}, resources=SHARED)
    project.run("submit", spec)
    project.wait_at(2, 0, 1, 2)


def requests(cluster):
    names = ("gres", "cpus-per-task", "mem")
    return [tuple(job.options[name] for name in names) for job in cluster.workers]


def details(project):
    paths = sorted(project.path.rglob("result.json"))
    return [json.loads(path.read_text())["details"] for path in paths]


def test_a_job_has_one_gpu_and_the_cores_and_memory_of_its_tasks(project, cluster):
    project.site(finishing_job=False)
    start_held(project, tasks=5, seconds=1)
    assert project.states() == ["running"] * 3 + ["queued"] * 2
    project.release()
    cluster.drain()
    assert requests(cluster) == [("gpu:1", "6", "3G")]
    assert [variables["OMP_NUM_THREADS"] for variables in details(project)] == ["2"] * 5
    assert project.run_counts() == [1] * 5


@pytest.mark.parametrize(
    ("changes", "tasks", "cores"),
    [({}, 2, 4), ({"gpus": 0}, 3, 2)],
    ids=["few tasks", "no GPU"],
)
def test_a_job_asks_for_no_more_than_it_can_use(project, changes, tasks, cores):
    spec = project.spec(grid={"x": list(range(tasks))}, resources=SHARED | changes)
    assert f"--cpus-per-task={cores}\n" in project.run("submit", spec, "--dry-run").stdout


def test_a_task_that_had_its_gpu_to_itself_is_not_timed_as_if_it_had_shared(project, cluster):
    project.run("submit", project.spec(grid={"x": [1, 2, 3, 4]}, resources=SHARED), "--wait")
    hardware = [project.attempts(number)[0]["hardware"] for number in range(4)]
    assert hardware == ["SLURM, 1 GPU for 3 tasks"] * 3 + ["SLURM, 1 GPU"]
    statuses = api.status("toy", root=project.path).statuses
    assert [status.result.allocation.hours(3600 * 3) for status in statuses] == [1, 1, 1, 3]


def test_a_task_that_dies_or_raises_leaves_the_others_on_its_gpu_running(project, cluster):
    project.site(max_attempts=2)
    project.hold(2)
    spec = project.spec(grid={"fault": ["none", "kill", "raise"]}, resources=SHARED)
    project.run("submit", spec)
    project.wait_at(2, 0)
    wait_until(lambda: project.states() == ["running", "failed", "failed"])
    project.release()
    cluster.drain()
    assert project.causes() == [None, "killed (signal 9, Killed)", "ValueError: the toy broke at 0"]
    assert project.run_counts() == [1, 2, 1]
    assert requests(cluster) == [("gpu:1", "6", "3G"), ("gpu:1", "2", "1G")]


def test_cancelling_one_task_saves_it_and_leaves_the_others(project, cluster):
    project.inject_faults(CLOCK=20)  # A worker reads the journal every 15 seconds.
    start_held(project)
    project.run("cancel", "toy", "--where", "x=1")
    wait_until(lambda: project.attempts(1)[0]["ending"] == "interrupted")
    project.release()
    cluster.drain()
    assert project.states() == ["done", "cancelled", "done"]
    project.run("resume", "toy", "--wait")
    assert [project.first_steps(number) for number in range(3)] == [[0], [0, 2], [0]]


@pytest.mark.parametrize("cause", ["time limit", "preemption"])
def test_all_tasks_on_a_gpu_save_and_resume(project, cluster, cause):
    start_held(project)
    if cause == "time limit":
        cluster.workers[0].send(signal.SIGUSR2)
    else:
        cluster.end("8812", "PREEMPTED")
    project.wait_for_runs(6)
    project.release()
    cluster.drain()
    assert [project.first_steps(number) for number in range(3)] == [[0, 2]] * 3
    assert set(requests(cluster)) == {("gpu:1", "6", "3G")}
    assert cluster.workers[0].restarts == (cause == "time limit")


def test_a_task_out_of_memory_first_gets_the_whole_jobs_memory_to_itself(project, cluster):
    spec = project.spec(grid={"fault": ["none", "hungry"]}, resources=SHARED)
    project.run("submit", spec, "--wait")
    assert [request[1:] for request in requests(cluster)] == [
        ("4", "2G"),
        *[("2", f"{n}G") for n in (2, 4, 8)],
    ]


def test_local_workers_share_each_gpu_until_a_task_needs_its_own(project):
    project.environment["CUDA_VISIBLE_DEVICES"] = "0,1"
    tasks = [{"x": [1, 2, 3, 4, 5]}, {"fault": "gpu hungry", "x": [1, 2, 3]}]
    spec = project.spec(params={"seconds": 30}, include=tasks, resources={"tasks_per_gpu": 2})
    stderr = project.run("submit", spec).stderr
    assert stderr.count("On this machine's GPUs: 4 workers") == 1
    assert "a GPU to itself: 3 (tasks 5-7)\nOn this machine's GPUs: 2 workers" in stderr
    assert {variables["CUDA_VISIBLE_DEVICES"] for variables in details(project)} == {"0", "1"}
    hardware = [attempt["hardware"] for attempt in project.attempts(5)]
    assert hardware == ["local, 1 GPU for 2 tasks"] + ["local, 1 GPU"] * 3


def test_a_task_of_several_gpus_cannot_share_them(refusal):
    (line,) = refusal("study: sorting\nresources:\n  gpus: 2\n  tasks_per_gpu: 2")
    assert line.startswith("spec.yaml:4: resources.tasks_per_gpu must be 1")
