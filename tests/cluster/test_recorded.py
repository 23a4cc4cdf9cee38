"""The parsers, on output of a real SLURM that `tests/real_slurm/record.py` has recorded."""

import subprocess

import pytest
import yaml

from lengen_hpc.cluster.doctor import site_checks
from lengen_hpc.cluster.jobs import find_jobs, with_logged_state
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.slurm import commands, limits, queue
from lengen_hpc.cluster.slurm.queue import state_from_log
from lengen_hpc.cluster.slurm.sbatch import RefusalError, partition_in
from lengen_hpc.spec.resources import Resources
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.job_files import job_log
from lengen_hpc.store.journal import Submission
from project import REPOSITORY
from slurm_standin.sbatch import NO_SUCH_NODE, POLICY

ARRAY = "array|of 5"
STATES = {
    "completed": ["COMPLETED"],
    "failed": ["FAILED"],
    "greedy": ["OUT_OF_MEMORY"],
    "timeout": ["TIMEOUT"],
    "node-failure": ["NODE_FAIL"],
    "preempted": ["PREEMPTED"],
    "requeued": ["PENDING"],
    "dependent": ["PENDING"],
    "too-long": ["PENDING"],
    "cancelled": ["CANCELLED"] * 5,
    ARRAY: ["RUNNING", "PENDING", "CANCELLED", "PENDING", "PENDING"],
}


@pytest.fixture(params=sorted(REPOSITORY.glob("tests/recorded/*.yaml")), ids=lambda path: path.stem)
def recording(request, monkeypatch):
    """Replays the recording. A command with other flags than were recorded raises KeyError."""
    recording = yaml.safe_load(request.param.read_text())

    def replay(command, environment):
        all_jobs = f"--jobs={','.join(recording['job_ids'].split())}"
        line = " ".join(all_jobs if word.startswith("--jobs=") else word for word in command)
        return subprocess.CompletedProcess(command, 0, recording["printed"][line], "")

    monkeypatch.setattr(commands, "run", replay)
    monkeypatch.setattr(site_checks, "user_name", lambda: recording["user"])
    return recording


def jobs_named(name, recording, root):
    """Find jobs by name, as for a submission whose submitter died before storing their ID."""
    size = len(STATES.get(name, [None]))
    fields = {"job_name": name, "user": recording["user"], "code": "c", "submitter": None}
    entry = Submission(
        number=1, resources=Resources(), packs=[[0]] * size, is_array=size > 1, **fields
    )
    folder = SweepFolder(root, "sweep")
    folder.entry(1).mkdir(parents=True, exist_ok=True)
    jobs = find_jobs(folder, [entry]).by_entry.get(1, [])
    if jobs and name in recording["logs"]:
        job_log(folder.entry(1), jobs[0].id).write_text(recording["logs"][name])
    return [with_logged_state(job, folder.entry(1)) for job in jobs]


@pytest.mark.parametrize("name", STATES)
def test_each_job_is_found_in_the_state_that_it_was_left_in(recording, tmp_path, name):
    assert [job.state for job in jobs_named(name, recording, tmp_path)] == STATES[name]


def test_a_refused_job_has_a_record_but_does_not_count_as_submitted(recording, tmp_path):
    assert queue.queued([recording["user"]])["refused"]
    assert jobs_named("refused", recording, tmp_path) == []


def test_only_the_job_that_is_too_long_never_starts(recording, tmp_path):
    jobs = {name: jobs_named(name, recording, tmp_path)[-1] for name in STATES}
    assert [name for name, job in jobs.items() if job.never_starts] == ["too-long"]
    assert (jobs[ARRAY].reason, jobs["dependent"].reason) == ("JobArrayTaskLimit", "Dependency")
    assert (jobs["node-failure"].node, jobs["failed"].mem) == ("node2", "1536M")


def test_sacct_expands_to_the_same_jobs_as_squeue(recording):
    def states(rows):
        return {(name, id_, row.state) for name in STATES for id_, row in rows[name].items()}

    assert states(queue.accounted(["1"])) == states(queue.queued([recording["user"]]))


def test_a_log_gives_only_the_states_after_which_no_job_is_requeued(recording):
    logs = {name: text.splitlines() for name, text in recording["logs"].items()}
    endings = {name: ending for name, lines in logs.items() if (ending := state_from_log(lines))}
    assert endings == {"greedy": "OUT_OF_MEMORY", "timeout": "TIMEOUT"}
    assert state_from_log(logs["greedy"] + logs["cancelled"]) is None


def test_the_sites_limits_are_read(recording):
    facts = site_checks.read_cluster_info(Site())
    assert [
        (partition.name, partition.is_default, partition.minutes) for partition in facts.partitions
    ] == [
        ("normal", True, 2880),
        ("urgent", False, 30),
    ]
    assert all(partition.has_gpus and partition.is_up for partition in facts.partitions)
    assert facts.max_submit_jobs == 40, "the QOS overrules the association's 4"
    assert limits.with_limits(Site()) == Site(max_array_size=5, max_mem="8G")


def test_sbatchs_replies_are_understood(recording):
    assert partition_in(recording["accepted"]) == "urgent"
    for cause, replies in recording["refusals"].items():
        verdicts = [RefusalError(reply).is_submit_limit for reply in replies]
        assert verdicts == [cause.startswith("submit limit")] * 2, cause


def test_the_stand_in_refuses_in_the_same_words(recording):
    assert all(POLICY in reply for reply in recording["refusals"]["submit limit of the QOS"])
    assert all(NO_SUCH_NODE in reply for reply in recording["refusals"]["memory"])
