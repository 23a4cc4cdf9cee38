"""The entry point of every job.

A batch script runs `python SNAPSHOT ROLE FOLDER`, where SNAPSHOT is the copy of the code that was
made at submission.
"""

import argparse
import os
import signal
import sys
from pathlib import Path

from lengen_hpc.errors import LengenError, print_warnings_plainly
from lengen_hpc.store.folder import SweepFolder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "role",
        choices=["work", "finish", "halt"],
        help="work: run tasks; finish: retry failed tasks, and aggregate; halt: cancel the sweep "
        "if no task can use its GPU",
    )
    parser.add_argument("folder", type=Path, help="the folder of the job's journal entry")
    parser.add_argument(
        "pack", type=int, nargs="?", help="which pack (group of tasks) of the job array to run"
    )
    parser.add_argument("--gpu", help="the GPUs of a local worker, with commas between them")
    print_warnings_plainly()
    try:
        return _run_role(parser.parse_args())
    except LengenError as error:
        print(error, file=sys.stderr)
        return 1


def _run_role(args: argparse.Namespace) -> int:
    """Run the job as `work`, `finish` or `halt`, importing only the modules for that role."""
    path = args.folder
    if args.role == "work":
        from lengen_hpc.worker.supervisor import work

        return work(*_locate_entry(path), args.pack, args.gpu)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    if args.role == "finish":
        from lengen_hpc.cluster.finisher import finish

        return finish(*_locate_entry(path), os.environ["SLURM_JOB_ID"])
    from lengen_hpc.cluster.halt import halt_if_hopeless

    return halt_if_hopeless(*_locate_entry(path))


def _locate_entry(path: Path) -> tuple[SweepFolder, int]:
    """Split `ROOT/checkpoints/NAME/journal/NUMBER` into the sweep's folder and NUMBER."""
    return SweepFolder(path.parents[3], path.parents[1].name), int(path.name)
