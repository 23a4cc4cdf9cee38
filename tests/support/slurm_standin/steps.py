"""srun."""

import argparse
import os
import signal
import subprocess
import sys

from slurm_standin.flags import parse
from slurm_standin.node import fill_pattern
from slurm_standin.queue import login_environment, open_queue

CORES = 3


def srun(folder, arguments):
    valued = ["--output", "--error", "--cpu-bind", "--mpi", "--ntasks"]
    valued += ["--cpus-per-task", "--export"]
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
        job = queue.by_raw_id(os.environ["SLURM_JOB_ID"])
        if job.state != "RUNNING":
            sys.exit("srun: error: Unable to create step: Job/step already completing or completed")
        per_node = job.options.get("ntasks-per-node", CORES if queue.whole_nodes else 1)
        copies = [
            subprocess.Popen(
                flags.rest,
                env=environment | {"SLURM_PROCID": str(rank)},
                stdout=log,
                stderr=log,
                process_group=0,
                preexec_fn=_unblock_signals,
            )
            for rank in range(int(flags.ntasks or per_node))
        ]
        job.step_pids = [copy.pid for copy in copies]
    sys.exit(max(code if (code := copy.wait()) >= 0 else 128 - code for copy in copies))


def _unblock_signals():
    signal.pthread_sigmask(signal.SIG_SETMASK, set())
