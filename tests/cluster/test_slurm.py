"""Submitting to SLURM and reading the state of jobs, through the stand-in."""

import getpass
import json
import re
import sys

import pytest

from lengen_hpc.cluster.site import Site, load_profile
from lengen_hpc.errors import InputError
from project import REPOSITORY
from wrappers import WITHOUT_EXEC, write_wrapper

AWKWARD = 'it\'s a "trial" $(touch hacked) `touch hacked`; #1'


@pytest.mark.slow
def test_one_array_carries_the_resources_and_the_site(project, cluster):
    (project.path / "site.yaml").write_text(
        "partition: gpu\naccount: 010\nconstraint: a|b\ngpu_type: a100\nmax_running: 2\n"
        "finishing_partition: main\nsetup: echo $SLURM_ARRAY_TASK_ID >> set-up\n"
        "sbatch_args: [--exclusive, --nice=5]\nsrun_args: --cpu-bind=none\n"
    )
    resources = {"gpus": 2, "cpus": 3, "mem": "1.5GB", "time": "1:30:00"}
    spec = project.spec(grid={"x": [1, 2, 3]}, resources=resources)
    assert (
        "Submitted job 8812: 3 tasks" in project.run("submit", spec, "--site", "site.yaml").stderr
    )
    cluster.drain()

    expected = {
        **{"array": "0-2%2", "gres": "gpu:a100:2", "cpus-per-task": "3", "mem": "1536M"},
        **{"time": "90", "partition": "gpu", "account": "010", "constraint": "a|b"},
        **{"exclusive": "", "nice": "5", "ntasks-per-node": "1"},
    }
    assert expected.items() <= cluster.queue.jobs[0].options.items()
    assert sorted((project.path / "set-up").read_text().split()) == ["0", "1", "2"]
    assert project.states() == ["done"] * 3
    (task,) = project.tasks("decode", "toy", "8812_2")
    assert task["params"]["x"] == 3
    assert project.tasks("decode", "toy", cluster.workers[1].raw_id)[0]["params"]["x"] == 2
    assert len(project.tasks("decode", "toy", cluster.workers[2].raw_id)) == 3
    assert "task_0002: done" in project.run("logs", "toy", 2, "--job").stdout
    result = json.loads((project.path / task["dir"] / "result.json").read_text())
    assert result["details"]["OMP_NUM_THREADS"] == "3"


@pytest.mark.slow
@pytest.mark.parametrize("values", [[1], [1, 2]], ids=["plain job", "array"])
def test_a_dry_run_writes_nothing_and_shows_the_real_script(project, cluster, values):
    spec = project.spec(grid={"x": values})
    printed = project.run("submit", spec, "--dry-run").stdout
    assert (project.files(), cluster.take_calls()) == (["toy.yaml"], ["scontrol", "sinfo"])
    project.run("submit", spec, "--wait")
    job = cluster.queue.jobs[0]
    printed = re.sub(r"toy-[0-9a-f]{6}", job.name, printed)
    assert printed.endswith(cluster.context(job)["script"] + "\n")
    assert len(project.table("toy", "runs")) == len(values)


@pytest.mark.slow
def test_queued_running_and_done_tasks_are_never_submitted_again(project, cluster):
    project.site(finishing_job=False)
    project.run("submit", project.spec(grid={"x": [1]}), "--wait")
    project.hold()
    cluster.set(slots=1)
    project.run("submit", project.spec(grid={"x": [1, 2, 3]}))
    project.wait_at(1, 1)
    project.environment["SQUEUE_PARTITION"] = "another"
    cluster.set(accounting=False)
    assert project.states() == ["done", "running", "queued"]
    assert "Nothing to submit" in project.run("submit", "toy.yaml").stderr
    project.release()
    cluster.drain()
    assert project.run_counts() == [1, 1, 1]


def test_the_scheduler_is_not_asked_about_finished_tasks(project, cluster):
    project.run("submit", project.spec(), "--wait")
    cluster.drain()
    cluster.take_calls()
    assert (project.states(), cluster.take_calls()) == (["done"], [])


@pytest.mark.slow
def test_status_calls_the_scheduler_twice_however_many_arrays_there_are(project, cluster):
    cluster.set(slots=0, max_array_size=2)
    project.run("submit", project.spec(grid={"x": list(range(12))}))
    cluster.run("scancel", "8812", "8816")
    cluster.take_calls()
    assert "Priority: 8 (tasks 2-3, 6-11)" in project.run("status", "toy").stdout
    assert cluster.take_calls() == ["squeue", "sacct"]


@pytest.mark.slow
@pytest.mark.parametrize("forgets", [False, True], ids=["from squeue", "from sacct"])
def test_cancelled_tasks_are_shown_and_submitted_again(project, cluster, forgets):
    cluster.set(slots=0, forgets=forgets)
    project.run("submit", project.spec(grid={"x": [1, 2, 3]}))
    cluster.run("scancel", "8812_1", "8812_2")
    assert project.states() == ["queued", "cancelled", "cancelled"]
    project.run("submit", "toy.yaml")
    assert [task["job"] for task in project.tasks("status", "toy")] == [
        "8812_0",
        "8816_0",
        "8816_1",
    ]


def test_jobs_in_any_state_not_known_to_have_ended_are_alive(project, cluster):
    cluster.set(slots=0)
    project.run("submit", project.spec(grid={"x": [1, 2, 3, 4]}))
    for index, state in enumerate(["CONFIGURING", "SUSPENDED", "REQUEUE_HOLD", "DAYDREAMING"]):
        cluster.show_as(f"8812_{index}", state)
    assert project.states() == ["queued"] * 4
    project.run("resume", "toy")
    assert cluster.array_sizes() == [4]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"), [("Socket timed out", "Socket timed out"), ("hang", "no answer in 2 s")]
)
def test_a_failing_or_hanging_squeue_never_causes_a_resubmission(project, cluster, fault, message):
    cluster.set(slots=0)
    project.run("submit", project.spec())
    cluster.set(broken={"squeue": fault})
    project.environment["LENGEN_SLURM_TIMEOUT"] = "2"
    for command in ("submit", "resume"):
        reply = project.run(command, "toy.yaml", "--json", status=1)
        assert message in reply.stderr
        assert json.loads(reply.stdout)["tasks"][0]["state"] == "queued"
    assert len(cluster.queue.jobs) == 2


@pytest.mark.slow
def test_a_forgotten_job_whose_id_is_reused_is_not_taken_for_ours(project, cluster):
    cluster.set(slots=0)
    project.run("submit", project.spec())
    cluster.set(jobs=[])
    cluster.add_foreign_job(8812, getpass.getuser())
    assert project.causes() == ["the job vanished"]
    project.run("cancel", "toy")
    assert [job.state for job in cluster.queue.jobs] == ["PENDING"]
    project.run("resume", "toy")
    assert project.states() == ["queued"]


@pytest.mark.slow
def test_without_accounting_the_workers_own_records_still_give_the_causes(project, cluster):
    cluster.set(accounting=False, forgets=True)
    project.site(max_attempts=2)
    project.run("submit", project.spec(grid={"fault": ["raise", "kill", "none"]}))
    cluster.drain()
    assert project.causes() == ["ValueError: the toy broke at 0", "killed (signal 9, Killed)", None]
    assert project.run_counts() == [1, 2, 1]


def test_submitting_from_inside_a_job_hides_only_the_conflicting_variables(project, cluster):
    project.site(finishing_job=False)
    outer = {"SLURM_JOB_ID": "5", "SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "7"}
    outer |= {"SLURM_MEM_PER_CPU": "1", "SLURM_PROCID": "3", "SBATCH_JOB_NAME": "mine"}
    outer |= {"SBATCH_ERROR": "elsewhere.err"}
    outer |= {"SBATCH_MEM_PER_NODE": "1G", "SLURM_CONF": "/site.conf", "SBATCH_ACCOUNT": "a"}
    project.environment.update(outer)
    project.run("submit", project.spec(resources={"mem": "3G"}))
    cluster.drain()
    assert project.states() == ["done"]
    (job,) = cluster.workers
    assert outer.keys() & cluster.context(job)["environment"] == {"SLURM_CONF", "SBATCH_ACCOUNT"}
    assert (job.options["mem"], job.options["account"]) == ("3G", "a")


@pytest.mark.slow
def test_a_site_whose_srun_needs_arguments_is_fixed_in_its_profile(project, cluster):
    cluster.set(srun_needs="--mpi=none")
    project.site(max_attempts=1)
    project.run("submit", project.spec())
    cluster.drain()
    shown = project.run("status", "toy", status=1).stdout
    assert "the job crashed: 1" in shown
    assert "| srun: error: Unable to create step" in shown
    assert "Invalid MPI plugin" in project.run("logs", "toy", 0).stdout
    project.site(srun_args=["--mpi=none"])
    project.run("resume", "toy", "--wait")


@pytest.mark.slow
@pytest.mark.parametrize("srun_args", [[], ["--ntasks=3"]])
def test_a_whole_node_starts_one_copy_of_a_task(project, cluster, srun_args):
    cluster.set(whole_nodes=True)
    project.site(srun_args=srun_args)
    project.run("submit", project.spec(), "--wait")
    cluster.drain()
    assert project.run("logs", "toy", 0, "--job").stdout.count("task_0000: started") == 1
    assert project.run_counts() == [1]


@pytest.mark.slow
def test_tasks_run_in_the_container_and_the_finishing_job_outside(project, cluster):
    apptainer = cluster.bin / "apptainer"
    apptainer.write_text('#!/bin/sh\necho "$1 $2 $3 $7" >> contained\nshift 3\nPATH= exec "$@"\n')
    apptainer.chmod(0o755)
    project.site(container=["apptainer", "exec", "--nv", "my $(image).sif"])
    project.hold()
    project.run("submit", project.spec(resources={"time": 10}))
    project.wait_at(1, 0)
    cluster.pass_time(540)
    project.wait_for_runs(2)
    project.release()
    cluster.drain()
    assert (project.path / "contained").read_text() == "exec --nv my $(image).sif work\n" * 2
    assert len(project.table("toy", "runs")) == 1


def test_with_pyxis_the_finishing_job_runs_the_hosts_python(project, cluster):
    cluster.set(slots=0)
    project.site(python="/in/the/image/python", srun_args=["--container-image=torch.sqsh"])
    project.run("submit", project.spec())
    task_script, finishing_script = (cluster.context(job)["script"] for job in cluster.queue.jobs)
    assert "--container-image=torch.sqsh /in/the/image/python " in task_script
    assert task_script.count("/in/the/image") == 1
    assert f"\n{sys.executable} " in finishing_script


def test_a_wrapper_that_dies_of_the_time_warning_is_named_as_the_cause(project, cluster):
    project.site(python=write_wrapper(project, WITHOUT_EXEC), finishing_job=False)
    project.hold()
    project.run("submit", project.spec(resources={"time": 10}))
    project.wait_at(1, 0)
    cluster.pass_time(540)
    cluster.drain()
    assert project.causes() == ["the time warning killed the job's wrapper"]
    assert "must start Python with `exec`" in project.run("status", "toy", status=1).stdout


def test_a_sweep_remembers_its_site(project, cluster):
    cluster.set(slots=0)
    (project.path / "mine.yaml").write_text("account: lab")
    project.run("submit", project.spec(grid={"x": [1]}), "--site", "mine.yaml")
    project.run("submit", project.spec(grid={"x": [1, 2]}))
    assert [job.options["account"] for job in cluster.workers] == ["lab", "lab"]


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--wait", "--local"])
def test_awkward_text_stays_text_in_every_path_and_script(project, cluster, flag):
    (project.path / "site.yaml").write_text(json.dumps({"account": AWKWARD}))
    spec = project.spec(name=AWKWARD, grid={"label": [AWKWARD, "=1+1"]})
    project.environment["LENGEN_ROOT"] = AWKWARD
    project.run("submit", spec, flag, "--site", "site.yaml")
    assert project.states(AWKWARD) == ["done", "done"]
    assert AWKWARD in (
        project.path / AWKWARD / "analysis" / AWKWARD / "runs.csv"
    ).read_text().replace('""', '"')
    assert not list(project.path.parent.rglob("hacked"))
    accounts = [job.options["account"] for job in cluster.workers]
    assert accounts == ([AWKWARD] * 2 if flag == "--wait" else [])


def test_a_root_that_slurm_would_rewrite_is_refused(project, cluster):
    assert "'%'" in project.run("submit", project.spec(), "--root", "100%x", status=2).stderr
    assert project.files() == ["toy.yaml"]


def test_a_site_without_sbatch_is_refused_rather_than_run_on_the_login_node(project):
    arguments = (project.spec(), "--site", REPOSITORY / "slurm/gres.yaml")
    assert "sbatch is not on the PATH" in project.run("submit", *arguments, status=2).stderr


@pytest.mark.parametrize(
    ("profile", "line"),
    [("generic", "--gres=gpu:1"), ("gres", "--gres=gpu:a100:1"), ("gpus", "--gpus=1")],
)
def test_each_shipped_profile_asks_for_gpus_in_its_own_way(project, profile, line):
    project.run("init")
    script = project.run("submit", "sweeps/sorting.yaml", "--dry-run", "--site", profile).stdout
    assert f"#SBATCH {line}\n" in script


def test_the_generic_profile_explains_every_key_and_holds_the_defaults():
    text = (REPOSITORY / "slurm/generic.yaml").read_text()
    assert [key for key in Site.model_fields if f"{key}:" not in text] == []
    assert load_profile(REPOSITORY, "generic").site == Site()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("partiton: gpu", "did you mean partition?"),
        ('partition: "gpu\\ntouch hacked"', "must be one line"),
        ("sbatch_args: [--array=0-9]", "cannot be overridden"),
        ("sbatch_args: [--time=5]", "belongs in the spec's resources"),
        ("sbatch_args: [-p gpu]", "must look like --flag"),
    ],
)
def test_a_mistake_in_a_profile_is_refused_with_its_line(tmp_path, content, cause):
    (tmp_path / "site.yaml").write_text(f"qos: normal\n{content}\n")
    with pytest.raises(InputError, match=rf"(?s)site\.yaml:2: .*{re.escape(cause)}"):
        load_profile(tmp_path, tmp_path / "site.yaml")
