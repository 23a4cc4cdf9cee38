"""Commands that run other software, such as Lightning, which must behave as if run by hand."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import pytest

from lengen_hpc.worker.environment import with_own_port
from messages import mentions
from project import SUPPORT
from waiting import wait_until

STRICT = """
command: python strict.py {args}
resume_args: --start=resume
params: {bias: False, decay: 0.0, lr: 1e-3}
grid: {width: {from: 1, to: 1}}
metrics:
  val_loss: val loss
  best:
    pattern: step (?P<step>\\d+):.val loss
    take: min
resources: {time: 10}
"""


@pytest.fixture
def submit(project):
    shutil.copytree(SUPPORT / "programs", project.path, dirs_exist_ok=True)

    def submit(spec, *flags, status=0):
        project.write("mine.yaml", spec)
        return project.run("submit", "mine.yaml", *flags, status=status)

    return submit


def runs(project):
    lines = (project.folder(0, "mine") / "log.txt").read_text().splitlines()
    return [line for line in lines if line.startswith("== running")]


def curve(project, name):
    lines = (project.folder(0, "mine") / "metrics.jsonl").read_text().splitlines()
    return {row["step"]: row[name] for row in map(json.loads, lines) if name in row}


@pytest.mark.slow
def test_a_script_that_checks_types_and_needs_a_flag_to_resume(project, cluster, submit):
    first = "strict.py --bias=False --decay=0.0 --lr=1e-3 --width=1"
    assert f"\npython {first}\n" in submit(STRICT, "--dry-run").stdout
    (project.marks / "hold").touch()
    submit(STRICT)
    wait_until((project.marks / "held").exists)
    cluster.pass_time(490)
    cluster.drain()
    assert [line.partition(first)[2] for line in runs(project)] == ["", " --start=resume"]
    assert (project.column("val_loss"), project.column("best")) == ([2], [1])
    assert curve(project, "best") == {0: 3, 1: 2, 2: 1, 3: 2}
    assert "has no steps" in project.run("plot", "mine", "--x=step", status=2).stderr


@pytest.mark.slow
def test_another_literal_makes_a_task_stale_until_it_is_kept_or_redone(project, submit):
    project.add_programs("echo")
    spec = "command: echo x 1 {args}\nmetrics: {x: x}\ngrid: {seed: [1, 2]}\nparams: {a: %s, b: %s}"
    submit(spec % ("false", "0.001"), "--workers=1")
    refusal = submit(spec % ("False", "1e-3"), status=2).stderr
    assert mentions(refusal, "a:", "false", "False")
    assert "b:" not in refusal
    submit(spec % ("False", "1e-3"), "--redo", "--where", "seed=2")
    assert project.stale() == [["the spelling of a"], []]
    assert "differ in code" in project.run("table", "mine", "--rows=b", status=2).stderr
    assert len({row["code"] for row in project.table("mine", "runs")}) == 2
    project.run("submit", "mine", "--keep")
    assert (project.stale(), len(runs(project))) == ([[], []], 1)
    assert len(project.table("mine", "summary")) == 1


@pytest.mark.slow
def test_a_failed_attempts_files_are_no_result_and_only_an_edit_runs_it_again(project, submit):
    project.write(
        "once.py",
        """
        import sys
        for name in ("metrics.json", "metrics.jsonl"):
            print('{"x": 9}', file=open(f"{sys.argv[1]}/{name}", "w"))
        sys.exit("too late")
        """,
    )
    spec = "command: python once.py {dir}\nmetrics: [x]"
    submit(spec, status=1)
    project.write("once.py", "print('x 1')")
    for variant in (spec, spec.replace("[x]", "{x: y}")):
        submit(variant, status=1)
        assert "exited with 0 and no x" in project.causes("mine")[0]
    assert len(runs(project)) == 2
    assert len(list(project.folder(0, "mine").glob("output/metrics.json*"))) == 2
    project.write("once.py", "print('y 2')")
    submit(spec.replace("[x]", "{x: y}"))
    assert project.column("x") == [2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "name"), [("like_lit.py", "USR1"), ("lit.py", "USR1"), ("lit.py", "TERM")]
)
def test_lightning_starts_its_own_ranks_and_resumes_its_own_save(
    project, cluster, submit, script, name
):
    if script == "lit.py":
        if not (found := importlib.util.find_spec("lightning")):
            pytest.skip("needs lightning")
        project.environment["PYTHONPATH"] += f":{Path(found.origin).parents[1]}"
        project.environment.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
    spec = f"command: python {script} {{dir}}\nstop_signal: {name}\n"
    submit(spec + "metrics: [loss, ranks]\nresources: {time: 10}")
    wait_until((project.marks / "held").exists)
    cluster.pass_time(490)
    if name == "TERM":  # Lightning's own handler leaves the ranks waiting for each other.
        cluster.set(kill_wait=1)
        cluster.pass_time(120)
    cluster.drain()
    assert len(runs(project)) == 2
    losses = curve(project, "loss")
    assert (list(losses), project.column("loss")) == (list(range(12)), [losses[11]])
    assert project.column("ranks") == [2]
    resumed = project.folder(0, "mine") / "output/lightning_logs/version_1/metrics.csv"
    assert resumed.read_text().split()[1].endswith(",6")


@pytest.mark.slow
def test_a_shell_can_trap_the_signal_that_slurm_warns_with(project, cluster, submit):
    project.write(
        "run.sh",
        f"""
        [ -e saved ] && echo x 1 && exit
        trap ': > saved; echo x 9; exit 0' USR2
        : > $MARKS/held
        {sys.executable} -c 'import time; time.sleep(600)' & wait
        """,
    )
    submit("command: bash run.sh\nmetrics: {x: x}\nstop_signal: SIGUSR2\nresources: {time: 10}")
    wait_until((project.marks / "held").exists)
    cluster.pass_time(490)
    cluster.drain()
    assert (project.column("x"), len(runs(project))) == ([1], 2)


@pytest.mark.slow
def test_a_launchers_workers_share_the_threads_and_have_time_to_save(project, cluster, submit):
    project.write(
        "show.py",
        "import os; print('threads', os.environ['OMP_NUM_THREADS'], 'wait', "
        "os.environ['TORCH_ELASTIC_SHUTDOWN_TIMEOUT'])",
    )
    project.add_programs("env")
    command = "command: env LOCAL_WORLD_SIZE={workers} python show.py\ngrid: {workers: [1, 2]}"
    submit(command + "\nmetrics: {threads: threads, wait: wait}\nresources: {cpus: 4}")
    cluster.drain()
    assert project.column("threads") == [4, 2]
    assert min(project.column("wait")) > 3600


def test_accelerate_gets_the_tasks_port_unless_it_has_one(monkeypatch):
    monkeypatch.setenv("MASTER_PORT", "4321")
    launch = ["env", "A=1", "bin/accelerate", "launch"]
    assert with_own_port([*launch, "a.py"]) == [*launch, "--main_process_port=4321", "a.py"]
    assert with_own_port(own := [*launch, "--main_process_port", "0", "a.py"]) == own
