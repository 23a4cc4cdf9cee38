"""`doctor`: its checks of a site, and its rehearsal of a sweep."""

import re
import signal
import sys

import pytest
import yaml

from project import TINY_ALGORITHMIC, TINY_SORTING
from waiting import wait_until
from wrappers import SWALLOWS_SIGNALS, WITHOUT_EXEC, write_wrapper

pytestmark = pytest.mark.slow

SITE_TOPICS = ["commands", "partition", "limits", "accounting", "task job", "finishing job"]
JOB_TOPICS = ["rehearsal", "node", "locks", "time warning", "resume", "finishing", "sbatch in jobs"]


def findings(reply):
    lines = reply.stderr.partition("\n\nFor the spec:")[0].splitlines()
    return {line[6:21].strip(): line[:5].strip() for line in lines}


def test_doctor_passes_a_working_site_and_leaves_nothing_behind(project, cluster):
    project.preload_torch()
    reply = project.run("doctor")
    assert findings(reply) == dict.fromkeys([*SITE_TOPICS, *JOB_TOPICS], "ok")
    assert project.files() == []


def test_doctor_reports_what_a_restrictive_site_lacks(project, cluster):
    project.preload_torch()
    cluster.set(accounting=False, allows_sbatch_in_jobs=False)
    project.inject_faults(FLOCK="useless")
    noted = {topic for topic, level in findings(project.run("doctor")).items() if level == "note"}
    assert noted == {"accounting", "locks", "sbatch in jobs"}


def test_doctor_finds_a_python_that_the_nodes_lack(project, cluster):
    project.site(python="/absent/python")
    assert "/absent/python" in project.run("doctor", status=1).stderr


def test_doctor_cancels_a_test_job_that_never_starts(project, cluster):
    cluster.set(slots=0)
    assert "still PENDING (Priority)" in project.run("doctor", "--timeout", 1).stderr
    assert [job.state for job in cluster.queue.jobs] == ["CANCELLED"] * 2


def test_doctor_drafts_a_profile_that_fixes_what_it_found(project, cluster):
    cluster.set(max_array_size=50, max_submit_jobs=200)
    project.site(account="lab")
    arguments = (project.spec(resources={"gpus": 1}), "--timeout", 0)
    reply = project.run("doctor", *arguments, status=1)
    assert "it has no GPUs" in reply.stderr
    assert yaml.safe_load(reply.stdout) == {
        **{"account": "lab", "partition": "gpu", "finishing_partition": "main"},
        **{"max_mem": "256G", "max_array_size": 50, "max_submit_jobs": 200},
    }
    (project.path / "slurm/generic.yaml").write_text(reply.stdout)
    project.run("doctor", *arguments)
    project.spec(resources={"gpus": 1, "time": "11h"})
    assert "resources.time exceeds that" in project.run("doctor", *arguments, status=1).stderr


def test_doctor_without_slurm_says_which_commands_are_missing(project):
    assert "not on the PATH: sbatch, srun" in project.run("doctor", status=1).stderr


def test_doctor_rehearses_the_costliest_task_and_suggests_resources(project, cluster):
    project.preload_torch()
    params = TINY_SORTING | {"train_max_k": 3, "test_min_k": 4, "max_iters": 100_000}
    sections = {"grid": {"seed": [1, 2]}, "resources": {"time": "9h", "mem": "16G"}}
    spec = project.spec("small", "sorting", params=params | {"test_max_k": 7}, **sections)
    reply = project.run("doctor", spec, "--set", "n_embd=8,16")
    measured = ["device", "speed", "memory", "hours", "speed-up"]
    assert findings(reply) == dict.fromkeys([*SITE_TOPICS, *JOB_TOPICS, *measured], "ok")
    assert "with seed=2 n_embd=16\n" in reply.stderr
    step = float(re.search(r"(\S+) s a step, and \S+ s to score length 7", reply.stderr)[1])
    hours = float(re.search(r"about (\S+) core-hours for 4 tasks", reply.stderr)[1])
    assert 2 < hours * 3600 / (100_000 * step) < 6
    suggested = yaml.safe_load(reply.stderr.partition("For the spec:")[2])["resources"]
    assert suggested["mem"] in ("1G", "2G")
    assert suggested["time"] < "9:00:00"
    assert project.files() == ["small.yaml"]


def test_doctor_rehearses_a_stage_and_says_which_hours_it_cannot_know(project, cluster):
    project.preload_torch()
    stages = [{"max_iters": 500}, {"self_train": True, "train_max_length": 4, "max_iters": 900}]
    sections = {"grid": {"model": ["transformer", "lstm"]}, "stages": stages}
    reply = project.run(
        "doctor", project.spec("s", "algorithmic", params=TINY_ALGORITHMIC, **sections)
    )
    assert re.search(r"note +hours .* for 3 tasks.* Unknown for 3 more", reply.stderr)


def test_doctor_never_runs_a_users_command(project, cluster):
    project.preload_torch()
    project.write("s.yaml", "command: bash -c 'echo x 1 > $MARKS/ran'\nmetrics: {x: x}\n")
    assert set(findings(project.run("doctor", "s.yaml")).values()) == {"ok"}
    assert (project.files(), list(project.marks.iterdir())) == (["s.yaml"], [])


def test_doctor_reports_a_model_that_fails_on_the_node(project, cluster):
    project.preload_torch()
    project.write("mine.py", "def loss(logits, targets, model): raise ValueError('no such loss')")
    params = TINY_SORTING | {"train_max_k": 3, "objective": "mine:loss"}
    reply = project.run("doctor", project.spec("s", "sorting", params=params), status=1)
    assert re.search(r"FAIL +task +ValueError: no such loss", reply.stderr)


@pytest.mark.parametrize("study", ["sorting", "toy_study:ToyStudy"])
def test_doctor_fails_a_gpu_that_torch_cannot_use(project, cluster, study):
    project.preload_torch()
    project.site(partition="gpu", finishing_partition="main")
    reply = project.run("doctor", project.spec("s", study, resources={"gpus": 1}), status=1)
    assert findings(reply)["device"] == "FAIL"


@pytest.mark.parametrize(
    ("wrapper", "cause"),
    [(WITHOUT_EXEC, "killed the wrapper"), (SWALLOWS_SIGNALS, "did not reach Python in 3 s")],
    ids=["without exec", "swallowing"],
)
def test_doctor_fails_a_wrapper_that_keeps_the_warning_from_python(
    project, cluster, wrapper, cause
):
    project.site(python=write_wrapper(project, wrapper), finishing_python=sys.executable)
    reply = project.run("doctor", "--timeout", 3, status=1)
    assert re.search(f"FAIL +time warning .*{cause}.* with `exec`", reply.stderr)
    assert project.files() == ["slurm", "slurm/generic.yaml"]


def test_doctor_notes_a_site_that_refuses_to_requeue(project, cluster):
    project.preload_torch()
    cluster.set(allows_requeue=False)
    assert "so the finishing job submitted its task again" in project.run("doctor").stderr
    project.site(finishing_job=False)
    assert "a task longer than one job needs `resume`" in project.run("doctor").stderr


def test_doctor_goes_on_after_a_preemption_before_its_warning(project, cluster):
    project.preload_torch()
    code = """
        import os, pathlib, time
        if "SLURM_JOB_ID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ:
            if os.environ["SLURM_JOB_NAME"].count("finish") == 0:
                pathlib.Path(os.environ["MARKS"], "importing").touch()
                time.sleep(60)
        def run(): ...
        """
    cluster.set(kill_wait=0.1)
    doctor = project.start("doctor", project.study(code))
    wait_until((project.marks / "importing").exists)
    cluster.end(cluster.workers[0].id, "PENDING")
    assert "the task got the signal, and saved" in doctor.communicate()[1]
    assert doctor.wait() == 0


def test_a_trial_of_speed_ups_that_kills_the_task_is_no_failure(project, cluster):
    project.preload_torch()
    code = """
        import os
        from lengen_hpc.sweep.rehearsal import Rehearsal
        from toy_study import ToyStudy
        class Deadly(Rehearsal):
            def try_speed_ups(self): os.kill(os.getpid(), 9)
        class Study(ToyStudy):
            def rehearsal(self, params, workspace): return Deadly()
        """
    project.write("mine.py", code)
    found = findings(project.run("doctor", project.spec(study="mine:Study")))
    assert (found["resume"], found["speed-up"], found["finishing"]) == ("ok", "note", "ok")


def test_doctor_fails_a_finishing_job_that_cannot_start(project, cluster):
    project.preload_torch()
    project.site(finishing_python="/absent/python")
    assert re.search("FAIL +finishing .*/absent/python", project.run("doctor", status=1).stderr)


def test_a_stopped_doctor_leaves_no_job_and_no_file(project, cluster):
    cluster.set(slots=0)
    doctor = project.start("doctor")
    wait_until(lambda: cluster.finishers)
    doctor.send_signal(signal.SIGTERM)
    assert doctor.wait() == 130
    assert ({job.state for job in cluster.queue.jobs}, project.files()) == ({"CANCELLED"}, [])
