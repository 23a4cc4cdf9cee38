"""Checking that a user's problem draws the same examples in every Python process.

A task may be resumed or scored in a new process. The problem must be the same there as in the
process that began the training.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from lengen_hpc.errors import SourceError

FINGERPRINT_SCRIPT = """
import json, pkgutil, sys
sys.path[:], function, tasks = json.load(sys.stdin)
fingerprint = pkgutil.resolve_name(function)
out, sys.stdout = sys.stdout, sys.stderr
print(*map(fingerprint, tasks), file=out)
"""


def check_across_processes(
    fingerprint: Callable[[Mapping[str, Any]], str], tasks: Sequence[Mapping[str, Any]]
) -> None:
    """Draw each task's examples in two new processes. Raise a SourceError if the two disagree.

    `fingerprint` is a module's function, which returns the SHA-256 hash of a task's examples.
    """
    function = f"{fingerprint.__module__}:{fingerprint.__name__}"
    with ThreadPoolExecutor() as pool:
        by_process = list(pool.map(partial(_fingerprints, function, tasks), ("1", "2")))
    for task, first, second in zip(tasks, *by_process, strict=True):
        if first != second:
            raise SourceError(
                "problem",
                task["problem"],
                "differs from process to process, so a resumed or loaded model would not get the "
                "examples that it was trained on. If the problem's module draws random numbers on "
                "import, give them a fixed seed. Sort any set of strings before you use it",
            )


def _fingerprints(function: str, tasks: Sequence[Mapping[str, Any]], hash_seed: str) -> list[str]:
    reply = subprocess.run(
        [sys.executable, "-B", "-P", "-c", FINGERPRINT_SCRIPT],
        input=json.dumps([list(map(str, sys.path)), function, tasks]),
        # A PYTHONHASHSEED that the user has set wins, since jobs inherit it too.
        env={"PYTHONHASHSEED": hash_seed} | os.environ,
        capture_output=True,
        errors="replace",
    )
    if reply.returncode:
        names = " or ".join(sorted({task["problem"] for task in tasks}))
        cause = reply.stderr.strip().rpartition("\n")[2]
        raise SourceError("problem", names, f"fails in a new process: {cause}")
    return re.findall(r"\b[0-9a-f]{64}\b", reply.stdout)[-len(tasks) :]
