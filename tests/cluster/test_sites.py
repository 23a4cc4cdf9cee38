"""Sites and shells whose configuration differs from SLURM's defaults."""

import json
import subprocess
from dataclasses import replace

import pytest

from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.slurm import sbatch
from lengen_hpc.cluster.slurm.queue import is_permanent_reason
from lengen_hpc.cluster.slurm.scripts import finishing_script, task_script
from lengen_hpc.errors import InputError, LengenError
from lengen_hpc.spec.resources import Resources
from lengen_hpc.store.job_files import REQUEUE_STATUS
from slurm_standin.sbatch import POLICY

QOS_REFUSAL = "Job's QOS not permitted to use this partition (main allows short not normal)"


@pytest.mark.parametrize(
    ("reason", "never_starts"),
    [
        (QOS_REFUSAL, True),
        ("Job's account not permitted to use this partition (gpu denies lab including lab)", True),
        ("MaxMemPerLimit", True),
        ("ReservationDeleted", True),
        ("Reservation course was deleted", True),
        ("Reservation course is invalid", True),
        ("Reservation", False),
        ("ReqNodeNotAvail, Reserved for maintenance", False),
        ("QOSMaxGRESPerUser", False),
    ],
)
def test_only_a_permanent_reason_means_that_a_job_never_starts(reason, never_starts):
    assert is_permanent_reason(reason) == never_starts


def test_status_shows_a_permanent_reason_that_slurm_gives_as_a_sentence(project, cluster):
    cluster.set(pending_reason=QOS_REFUSAL)
    project.run("submit", project.spec())
    shown = project.run("status", "toy", status=1).stdout
    assert f"never start jobs that are pending for {QOS_REFUSAL}" in shown


def test_a_number_in_a_notice_is_not_taken_for_the_jobs_id(project, cluster):
    cluster.set(slots=0, notice="Note: your job 4711 used 3% of its GPU")
    project.run("submit", project.spec())
    assert [(task["job"], task["state"]) for task in project.tasks("status", "toy")] == [
        ("8812", "queued")
    ]
    assert cluster.finishers[0].options["dependency"] == "afterany:8812"


def test_a_notice_changes_nothing_else_that_is_read_from_sbatch():
    notice = "sbatch: MaxTime in partition old is now 1 day\n"
    accepted = "sbatch: Job 7 to start at 2031-01-01 using 1 processors on nodes a in partition new"
    assert sbatch.partition_in(notice + accepted) == "new"
    assert sbatch.RefusalError(notice + POLICY).is_submit_limit
    assert sbatch.job_id_in("Queued as job 12") == "12"
    with pytest.raises(LengenError, match="printed no job ID"):
        sbatch.job_id_in("Your job 11 has ended. Queued as job 12")


def test_the_time_warning_is_the_signal_that_the_worker_expects(project):
    project.environment["SUBMITIT_PREEMPT_SIGNAL"] = "USR1"
    assert (
        "#SBATCH --signal=USR2@120\n" in project.run("submit", project.spec(), "--dry-run").stdout
    )


def test_export_none_loses_neither_the_setup_nor_the_users_sbatch_variables(project, cluster):
    python = project.path / "python"
    python.write_text('#!/bin/sh\necho "$3 $LOADED $SBATCH_QOS" >> seen\n')
    python.chmod(0o755)
    project.site(python=str(python), setup=["export LOADED=yes"])
    project.environment.update(SBATCH_EXPORT="NONE", SLURM_EXPORT_ENV="ALL", SBATCH_QOS="long")
    project.run("submit", project.spec())
    cluster.drain()
    assert (project.path / "seen").read_text().splitlines() == ["work yes ", "finish yes long"]


def run_task_script(folder, *setup):
    """Run a batch script with an srun that asks for a requeue, and an scontrol that only prints."""
    fakes = [f"srun() {{ echo ran; return {REQUEUE_STATUS}; }}", 'scontrol() { echo "$1"; }']
    site = Site(setup=list(setup))
    script = task_script(site, Resources(), folder=folder, code=folder, name="toy", size=1)
    (folder / "job.sh").write_text(sbatch.render(replace(script, setup=fakes + script.setup)))
    command = ["bash", folder / "job.sh"]
    return subprocess.run(command, cwd=folder, env={"SLURM_JOB_ID": "7"}, capture_output=True)


@pytest.mark.parametrize("line", ["module load absent", "source absent/bin/activate"])
def test_a_setup_line_that_fails_stops_the_job_and_is_reported(tmp_path, line):
    reply = run_task_script(tmp_path, "module() { return 1; }", line, "echo later")
    assert (reply.returncode, reply.stdout) == (1, b"")
    number = (tmp_path / "job.sh").read_text().splitlines().index(line) + 1
    assert f"setup failed at line {number} " in reply.stderr.decode()


@pytest.mark.parametrize(
    "setup",
    [
        ["set -euo pipefail"],
        ["false || true", "[ -f absent ] && source absent"],
        ["if false; then", "exit 3", "fi"],
        ["module() { false; true; }", "module load cuda"],
        ["echo 'false; true' > activate", "source ./activate"],
    ],
    ids=["set -e", "guarded", "several lines", "inside a function", "inside a sourced file"],
)
def test_a_working_setup_lets_the_job_run_and_requeue_itself(tmp_path, setup):
    assert run_task_script(tmp_path, *setup).stdout.split() == [b"ran", b"requeue"]


def test_jobs_are_submitted_while_every_node_is_drained(project, cluster):
    cluster.set(is_drained=True)
    project.run("submit", project.spec())
    assert (project.states(), len(cluster.finishers)) == (["queued"], 1)
    assert "some may be drained" in project.run("doctor", "--timeout", 0).stderr


def test_the_profiles_cluster_beats_the_shells_for_both_kinds_of_job(tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_CLUSTERS", "other")
    site, place = Site(sbatch_args=["--cluster=far"]), {"folder": tmp_path, "code": tmp_path}
    for script in (
        task_script(site, Resources(), name="toy", size=1, **place),
        finishing_script(site, name="toy", after=[], is_delayed=False, **place),
    ):
        assert (script.flags["clusters"], "SBATCH_CLUSTERS" in script.hidden) == ("far", True)


def test_jobs_on_another_cluster_are_found_and_cancelled_there(project, cluster):
    cluster.set(is_remote=True, slots=0, max_array_size=2)
    project.environment["SBATCH_CLUSTERS"] = "standin"
    project.run("submit", project.spec(grid={"x": [1, 2, 3]}))
    assert (cluster.array_sizes(), len(cluster.finishers)) == ([2, 1], 1)

    project.reset_environment()
    assert project.states() == ["queued"] * 3
    cluster.end("8814", "NODE_FAIL")
    cluster.set(forgets=True)
    assert project.causes() == [None, None, "node failure"]
    project.run("cancel", "toy")
    assert not any(job.is_alive for job in cluster.queue.jobs)


def test_no_job_waits_for_an_id_of_another_cluster(project, cluster):
    cluster.set(slots=0)
    project.run("submit", project.spec(grid={"x": [1]}))
    project.site(sbatch_args=["--clusters=standin"])
    project.run("submit", project.spec(grid={"x": [1, 2]}))
    assert cluster.finishers[-1].options["dependency"] == f"afterany:{cluster.workers[1].id}"


@pytest.mark.parametrize(
    "settings",
    [{"sbatch_args": ["--clusters=a,b"]}, {"finishing_sbatch_args": ["--clusters=b"]}],
    ids=["a list", "the finishing job's own"],
)
def test_a_sweep_is_not_spread_over_clusters(settings):
    with pytest.raises(InputError, match="only within one cluster"):
        Site(**settings).check(Resources())


def test_a_stored_profile_omits_unset_keys_that_a_queued_jobs_code_may_refuse():
    assert not {"mem_flag", "max_mem_per_cpu"} & Site().model_dump().keys()
    site = Site(mem_flag="none", max_mem_per_cpu="4G")
    assert Site.model_validate(json.loads(json.dumps(site.model_dump()))) == site
