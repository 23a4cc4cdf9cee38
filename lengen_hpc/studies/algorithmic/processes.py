"""Checking that a user's problem draws the same examples in every Python process.

A task may be resumed or scored in a new process. The problem must be the same there as in the
process that began the training.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from lengen_hpc.errors import SourceError
from lengen_hpc.problems.catalog import named_parts
from lengen_hpc.problems.checks import TRIAL_SAMPLES
from lengen_hpc.studies.algorithmic.params import AlgorithmicParams
from lengen_hpc.sweep.components import with_components

FINGERPRINT_SCRIPT = f"""
import json, sys
sys.path[:], tasks = json.load(sys.stdin)
from {__name__} import fingerprint
out, sys.stdout = sys.stdout, sys.stderr
print(*map(fingerprint, tasks), file=out)
"""


def check_across_processes(tasks: Sequence[Mapping[str, Any]]) -> None:
    """Draw each task's examples in two new processes. Raise a SourceError if the two disagree."""
    with ThreadPoolExecutor() as pool:
        by_process = list(pool.map(partial(_fingerprints, tasks), ("1", "2")))
    for task, first, second in zip(tasks, *by_process, strict=True):
        if first != second:
            raise SourceError(
                "problem",
                task["problem"],
                "differs from process to process, so a resumed or loaded model would not get the "
                "examples that it was trained on. If the problem's module draws random numbers on "
                "import, give them a fixed seed. Sort any set of strings before you use it",
            )


def fingerprint(values: Mapping[str, Any]) -> str:
    """Hash a problem's symbols, and its examples for training and for tests."""
    params = with_components(AlgorithmicParams, [values]).model_validate(values)
    digest = hashlib.sha256()
    for for_training in (True, False):
        for part in named_parts(params, for_training=for_training):
            part_params = params.for_part(part)
            wanted = part_params.train_lengths if for_training else part_params.scored_lengths
            lengths = part.problem.lengths(wanted[0], wanted[-1])
            drawn = np.resize([lengths[0], lengths[-1]], TRIAL_SAMPLES)
            examples = part.draw(drawn, np.random.default_rng(0))
            arrays = [array.tolist() for array in examples]
            for inputs in part.inputs_for(part.prompts_of(examples)):
                arrays += [inputs[name].tolist() for name in sorted(inputs)]
            digest.update(repr([part.vocabulary, *arrays]).encode())
    return digest.hexdigest()


def _fingerprints(tasks: Sequence[Mapping[str, Any]], hash_seed: str) -> list[str]:
    reply = subprocess.run(
        [sys.executable, "-B", "-P", "-c", FINGERPRINT_SCRIPT],
        input=json.dumps([list(map(str, sys.path)), tasks]),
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
