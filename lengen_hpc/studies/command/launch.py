"""The arguments and the environment with which a program runs from the sweep's snapshot."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from lengen_hpc.store.program_files import code_arguments
from lengen_hpc.store.snapshot import snapshot_copy

PYTHON_NAMES = ("python", "python3")


def snapshot_arguments(arguments: Sequence[str]) -> list[str]:
    changed = list(arguments)
    for index in code_arguments(arguments):
        changed[index] = str(snapshot_copy(Path(arguments[index])) or arguments[index])
    return [sys.executable, *changed[1:]] if changed[0] in PYTHON_NAMES else changed


def environment_for(arguments: Sequence[str]) -> dict[str, str]:
    environment = {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1", **os.environ}
    # So that torchrun, and `python` in a shell script, are those of the job's environment.
    programs, path = str(Path(sys.executable).parent), os.get_exec_path()
    environment["PATH"] = os.pathsep.join(path if programs in path else [programs, *path])

    folders = [it for it in environment.get("PYTHONPATH", "").split(os.pathsep) if it]
    if "-m" in arguments and (here := snapshot_copy(Path.cwd())):
        # Otherwise `python -m` would put the current folder, with the originals, first.
        environment["PYTHONSAFEPATH"], folders = "1", [str(here), *folders]
    if folders:
        copies = (snapshot_copy(Path(it)) or it for it in folders)
        environment["PYTHONPATH"] = os.pathsep.join(map(str, copies))
    return environment
