"""The Python API: one function for each command, for use in scripts and notebooks.

`sweep` is a spec's path or a sweep's name. `root` is the folder that holds `checkpoints/` and
`analysis/`: by default `LENGEN_ROOT`, else the current folder. `overrides` and `where` are
strings as for `--set` and `--where`. Invalid input raises `errors.InputError`.
"""

from lengen_hpc.api.analysis import compare, explain, plot, table
from lengen_hpc.api.jobs import Submitted, cancel, import_runs, redo, reproduce, resume, submit
from lengen_hpc.api.maintenance import aggregate, clean, doctor, export, init, pull
from lengen_hpc.api.queries import Decoded, decode, list_sweeps, logs, problems, runs, status
from lengen_hpc.api.results import load, predict

__all__ = [
    "Decoded",
    "Submitted",
    "aggregate",
    "cancel",
    "clean",
    "compare",
    "decode",
    "doctor",
    "explain",
    "export",
    "import_runs",
    "init",
    "list_sweeps",
    "load",
    "logs",
    "plot",
    "predict",
    "problems",
    "pull",
    "redo",
    "reproduce",
    "resume",
    "runs",
    "status",
    "submit",
    "table",
]
