"""srun, and the Python that a batch script runs without srun."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from slurm_standin.flags import parse
from slurm_standin.queue import fill_pattern, login_environment, open_queue
from warm_start import WarmProcess

CORES = 3


def srun(folder, arguments):
    valued = ["--output", "--error", "--cpu-bind", "--mpi", "--ntasks"]
    valued += ["--cpus-per-task", "--export", "--container-image", "--container-mounts"]
    flags = parse("srun", arguments, ["--unbuffered"], valued, argparse.REMAINDER)
    if "SLURM_MEM_PER_CPU" in os.environ:
        sys.exit("srun: fatal: SLURM_MEM_PER_CPU and SLURM_MEM_PER_NODE are mutually exclusive.")
    given, asked = os.environ["SLURM_CPUS_PER_TASK"], os.environ["SLURM_TRES_PER_TASK"]
    if f"cpu={given}" != asked and not flags.cpus_per_task:
        sys.exit("srun: fatal: cpus-per-task set by two different environment variables")
    is_bare = (flags.export or os.environ.get("SLURM_EXPORT_ENV")) == "NONE"
    environment = login_environment() if is_bare else os.environ
    with open_queue(folder) as queue, fill_pattern(flags.output, os.environ).open("a") as log:
        if queue.srun_needs and queue.srun_needs not in arguments:
            sys.exit("srun: error: Unable to create step: Invalid MPI plugin name")
        job = _running_job(queue)
        per_node = job.options.get("ntasks-per-node", CORES if queue.whole_nodes else 1)
        ranks = range(int(flags.ntasks or per_node))
        step = dict.fromkeys(
            ["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE"], str(len(ranks))
        )
        step |= {"SLURM_NODEID": "0", "SLURM_STEP_ID": "0", "SLURM_NNODES": "1"}
        own = (dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID"], str(rank)) for rank in ranks)
        copies = [
            _start(queue, flags.rest, environment | step | variables, log) for variables in own
        ]
        job.step_pids = [copy.pid for copy in copies]
    sys.exit(max(map(_exit_status, copies)))


def python(folder, arguments):
    """Run Python as a step of the job, so that it too can start warm."""
    with open_queue(folder) as queue:
        job = _running_job(queue)
        process = _start(queue, [sys.executable, *arguments], os.environ, sys.stdout)
        job.step_pids = [process.pid]
    sys.exit(_exit_status(process))


def _running_job(queue):
    job = queue.by_raw_id(os.environ["SLURM_JOB_ID"])
    if job.state != "RUNNING" or job.restarts != int(os.environ.get("SLURM_RESTART_COUNT", 0)):
        sys.exit("srun: error: Unable to create step: Job/step already completing or completed")
    return job


def _start(queue, command, environment, log):
    """Start a command in a process group of its own."""
    if queue.warm_server and command[0] == sys.executable:
        streams = [0, log.fileno(), log.fileno()]
        server = ("work" in command and queue.task_server) or queue.warm_server
        return WarmProcess(
            server, command[1:], cwd=str(Path.cwd()), env=environment, streams=streams
        )
    return subprocess.Popen(
        command,
        env=environment,
        stdout=log,
        stderr=log,
        process_group=0,
    )


def _exit_status(process):
    code = process.wait()
    return code if code >= 0 else 128 - code
