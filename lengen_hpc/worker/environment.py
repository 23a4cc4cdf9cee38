"""Setting environment variables so that a user's code runs in a job as it would from a shell."""

import os
import platform
import re
import socket
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path

# These variables make Lightning, MPI and others treat a process as one of several srun ranks.
# The array index would mislead too: it numbers our jobs, and not the user's runs.
JOB_STEP_VARIABLE = re.compile(
    r"SLURM_(NTASKS|NPROCS|PROCID|LOCALID|NODEID|GTIDS|TASKS?_|STEP(?!_GPUS)|SRUN_|LAUNCH_|ARRAY_"
    r"|CPU_BIND|MPI_TYPE|PMI)|PMIX?_|SLURMSTEPD_"
)


@cache
def processor_name() -> str:
    """Return the CPU's model, or only its architecture where the system does not name the model."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def leave_job_step() -> None:
    """Unset the variables that srun sets for a job step. Job-wide ones like SLURM_JOB_ID stay."""
    for name in list(filter(JOB_STEP_VARIABLE.match, os.environ)):
        del os.environ[name]


def choose_port() -> None:
    """Give torch.distributed a free port, so that tasks on one node do not all use the default."""
    with suppress(OSError), socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        os.environ["MASTER_PORT"] = os.environ["PET_MASTER_PORT"] = str(probe.getsockname()[1])


def with_own_port(arguments: list[str]) -> list[str]:
    """Return a command's arguments, adding `--main_process_port` after `accelerate launch`.

    The port comes from the variable MASTER_PORT, which Accelerate itself ignores. The arguments are
    unchanged if they run another program, or already give a port.
    """
    has_port = any(re.match("--main.process.port", argument) for argument in arguments)
    port = os.environ.get("MASTER_PORT")
    if port and not has_port:
        for index, (program, word) in enumerate(pairwise(arguments), start=2):
            if (Path(program).name, word) == ("accelerate", "launch"):
                return [*arguments[:index], f"--main_process_port={port}", *arguments[index:]]
    return arguments
