"""The entry point of every program: `main.py FOLDER PROGRAM ARGUMENT...`."""

import importlib
import os
import signal
import sys
from pathlib import Path

MODULES = {
    "sbatch": "sbatch",
    "srun": "steps",
    **dict.fromkeys(["squeue", "sacct", "sinfo", "sacctmgr"], "queries"),
    **dict.fromkeys(["scancel", "scontrol"], "control"),
}
INTERNAL_MODULES = {"node": "node", "python": "steps"}

if __name__ == "__main__":
    sys.path[0:0] = [str(Path(__file__).parent.parent)]
    from slurm_standin.queue import folder_of_cluster, read_queue

    folder, program, *arguments = sys.argv[1:]
    if program in MODULES:
        has_cluster = arguments and arguments[0].startswith("--clusters=")
        cluster = arguments.pop(0).partition("=")[2] if has_cluster else None
        with Path(folder, "calls.txt").open("a") as calls:
            print(program, *arguments[:1] * (program in ("sbatch", "scancel")), file=calls)
        fault = read_queue(folder).broken.get(program)
        if fault == "hang":
            os.kill(os.getpid(), signal.SIGSTOP)
        if fault:
            sys.exit(f"{program}: error: {fault}")
        if program not in ("sbatch", "srun", "sacctmgr"):
            folder = folder_of_cluster(folder, cluster)
    module = importlib.import_module(f"slurm_standin.{(MODULES | INTERNAL_MODULES)[program]}")
    getattr(module, program)(folder, arguments)
