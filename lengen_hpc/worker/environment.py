"""The environment of a user's code: as by hand on a machine with the job's cores and GPUs."""

import os
import re
import socket
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

# With these, Lightning, MPI and others take a process for one of several that srun has started.
# An array's index is that of a pack of tasks, and not the user's.
OF_A_JOB_STEP = re.compile(
    r"SLURM_(NTASKS|NPROCS|PROCID|LOCALID|NODEID|GTIDS|TASKS?_|STEP(?!_GPUS)|SRUN_|LAUNCH_|ARRAY_"
    r"|CPU_BIND|MPI_TYPE|PMI)|PMIX?_|SLURMSTEPD_"
)


def leave_job_step() -> None:
    """Remove the variables of srun's step. Those of the job, such as its ID, stay."""
    for name in list(filter(OF_A_JOB_STEP.match, os.environ)):
        del os.environ[name]


def choose_port() -> None:
    """Give torch.distributed a free port, since its default would clash among a node's tasks."""
    with suppress(OSError), socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        os.environ["MASTER_PORT"] = os.environ["PET_MASTER_PORT"] = str(probe.getsockname()[1])


def with_own_port(arguments: list[str]) -> list[str]:
    """Pass that port to `accelerate launch`, which reads it from no variable."""
    is_chosen = any(re.match("--main.process.port", each) for each in arguments)
    if (port := os.environ.get("MASTER_PORT")) and not is_chosen:
        for index, (program, word) in enumerate(pairwise(arguments), start=2):
            if (Path(program).name, word) == ("accelerate", "launch"):
                return [*arguments[:index], f"--main_process_port={port}", *arguments[index:]]
    return arguments
