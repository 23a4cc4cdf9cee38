"""The entry point of every program: `python -m slurm_standin.main FOLDER PROGRAM ARGUMENT...`."""

import sys
import time
from pathlib import Path

from slurm_standin import control, node, queries, sbatch, steps
from slurm_standin.queue import folder_of_cluster, read_queue

COMMANDS = {
    "sbatch": sbatch.sbatch,
    "srun": steps.srun,
    "squeue": queries.squeue,
    "sacct": queries.sacct,
    "sinfo": queries.sinfo,
    "sacctmgr": queries.sacctmgr,
    "scancel": control.scancel,
    "scontrol": control.scontrol,
}
INTERNAL_PROGRAMS = {"node": node.node, "python": steps.python}
HANG_SECONDS = 10


def main(folder, program, *arguments):
    arguments = list(arguments)
    if program in INTERNAL_PROGRAMS:
        return INTERNAL_PROGRAMS[program](folder, arguments)
    has_cluster = arguments and arguments[0].startswith("--clusters=")
    cluster = arguments.pop(0).partition("=")[2] if has_cluster else None
    with Path(folder, "calls.txt").open("a") as calls:
        print(program, *arguments[:1] * (program in ("sbatch", "scancel")), file=calls)
    if fault := read_queue(folder).broken.get(program):
        time.sleep(HANG_SECONDS if fault == "hang" else 0)
        sys.exit(f"{program}: error: {fault}")
    if program not in ("sbatch", "srun", "sacctmgr"):
        folder = folder_of_cluster(folder, cluster)
    return COMMANDS[program](folder, arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
