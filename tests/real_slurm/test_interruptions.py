"""Real time limits, preemption, failing nodes and memory limits."""

import pytest

from project import TINY_SORTING, Project
from waiting import wait_until


def paced(project, minutes=10):
    params = TINY_SORTING | {"train_max_k": 3, "max_iters": 3000, "save_every_seconds": 1}
    resources = {"cpus": 1, "time": minutes}
    study = "paced_sorting:Sorting"
    return project.spec(study=study, params=params, grid={"seed": [1, 2]}, resources=resources)


@pytest.fixture(scope="module")
def local_weights(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("local") / "project")
    project.run("submit", paced(project), "--local")
    return project.weights("toy")


def start_slowly(project, minutes=10, **site):
    project.site(pack_seconds=0, **site)
    (project.marks / "slow").touch()
    project.run("submit", paced(project, minutes))
    wait_until(lambda: len(list(project.path.glob("checkpoints/toy/*/resume_*"))) == 4)


def finish(project, slurm):
    wait_until(lambda: len(project.attempts(0)) > 1)
    (project.marks / "slow").unlink()
    slurm.drain()
    assert len(project.table("toy", "runs")) == 2
    assert project.attempts(0)[1]["first_step"] == project.attempts(0)[0]["saved_step"] > 0
    return project.weights("toy")


def test_a_job_saves_and_requeues_itself_before_a_limit_of_one_minute(
    project, slurm, local_weights
):
    start_slowly(project, minutes=1, max_attempts=1)
    assert finish(project, slurm) == local_weights
    assert [job.state for job in slurm.workers] == ["COMPLETED"] * 2
    assert all(int(job.restarts) for job in slurm.workers)


def test_a_job_that_may_not_be_requeued_is_continued_by_the_finishing_job(
    project, slurm, local_weights
):
    start_slowly(project, minutes=1, sbatch_args=["--no-requeue"])
    assert finish(project, slurm) == local_weights
    assert slurm.array_sizes()[:2] == [2, 2]


@pytest.mark.parametrize("mode", ["REQUEUE", "CANCEL"])
def test_a_preempted_task_saves_and_resumes(project, slurm, local_weights, mode):
    slurm.run("scontrol", "update", "PartitionName=normal", f"PreemptMode={mode}")
    start_slowly(project)
    slurm.preempt_all()
    assert finish(project, slurm) == local_weights
    assert [attempt["ending"] for attempt in project.attempts(0)] == ["interrupted", "done"]
    assert slurm.array_sizes() == {"REQUEUE": [2], "CANCEL": [2, 2]}[mode]


@pytest.mark.parametrize("flags", [[], ["--no-requeue"]], ids=["requeued", "submitted again"])
def test_a_task_on_a_node_set_down_resumes_on_another(project, slurm, local_weights, flags):
    start_slowly(project, sbatch_args=flags)
    slurm.set_down(node := project.attempts(0)[0]["host"])
    assert finish(project, slurm) == local_weights
    assert project.attempts(0)[1]["host"] != node


def test_a_command_that_is_edited_while_it_waits_is_requeued_as_it_was_submitted(project, slurm):
    script = """
        import os, pathlib, time
        save, marks = pathlib.Path("out/seen.txt"), pathlib.Path(os.environ["MARKS"])
        save.parent.mkdir(exist_ok=True)
        with save.open("a") as file:
            file.write(pathlib.Path("config.txt").read_text())
        (marks / save.read_text()).touch()
        while not (marks / "release").exists():
            time.sleep(0.1)
        print("seen", save.read_text())
        """
    project.write("train.py", script)
    project.write("config.txt", "1")
    project.write("run.sh", "python train.py")
    slurm.pause()
    project.run(
        "submit", project.spec(study=None, command="bash run.sh", metrics={"x": "seen (.+)"})
    )
    project.write("config.txt", "2")
    project.write("train.py", "raise SystemExit('edited')")
    slurm.unpause()
    wait_until((project.marks / "1").exists)
    slurm.set_down(node := project.attempts(0)[0]["host"])
    wait_until((project.marks / "11").exists)
    (project.marks / "release").touch()
    slurm.drain()
    assert (project.column("x", "toy"), slurm.workers[0].restarts) == ([11], "1")
    assert project.attempts(0)[1]["host"] != node
    assert (project.folder(0) / "files/out/seen.txt").read_text() == "11"
    assert project.stale("toy") == [["config.txt", "train.py"]]


def test_a_shell_traps_the_warning_is_no_rank_and_gets_its_flag_to_resume(project, slurm):
    script = """
        [ "$1" = --resume ] && echo "ranks ${SLURM_NTASKS:-0}${SLURM_PROCID:-}" && exit
        trap ': > saved; echo ranks 9; exit 0' USR2
        python -c 'import time; time.sleep(600)' & wait
        """
    project.write("run.sh", script)
    program = {"command": "bash run.sh", "resume_args": "--resume", "stop_signal": "SIGUSR2"}
    spec = project.spec(study=None, **program, metrics={"x": "ranks"}, resources={"time": 1})
    project.run("submit", spec)
    slurm.drain()
    assert (project.column("x", "toy"), slurm.workers[0].restarts) == ([0], "1")


def test_a_task_that_ignores_the_warning_times_out(project, slurm):
    project.site(finishing_job=False)
    project.hold()
    project.run("submit", project.spec(params={"fault": "deaf"}, resources={"time": 1}))
    slurm.drain()
    assert project.causes() == ["timed out"]
    assert "DUE TO TIME LIMIT" in project.run("status", "toy", status=1).stdout


def test_a_task_over_its_memory_gets_more(project, slurm):
    project.run("submit", project.spec(params={"fault": "greedy"}, resources={"mem": "400M"}))
    slurm.drain()
    assert ([job.mem for job in slurm.workers], project.states()) == (["400M", "800M"], ["done"])


def test_a_crash_is_retried_and_an_exception_is_not(project, slurm):
    project.site(max_attempts=2)
    project.run("submit", project.spec(grid={"fault": ["raise", "kill", "none"]}))
    slurm.drain()
    assert project.causes() == ["ValueError: the toy broke at 0", "killed (signal 9, Killed)", None]
    assert project.run_counts() == [1, 2, 1]
