"""Record what a real SLURM says, for `tests/cluster/test_recorded.py`. Run by `make record-slurm`.

It stages jobs that end in each way, and then asks about them as the product does.
"""

import subprocess
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from unittest import mock

import yaml

from lengen_hpc.cluster.doctor.site_checks import read_cluster_info
from lengen_hpc.cluster.jobs import user_name
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.slurm import commands, queue
from real_cluster import RealCluster
from waiting import wait_until

RECORDINGS = Path(__file__).parent.parent.resolve() / "recorded"
GREEDY = "srun python3 -c 'import time; x = b\"x\" * 300_000_000; time.sleep(60)'"


class Stage:
    def __init__(self):
        self.slurm = RealCluster()
        self.ids = {}

    def submit(self, name, *flags, command="srun sleep 600"):
        flags = ["--parsable", f"--job-name={name}", f"--output={name}.log", "--mem=100M", *flags]
        self.ids[name] = self.slurm.run("sbatch", *flags, f"--wrap={command}").strip()

    def wait(self, name, state):
        wait_until(lambda: (name, state) in [(job.name, job.state) for job in self.slurm.jobs])
        time.sleep(2)  # For its step to start, or its end to be accounted.

    def cancel(self, name, element=""):
        self.slurm.run("scancel", self.ids[name] + element)

    def play(self):
        self.submit("completed", command="srun true")
        self.submit("failed", "--mem=1536M", command="srun false")
        self.submit("greedy", command=GREEDY)
        self.submit("timeout", "--time=1")
        self.wait("timeout", "TIMEOUT")

        self.submit("node-failure", "--no-requeue", "--nodelist=node2")
        self.wait("node-failure", "RUNNING")
        self.slurm.set_down("node2")
        self.slurm.run("scontrol", "update", "NodeName=node2", "State=RESUME")
        self.submit("preempted", "--no-requeue")
        self.submit("requeued")
        self.wait("requeued", "RUNNING")
        self.slurm.preempt_all()
        self.wait("preempted", "PREEMPTED")
        self.slurm.run("scontrol", "hold", self.ids["requeued"])

        self.submit("cancelled", "--array=0-4%1", "--output=cancelled.log")
        self.submit("array|of 5", "--array=0-4%1", "--output=/dev/null")
        self.submit("dependent", f"--dependency=afterany:{self.ids['array|of 5']}")
        self.submit("too-long", "--partition=urgent", "--time=31")
        self.wait("cancelled", "RUNNING")
        self.cancel("cancelled")
        self.cancel("array|of 5", "_2")
        time.sleep(10)  # For the scheduler to give its reasons.

    def refusals(self):
        def replies(*flags):
            sbatch = ["sbatch", "--job-name=refused", "--wrap=true", *flags]
            return [reply(*sbatch, "--test-only"), reply(*sbatch)]

        found = {
            "array size": replies("--array=0-5"),
            "memory": replies("--mem=100G"),
            "partition": replies("--partition=absent"),
            "account": replies("--account=absent"),
        }
        self.slurm.limit("MaxWall=5", "Flags=DenyOnLimit")
        found["time limit of the QOS"] = replies("--time=6")
        self.slurm.limit("MaxWall=-1", "MaxSubmitJobsPerUser=3")
        found["submit limit of the QOS"] = replies()
        self.slurm.limit("MaxSubmitJobsPerUser=-1")
        self.slurm.run(
            "sacctmgr", "--immediate", "modify", "user", user_name(), "set", "MaxSubmit=4"
        )
        found["submit limit of the association"] = replies()
        self.slurm.limit("MaxSubmitJobsPerUser=40")
        assert reply("sbatch", "--test-only", "--wrap=true").startswith("sbatch: Job")
        return found


def reply(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout + done.stderr


def answers(job_ids):
    """What the product's own commands print, by command line."""
    found, run = {}, commands.run

    def noting(command, environment):
        done = run(command, environment)
        found[" ".join(command)] = done.stdout
        return done

    with mock.patch.object(commands, "run", noting):
        queue.queued([user_name()])
        queue.accounted(job_ids)
        facts = read_cluster_info(Site())
    return found, facts.settings["SLURM_VERSION"]


def literal(dumper, text):
    text = "\n".join(line.rstrip() for line in text.split("\n"))
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


def record():
    stage = Stage()
    stage.play()
    accepted = reply("sbatch", "--test-only", "--partition=urgent", "--time=31", "--wrap=true")
    refusals = stage.refusals()
    time.sleep(10)
    job_ids = sorted({job.id.partition("_")[0] for job in stage.slurm.jobs})
    printed, version = answers(job_ids)
    recording = {
        **{"user": user_name(), "job_ids": " ".join(job_ids), "printed": printed},
        **{"accepted": accepted, "refusals": refusals},
        "logs": {path.stem: path.read_text() for path in sorted(Path().glob("*.log"))},
    }
    yaml.SafeDumper.add_representer(str, literal)
    text = yaml.safe_dump(recording, sort_keys=False, width=1000)
    # The sandbox's folder has a random name.
    text = text.replace(str(stage.slurm.conf.parent), "/sandbox")
    heading = f"# What SLURM {version} printed in slurm/sandbox. `make record-slurm` writes this.\n"
    (RECORDINGS / f"slurm-{version}.yaml").write_text(heading + text)
    stage.slurm.run("scancel", "--me")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        record()
