"""Programs that know nothing of this package, run by `command:` from start to tables."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from project import SUPPORT
from waiting import wait_until

pytestmark = pytest.mark.slow

PLAIN = r"""
command: python plain.py --lr {lr} --seed {seed}
grid: {lr: [0.1, 0.25], seed: {from: 1, to: 2}}
metrics: {val_loss: 'val loss ([\d.]+)'}
"""
SAVING = r"""
command: python saving.py {dir} {habit}
params: {habit: saves}
metrics: {loss: 'loss (\S+)'}
resources: {time: 10}
"""


@pytest.fixture(autouse=True)
def programs(project):
    shutil.copytree(SUPPORT / "programs", project.path, dirs_exist_ok=True)
    yield
    (project.marks / "release").touch()


def submit(project, spec, *flags, status=0):
    project.write("mine.yaml", spec)
    return project.run("submit", "mine.yaml", *flags, status=status)


def starts(project):
    path = project.marks / "starts"
    return path.read_text().splitlines() if path.exists() else []


def wait_for_starts(project, count):
    wait_until(lambda: len(starts(project)) == count)


def finish(project, cluster):
    (project.marks / "release").touch()
    cluster.drain()


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_a_script_that_only_prints_gets_tables_plots_and_identity(project):
    submit(project, PLAIN)
    losses = [(seed * (1 - 2 * lr) ** 3) ** 2 for lr in (0.1, 0.25) for seed in (1, 2)]
    assert project.column("val_loss") == pytest.approx(losses)
    table = project.run("table", "mine", "--rows", "lr", "--value", "val_loss").stdout
    assert "0.655" in table
    project.run("plot", "mine", "--x", "step", "--y", "val_loss", "--out", "curves.png")
    assert "epoch 2 val loss" in project.run("logs", "mine", 0).stdout

    # Neither another pattern nor another seed runs a finished task again.
    submit(
        project, PLAIN.replace("{val_loss", r"{epoch: 'h (\d)', val_loss"), "--set", "seed=1,2,3"
    )
    assert project.column("epoch") == [2] * 6
    logs = [(project.folder(n, "mine") / "log.txt").read_text() for n in range(6)]
    assert [log.count("== running") for log in logs] == [1] * 6


def test_a_missing_metric_fails_the_task_and_a_corrected_pattern_runs_nothing(project):
    flags = ("--set", "seed=1", "--set", "lr=0.25")
    submit(project, PLAIN.replace("val loss", "valid loss"), *flags, status=1)
    assert "exited with 0 and no val_loss" in project.causes("mine")[0]
    submit(project, PLAIN, *flags)
    assert project.column("val_loss") == [1 / 64]
    assert project.run("logs", "mine", 0).stdout.count("== running") == 1


def test_failures_are_told_apart_by_cause(project):
    project.site(max_attempts=2)
    project.write(
        "fail.py",
        """
        import os, sys
        if sys.argv[1] == "kill":
            os.kill(os.getpid(), 9)
        sys.exit("no such corpus") if sys.argv[1] == "exit" else exec(sys.argv[1])
        """,
    )
    how = "[1/0, exit, kill, raise MemoryError]"
    submit(project, f"command: python fail.py {{how}}\ngrid: {{how: {how}}}", status=1)
    assert project.causes("mine") == [
        "the program exited with 1: ZeroDivisionError: division by zero",
        "the program exited with 1: no such corpus",
        "killed (the program got signal 9, Killed)",
        "out of memory",
    ]
    assert [len(project.attempts(number, "mine")) for number in range(3)] == [1, 1, 2]


def test_a_hydra_application(project):
    project.write("conf/config.yaml", "optim: {lr: 1}\nwidth: 10")
    command = "command: python configured.py optim.lr={optim.lr} hydra.run.dir={dir}"
    name = "lr=(1,2)"  # Hydra's grammar needs quotes around a path with this in it.
    grid = "\ngrid: {optim.lr: [1e-5, 0.5, ']']}"
    submit(project, command + grid, "--name", name, status=1)
    assert project.column("loss", name) == pytest.approx([1e-4, 5])
    assert "OverrideParseException" in project.causes(name)[2]


@pytest.mark.extended
def test_a_hugging_face_trainer_resumes_across_two_time_limits(project, cluster):
    project.site(max_attempts=1)
    for step in (2, 4):
        (project.marks / f"hold-{step}").touch()
    metrics = """metrics: {loss: "'eval_loss': ([0-9.]+)"}"""
    submit(project, f"command: python finetune.py {{dir}}\n{metrics}\nresources: {{time: 10}}")
    for attempt, step in enumerate((2, 4), start=1):
        wait_until((project.marks / f"at-{step}").exists)
        cluster.pass_time(490)
        wait_until(lambda attempt=attempt: len(project.attempts(0, "mine")) > attempt)
        (project.marks / f"hold-{step}").unlink()
    (whole := project.marks / "whole").mkdir()
    by_hand = [sys.executable, project.path / "finetune.py", "."]
    alone = subprocess.check_output(by_hand, cwd=whole, env=project.environment, text=True)
    cluster.drain()
    endings = [attempt["ending"] for attempt in project.attempts(0, "mine")]
    assert (endings, cluster.workers[0].restarts) == (["interrupted"] * 2 + ["done"], 2)
    assert project.column("loss") == [float(re.findall(r"'eval_loss': ([0-9.]+)", alone)[-1])]


@pytest.mark.extended
def test_two_torchrun_tasks_at_once_do_not_clash_over_a_port(project):
    launcher = "env GLOO_SOCKET_IFNAME=lo torchrun --master-addr 127.0.0.1 --nproc-per-node 2"
    project.environment["PATH"] += ":/usr/bin"
    spec = f"command: {launcher} distributed.py {{x}}\ngrid: {{x: [1, 5]}}"
    submit(project, spec + "\nmetrics: {total: 'total (.+)'}", "--local", "--workers", "2")
    assert project.column("total") == [3, 11]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
def test_after_our_signal_an_exit_with_0_is_an_interruption(project, cluster, name):
    project.site(max_attempts=1)
    submit(project, SAVING if name == "SIGTERM" else f"{SAVING}stop_signal: {name}")
    for count in (1, 2):
        wait_for_starts(project, count)
        cluster.pass_time(490)
    wait_for_starts(project, 3)
    finish(project, cluster)
    folder = project.folder(0, "mine") / "output"
    assert starts(project) == [str(folder)] * 3
    assert (folder / "saves").read_text().split() == [name] * 2
    assert project.column("loss") == [1]


def test_a_preempted_program_saves_and_is_continued(project, cluster):
    submit(project, SAVING)
    wait_for_starts(project, 1)
    cluster.end("8812", "PREEMPTED")
    wait_for_starts(project, 2)
    finish(project, cluster)
    assert project.column("loss") == [1]


@pytest.mark.parametrize(("habit", "runs"), [("saves", 3), ("only prints", 1)])
def test_requeues_need_changed_files_and_have_a_cap(project, cluster, habit, runs):
    project.site(max_attempts=1, max_requeues=2, finishing_job=False)
    submit(project, SAVING, "--set", f"habit={habit}")
    for count in range(runs):
        wait_for_starts(project, count + 1)
        cluster.pass_time(490)
    cluster.drain()
    assert (project.causes("mine"), len(starts(project))) == (["timed out"], runs)


def test_a_function_that_saves_its_own_files_is_not_given_up_on(project, cluster):
    cluster.set(kill_wait=3)
    project.site(max_attempts=1)
    code = """
        import os, time
        from pathlib import Path

        def run(workspace):
            marks = Path(os.environ["MARKS"])
            with (workspace.folder / "mine.pt").open("a") as file, open(marks / "starts", "a") as f:
                print("more", file=file, flush=True), print(1, file=f)
            while not (marks / "release").exists():
                time.sleep(0.05)
            return {"loss": 1}
        """
    project.write("mine.py", code)
    submit(project, "study: mine:run")
    for count in (1, 2):
        wait_for_starts(project, count)
        cluster.end(cluster.workers[-1].id, "TIMEOUT")
    wait_for_starts(project, 3)
    finish(project, cluster)
    assert project.states("mine") == ["done"]


def test_cancelling_leaves_no_child_behind(project):
    project.write("mine.yaml", SAVING.replace("saves", "spawns"))
    running = project.start("submit", "mine.yaml")
    wait_for_starts(project, 1)
    project.run("cancel", "mine")
    running.communicate()
    pids = (project.marks / "pids").read_text().split()
    assert [has_ended(int(pid)) for pid in pids] == [True, True]
    assert project.states("mine") == ["cancelled"]


def test_a_child_that_ignores_signals_ends_with_its_program(project):
    project.write("run.sh", f"trap '' TERM HUP; {sys.executable} saving.py . deaf & echo pid $!")
    submit(project, "command: bash run.sh\nmetrics: {pid: 'pid (.+)'}")
    assert has_ended(int(project.column("pid")[0]))


def test_a_local_task_that_outlives_its_time_is_named(project):
    project.write("mine.yaml", SAVING)
    running = project.start("submit", "mine.yaml")
    wait_for_starts(project, 1)
    assert "perhaps hung" not in project.run("status", "mine", status=None).stdout
    path = project.folder(0, "mine") / "attempts/0001.json"
    children = psutil.Process(running.pid).children(True)
    (task,) = (child for child in children if "saving.py" in str(child.cmdline()))
    task.parent().suspend()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"started": "2020-01-01T00:00:00Z"}))
    named = next(line for line in running.stderr if "perhaps hung" in line)
    task.parent().resume()
    assert "hung: task 0." in named


def test_each_local_task_gets_as_many_gpus_as_it_asks_for(project):
    project.environment["CUDA_VISIBLE_DEVICES"] = "0,1,2,3,4"
    project.write("show.py", "import os; print('has', os.environ['CUDA_VISIBLE_DEVICES'][::2])")
    spec = "command: python show.py {x}\ngrid: {x: [1, 2]}\nmetrics: {gpus: 'has (.+)'}"
    submit(project, spec + "\nresources: {gpus: 2}")
    assert sorted(project.column("gpus")) == [1, 23]


def test_a_search_runs_only_what_it_needs(project):
    project.write("size.py", "import sys; print('score', int(int(sys.argv[1]) >= 11))")
    spec = (
        "command: python size.py {n}\ngrid: {n: {from: 1, to: 16}}\nmetrics: {score: 'score (.)'}"
    )
    submit(project, spec + "\nsearch: {axis: n, metric: score, threshold: 0.5}")
    assert {10, 11} <= set(project.column("n"))
    assert len(project.column("n")) <= 6
