"""A job asks for memory with the flag, and the number of cores, that the site requires."""

from pathlib import Path

import pytest

from lengen_hpc.cluster.site import MEMORY_FLAGS, Site
from lengen_hpc.cluster.slurm import limits
from lengen_hpc.cluster.slurm.scripts import finishing_script, task_script
from lengen_hpc.spec.resources import Resources
from lengen_hpc.store.job_files import read_pack
from waiting import wait_until

PLACE = {"folder": Path("folder"), "code": Path("code"), "name": "toy"}


def request(flags):
    """Format the cores and every memory flag of a job, as in `2 mem=16G`."""
    memory = (f"{flag}={flags[flag]}" for flag in MEMORY_FLAGS if flag in flags)
    return " ".join([str(flags.get("cpus-per-task", 1)), *memory])


@pytest.mark.parametrize(
    ("settings", "mem", "of_a_task", "of_the_finishing_job"),
    [
        ({}, "16G", "2 mem=16G", "1 mem=4G"),
        ({}, None, "2", "1 mem=4G"),
        ({"max_mem_per_cpu": "3G"}, "16G", "6 mem=16G", "2 mem=4G"),
        ({"mem_flag": "mem-per-cpu"}, "16G", "2 mem-per-cpu=8G", "1 mem-per-cpu=4G"),
        ({"mem_flag": "none"}, "16G", "2", "1"),
        ({"mem_flag": "none", "max_mem_per_cpu": "2G"}, "16G", "8", "2"),
        ({"sbatch_args": ["--mem-per-cpu=2048"]}, None, "2 mem-per-cpu=2G", "2 mem-per-cpu=2G"),
        ({"sbatch_args": ["--mem-per-cpu=2G"]}, "16G", "8 mem-per-cpu=2G", "2 mem-per-cpu=2G"),
        ({"sbatch_args": ["--mem-per-cpu=0"]}, "16G", "2 mem-per-cpu=0", "1 mem-per-cpu=0"),
        ({"sbatch_args": ["--mem-per-gpu=6G"]}, "8G", "2 mem-per-gpu=6G", "1 mem=4G"),
        ({"sbatch_args": ["--mem-per-gpu=6G"]}, "16G", "2 mem-per-gpu=8G", "1 mem=4G"),
        ({"finishing_sbatch_args": ["--mem-per-cpu=1G"]}, None, "2", "1 mem-per-cpu=1G"),
    ],
)
def test_memory_is_asked_for_by_one_flag(settings, mem, of_a_task, of_the_finishing_job):
    site = Site(**settings)
    task = task_script(site, Resources(cpus=2, gpus=2, mem=mem), size=1, **PLACE)
    finishing = finishing_script(site, after=[], is_delayed=False, **PLACE)
    assert (request(task.flags), request(finishing.flags)) == (of_a_task, of_the_finishing_job)


def test_a_partitions_memory_limit_replaces_the_clusters(monkeypatch):
    printed = {
        "config": "DefMemPerCPU = 1000\nMaxMemPerCPU = 2000\n",
        "partition": "PartitionName=a\n DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED\n\n"
        "PartitionName=b\n DefMemPerCPU=500 MaxMemPerNode=64000\n",
    }
    monkeypatch.setattr(limits, "check_output", lambda *command, cluster: printed[command[-1]])
    assert limits.memory_settings(None) == {
        "a": {"DefMemPerCPU": 1000, "MaxMemPerCPU": 2000},
        "b": {"DefMemPerCPU": 500, "MaxMemPerNode": 64000},
    }


def test_a_job_asks_for_the_cores_that_its_memory_takes_and_keeps_its_threads(project, cluster):
    cluster.set(max_mem_per_cpu=3000, slots=0)
    project.run("submit", project.spec(resources={"cpus": 2, "mem": "16G"}))
    assert [request(job.options) for job in cluster.queue.jobs] == ["6 mem=16G", "2 mem=4G"]
    (packs,) = project.path.rglob("packs.jsonl")
    assert read_pack(packs.parent, 0).threads == 2


def test_a_task_starts_where_slurm_gives_its_job_more_cores_than_it_asked_for(project, cluster):
    cluster.set(max_mem_per_cpu=3000, raises_cpus=True, broken={"scontrol": "Access denied"})
    project.site(finishing_job=False)
    project.run("submit", project.spec(resources={"cpus": 2, "mem": "16G"}))
    cluster.drain()
    assert (request(cluster.workers[0].options), project.states()) == ("2 mem=16G", ["done"])


@pytest.mark.slow
def test_where_mem_is_banned_the_finishing_job_and_retries_use_mem_per_cpu(project, cluster):
    cluster.set(banned_flags=["mem"], slots=1)
    spec = project.spec(params={"fault": "hungry"}, resources={"cpus": 2})
    assert "`mem_flag: mem-per-cpu`" in project.run("submit", spec).stderr
    wait_until(lambda: len(cluster.workers) == 2)
    assert [request(job.options) for job in cluster.workers] == ["2", "2 mem-per-cpu=4G"]
    assert request(cluster.finishers[0].options) == "1 mem-per-cpu=4G"


def test_where_every_memory_flag_is_banned_cores_bring_the_memory(project, cluster):
    cluster.set(banned_flags=["mem", "mem-per-cpu"], slots=0)
    spec = project.spec(resources={"mem": "6G"})
    project.run("submit", spec)
    assert [request(job.options) for job in cluster.queue.jobs] == ["3", "2"]
    assert "mem_flag: none" in project.run("doctor", spec, "--timeout", 0).stdout
