"""Running a sweep on this machine."""

import json
import os
import pty
import shutil
import signal
from contextlib import suppress

import psutil
import pytest

from waiting import wait_until

pytestmark = pytest.mark.slow


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def start_held(project, spec):
    """Start a local run, and wait until its two workers are each in the middle of a task."""
    project.hold()
    process = project.start("submit", spec, "--workers", 2)
    project.wait_at(1, 0, 1)
    return process


def test_a_second_submit_runs_only_what_is_missing_even_after_the_root_has_moved(project):
    spec = project.spec(grid={"x": [1, 2, 3]})
    project.run("submit", spec, "--where", "x=2", "--root", "old")
    for name in ("checkpoints", "analysis"):
        shutil.move(project.path / "old" / name, project.path)
    assert project.states() == ["new", "done", "new"]
    project.run("submit", spec, "--workers", 1, "--workdir", ".")
    assert "Nothing to submit" in project.run("submit", spec).stderr
    assert (project.run_counts(), project.column("y", "toy")) == ([1, 1, 1], [1, 2, 3])
    for path in project.path.rglob("*.json"):
        assert str(project.path) not in path.read_text()
        assert json.loads(path.read_text())["format"] in (1, 2)


def test_the_pool_is_bounded_and_a_second_submit_duplicates_nothing(project):
    first = start_held(project, project.spec(grid={"x": list(range(4))}))
    second = project.start("submit", "toy.yaml")
    assert "4 tasks: 2 queued, 2 running" in second.stderr.readline()
    project.release()
    for process in (first, second):
        process.communicate()
        assert process.returncode == 0
    assert project.run_counts() == [1] * 4


@pytest.mark.parametrize(
    ("send", "number", "fault"),
    [
        (os.killpg, signal.SIGINT, "none"),
        (os.kill, signal.SIGINT, "deaf"),
        (os.kill, signal.SIGTERM, "none"),
        (os.killpg, signal.SIGHUP, "none"),
    ],
)
def test_stopping_a_run_leaves_no_process_behind(project, send, number, fault):
    process = start_held(project, project.spec(params={"fault": fault}, grid={"x": [1, 2, 3]}))
    family = psutil.Process(process.pid).children(recursive=True)
    send(process.pid, number)
    _, stderr = process.communicate()
    assert (process.returncode, "Traceback" in stderr) == (130, False)
    assert len(family) == 6
    assert not any(map(is_running, family))
    assert project.states() == ["cancelled"] * 3
    assert project.attempts(0)[0]["saved_step"] == (0 if fault == "deaf" else 1)


def test_workers_that_outlive_a_killed_submit_still_count_as_running(project):
    process = start_held(project, project.spec(grid={"x": [1, 2]}))
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert project.states() == ["running", "running"]
    project.release()
    wait_until(lambda: not any(map(is_running, family)))
    assert project.states() == ["done", "done"]


def test_an_exception_fails_its_task_alone_and_submit_runs_it_again(project):
    spec = project.spec(grid={"x": [1, 2], "fault": ["raise", "none"]})
    stderr = project.run("submit", spec, "--workers", 1, status=1).stderr
    assert "ValueError: the toy broke at 1: 2 (tasks 0, 2)" in stderr
    assert "not finished: 2 (tasks 0, 2)" in stderr
    shown = project.run("status", "toy", status=1).stdout
    assert shown.count("| ValueError: the toy broke") == 1
    (task,) = project.tasks("decode", "toy", 0)
    assert "Traceback" in (project.path / task["log"]).read_text()

    (project.marks / "fixed").touch()
    project.run("submit", spec, "--workers", 1)
    assert project.run_counts() == [2, 1, 2, 1]


def test_a_killed_task_is_retried_a_few_times_and_the_rest_of_its_pack_runs(project):
    spec = project.spec(params={"seconds": 1}, grid={"fault": ["kill", "exit", "none"]})
    project.run("submit", spec, "--workers", 1, status=1)
    assert project.causes() == ["killed (signal 9, Killed)", "SystemExit: 3", None]
    assert project.run_counts() == [4, 1, 1]


def test_cancel_stops_a_local_run_from_another_shell_and_resume_continues_it(project):
    process = start_held(project, project.spec(grid={"x": [1, 2, 3]}))
    project.run("cancel", "toy")
    process.communicate()
    assert (process.returncode, project.states()) == (1, ["cancelled"] * 3)
    assert project.run_counts() == [1, 1]

    project.release()
    project.run("resume", "toy", "--workers", 1)
    assert (project.states(), project.first_steps(0)) == (["done"] * 3, [0, 1])


@pytest.mark.parametrize(
    ("resources", "expected"), [({}, {"GPU-a", "3"}), ({"gpus": 0}, {""})], ids=["gpus", "cores"]
)
def test_each_worker_gets_one_thread_and_its_own_gpu(project, resources, expected):
    project.environment["CUDA_VISIBLE_DEVICES"] = "GPU-a,3"
    project.run("submit", project.spec(grid={"x": [1, 2]}, resources=resources))
    seen = [json.loads(path.read_text())["details"] for path in project.path.rglob("result.json")]
    assert {details["CUDA_VISIBLE_DEVICES"] for details in seen} == expected
    assert {details["OMP_NUM_THREADS"] for details in seen} == {"1"}


def test_a_terminal_gets_a_bar_for_each_running_task(project):
    project.environment.update(TERM="xterm", COLUMNS="120")
    terminal, program_side = pty.openpty()
    project.hold()
    spec = project.spec(grid={"x": [1, 2]})
    project.start_cold("submit", spec, "--workers", 2, stderr=program_side)
    os.close(program_side)
    screen = bytearray()
    wait_until(lambda: screen.extend(os.read(terminal, 4096)) or b"task_0001" in screen)
    os.close(terminal)
    assert "\u2501" in screen.decode(errors="ignore")
