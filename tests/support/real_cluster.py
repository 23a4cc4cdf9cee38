"""A test's handle on the real SLURM that `slurm/sandbox` runs."""

import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from waiting import wait_until

COMMANDS = ("sbatch", "srun", "squeue", "scancel", "scontrol", "sinfo", "sacct", "sacctmgr")


class RealJob(NamedTuple):
    id: str
    raw_id: str
    state: str
    restarts: str
    node: str
    mem: str
    name: str


def is_in_sandbox():
    """These tests cancel every job and set nodes down, so they must never meet another cluster."""
    conf = Path(os.environ.get("SLURM_CONF", "/absent"))
    return conf.parent.name.startswith("slurm-sandbox-") and "=sandbox\n" in conf.read_text()


class RealCluster:
    def __init__(self):
        assert is_in_sandbox()
        self.conf = Path(os.environ["SLURM_CONF"])
        self.has_accounting = "slurmdbd" in self.conf.read_text()
        self._mail_log = self.conf.with_name("mail.log")
        self._mail_log.write_text("")
        self._earlier = set()
        self._earlier = {job.raw_id for job in self.jobs}

    def run(self, *command):
        reply = subprocess.run(command, capture_output=True, text=True)
        assert reply.returncode == 0, reply.stderr
        return reply.stdout

    @property
    def jobs(self):
        """The jobs of this test, oldest first."""
        fields = ("JobArrayID", "JobID", "State", "RestartCnt", "NodeList", "MinMemory", "Name")
        columns = ",".join(f"{field}:|" for field in fields)
        output = self.run("squeue", "--noheader", "--array", "--states=all", f"--Format={columns}")
        jobs = [RealJob(*line.removesuffix("|").split("|", 6)) for line in output.splitlines()]
        own = [job for job in jobs if job.raw_id not in self._earlier]
        return sorted(own, key=lambda job: list(map(int, job.id.split("_"))))

    @property
    def workers(self):
        return [job for job in self.jobs if "-finish-" not in job.name and job.name != "other"]

    @property
    def finishers(self):
        return [job for job in self.jobs if "-finish-" in job.name]

    @property
    def mails(self):
        return self._mail_log.read_text().splitlines()

    def array_sizes(self):
        arrays = [job.id.partition("_")[0] for job in self.workers]
        return [arrays.count(array) for array in dict.fromkeys(arrays)]

    def submit_other(self, *flags, seconds=600):
        """Submit a job that belongs to no sweep."""
        flags = ["--parsable", "--job-name=other", "--output=/dev/null", "--mem=100M", *flags]
        return self.run("sbatch", *flags, f"--wrap=sleep {seconds}").strip()

    def preempt_all(self):
        self.submit_other("--partition=urgent", "--nodes=2", "--exclusive", seconds=1)

    def pause(self):
        """Keep accepting jobs, but start none."""
        self.run("scontrol", "update", "PartitionName=normal", "State=DOWN")

    def unpause(self):
        self.run("scontrol", "update", "PartitionName=normal", "State=UP")

    def set_down(self, node):
        self.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=a test")

    def limit(self, *settings):
        """Set limits on the QOS that every job has."""
        self.run("sacctmgr", "--immediate", "modify", "qos", "normal", "set", *settings)
        time.sleep(1)  # The controller learns of the change asynchronously.

    def drain(self):
        wait_until(lambda: not self.run("squeue", "--noheader"), pause=0.5)

    def reset(self):
        self.run("scancel", "--me")
        self.run("scontrol", "update", "PartitionName=normal", "State=UP", "PreemptMode=REQUEUE")
        for node in self.run("sinfo", "--noheader", "--states=down", "--format=%N").split():
            self.run("scontrol", "update", f"NodeName={node}", "State=RESUME")
        self.drain()
        if self.has_accounting:
            self.limit("MaxSubmitJobsPerUser=-1", "MaxWall=-1")
