"""What the recorders and tests here share.

They import only the paths that the release promised, so that they run against any later tree.
"""

import csv
import gc
import io
import json
import math
import os
import runpy
import shutil
import sys
import tempfile
import warnings
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout, suppress
from pathlib import Path
from unittest import mock

import torch
import yaml

from lengen_hpc.errors import LengenWarning
from lengen_hpc.studies.addition.study import AdditionStudy
from lengen_hpc.studies.charlm.study import CharlmStudy
from lengen_hpc.studies.rope.study import RopeStudy
from lengen_hpc.studies.sorting.study import SortingStudy
from lengen_hpc.sweep.study import Study

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parent.parent
# The models came from `tiny_llama.py`, and one was then trained on the verse so that it finds key
# tokens. They are kept as files, since a task's identity has their hashes.
INPUTS = HERE / "inputs"
STUDIES = {
    "sorting": SortingStudy,
    "addition": AdditionStudy,
    "charlm": CharlmStudy,
    "rope": RopeStudy,
}
FUNCTION = "line_fit:fit"
# For what another CPU rounds differently.
TOLERANCE = 1e-4
# Parts of the names of the scores that count samples.
SHARES = ("_em", "em_", "exact_match", "token_acc", "digit_errors")


@contextmanager
def working_in(folder, *, with_inputs=True):
    """With the inputs at hand, one thread, and no SLURM, GPU, Hub or figures."""
    if with_inputs:
        shutil.copytree(INPUTS, folder, dirs_exist_ok=True)
    theirs = ("LENGEN_", "SLURM_", "SBATCH_")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(theirs)}
    environment |= {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    with ExitStack() as stack:
        environment["PATH"] = stack.enter_context(tempfile.TemporaryDirectory())
        Path(environment["PATH"], "bash").symlink_to("/bin/bash")
        stack.enter_context(mock.patch.dict(os.environ, environment, clear=True))
        stack.enter_context(chdir(folder))
        stack.enter_context(warnings.catch_warnings(action="ignore", category=LengenWarning))
        for study in (Study, *STUDIES.values()):
            stack.enter_context(mock.patch.object(study, "figures", return_value=()))
        # The function's module is imported from here, and must not be found by the next folder.
        stack.enter_context(mock.patch.object(sys, "path", list(sys.path)))
        stack.callback(sys.modules.pop, "line_fit", None)
        yield Path(folder)


def output_of(command, *arguments):
    """Of `python -m lengen_hpc.COMMAND`, run in this process, which has done the imports."""
    words = [f"lengen_hpc.{command}", *map(str, arguments)]
    with ExitStack() as stack:
        stack.callback(gc.set_threshold, *gc.get_threshold())
        stack.enter_context(mock.patch.object(warnings, "formatwarning", warnings.formatwarning))
        stack.enter_context(mock.patch.object(sys, "argv", words))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", ".* found in sys.modules", RuntimeWarning)
        output = stack.enter_context(redirect_stdout(io.StringIO()))
        with suppress(SystemExit):
            runpy.run_module(words[0], run_name="__main__")
    return output.getvalue()


class Workspace:
    """For a task that runs in this process."""

    stage, previous = 0, None

    def __init__(self, folder, inputs, saved=None):
        self.folder, self.inputs, self.saved, self.rows = folder, inputs, saved, []

    def restore(self):
        return self.saved

    def progress(self, step, steps, state=None):
        pass

    def log(self, step, row):
        self.rows.append({"step": step, **row})


def write_spec(name, spec):
    path = Path(f"{name}.yaml")
    path.write_text(yaml.safe_dump(spec, sort_keys=False))
    return path


def read_json(path):
    return json.loads(Path(path).read_text())


def write_json(path, value, depth=2):
    Path(path).write_text(_json_text(value, depth) + "\n")


def _json_text(value, depth, indent=""):
    """A line for each entry of the outer mappings: short, and a change is still legible."""
    if not (depth and value and isinstance(value, dict)):
        return json.dumps(value)
    inner = indent + " "
    lines = (f"{inner}{json.dumps(k)}: {_json_text(v, depth - 1, inner)}" for k, v in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def read_tables(folder):
    """The cells of each CSV file, as text, by its stem and their column."""
    tables = {}
    for path in sorted(Path(folder).glob("*.csv")):
        with path.open(newline="") as file:
            names, *rows = csv.reader(file)
        tables[path.stem] = {name: [row[at] for row in rows] for at, name in enumerate(names)}
    return tables


def projections(tensors):
    """Four numbers that move with every weight: by about x, if all the weights move by about x."""
    # Softmax ignores some biases. Their gradient is rounding alone, which Adam makes into steps.
    names = [name for name in sorted(tensors) if not name.endswith("bias")]
    flat = torch.cat([tensors[name].flatten().double() for name in names])
    if not flat.isfinite().all():
        return None
    places = torch.arange(len(flat), dtype=torch.double)
    waves = (torch.cos(pace * places.square()) for pace in (1, 2, 3, 5))
    return [round(float(flat @ wave) / math.sqrt(len(flat)), 8) for wave in waves]


def identical(old, new, path):
    return type(old) is type(new) and repr(old) == repr(new)


def anything_may_grow(path):
    return True


def differences(old, new, agree=identical, may_grow=lambda path: False, path=()):
    """A line for each place in which two JSON values differ."""
    place = " / ".join(map(str, path))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if key in new:
                yield from differences(old[key], new[key], agree, may_grow, (*path, key))
            else:
                yield f"{place}: {key} is gone"
        if not may_grow(path):
            yield from (f"{place}: {key} is new" for key in new if key not in old)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, agree, may_grow, (*path, index))
    elif not agree(old, new, path):
        yield f"{place}: was {old!r}, is {new!r}"


def near(tolerance):
    """For `differences`: floats may differ by this much, or by this share if they are large."""

    def agree(old, new, path):
        if isinstance(old, float) and isinstance(new, float):
            return math.isclose(old, new, rel_tol=tolerance, abs_tol=tolerance)
        return old == new

    return agree


def same_cell(old, new, path):
    try:
        return old == new or near(1e-9)(float(old), float(new), path)
    except (TypeError, ValueError):
        return False


def near_scores(samples):
    """A near tie can fall the other way on another CPU, so a share may be off by two samples."""

    def agree(old, new, path):
        is_share = any(word in str(key) for key in path for word in SHARES)
        return near(2.01 / samples if is_share else TOLERANCE)(old, new, path)

    return agree
