"""Where a job starts: `python SNAPSHOT ROLE FOLDER`. The batch scripts call this; people do not."""

import argparse
import os
import signal
import sys
from pathlib import Path

from lengen_hpc.errors import LengenError, print_warnings_plainly
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.snapshot import import_from_snapshot


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["work", "finish", "probe"])
    parser.add_argument("folder", type=Path, help="its journal entry's")
    parser.add_argument("pack", type=int, nargs="?")
    parser.add_argument("--gpu", help="for CUDA_VISIBLE_DEVICES")
    print_warnings_plainly()
    try:
        return _play(parser.parse_args())
    except LengenError as error:
        print(error, file=sys.stderr)
        return 1


def _play(arguments: argparse.Namespace) -> int:
    """Each role imports its own modules, so that a worker starts quickly."""
    path = arguments.folder
    if arguments.role != "probe":
        import_from_snapshot(Path(__file__).parent.parent, _entry_at(path)[0].root)
    if arguments.role == "work":
        from lengen_hpc.worker.supervisor import work

        return work(*_entry_at(path), arguments.pack, arguments.gpu)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    if arguments.role == "finish":
        from lengen_hpc.cluster.finisher import finish

        return finish(*_entry_at(path), os.environ["SLURM_JOB_ID"])
    from lengen_hpc.worker.probe import probe

    return probe(path)


def _entry_at(path: Path) -> tuple[SweepFolder, int]:
    """From `ROOT/checkpoints/NAME/journal/NUMBER`."""
    return SweepFolder(path.parents[3], path.parents[1].name), int(path.name)
